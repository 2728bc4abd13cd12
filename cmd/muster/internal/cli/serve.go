package cli

import (
	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/pipeline"
)

func serveCommand() *cobra.Command {
	return withConfig(&cobra.Command{
		Use:   "serve",
		Short: "Watch the sources, and serve xDS and the admin API",
		Example: `  muster serve --file catalog.yaml --gateway edge=127.0.0.1:8080
  muster serve --consul 127.0.0.1:8500 --mesh plaintext`,
	}, config.Sources|config.Rules|config.Listening, serve)
}

func serve(command *cobra.Command, c *config.Config, _ []string) error {
	if !c.HasSource() {
		return errNoSource
	}
	listeners, err := pipeline.Listen(command.Context(), c)
	if err != nil {
		return err
	}
	defer listeners.Close()
	logger := newLogger(c)
	p, err := pipeline.New(c, logger)
	if err != nil {
		return err
	}
	logger.Info("starting", zap.String("version", version()))
	if err := p.Serve(command.Context(), listeners, func() {}); err != nil {
		return err
	}
	logger.Info("stopped")
	return nil
}
