package server

import (
	"context"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/deploy"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/problem"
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

// DialectNotes says, for each dialect in use, where to find the differences from its tool that no tag shows.
func DialectNotes(c *config.Config) (notes []catalog.Problem) {
	var dialects []fleet.Dialect
	for _, gateway := range c.Gateways {
		dialects = append(dialects, gateway.Dialects...)
	}
	slices.Sort(dialects)
	for _, dialect := range slices.Compact(dialects) {
		notes = append(notes, catalog.Problem{
			Subject: "dialect " + string(dialect), Source: "config", Severity: catalog.SeverityWarning,
			Cause: "only tags are checked: the old tool's own settings are not read, and a few differences depend on the request",
			Fix:   fmt.Sprintf("go through docs/reference/dialects/%s.md before you move traffic", dialect),
		})
	}
	return notes
}

// CheckDialects warns of the fleets that expose less than their tool, where that tool has no such setting.
func CheckDialects(c *config.Config) (problems []catalog.Problem) {
	for _, gateway := range c.Gateways {
		if slices.Contains(gateway.Dialects, fleet.HAProxyConsul) && !gateway.ExposeByDefault {
			problems = append(problems, problem.Warning(problem.Gateway(gateway.Name), "config",
				"haproxy-consul exposes every service, and this fleet only the apps with HAPROXY_HTTP=true",
				"set expose_by_default, unless the others are to lose their routes"))
		}
	}
	return problems
}
