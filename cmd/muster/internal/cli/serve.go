package cli

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/publish"
	"github.com/muster/muster/cmd/muster/internal/demo"
	"github.com/muster/muster/cmd/muster/internal/launch/taskapi"
	"github.com/muster/muster/cmd/muster/internal/server"
)

func serveCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "serve",
		Short: "Watch the sources, and serve xDS and the admin API",
		Example: `  muster serve --file catalog.yaml --gateway edge=127.0.0.1:8080
  muster serve --consul 127.0.0.1:8500
  muster serve --nomad 127.0.0.1:4646 --ca-dir /etc/muster/ca`,
	}
	loader := config.NewLoader(command.Flags(), config.Sources|config.Rules|config.Server|config.Listen)
	var fetch bool
	command.Flags().BoolVar(&fetch, "fetch-secrets", false, "in a Nomad task: keep what muster ca publish wrote in the task's secrets folder")
	return withRun(command, func(command *cobra.Command, _ []string) error { return serve(command.Context(), loader, fetch) })
}

// fetchSecrets follows the published secrets until ctx ends, and returns once their files are there.
func fetchSecrets(ctx context.Context, c *config.Config) error {
	task, err := taskapi.New(newLogger(c, c.Verbosity))
	if err != nil {
		return fmt.Errorf("--fetch-secrets: %w", err)
	}
	return publish.Fetch(ctx, task)
}

// serve runs the server until ctx ends, and reloads its configuration file meanwhile.
func serve(ctx context.Context, loader *config.Loader, fetch bool) error {
	// This comes first, since the signal would otherwise end a server that is still starting.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	c, err := loader.Load()
	if err != nil {
		return err
	}
	if !c.HasSource() {
		return config.NoSourceError()
	}
	if fetch {
		if err := fetchSecrets(ctx, c); err != nil || ctx.Err() != nil {
			return err
		}
	}
	// Listen writes ports into the configuration, and a reload is compared with what was asked for.
	asked := *c
	c.XDSAddrs = slices.Clone(c.XDSAddrs)
	listeners, err := server.Listen(ctx, c)
	if err != nil {
		return err
	}
	defer listeners.Close()
	level := zap.NewAtomicLevelAt(zapcore.Level(c.Verbosity))
	logger := newLogger(c, level)
	unlock, err := server.LockStateDir(c, asked.XDSAddrs[0], logger)
	if err != nil {
		return err
	}
	defer unlock()
	s, err := server.New(c, logger)
	if err != nil {
		return err
	}
	s.UseLoader(loader)
	logger.Info("starting", zap.String("version", version()))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.Serve(ctx, listeners, func() {}) })
	group.Go(func() error {
		s.FollowConfig(ctx, server.ReloadOptions{Loader: loader, Started: &asked, Hangups: hangups, Level: level})
		return nil
	})
	if err := group.Wait(); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}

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
