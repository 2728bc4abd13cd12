package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/demo"
)

func demoCommand() *cobra.Command {
	var once bool
	command := withConfig(&cobra.Command{
		Use:     "demo",
		Short:   "Run sample backends, the server, a sidecar and a gateway, and show requests passing through",
		Long:    "Run sample backends, the server, a sidecar and a gateway, all on loopback and on free ports, until interrupted.",
		Example: "  muster demo\n  muster demo --once --envoy /usr/local/bin/envoy",
	}, config.Launch, func(command *cobra.Command, c *config.Config, _ []string) error {
		return demo.Run(command.Context(), c.Envoy, once, command.OutOrStdout(), command.ErrOrStderr())
	})
	command.Flags().BoolVar(&once, "once", false, "show the requests, then stop")
	return command
}
