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
	"errors"
	"net"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/options/xdsgrpc"
	"github.com/muster/muster/internal/sealed"
	"github.com/muster/muster/internal/wiring"
	"github.com/muster/muster/xds/internal/ads"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/certs"
	"github.com/muster/muster/xds/internal/lobby"
	"github.com/muster/muster/xds/internal/tenure"
)

const (
	maxHeaderSize = 32 << 10
	// A client that connects and says nothing holds up a stop for this long.
	handshakeTimeout = 15 * time.Second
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
	cache  *cache.Cache
	leaves *certs.Store
	ads    *ads.Server
	guard  *auth.Guard
	tls    *tls.Config
	pacing pacing.Settings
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
	cacheMetrics, adsMetrics := newMetrics(options.Metrics)
	c := cache.New(cacheMetrics, logger)
	c.SetFleets(fleets)
	own := sealed.Open(options.wired)
	leaves := certs.New(own.Issuers, c.SetLeaf, logger)
	guard, pace := own.Guard, own.Pacing.WithDefaults()
	s := &Server{cache: c, leaves: leaves, guard: guard, tls: own.TLS, pacing: pace, ads: ads.NewServer(c, leaves, guard, pace, adsMetrics, logger)}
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
	switch secure := s.tls != nil && listener.Addr().Network() != "unix"; {
	case s.guard != nil && secure:
		listener = lobby.New(listener, s.tls, s.ads.RefuseStranger)
	case s.guard != nil:
		listener = lobby.New(listener, nil, s.ads.RefuseStranger)
	case secure:
		listener = tls.NewListener(listener, s.tls)
	}
	streams := tenure.New(s.pacing)
	server := grpc.NewServer(append(xdsgrpc.Tuning(listener),
		grpc.ForceServerCodecV2(ads.Codec()),
		grpc.StreamInterceptor(streams.Intercept),
		// At this one a client only waits, so the limit that is refused by name has to come first.
		grpc.MaxConcurrentStreams(2*ads.MaxConnectionStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaderSize),
		grpc.MaxRecvMsgSize(ads.MaxRequestSize),
		// By default gRPC hangs up on a client that pings more than once in five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 30 * time.Second, MaxConnectionAge: streams.ConnectionAge()}),
		grpc.WaitForHandlers(true),
	)...)
	s.ads.Register(server)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	healthv1.RegisterHealthServer(server, health{ready: s.Ready(), stopping: ctx.Done()})
	stopping.Go(func() {
		<-ctx.Done()
		streams.Stop(server)
	})
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
