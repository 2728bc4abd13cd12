// Package ads serves the aggregated discovery stream, in State of the World and in Delta.
//
// Both variants run the same state machine. A [subscription] knows what the client asked for and
// what it holds; a [transition] decides in which order it is told the difference.
package ads

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/options/pacing"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// readyPatience is how long a stream waits for the first catalog. Another replica may have one.
const readyPatience = 3 * time.Second

// Metrics count the streams' work. The vectors have one label: the resource type, or a refusal's reason.
type Metrics struct {
	Streams                         prometheus.Gauge
	Responses, Rejections, Refusals *prometheus.CounterVec
	ChangeToACK                     prometheus.Observer
}

// Server is the gRPC service.
type Server struct {
	cache     *cache.Cache
	leaves    Leaves
	logger    *zap.Logger
	metrics   Metrics
	responses [resource.TypeCount]prometheus.Counter
	// guard is nil if every client is trusted.
	guard     *auth.Guard
	unjudged  atomic.Int32
	turnstile *turnstile
	couriers  couriers
	// Strangers have a list of their own, so that they cannot crowd out known proxies.
	refusals, strangers refusals

	mu      sync.Mutex
	streams map[*stream]struct{}
}

// NewServer returns a service that serves nothing until the cache is ready.
func NewServer(c *cache.Cache, leaves Leaves, guard *auth.Guard, pace pacing.Settings, metrics Metrics, logger *zap.Logger) *Server {
	s := &Server{cache: c, leaves: leaves, guard: guard, turnstile: newTurnstile(pace), logger: logger, metrics: metrics, streams: map[*stream]struct{}{}}
	for kind := range resource.TypeCount {
		s.responses[kind] = metrics.Responses.WithLabelValues(kind.String())
		metrics.Rejections.WithLabelValues(kind.String())
	}
	for _, reason := range auth.Reasons {
		metrics.Refusals.WithLabelValues(string(reason))
	}
	return s
}

// Register adds the service to a gRPC server that has [Codec]. Its messages are not the generated
// ones, so it does without the generated wrappers too.
func (s *Server) Register(server grpc.ServiceRegistrar) {
	service := discoveryv3.AggregatedDiscoveryService_ServiceDesc
	service.Streams = slices.Clone(service.Streams)
	for i, method := range service.Streams {
		delta := strings.HasPrefix(method.StreamName, "Delta")
		service.Streams[i].Handler = func(_ any, stream grpc.ServerStream) error { return s.serve(stream.Context(), newWire(stream, delta)) }
	}
	server.RegisterService(&service, nil)
}

func (s *Server) serve(ctx context.Context, w *wire) error {
	if s.guard != nil {
		return s.serveGuarded(ctx, w)
	}
	return s.serveAs(ctx, w, nil)
}

// serveAs serves until ctx ends, which it does with the pass, or until [stream.end] is called.
func (s *Server) serveAs(ctx context.Context, w *wire, pass *auth.Pass) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	remote, _ := peer.FromContext(ctx)
	if err := s.awaitTurn(ctx, remote, pass); err != nil {
		return s.refuseNameless(remote.Addr, err)
	}
	defer s.turnstile.leave(remote)
	st := &stream{server: s, wire: w, pass: pass, life: ctx, end: end}
	first, err := st.greet()
	if err != nil {
		return s.refuseNameless(remote.Addr, err)
	}
	err = s.run(st, first)
	return s.refuse(st.peer, err)
}

// greet waits for the first request, which says who the client is.
func (st *stream) greet() (*request, error) {
	first := &st.wire.decoder.request
	err := interruptibly(st.life, func(done chan<- error) {
		_, err := st.wire.receive()
		done <- err
	})
	if err == nil {
		err = checkNode(first.node)
	}
	if err != nil {
		return nil, err
	}
	if first.node.GetId() == "" && !isProxyless(first.node) {
		return nil, status.Error(codes.InvalidArgument, "the first request has no node.id")
	}
	st.peer, st.leaves.token = newPeer(st.life, first.node, st.wire.isDelta()), consulToken(st.life)
	st.inbox.couriers, st.inbox.deliver = &st.server.couriers, st.deliver
	if st.pass != nil {
		st.leaves.token = st.pass.ConsulToken()
	}
	if st.pass != nil && st.pass.Method() != auth.None {
		st.peer.Credential = st.pass.Method()
	}
	return first, nil
}

func (s *Server) awaitTurn(ctx context.Context, remote *peer.Peer, pass *auth.Pass) error {
	if pass == nil {
		return s.turnstile.enter(ctx, remote)
	}
	return pass.StandAside(func() error { return s.turnstile.enter(ctx, remote) })
}

// refuseNameless is refuse for a client that has not said who it is.
func (s *Server) refuseNameless(from net.Addr, err error) error {
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if !ok {
		return err
	}
	if refusal.Reason == auth.OverLimit {
		s.RefuseStranger(from, refusal)
	}
	return statusOf(refusal)
}

func (s *Server) run(st *stream, first *request) error {
	cleared, err := st.clearClaim()
	if err != nil {
		return err
	}
	defer s.register(st)()
	defer st.close()
	// Building a view takes a large stack, which this goroutine would keep for the life of the stream.
	opened := make(chan error)
	go func() { opened <- s.open(st, first, cleared) }()
	if err := <-opened; err != nil {
		return err
	}
	defer func() { s.logger.Info("proxy disconnected", st.peer.field()) }()
	return interruptibly(st.life, func(done chan<- error) { st.receiveFrom(first, done) })
}

// open gives a stream its session, or says why it is not served.
func (s *Server) open(st *stream, first *request, cleared clearance) error {
	select {
	case <-s.cache.Ready():
	case <-time.After(readyPatience):
		return status.Error(codes.Unavailable, "this server has not read its sources yet")
	case <-st.life.Done():
		return context.Cause(st.life)
	}
	st.mu.Lock()
	st.session = newSession(s.cache, &st.inbox, first.node, st.peer.Capacity, st.peer.Delta)
	st.session.clearance = cleared
	st.mu.Unlock()
	obstacle := st.firstObstacle()

	if obstacle != nil && !errors.Is(obstacle, merged.ErrNotRegistered) {
		problem := st.peer.problem("it is refused: "+obstacle.Error(), "remove the cause; the proxy tries again by itself")
		if _, changed := s.refusals.add(st.peer.name(), problem); changed {
			s.logger.Warn("proxy refused", st.peer.field(), zap.Error(obstacle))
		}
		// The cause may name other services.
		if cleared.limited {
			return status.Error(codes.FailedPrecondition, "this proxy cannot be served; muster status says why")
		}
		return status.Error(codes.FailedPrecondition, obstacle.Error())
	}
	if err := st.clearSidecar(); err != nil {
		return err
	}
	s.refusals.remove(st.peer.name())
	if obstacle != nil {
		s.logger.Info("proxy waits for its registration", st.peer.field(), zap.Error(obstacle))
	} else {
		s.logger.Info("proxy connected", st.peer.field(), zap.String("address", st.peer.Address))
	}
	return nil
}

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
