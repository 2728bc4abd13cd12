package server

import (
	"context"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/deploy"
)

// Check finds the mistakes in a configuration that show without reading any source.
func Check(c *config.Config) error {
	_, err := settingsOf(c, c)
	return err
}

// CheckDeploy works out what deploying some files would do under a configuration.
func CheckDeploy(ctx context.Context, c *config.Config, paths []string) (deploy.Report, error) {
	if err := Check(c); err != nil {
		return deploy.Report{}, err
	}
	sources, err := c.OpenSources()
	if err != nil {
		return deploy.Report{}, err
	}
	return deploy.Check(ctx, deploy.Options{
		Sources: sources, SourceNames: c.SourceNames(),
		Nomad: c.Nomad.Options, ForceHost: c.ForceHost(),
		Serve: func(ctx context.Context, sources []catalog.Source) (deploy.Outcome, error) {
			s, err := newWithSources(c, sources, zap.NewNop())
			if err == nil {
				err = s.Read(ctx)
			}
			if err != nil {
				return deploy.Outcome{}, err
			}
			routes, err := s.Routes(ctx)
			return deploy.Outcome{Routes: routes, Problems: s.Problems()}, err
		},
	}, paths)
}
