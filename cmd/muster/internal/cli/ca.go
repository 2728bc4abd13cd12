package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/ca"
)

func caCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "ca",
		Short:   "Make the built-in CA's files, issue the servers' certificate, and rotate the root",
		Example: "  muster ca init --ca-dir /etc/muster/ca --trust-domain mesh.example.com",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return config.Usagef("say what to do: init, issue, publish, add, switch or retire")
		},
	}
	var atOnce bool
	retire := caSubcommand("retire", "Rotation, step 3: trust only the signer's root", func(c config.CA) (string, error) {
		wait := cmp.Or(time.Duration(c.LeafTTL), ca.DefaultLeafTTL)
		if atOnce {
			wait = 0
		}
		count, err := c.Folder().Retire(time.Now(), wait)
		return "Retired " + plural(count, "root") + ".", err
	})
	retire.Flags().BoolVar(&atOnce, "now", false, "do not wait for one leaf's lifetime after the switch")
	command.AddCommand(
		caSubcommand("init", "Make a CA; nothing is overwritten", func(c config.CA) (string, error) {
			authority, err := c.Folder().Init(time.Now())
			if err != nil {
				return "", err
			}
			return fmt.Sprintf("Made a CA for spiffe://%s in %s. Give muster serve the same --ca-dir.", authority.Trust.Domain, c.Dir), nil
		}),
		caIssueCommand(),
		caPublishCommand(),
		caSubcommand("add", "Rotation, step 1: make a new root, and trust it too", func(c config.CA) (string, error) {
			return "Added a root. Once every server has these files and every proxy is synced, run muster ca switch.", c.Folder().Add(time.Now())
		}),
		caSubcommand("switch", "Rotation, step 2: sign with the new root", func(c config.CA) (string, error) {
			return "Switched the signer. Once the old leaves have ended, run muster ca retire.", c.Folder().Switch(time.Now())
		}),
		retire,
	)
	return command
}

// caSubcommand returns a command that runs a step on the CA's folder.
func caSubcommand(name, short string, step func(config.CA) (done string, err error)) *cobra.Command {
	command := &cobra.Command{Use: name, Short: short, Example: "  muster ca " + name + " --ca-dir /etc/muster/ca"}
	return withCA(command, func(_ *cobra.Command, c config.CA, _ []string) (string, error) { return step(c) })
}

// withCA gives a command the CA's flags, and prints the message of its work if that succeeds.
func withCA(command *cobra.Command, work func(*cobra.Command, config.CA, []string) (done string, err error)) *cobra.Command {
	return withConfig(command, config.Authority, func(command *cobra.Command, c *config.Config, args []string) error {
		if c.CA.Dir == "" {
			return config.Usagef("say where the CA's files are: --ca-dir DIR")
		}
		done, err := work(command, c.CA, args)
		if err == nil {
			_, err = fmt.Fprintln(command.OutOrStdout(), done)
		}
		return err
	})
}
