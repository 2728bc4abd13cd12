package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/model/merged"
)

func runCommand() *cobra.Command {
	var discovery discoveryFlags
	command := withConfig(&cobra.Command{
		Use:   "run [flags] [-- ENVOY ARGS]",
		Short: "Start Envoy as a sidecar or a gateway",
		Example: `  muster run --sidecar-for web-1
  muster run --proxy-id mesh-gateway-1 --consul 127.0.0.1:8500
  muster run --gateway edge --concurrency 4 -- --component-log-level upstream:debug`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 && command.ArgsLenAtDash() != 0 {
				return config.Usagef("unexpected argument %q: those for Envoy go after --", args[0])
			}
			return nil
		},
	}, proxyGroups, discovery.before(run, func(context.Context, *config.Config) {}))
	discovery.add(command.Flags())
	return command
}

func run(command *cobra.Command, c *config.Config, envoyArgs []string) error {
	forceStop, stop := untilSecondSignal(command.Context())
	defer stop()
	program, err := envoy.Find(c.Envoy.Path)
	if err != nil {
		return err
	}
	relay, err := relayFor(c)
	if err != nil {
		return err
	}
	adoptEnvoyArgs(&c.Envoy, envoyArgs)
	options, err := proxyOptions(command.Context(), c, awaitSources)
	if command.Context().Err() != nil {
		return nil // Being stopped while waiting is no failure.
	}
	if err != nil {
		return err
	}
	return envoy.Process{
		Program:   program,
		Bootstrap: options,
		Relay:     relay,
		ExtraArgs: envoyArgs,
		Stdout:    envoyOutput(os.Stdout),
		Stderr:    envoyOutput(os.Stderr),
		DrainTime: c.Envoy.DrainBound(),
		Logger:    newLogger(c, c.Verbosity),
	}.Run(command.Context(), forceStop)
}

// adoptEnvoyArgs copies the concurrency and the log level from the arguments after -- into the settings, since they replace
// whatever node meta says. A value that it cannot read is left for Envoy to judge.
func adoptEnvoyArgs(settings *config.Envoy, args []string) {
	for i := 1; i < len(args); i++ {
		switch args[i-1] {
		case "--concurrency":
			if number, err := strconv.ParseUint(args[i], 10, 16); err == nil {
				settings.Concurrency = max(uint16(number), 1)
			}
		case "--log-level", "-l":
			_ = settings.LogLevel.UnmarshalText([]byte(args[i]))
		}
	}
}

// awaitSources is like readSources, but waits for a sidecar's registration: a scheduler may start the proxy first.
func awaitSources(ctx context.Context, c *config.Config) (*server.Server, error) {
	s, err := readSources(ctx, c)
	if err != nil || c.Proxy.Gateway != "" {
		return s, err
	}
	_, err = s.FindSidecar(c.Proxy)
	if !errors.Is(err, merged.ErrNotRegistered) {
		return s, nil
	}
	logger := newLogger(c, c.Verbosity)
	logger.Info("waiting for the sidecar's registration", zap.String("reason", err.Error()))
	// A proxy may share its configuration file with the server, whose state this is.
	c.StateDir = ""
	if s, err = server.New(c, logger); err != nil {
		return nil, err
	}
	return s, s.AwaitSidecar(ctx, c.Proxy)
}

// untilSecondSignal returns a context that outlasts the signal which ends a command's own. The
// second signal then ends this context and not the process, which can still stop its child.
func untilSecondSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer cancel()
		defer signal.Stop(signals)
		for range cap(signals) {
			select {
			case <-signals:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}
