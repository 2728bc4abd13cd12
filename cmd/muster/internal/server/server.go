// Package server wires sources, the watcher and the xDS server together from a configuration.
// The server and the commands that read once use the same wiring, so they cannot disagree.
package server

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
	"github.com/muster/muster/xds"
)

// Pipeline runs once, by Read, AwaitSidecar or Serve.
type Pipeline struct {
	logger    *zap.Logger
	metrics   *prometheus.Registry
	watcher   *watch.Watcher
	server    *xds.Server
	fleets    *servedFleets
	catalog   merged.Catalog
	journal   journal.Journal
	authority *builtInCA
	door      *door
	// running has the sources and the addresses that are in use, whatever has been reloaded since.
	running        *config.Config
	configProblems *problem.Log[struct{}]
}

// New checks a configuration that has a source, and builds its pipeline.
func New(c *config.Config, logger *zap.Logger) (*Pipeline, error) {
	if err := Check(c); err != nil {
		return nil, err
	}
	sources, err := c.OpenSources()
	if err != nil {
		return nil, err
	}
	return newOver(sources, c, logger)
}

func newOver(sources []catalog.Source, c *config.Config, logger *zap.Logger) (*Pipeline, error) {
	p := &Pipeline{logger: logger, metrics: prometheus.NewRegistry(), running: c, configProblems: problem.NewLog[struct{}](logger)}
	live, err := settingsOf(c, c)
	if err != nil {
		return nil, err
	}
	if p.authority, err = inspectCA(c.CA.Folder(), logger); err != nil {
		return nil, err
	}
	issuers := issuersOf(sources)
	if c.CA.Dir != "" {
		issuers[mesh.BuiltIn] = p.authority
	}
	p.door = newDoor(c, sources, logger)
	own := wiring.Server{Issuers: issuers, Guard: p.door.guard, TLS: p.door.tlsConfig(), Pacing: pacing.Settings(c.Streams)}
	if p.server, err = xds.NewServer(sealed.With(xds.Options{Logger: logger, Metrics: p.metrics}, own)); err != nil {
		return nil, err
	}
	outages := c.Outages()
	if p.watcher, err = watch.New(watch.Options{
		Sources: sources, DNSRefresh: c.DNSRefresh, Logger: logger,
		StateDir: outages.StateDir, SourceWait: outages.SourceWait, HoldTime: outages.HoldTime,
	}); err != nil {
		return nil, err
	}
	p.authority.watcher = p.watcher
	p.fleets = &servedFleets{logger: logger, server: p.server, problems: problem.NewLog[struct{}](logger)}
	return p, p.use(live)
}

// Read reads the sources once.
func (p *Pipeline) Read(ctx context.Context) error {
	change, err := p.watcher.Read(ctx)
	if err == nil {
		p.apply(change)
	}
	return err
}

// AwaitSidecar follows the sources until a sidecar is registered.
func (p *Pipeline) AwaitSidecar(ctx context.Context, identity catalog.ProxyIdentity) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	p.watcher.Run(watching, func(change watch.Change) {
		p.catalog.Apply(change)
		if _, err := p.catalog.FindSidecar(identity); !errors.Is(err, merged.ErrNotRegistered) {
			stop()
		}
	})
	return ctx.Err()
}

func (p *Pipeline) apply(change watch.Change) {
	p.catalog.Apply(change)
	p.server.Apply(change)
}
