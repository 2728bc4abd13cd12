// Package ads serves the aggregated discovery stream, in State of the World and in Delta.
//
// Both variants run the same state machine:
//
//   - A [stream] does the I/O. It receives on a goroutine of its own, and sends from the shared
//     [sendPool] when its [notifier] is told of a change.
//   - Its [session] is the state of the protocol, with a [subscription] for each type of resource,
//     which knows what the client asked for and what it was sent.
//   - A [transition] (order.go) decides in which order the client is told of a new view.
//
// The rest is for special cases: a client that reconnects with configuration (resumed_clusters.go)
// while a source is stale (resume_guard.go, stale_timeout.go), a listener that cannot bind
// (bind_failures.go), and votes on a quarantine (votes.go).
package ads

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/certs"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/transport"
)

// readyTimeout is how long a stream waits for the first catalog. Another replica may have one.
const readyTimeout = 3 * time.Second

// Metrics count the streams' work. The vectors have one label, the type of resource.
type Metrics struct {
	Streams               prometheus.Gauge
	Responses, Rejections *prometheus.CounterVec
	ChangeToACK           prometheus.Observer
}

// Server is the ADS service.
type Server struct {
	cache     *cache.Cache
	leaves    *certs.Store
	logger    *zap.Logger
	metrics   Metrics
	responses [resource.TypeCount]prometheus.Counter
	transport *transport.Server
	sendPool  sendPool
	// openReporter is nil if no reports are received.
	openReporter func(Peer) Reporter

	mu      sync.Mutex
	streams map[*stream]struct{}
}

// Register adds the service to a server that has [Codec]. It serves nothing until the cache is ready.
func Register(on *transport.Server, c *cache.Cache, leaves *certs.Store, metrics Metrics, logger *zap.Logger) *Server {
	s := &Server{transport: on, cache: c, leaves: leaves, logger: logger, metrics: metrics, streams: map[*stream]struct{}{}}
	for kind := range resource.TypeCount {
		s.responses[kind] = metrics.Responses.WithLabelValues(kind.String())
		metrics.Rejections.WithLabelValues(kind.String())
	}
	// The messages are not the generated ones, so the generated handlers cannot be used either.
	service := discoveryv3.AggregatedDiscoveryService_ServiceDesc
	service.Streams = slices.Clone(service.Streams)
	for i, method := range service.Streams {
		delta := strings.HasPrefix(method.StreamName, "Delta")
		service.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error { return s.serve(stream, delta) }
	}
	on.RegisterService(&service, nil)
	return s
}

// serve runs one stream until its context ends, or until [stream.cancel] is called.
func (s *Server) serve(outer grpc.ServerStream, delta bool) error {
	ctx, cancel := context.WithCancelCause(outer.Context())
	defer cancel(nil)
	st := &stream{server: s, wire: transport.Unwrap(outer), principal: transport.PrincipalOf(ctx), ctx: ctx, cancel: cancel}
	st.decoder.delta = delta
	st.notifier.sendPool, st.notifier.deliver = &s.sendPool, st.deliver
	if err := st.readFirstRequest(); err != nil {
		return err
	}
	err := s.run(st)
	return s.transport.Refuse(st.peer.proxy(), err)
}

// readFirstRequest waits for the first request, and learns from it who the client is.
func (st *stream) readFirstRequest() error {
	first := &st.decoder.request
	err := transport.Interruptibly(st.ctx, func(done chan<- error) { done <- st.read() })
	if err == nil {
		err = checkNode(first.node)
	}
	if err != nil {
		return err
	}
	st.peer = newPeer(st.ctx, first.node, st.decoder.delta)
	if st.peer.ID == "" && !st.peer.Kind.Proxyless {
		return status.Error(codes.InvalidArgument, "the first request has no node.id")
	}
	st.leaves.token = consulToken(st.ctx, st.principal)
	if st.principal != nil && st.principal.Method() != auth.None {
		st.peer.Credential = st.principal.Method()
	}
	return nil
}

// run authorises a stream whose first request has been read, and serves it until it ends.
func (s *Server) run(st *stream) error {
	authorized, err := st.authorizeNode()
	if err != nil {
		return err
	}
	stopReports := st.askForReports()
	defer stopReports()
	unregister := s.register(st)
	defer unregister()
	defer st.close()
	// Building a view takes a large stack, which this goroutine would keep for the life of the stream.
	opened := make(chan error)
	go func() { opened <- s.open(st, authorized) }()
	if err := <-opened; err != nil {
		return err
	}
	defer func() { s.logger.Info("proxy disconnected", st.peer.field()) }()
	return transport.Interruptibly(st.ctx, func(done chan<- error) { st.receiveAll(true, done) })
}

// open gives a stream its session once the cache is ready, or returns why it is not served.
func (s *Server) open(st *stream, authorized authorization) error {
	select {
	case <-s.cache.Ready():
	case <-time.After(readyTimeout):
		return status.Error(codes.Unavailable, "this server has not read its sources yet")
	case <-st.ctx.Done():
		return context.Cause(st.ctx)
	}
	st.mu.Lock()
	st.session = newSession(s.cache, &st.notifier, st.decoder.request.node, st.peer.Capacity, st.peer.Delta)
	st.session.authorization = authorized
	st.mu.Unlock()
	viewErr := st.firstViewErr()

	if viewErr != nil && !errors.Is(viewErr, merged.ErrNotRegistered) {
		s.transport.ReportRefused(st.peer.proxy(), viewErr, "remove the cause; the proxy tries again by itself")
		// The cause may name other services.
		if authorized.restricted {
			return status.Error(codes.FailedPrecondition, "this proxy cannot be served; muster status says why")
		}
		return status.Error(codes.FailedPrecondition, viewErr.Error())
	}
	if err := st.authorizeSidecar(); err != nil {
		return err
	}
	s.transport.ReportServed(st.peer.proxy())
	if viewErr != nil {
		s.logger.Info("proxy waits for its registration", st.peer.field(), zap.Error(viewErr))
	} else {
		s.logger.Info("proxy connected", st.peer.field(), zap.String("address", st.peer.Address))
	}
	return nil
}

// register lists a stream in the status and the metrics, until its result is called.
func (s *Server) register(st *stream) (unregister func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[st] = struct{}{}
	s.metrics.Streams.Inc()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.streams, st)
		s.metrics.Streams.Dec()
	}
}
