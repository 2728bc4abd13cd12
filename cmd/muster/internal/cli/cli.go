// Package cli is the muster command line.
package cli

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/cmd/muster/internal/admin"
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
		Short: "Muster serves Envoy sidecars and gateways from Consul, Nomad, Marathon or catalog files",
		Example: `  muster demo
  muster serve --consul 127.0.0.1:8500 --gateway edge=:8080
  muster run --gateway edge
  muster status`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(serveCommand(), runCommand(), bootstrapCommand(), renderCommand(), endpointsCommand(), explainCommand(),
		statusCommand(), releaseCommand(), checkCommand(), caCommand(), copyCommand(), demoCommand(), versionCommand())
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

// inspectGroups are the flags of the commands that ask either the sources or a server.
const inspectGroups = config.Sources | config.Rules | config.Client | config.ImplyFleet

// inspector returns the catalog that the sources give, if there are any, and otherwise a client of the server.
func inspector(command *cobra.Command, c *config.Config) (admin.Inspector, error) {
	if !c.HasSource() {
		return admin.NewClient(c.AdminAddr, c.AdminTokenFile), nil
	}
	s, err := readSources(command.Context(), c)
	if err != nil {
		return nil, err
	}
	if count := len(s.Problems()); count > 0 && c.Verbosity.Enabled(zapcore.WarnLevel) {
		command.PrintErrf("muster: the catalog has %s; muster check lists each\n", plural(count, "problem"))
	}
	return s, nil
}
