package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
)

func releaseCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:     "release",
		Short:   "Let held removals through, on each server",
		Example: "  muster release --admin-addr 10.0.0.1:18001,10.0.0.2:18001 --admin-token-file admin.token",
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		addresses, err := adminAddrs(command.Context(), c)
		if err != nil {
			return err
		}
		var failures []error
		for _, answer := range admin.OnEach(command.Context(), addresses, c.AdminTokenFile, (*admin.Client).Release) {
			lines := answer.Value.Released
			if answer.Err != nil {
				failures = append(failures, fmt.Errorf("%s has not released anything: %w", answer.Address, answer.Err))
			} else if len(lines) == 0 {
				lines = []string{"nothing was held"}
			}
			for _, line := range lines {
				_, err := fmt.Fprintf(command.OutOrStdout(), "%s: %s\n", answer.Address, printable(line))
				failures = append(failures, err)
			}
		}
		return errors.Join(failures...)
	})
}
