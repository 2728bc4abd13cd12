// Package xds is the management server: it serves the merged catalog to Envoy sidecars, gateway
// fleets and proxyless gRPC clients over ADS.
//
// To embed it, pass [Server.Apply] to the Run method of a watch.Watcher, and call [Server.Serve].
package xds

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/certs"
	"github.com/muster/muster/xds/internal/reports"
	"github.com/muster/muster/xds/internal/transport"
)

// Server is an xDS server. It is safe for concurrent use, and sends nothing before the first change has been applied.
type Server struct {
	cache         *cache.Cache
	leaves        *certs.Store
	ads           *ads.Server
	transport     *transport.Server
	authenticator *auth.Authenticator
	// runsAuthenticator is false if there is no authenticator, or if its maker runs it.
	runsAuthenticator bool
	tls               *tls.Config
	// fixedFleets are those of the options.
	fixedFleets fleet.Set
	surveyor
	trafficReader
}

// surveyor lets Muster's own command read the plans that are served. Under this name it exports nothing.
type surveyor = explain.Surveyor

// trafficReader does the same for what proxies have reported.
type trafficReader = traffic.Reader

// NewServer checks the options and returns a server that is not ready.
func NewServer(o Options) (_ *Server, err error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	s := &Server{}
	if s.fixedFleets, err = fixedFleets(o.Gateways); err != nil {
		return nil, err
	}
	if s.authenticator, s.runsAuthenticator, err = options.Authenticator(o.Auth); err != nil {
		return nil, err
	}
	logger := cmp.Or(o.Logger, zap.NewNop())
	// The metrics are registered as one collector, so that a failure leaves none of them behind.
	metrics := prometheus.NewRegistry()
	cacheMetrics, adsMetrics, refusals := newMetrics(metrics)
	s.tls = forGRPC(o.TLS, s.runsAuthenticator)
	s.cache = cache.New(cacheMetrics, logger)
	s.leaves = certs.New(s.cache.SetLeaf, logger)
	s.transport = transport.New(transport.Options{
		TLS: s.tls, Authenticator: s.authenticator, TrustNetwork: o.TrustNetwork,
		Pacing: o.Streams, Codec: ads.Codec(), Ready: s.Ready(), Refusals: refusals, Logger: logger,
	})
	s.ads = ads.Register(s.transport, s.cache, s.leaves, adsMetrics, logger)
	s.surveyor = s.takeSurvey
	reported := reports.Register(s.transport, s.cache, o.NoReports)
	s.ads.ReceiveReports(reported.OpenRelayed)
	s.trafficReader = func(q traffic.Query) traffic.Snapshot { return reported.Snapshot(q, s.ads.Streams()) }
	metrics.MustRegister(expiries{s})
	if o.Metrics != nil {
		if err := o.Metrics.Register(metrics); err != nil {
			return nil, fmt.Errorf("registering the server's metrics: %w", err)
		}
	}
	return s, nil
}

// Apply takes in a change and tells the proxies that it concerns. It waits for none of them.
func (s *Server) Apply(change watch.Change) {
	contents := merged.ContentsOf(change)
	if contents.Fleets != nil {
		contents.Fleets = new(contents.Fleets.With(s.fixedFleets))
	} else if !s.cache.IsReady() {
		contents.Fleets = new(s.fixedFleets)
	}
	// A proxy that the change wakes may ask for a leaf at once, and must trust a new root before it gets a leaf of that.
	if contents.Issuers != nil {
		s.leaves.SetIssuers(contents.Issuers)
	}
	s.cache.Apply(merged.NewChange(contents))
	if contents.Mesh != nil {
		s.leaves.SetMesh(*contents.Mesh)
	}
}

// SetAuth replaces the credentials and the client CAs of a server that was made with [Options.Auth], and ends the
// streams that they no longer admit. It ignores the catalogs. If it returns an error, it has changed nothing.
func (s *Server) SetAuth(a Auth) error {
	if s.authenticator == nil {
		return errors.New("the server was made without Auth")
	}
	return options.SetPolicy(s.authenticator, a)
}

// Ready is closed once the server can serve.
func (s *Server) Ready() <-chan struct{} { return s.cache.Ready() }

// Serve accepts proxies until ctx ends. It then ends their streams one by one, within the shutdown time,
// and returns. They keep what they have, and try to reconnect. It also answers gRPC's health checks.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	if s.runsAuthenticator {
		var checking sync.WaitGroup
		defer checking.Wait()
		serving, stop := context.WithCancel(ctx)
		defer stop()
		checking.Go(func() { s.authenticator.Run(serving) })
	}
	return s.transport.Serve(ctx, listener)
}
