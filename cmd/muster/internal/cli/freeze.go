package cli

import (
	"crypto/rand"

	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/override"
)

func freezeCommand() *cobra.Command {
	request := admin.OverrideRequest{Target: override.Target{Kind: override.Freeze}}
	command := withConfig(&cobra.Command{
		Use:   "freeze",
		Short: "Hold routes and configuration still",
		Long: `Hold routes and configuration as they are. Instances, their health, certificates and narrower access rules keep flowing.
muster status lists the changes that wait, all of which take effect when the freeze ends.`,
		Example: `  muster freeze --reason "incident 412" --for 2h
  muster freeze --undo`,
	}, config.Client, func(command *cobra.Command, c *config.Config, _ []string) error {
		request.ID = rand.Text()
		return steer(command, c, request)
	})
	addOverrideFlags(command, &request)
	return command
}
