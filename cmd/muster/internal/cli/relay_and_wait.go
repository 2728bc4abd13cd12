package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap/zapcore"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

func relayCommand() *cobra.Command {
	var socket string
	var discovery discoveryFlags
	run := func(command *cobra.Command, c *config.Config, _ []string) error {
		return relayNeighbour(command, c, socket)
	}
	stopped := func(ctx context.Context, c *config.Config) { neighbourOf(c).Quit(ctx) }
	command := withConfig(&cobra.Command{
		Use:   "relay",
		Short: "Do what run does, for a sidecar's Envoy that runs in another container",
		Long: `Do what run does, for a sidecar's Envoy that runs in another container: pass its xDS stream on to
the servers with current addresses and credentials, and on a signal drain it and have it exit.

The tasks of muster inject use this command.`,
		Example: "  muster relay --sidecar-for web --socket /alloc/web.xds --envoy-admin-addr unix:///alloc/web.admin",
	}, config.Identity|config.Bootstrap|config.Launch, discovery.before(run, stopped))
	discovery.add(command.Flags())
	command.Flags().StringVar(&socket, "socket", "", "Envoy connects to the Unix socket at `PATH`")
	return command
}

func neighbourOf(c *config.Config) envoy.Neighbour {
	return envoy.Neighbour{AdminAddress: c.Envoy.AdminAddr.String(), Logger: newLogger(c, c.Verbosity)}
}

func relayNeighbour(command *cobra.Command, c *config.Config, socket string) error {
	forceStop, stop := untilSecondSignal(command.Context())
	defer stop()
	options, err := proxyOptions(command.Context(), c, awaitSources)
	if err != nil {
		return err
	}
	if socket == "" || options.AdminAddress == "" {
		return config.Usagef("give --socket and --envoy-admin-addr as Envoy's bootstrap has them")
	}
	r, err := relayFor(c)
	if err != nil {
		return err
	}
	if r.Node, err = bootstrap.Node(options); err != nil {
		return err
	}
	return neighbourOf(c).Serve(command.Context(), forceStop, r, socket, c.Envoy.DrainBound())
}

// defaultStartTimeout leaves time to pull Envoy's image, and ends before Nomad's default healthy_deadline of 5 minutes.
const defaultStartTimeout = 3 * time.Minute

func waitCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "wait",
		Short: "Wait until an Envoy has its configuration; exit 1 if it does not in time",
		Long: `Wait until an Envoy has its configuration and listens; exit 1 if it does not in time.

The tasks of muster inject use this command to start an application after its sidecar.`,
		Example: "  muster wait --envoy-admin-addr 127.0.0.1:19000 --timeout 30s",
	}
	flags := command.Flags()
	var address config.EnvoyAdminAddress
	flags.Func("envoy-admin-addr", "Envoy's admin interface listens at `ADDR`", func(text string) error { return address.UnmarshalText([]byte(text)) })
	timeout := flags.Duration("timeout", defaultStartTimeout, "give up after `DURATION`")
	task := flags.String("see-task", "", "in messages, refer to the log of the Nomad task `NAME`")
	_ = command.MarkFlagRequired("envoy-admin-addr") // The flag exists.
	return withRun(command, func(command *cobra.Command, _ []string) error {
		if *timeout <= 0 {
			return config.Usagef("--timeout: want a duration above 0")
		}
		advice := "muster status may say why"
		if *task != "" {
			advice = "see the log of task " + *task + ", and muster status"
		}
		neighbour := envoy.Neighbour{AdminAddress: address.String(), Logger: newLogger(config.Default(), zapcore.InfoLevel)}
		return neighbour.AwaitReady(command.Context(), *timeout, advice)
	})
}
