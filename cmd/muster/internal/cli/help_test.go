package cli

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func commandsUnder(command *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{command}
	for _, inner := range command.Commands() {
		all = append(all, commandsUnder(inner)...)
	}
	return all
}

func TestEveryHelpHasAnExampleOfItsCommand(t *testing.T) {
	for _, command := range commandsUnder(rootCommand()) {
		if !strings.Contains(command.Example, command.CommandPath()) || !strings.Contains(command.UsageString(), "\nExamples:\n"+command.Example) {
			t.Errorf("%s --help has no example of it", command.CommandPath())
		}
	}
}

func TestCompletion(t *testing.T) {
	const files, noFiles, folders = ":0", ":4", ":16"
	for line, want := range map[string][]string{
		"stat":                  {"status", noFiles},
		"ca sw":                 {"switch", noFiles},
		"status ":               {noFiles},
		"status --wa":           {"--watch", noFiles},
		"check ":                {files},
		"serve --config ":       {files},
		"serve --state-dir ":    {folders},
		"serve --consul ":       {noFiles},
		"serve --address-mode ": {"auto", "driver", "host", noFiles},
		"render --format ":      {"json", "yaml", noFiles},
	} {
		var out, ignored strings.Builder
		root := rootCommand()
		root.SetArgs(append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...))
		root.SetOut(&out)
		root.SetErr(&ignored)
		if err := root.Execute(); err != nil || !slices.Equal(strings.Fields(out.String()), want) {
			t.Errorf("%q completes to %q, %v; want %q", line, out.String(), err, want)
		}
	}
}
