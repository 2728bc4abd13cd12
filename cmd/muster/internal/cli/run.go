package cli

import (
	"github.com/spf13/cobra"

	"github.com/muster/muster/bootstrap"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/envoy"
)

func runCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "run [flags] [-- ENVOY ARGS]",
		Short: "Start Envoy as a sidecar or a gateway",
		Example: `  muster run --sidecar-for web-1
  muster run --gateway edge --concurrency 4 -- --component-log-level upstream:debug`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return config.Usagef("unexpected argument %q: those for Envoy go after --", args[0])
			}
			return nil
		},
	}, proxyGroups, run)
}

func run(command *cobra.Command, c *config.Config, envoyArgs []string) error {
	program, err := envoy.Find(c.Envoy.Path)
	if err != nil {
		return err
	}
	options, err := bootstrapOptions(command.Context(), c)
	if err != nil {
		return err
	}
	return envoy.Process{
		Program:   program,
		Bootstrap: options,
		Launch:    launchOf(c),
		ExtraArgs: envoyArgs,
		Stdout:    command.OutOrStdout(),
		Stderr:    command.ErrOrStderr(),
	}.Run(command.Context())
}

func launchOf(c *config.Config) bootstrap.Launch {
	return bootstrap.Launch{Concurrency: c.Envoy.Concurrency, LogLevel: c.Envoy.LogLevel}
}
