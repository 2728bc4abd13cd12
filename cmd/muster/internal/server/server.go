// Package server starts, reloads and stops what a configuration describes: the sources, the watcher, the xDS server
// and the admin API. The commands that read the sources once use the same wiring, so they cannot disagree with it.
package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/cmd/muster/internal/inspect"
	"github.com/muster/muster/cmd/muster/internal/inspect/monitor"
	"github.com/muster/muster/cmd/muster/internal/overrides"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds"
)

// Server is everything that one configuration describes. It runs once, by Read, AwaitSidecar or Serve.
type Server struct {
	*inspect.Inspector
	logger      *zap.Logger
	metrics     *prometheus.Registry
	watcher     *watch.Watcher
	xds         *xds.Server
	catalog     merged.Catalog
	journal     journal.Journal
	monitor     *monitor.Monitor
	credentials *credentials.Store
	rules       *liveRules
	// running has the sources and the addresses that are in use, whatever has been reloaded since.
	running *config.Config
	// reloader is nil unless a configuration file is followed.
	reloader       atomic.Pointer[reloader]
	reloadProblems *problem.Log[struct{}]
	// overrides is nil until the server serves. appliedOverrides are those that the xDS server has, and steering orders the requests for more.
	overrides        atomic.Pointer[overrides.Keeper]
	appliedOverrides atomic.Pointer[[]override.Override]
	steering         sync.Mutex
}

// New checks a configuration that has a source, and builds its server.
func New(c *config.Config, logger *zap.Logger) (*Server, error) {
	if err := Check(c); err != nil {
		return nil, err
	}
	sources, err := c.OpenSources()
	if err != nil {
		return nil, err
	}
	return NewWithSources(c, sources, logger)
}

// NewWithSources is [New] with other sources than those that the configuration names.
func NewWithSources(c *config.Config, sources []catalog.Source, logger *zap.Logger) (*Server, error) {
	first, err := settingsOf(c, c)
	if err != nil {
		return nil, err
	}
	authority, err := credentials.NewCA(c.CA.Folder(), logger)
	if err != nil {
		return nil, err
	}
	s := &Server{logger: logger, metrics: prometheus.NewRegistry(), running: c, reloadProblems: problem.NewLog[struct{}](logger)}
	s.credentials = credentials.NewStore(c, sources, logger)
	s.xds, err = xds.NewServer(xds.Options{
		TLS: s.credentials.TLS(), Auth: s.credentials.Auth(), Streams: c.Streams, Logger: logger, Metrics: s.metrics, NoReports: c.NoReports,
		TrustNetwork: true, // Listen opens no address beyond this machine that lacks credentials or TLS, unless under --insecure.
	})
	if err != nil {
		return nil, err
	}
	options := c.Outages()
	options.Sources, options.ReloadRules, options.DNSRefresh, options.Logger = sources, s.reloadIfChanged, c.DNSRefresh, logger
	s.watcher, err = watch.New(options)
	if err != nil {
		return nil, err
	}
	s.rules = &liveRules{
		logger: logger, watcher: s.watcher, ca: authority, problems: problem.NewLog[struct{}](logger), freezeProblems: problem.NewLog[struct{}](logger),
		warnOfKeys: c.Insecure && (!c.Auth.IsOn() || c.TLS.CertFile == ""),
	}
	s.Inspector = inspect.New(s.watcher, s.xds, &s.catalog, s.configProblems)
	s.monitor = monitor.New(logger, reservedAddresses(c.XDSAddrs))
	s.Certificates = s.rules.acmeCertificates
	s.rules.use(first)
	return s, nil
}

func (s *Server) configProblems() []catalog.Problem {
	return slices.Concat(s.reloadProblems.All(), s.rules.problems.All(), s.credentials.Problems(), s.rules.ca.Problems(), s.rules.acmeProblems(),
		s.overrideProblems(), s.rules.freezeProblems.All())
}

// Read reads the sources once.
func (s *Server) Read(ctx context.Context) error {
	change, err := s.watcher.Read(ctx)
	if err == nil {
		s.apply(change)
	}
	return err
}

// AwaitSidecar follows the sources until a sidecar is registered.
func (s *Server) AwaitSidecar(ctx context.Context, identity catalog.ProxyIdentity) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	s.watcher.Run(watching, func(change watch.Change) {
		s.catalog.Apply(change)
		if _, err := s.catalog.FindSidecar(identity); !errors.Is(err, merged.ErrNotRegistered) {
			stop()
		}
	})
	return ctx.Err()
}

func (s *Server) apply(change watch.Change) {
	s.catalog.Apply(change)
	s.xds.Apply(change)
	if state := merged.ContentsOf(change).Overrides; state != nil {
		s.appliedOverrides.Store(&state.Active)
	}
}
