package server

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials/certfiles"
	"github.com/muster/muster/cmd/muster/internal/deploy"
	"github.com/muster/muster/internal/files/secretfile"
)

// CheckSecrets reads the keys, certificates and tokens that only a server opens, and lists what is
// wrong with each. The configuration must have passed [Check].
func CheckSecrets(c *config.Config) (problems []catalog.Problem) {
	const fix = "correct it; the server would not start"
	d := newDoor(c, nil, zap.NewNop())
	d.config, d.files = c, d.readFiles(c)
	for _, problem := range d.apply() {
		problem.Fix, problem.Severity = fix, catalog.SeverityError
		problems = append(problems, problem)
	}
	report := func(subject string, err error) {
		if err != nil {
			problems = append(problems, catalog.Problem{Subject: subject, Source: "config", Cause: err.Error(), Fix: fix})
		}
	}
	problems = append(problems, d.certificate.choose(c.TLS.CertFile, time.Now())...)
	if c.AdminTokenFile != "" {
		_, err := secretfile.ReadToken(c.AdminTokenFile)
		report("admin token file "+c.AdminTokenFile, err)
	}
	if c.CA.Dir != "" {
		_, err := c.CA.Folder().Open(time.Now())
		report("built-in CA", err)
	}
	// With a source, the pipeline reads these.
	if !c.HasSource() {
		problems = append(problems, new(certfiles.Memory).Read(c.Gateways, time.Now()).Problems...)
	}
	return slices.Concat(problems, d.closedFleets())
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
	return deploy.Check(ctx, deploy.Setting{
		Sources: sources, SourceNames: c.SourceNames(),
		Consul: c.Consul.Options, Nomad: c.Nomad.Options, ForceHost: c.ForceHost(),
		Serve: func(ctx context.Context, sources []catalog.Source) (deploy.Outcome, error) {
			p, err := newOver(sources, c, zap.NewNop())
			if err == nil {
				err = p.Read(ctx)
			}
			if err != nil {
				return deploy.Outcome{}, err
			}
			routes, err := p.Routes(ctx)
			return deploy.Outcome{Routes: routes, Problems: p.Problems()}, err
		},
	}, paths)
}
