package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/envoyconf"
)

func renderCommand() *cobra.Command {
	output := documentOutput{formats: []string{"json", "yaml"}}
	var static bool
	command := withConfig(&cobra.Command{
		Use:   "render",
		Short: "Show the xDS resources of one proxy",
		Long:  "Show the xDS resources of one proxy: from the sources if any are given, and otherwise from the running server.",
		Example: `  muster render --sidecar-for web-1
  muster render --file catalog.yaml --gateway edge=127.0.0.1:8080 --static -o envoy.json`,
	}, inspectGroups|config.Identity, func(command *cobra.Command, c *config.Config, _ []string) error {
		if err := output.validate(); err != nil {
			return err
		}
		source, err := inspector(command, c)
		if err != nil {
			return err
		}
		resources, err := source.Render(command.Context(), c.Proxy.Identity())
		if err != nil {
			return err
		}
		document, err := renderJSON(resources, static)
		if err != nil {
			return err
		}
		return output.write(command, document, keepMode)
	})
	command.Flags().BoolVar(&static, "static", false, "write an Envoy configuration that needs no server")
	output.addFlags(command)
	return command
}

// renderJSON encodes the resources as they are, or with static as a bootstrap that needs no server.
func renderJSON(resources *render.Document, static bool) ([]byte, error) {
	if !static {
		return marshalJSON(resources)
	}
	standalone, err := resources.Static()
	if err != nil {
		return nil, err
	}
	return envoyconf.JSON(standalone)
}
