// Package cli is the muster command line.
package cli

import (
	"cmp"
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/server"
)

const (
	exitFailed = 1
	exitUsage  = 2
)

// failure marks an error that came from a command's own work. Any other error is cobra's, and so about usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "muster",
		Short: "Muster serves Envoy sidecars and gateways from Consul, Nomad, Marathon, Docker or catalog files",
		Example: `  muster demo
  muster serve --consul 127.0.0.1:8500 --gateway edge=:8080
  muster run --gateway edge
  muster status`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), runCommand(), bootstrapCommand(), renderCommand(), endpointsCommand(), explainCommand(),
		statusCommand(), topCommand(), drainCommand(), freezeCommand(), releaseCommand(), checkCommand(),
		importCommand(), caCommand(), injectCommand(), relayCommand(), waitCommand(), copyCommand(), demoCommand(), versionCommand())
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	addCompletions(root)
	return root
}

// Main runs a command and returns its exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, stop)

	root := rootCommand()
	root.SetArgs(args)
	root.SetOut(newStream(os.Stdout))
	root.SetErr(newStream(os.Stderr))
	// Some libraries write to the standard logger.
	log.SetOutput(root.ErrOrStderr())
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	root.PrintErrln("muster:", printableLines(err.Error()))
	_, failed := errors.AsType[failure](err)
	if _, misused := errors.AsType[config.UsageError](err); failed && !misused {
		return exitFailed
	}
	root.PrintErrf("Run '%s --help' for usage.\n", command.CommandPath())
	return exitUsage
}

// withConfig gives a command the flags of some groups, and runs it with the settings loaded.
func withConfig(command *cobra.Command, groups config.Group, run func(*cobra.Command, *config.Config, []string) error) *cobra.Command {
	loader := config.NewLoader(command.Flags(), groups)
	if strings.Contains(command.Use, "SERVICE") {
		command.ValidArgsFunction = completeServices(loader)
	}
	return withRun(command, func(command *cobra.Command, args []string) error {
		c, err := loader.Load()
		if err != nil {
			return err
		}
		return run(command, c, args)
	})
}

// withRun gives a command its work, and marks that work's errors as a [failure]. The command takes no arguments unless it
// says so.
func withRun(command *cobra.Command, run func(*cobra.Command, []string) error) *cobra.Command {
	if command.Args == nil {
		command.Args = cobra.NoArgs
	}
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := run(command, args); err != nil {
			return failure{err}
		}
		return nil
	}
	return command
}

// newLogger returns a logger to standard error, in the configured format.
func newLogger(c *config.Config, level zapcore.LevelEnabler) *zap.Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.ISO8601TimeEncoder
	encoder := zapcore.NewConsoleEncoder(format)
	if c.LogFormat == config.JSONLogs {
		encoder = zapcore.NewJSONEncoder(format)
	}
	return zap.New(zapcore.NewCore(encoder, zapcore.AddSync(newStream(os.Stderr)), level))
}

// readSources reads the catalog once. Problems are for check to list, so they are logged only on request.
func readSources(ctx context.Context, c *config.Config) (*server.Server, error) {
	logger := zap.NewNop()
	if c.Verbosity.Enabled(zapcore.DebugLevel) {
		logger = newLogger(c, c.Verbosity)
	}
	s, err := server.New(c, logger)
	if err != nil {
		return nil, err
	}
	return s, s.Read(ctx)
}

// completionTimeout is how long a key press may wait for the server.
const completionTimeout = 2 * time.Second

// builtInExamples has examples for the commands that cobra adds.
var builtInExamples = map[string]string{
	"help":       "  muster help serve",
	"completion": "  source <(muster completion bash)",
	"bash":       "  muster completion bash > /etc/bash_completion.d/muster",
	"zsh":        `  muster completion zsh > "${fpath[1]}/_muster"`,
	"fish":       "  muster completion fish > ~/.config/fish/completions/muster.fish",
	"powershell": "  muster completion powershell | Out-String | Invoke-Expression",
}

// addCompletions gives shell completion to a command and those below it. It goes by the placeholder in each flag's help, so
// that the two cannot disagree.
func addCompletions(command *cobra.Command) {
	command.Example = cmp.Or(command.Example, builtInExamples[command.Name()])
	if command.ValidArgsFunction == nil && command.Use == command.Name() {
		command.ValidArgsFunction = cobra.NoFileCompletions
	}
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		complete := cobra.NoFileCompletions
		switch placeholder, _ := pflag.UnquoteUsage(flag); {
		case placeholder == "FILE" || placeholder == "PATH" || flag.NoOptDefVal != "":
			return
		case placeholder == "DIR":
			complete = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
		case strings.Contains(placeholder, "|"):
			complete = cobra.FixedCompletions(strings.Split(placeholder, "|"), cobra.ShellCompDirectiveNoFileComp)
		}
		_ = command.RegisterFlagCompletionFunc(flag.Name, complete) // It fails if the flag has one, which then stays.
	})
	for _, inner := range command.Commands() {
		addCompletions(inner)
	}
}

// completeServices offers a running server's services. It reads no source, which could take long.
func completeServices(loader *config.Loader) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		c, err := loader.Load()
		if err != nil || command.ValidateArgs(append(args, typed)) != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(command.Context(), completionTimeout)
		defer cancel()
		client, err := adminClient(ctx, c)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		services, _ := client.Digests(ctx) // With no server there is nothing to offer.
		for _, s := range services {
			// Some shells expand what they are offered.
			if strings.HasPrefix(s.Service, typed) && shellSafe.MatchString(s.Service) {
				names = append(names, s.Service)
			}
		}
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

// shellSafe matches the words that need no quotes.
var shellSafe = regexp.MustCompile(`^[\w./@-]*$`)
