// Package transport is a gRPC server with TLS, limits and authentication. It knows nothing of the
// services that are registered on it, and gives each the same protection.
//
// A call passes through these in turn:
//
//   - preauth.go limits a connection for as long as it carries no authenticated call.
//   - lifetime.go ends a stream when it is old, or when the server stops.
//   - admission.go authenticates the call, and bounds the number and the rate of calls.
//
// Authorisation is the service's part, as only it can read which proxy a client claims to be: it
// calls Authorize on [PrincipalOf] its context. A handler may return an [auth.Refusal], which is then
// reported, and turned into what the client may be told. gRPC's health service is built in, and is
// the only one that needs no credential.
package transport

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/internal/options/xdsgrpc"
)

const (
	// maxRequestSize has room for a proxy that reconnects, and lists every resource that it has.
	maxRequestSize = 32 << 20
	maxHeaderSize  = 32 << 10
	// handshakeTimeout is also how long a client that connects and says nothing can delay a stop.
	handshakeTimeout = 15 * time.Second
)

// Options configure a [Server].
type Options struct {
	// TLS is nil for plain text. It is not used on a Unix socket.
	TLS *tls.Config
	// Authenticator is nil if no credential is asked for.
	Authenticator *auth.Authenticator
	// TrustNetwork lets keys go to every client. See [Server.MaySendKeys].
	TrustNetwork bool
	Pacing       pacing.Settings
	// Codec encodes the messages of all services.
	Codec encoding.CodecV2
	// Ready is closed when health checks are to pass.
	Ready <-chan struct{}
	// Refusals counts refusals. Its one label is their reason.
	Refusals *prometheus.CounterVec
	Logger   *zap.Logger
}

// Server serves the registered services on any number of listeners, which share its limits on calls.
type Server struct {
	options  Options
	services map[*grpc.ServiceDesc]any
	limiter  *streamLimiter
	// auxiliary has the full names of the methods of auxiliary services, which have a limiter of their own.
	auxiliary        map[string]bool
	auxiliaryLimiter *streamLimiter
	// authenticating counts the calls whose credential is being checked.
	authenticating atomic.Int32
	// Clients that are known only by address have their own log, so that they cannot crowd out named proxies.
	refusedProxies, refusedClients refusalLog
}

// New returns a server with no services.
func New(options Options) *Server {
	options.Pacing = options.Pacing.WithDefaults()
	for _, reason := range auth.Reasons {
		options.Refusals.WithLabelValues(string(reason))
	}
	s := &Server{options: options, services: map[*grpc.ServiceDesc]any{}, limiter: newStreamLimiter(options.Pacing)}
	s.auxiliary, s.auxiliaryLimiter = map[string]bool{}, newStreamLimiter(options.Pacing)
	s.refusedProxies.byKey, s.refusedClients.byKey = map[string]loggedRefusal{}, map[string]loggedRefusal{}
	return s
}

// RegisterService implements [grpc.ServiceRegistrar]. It must be called before Serve.
func (s *Server) RegisterService(service *grpc.ServiceDesc, implementation any) {
	s.services[service] = implementation
}

// RegisterAuxiliary registers a service of streams that clients open beside their main one. Those count towards limits of
// their own, and so never keep a main stream out. Their refusals are not reported, as that of the main stream says the same.
func (s *Server) RegisterAuxiliary(service *grpc.ServiceDesc) {
	s.RegisterService(service, nil)
	for _, stream := range service.Streams {
		s.auxiliary["/"+service.ServiceName+"/"+stream.StreamName] = true
	}
}

// Serve accepts clients until ctx ends. It then ends their streams one by one, and returns.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	listener = s.protect(listener)
	lifetimes := &streamLifetimes{settings: s.options.Pacing, open: map[*stream]context.CancelCauseFunc{}}
	server := grpc.NewServer(append(xdsgrpc.Tuning(listener),
		grpc.ForceServerCodecV2(s.options.Codec),
		grpc.ChainStreamInterceptor(lifetimes.intercept, s.interceptStream),
		grpc.UnaryInterceptor(s.interceptUnary),
		// At gRPC's limit a client only waits. Ours is lower, so that the client is told the cause.
		grpc.MaxConcurrentStreams(2*MaxConnectionStreams),
		grpc.ConnectionTimeout(handshakeTimeout),
		grpc.MaxHeaderListSize(maxHeaderSize),
		grpc.MaxRecvMsgSize(maxRequestSize),
		// By default gRPC hangs up on a client that pings more than once in five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: 5 * time.Second, PermitWithoutStream: true}),
		grpc.KeepaliveParams(keepalive.ServerParameters{
			Time: time.Minute, Timeout: 30 * time.Second, MaxConnectionAge: lifetimes.connectionAge(),
		}),
		grpc.WaitForHandlers(true),
	)...)
	var stopping sync.WaitGroup
	defer stopping.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	checker := health{services: map[string]bool{"": true}, ready: s.options.Ready, stopping: ctx.Done()}
	for service, implementation := range s.services {
		server.RegisterService(service, implementation)
		checker.services[service.ServiceName] = true
	}
	healthv1.RegisterHealthServer(server, checker)
	stopping.Go(func() {
		<-ctx.Done()
		lifetimes.stop(server)
	})
	if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}

// protect adds TLS and the limits on unauthenticated connections to a listener, as far as they apply.
func (s *Server) protect(listener net.Listener) net.Listener {
	config := s.options.TLS
	if listener.Addr().Network() == "unix" {
		config = nil
	}
	switch {
	case s.options.Authenticator != nil:
		return &preauthListener{Listener: listener, tls: config, report: s.reportClient}
	case config != nil:
		return tls.NewListener(recordListener{listener}, config)
	}
	return listener
}
