// Package xds is the management server: it serves the merged catalog to Envoy sidecars, gateway
// fleets and proxyless gRPC clients over ADS.
//
// To embed it, pass [Server.Apply] to the Run method of a watch.Watcher, and call [Server.Serve].
// An embedded server does not authenticate its clients, so the listener must be a trusted one.
package xds

import (
	"cmp"
	"context"
	"crypto/tls"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/certs"
	"github.com/muster/muster/xds/internal/transport"
)

// Options configure a [Server]. The zero value serves sidecars and gRPC clients.
type Options struct {
	Gateways []Gateway
	Logger   *zap.Logger
	// Metrics is where the server registers its metrics, if anywhere.
	Metrics prometheus.Registerer
	wired
}

// wired is for Muster's own command.
type wired = sealed.Value[wiring.Server]

// Server is safe for concurrent use. It sends nothing before the first change has been applied.
type Server struct {
	cache     *cache.Cache
	leaves    *certs.Store
	ads       *ads.Server
	transport *transport.Server
	tls       *tls.Config
	surveyor
}

// surveyor is for Muster's own command.
type surveyor = sealed.Value[func() explain.Survey]

// NewServer checks the options and returns a server that is not ready.
func NewServer(options Options) (*Server, error) {
	fleets, err := fleetsOf(options.Gateways)
	if err != nil {
		return nil, err
	}
	logger := cmp.Or(options.Logger, zap.NewNop())
	cacheMetrics, adsMetrics, refusals := newMetrics(options.Metrics)
	c := cache.New(cacheMetrics, logger)
	c.SetFleets(fleets)
	own := sealed.Open(options.wired)
	leaves := certs.New(own.Issuers, c.SetLeaf, logger)
	s := &Server{cache: c, leaves: leaves, tls: own.TLS}
	s.transport = transport.New(transport.Options{
		TLS: own.TLS, Guard: own.Guard, Pacing: own.Pacing, Codec: ads.Codec(), Ready: c.Ready(), Refusals: refusals, Logger: logger,
	})
	s.ads = ads.Register(s.transport, c, leaves, adsMetrics, logger)
	s.surveyor = sealed.Seal(c.Survey)
	if options.Metrics != nil {
		options.Metrics.MustRegister(expiries{s})
	}
	return s, nil
}

// Apply takes in a change and tells the proxies that it concerns. It waits for none of them.
func (s *Server) Apply(change watch.Change) {
	s.cache.Apply(change)
	if state := merged.ChangedMesh(change); state != nil {
		s.leaves.Follow(*state)
	}
}

// SetGateways replaces the fleets, or returns an error and keeps the old ones. Connected gateways
// get what has changed, and those of a fleet that is gone keep what they have.
func (s *Server) SetGateways(gateways []Gateway) error {
	fleets, err := fleetsOf(gateways)
	if err == nil {
		s.cache.SetFleets(fleets)
	}
	return err
}

// Ready is closed once the server can serve.
func (s *Server) Ready() <-chan struct{} { return s.cache.Ready() }

// Serve accepts proxies until ctx ends. It then ends their streams one by one, within ten seconds,
// and returns. They keep what they have, and try to reconnect. It also answers gRPC's health checks.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	return s.transport.Serve(ctx, listener)
}
