package cli

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
)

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
	if command.Example == "" {
		command.Example = builtInExamples[command.Name()]
	}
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
		services, _ := admin.NewClient(c.AdminAddr, c.AdminTokenFile).Digests(ctx) // With no server there is nothing to offer.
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
