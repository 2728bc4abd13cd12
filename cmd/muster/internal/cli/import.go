package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/traefikimport"
)

func importCommand() *cobra.Command {
	const example = "  muster import traefik /etc/traefik/traefik.yml -o muster.yaml"
	var options traefikimport.Options
	traefik := withRun(&cobra.Command{
		Use:   "traefik FILE",
		Short: "Write a configuration from the static one of Traefik 2 or 3",
		Long: "Write a configuration from the static one of Traefik 2 or 3: YAML, TOML, or a list of its flags or TRAEFIK_* variables.\n" +
			"Run it in Traefik's working directory. What cannot be carried over is listed, in the result too.",
		Example: example,
		Args:    cobra.ExactArgs(1),
	}, func(command *cobra.Command, args []string) error {
		options.File = args[0]
		return importTraefik(command, options)
	})
	traefik.Flags().StringVarP(&options.Output, "output", "o", "", "write to this new `FILE`, and any secrets into a folder beside it (default standard output)")
	traefik.Flags().StringVar(&options.Gateway, "gateway", "edge", "the fleet's `NAME`")

	command := &cobra.Command{
		Use:     "import",
		Short:   "Write a configuration from that of another gateway",
		Example: example,
		Args:    cobra.NoArgs,
		RunE:    func(*cobra.Command, []string) error { return config.Usagef("say what to import: traefik FILE") },
	}
	command.AddCommand(traefik)
	return command
}

func importTraefik(command *cobra.Command, options traefikimport.Options) error {
	result, err := traefikimport.Import(options)
	switch {
	case err != nil:
	case options.Output == "":
		_, err = command.OutOrStdout().Write(result.Document)
	default:
		err = result.Save()
	}
	if err != nil {
		return err
	}
	if len(result.Report) > 0 {
		command.PrintErrln(result.Report)
	}
	for _, file := range result.Files {
		command.PrintErrf("Wrote %s, which only you can read.\n", printable(file.Path))
	}
	if options.Output != "" {
		command.PrintErrf("Wrote %[1]s. Try it with: muster check --config %[1]s\n", printable(options.Output))
	}
	return nil
}
