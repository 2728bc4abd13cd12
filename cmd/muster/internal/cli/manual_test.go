package cli

import (
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/internal/testutil/manualtest"
)

func findCommand(args []string) (*cobra.Command, []string, error) {
	root := rootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	root.InitDefaultVersionFlag()
	command, rest, err := root.Find(args)
	if err == nil {
		command.InitDefaultHelpFlag()
	}
	return command, rest, err
}

// checkCommandLine does what a command does before its work. It opens no file and no connection.
func checkCommandLine(args []string) error {
	command, rest, err := findCommand(args)
	if err != nil {
		return err
	}
	if err := command.ParseFlags(rest); err != nil {
		return err
	}
	flags := command.Flags()
	if !command.Runnable() && flags.NArg() > 0 {
		return fmt.Errorf("unknown command %q", flags.Arg(0))
	}
	return errors.Join(command.ValidateArgs(flags.Args()), command.ValidateFlagGroups(), checkSettings(flags, rest))
}

var placeholder = regexp.MustCompile(`^[A-Z_]+$|\$`)

// checkSettings loads the values, unless they depend on a file or are for the reader to fill in.
func checkSettings(own *pflag.FlagSet, args []string) error {
	if own.Lookup("config") == nil || own.Changed("config") || slices.ContainsFunc(args, placeholder.MatchString) {
		return nil
	}
	groups := config.Sources | config.Rules | config.Client | config.Bootstrap | config.Launch | config.Authority | config.ImplyFleet
	for flag, group := range map[string]config.Group{"insecure": config.Server, "sidecar-for": config.Identity} {
		if own.Lookup(flag) != nil {
			groups |= group
		}
	}
	if own.Name() == "serve" {
		groups |= config.Listen
	}
	flags := pflag.NewFlagSet("settings", pflag.ContinueOnError)
	loader := config.NewLoader(flags, groups)
	flags.AddFlagSet(own)
	if err := flags.Parse(args); err != nil {
		return err
	}
	c, err := loader.Load()
	switch {
	case errors.Is(err, config.ErrNoProxy):
		return nil
	case err == nil && groups&config.Listen != 0:
		return credentials.CheckExposure(c)
	}
	return err
}

func TestAWrongCommandLineIsNoticed(t *testing.T) {
	for line, want := range map[string]string{
		"serv":                        "unknown command",
		"ca nope":                     "unknown command",
		"serve --json":                "unknown flag",
		"serve extra":                 "extra",
		"serve --address-mode bridge": "not an address mode",
		"serve --xds-addr :18000":     "not a loopback address",
		"run --drain-time 20":         "not a duration",
	} {
		if err := checkCommandLine(strings.Fields(line)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("muster %s: got %v, want %q", line, err, want)
		}
	}
}

func helpExamples(command *cobra.Command) []manualtest.Block {
	blocks := []manualtest.Block{{Piece: manualtest.Piece{Place: command.CommandPath() + " --help", Text: command.Example}}}
	for _, child := range command.Commands() {
		blocks = append(blocks, helpExamples(child)...)
	}
	return blocks
}

func TestCommandLinesOfTheManualAndTheHelpAreValid(t *testing.T) {
	found := 0
	for _, block := range append(manualtest.Blocks(t, "sh", "console"), helpExamples(rootCommand())...) {
		for _, command := range block.Commands(t) {
			if path.Base(command.Words[0]) != "muster" {
				continue
			}
			found++
			if err := checkCommandLine(command.Words[1:]); err != nil {
				t.Errorf("%s: %s: %v", block.Place, strings.Join(command.Words, " "), err)
			}
		}
	}
	if found == 0 {
		t.Error("found no command lines")
	}
}

// The text quotes parts of command lines, so only names are judged.
func TestCommandsAndFlagsThatTheManualNamesExist(t *testing.T) {
	quoted, flag := regexp.MustCompile(`^muster ([a-z].*?)( -- .*)?$`), regexp.MustCompile(` --([a-z-]+)`)
	found := 0
	for _, page := range manualtest.Pages(t) {
		for _, span := range page.Spans {
			match := quoted.FindStringSubmatch(span.Text)
			if match == nil {
				continue
			}
			found++
			command, _, err := findCommand(strings.Fields(match[1]))
			if err != nil {
				t.Errorf("%s: %v", span.Place, err)
				continue
			}
			for _, name := range flag.FindAllStringSubmatch(match[1], -1) {
				if command.Flag(name[1]) == nil {
					t.Errorf("%s: %s has no --%s", span.Place, command.CommandPath(), name[1])
				}
			}
		}
	}
	if found == 0 {
		t.Error("found no commands")
	}
}
