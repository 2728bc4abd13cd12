package transport

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/options/pacing"
)

// maxAuthenticating bounds the calls whose credential is being checked.
const maxAuthenticating = 4096

type principalKey struct{}

// PrincipalOf returns the authenticated client of a call, or nil if the server trusts every client.
// The call's context ends when the principal's credential stops being valid.
func PrincipalOf(ctx context.Context) *auth.Principal {
	principal, _ := ctx.Value(principalKey{}).(*auth.Principal)
	return principal
}

// MaySendKeys reports whether the client of a call may be sent private keys: it is on this machine, or it is
// authenticated and the connection is encrypted, or the network is trusted.
func (s *Server) MaySendKeys(ctx context.Context) bool {
	if s.options.TrustNetwork || s.options.Authenticator != nil && s.options.TLS != nil {
		return true
	}
	remote, _ := peer.FromContext(ctx)
	address, err := netip.ParseAddrPort(remote.Addr.String())
	return remote.Addr.Network() == "unix" || err == nil && address.Addr().IsLoopback()
}

func (s *Server) interceptStream(service any, inner grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if _, public := service.(health); public {
		return handler(service, inner)
	}
	return s.admit(inner.Context(), s.auxiliary[info.FullMethod], func(ctx context.Context) error {
		return handler(service, &interruptibleStream{stream{Unwrap(inner), ctx}})
	})
}

// interceptUnary runs once gRPC has read the request, which [MaxPreauthBytes] may therefore bound.
func (s *Server) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if _, public := info.Server.(health); public {
		return handler(ctx, request)
	}
	var reply any
	err := s.admit(ctx, false, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, request)
		return err
	})
	return reply, err
}

// admit runs a call's handler once the call is authenticated and within the limits.
func (s *Server) admit(ctx context.Context, auxiliary bool, handle func(context.Context) error) error {
	limiter, refuse := s.limiter, s.reportClient
	if auxiliary {
		limiter, refuse = s.auxiliaryLimiter, refuseSilently
	}
	remote, _ := peer.FromContext(ctx)
	awaitTurn := func() error { return limiter.acquire(ctx, remote) }
	var err error
	if s.options.Authenticator == nil {
		err = awaitTurn()
	} else {
		conn, ok := remote.Addr.(*preauthConn)
		if !ok {
			return status.Error(codes.Internal, "the listener is not guarded")
		}
		var principal *auth.Principal
		principal, err = s.authenticate(ctx, conn, refuse)
		if err != nil {
			return err
		}
		defer principal.Close()
		conn.addCall()
		defer conn.removeCall()
		principal.WhenAuthorized(conn.markAuthorized)
		ctx = context.WithValue(principal.Context(), principalKey{}, principal)
		err = principal.WhileQueued(awaitTurn)
	}
	if err == nil {
		defer limiter.release(remote)
		err = handle(ctx)
	}
	// A handler that only saw its context end may not know that its credential was the cause.
	if refusal, ok := errors.AsType[*auth.Refusal](context.Cause(ctx)); ok && (err == nil || errors.Is(err, context.Canceled)) {
		err = refusal
	}
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
		return refuse(remote.Addr, refusal).Err()
	}
	return err
}

// authenticate checks a call's credential. Its error comes from refuse, and is fit for the client.
func (s *Server) authenticate(ctx context.Context, conn *preauthConn, refuse refuser) (principal *auth.Principal, err error) {
	pending := s.authenticating.Add(1)
	defer s.authenticating.Add(-1)
	if pending > maxAuthenticating {
		err = auth.LimitExceeded("too many streams are not authenticated")
	} else {
		principal, err = s.options.Authenticator.Authenticate(ctx, auth.Credential{Token: tokenOf(ctx), Chain: conn.peerCertificates()})
	}
	if err == nil {
		s.refusedClients.remove(clientKey(conn, auth.Unverifiable))
		return principal, nil
	}
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if !ok || ctx.Err() != nil {
		return nil, status.FromContextError(ctx.Err()).Err()
	}
	conn.silent.Store(true)
	return nil, refuse(conn, refusal).Err()
}

// tokenOf returns the token in Consul's header, or else the bearer token.
func tokenOf(ctx context.Context) string {
	if values := metadata.ValueFromIncomingContext(ctx, xdstoken.Header); len(values) > 0 && values[0] != "" {
		return values[0]
	}
	for _, value := range metadata.ValueFromIncomingContext(ctx, "authorization") {
		if scheme, token, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "bearer") {
			return strings.TrimSpace(token)
		}
	}
	return ""
}

const (
	// MaxConnectionStreams is the limit for one connection. It is as many as Envoy puts on one, if it is a load balancer in between.
	MaxConnectionStreams = 1024
	// maxQueueTime is how long a stream may wait for its turn. Beyond that, it had better try another replica.
	maxQueueTime = 10 * time.Second
)

// streamLimiter bounds how many streams are open, and how fast they start. It comes after
// authentication, so that clients with no credential cannot use up the turns of proxies.
type streamLimiter struct {
	settings pacing.Settings
	turns    *rate.Limiter

	mu   sync.Mutex
	open uint32
	// byConnection counts by Peer, of which gRPC makes one for each connection. The addresses of Unix sockets are all alike.
	byConnection map[*peer.Peer]int
}

func newStreamLimiter(settings pacing.Settings) *streamLimiter {
	turns := rate.NewLimiter(rate.Limit(settings.Rate), int(settings.Rate))
	return &streamLimiter{settings: settings, turns: turns, byConnection: map[*peer.Peer]int{}}
}

// acquire waits for a stream's turn. If it succeeds, the caller must call release.
func (l *streamLimiter) acquire(ctx context.Context, connection *peer.Peer) error {
	turn, err := l.reserve(connection)
	if err != nil {
		return err
	}
	select {
	case <-time.After(turn.Delay()):
		return nil
	case <-ctx.Done():
		turn.Cancel()
		l.release(connection)
		return context.Cause(ctx)
	}
}

func (l *streamLimiter) reserve(connection *peer.Peer) (*rate.Reservation, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.byConnection[connection] >= MaxConnectionStreams:
		return nil, auth.LimitExceeded("its connection has reached the limit of %d streams", MaxConnectionStreams)
	case l.open >= l.settings.MaxStreams:
		return nil, auth.LimitExceeded("the server has reached its limit of %d streams (--max-streams)", l.settings.MaxStreams)
	}
	turn := l.turns.Reserve()
	if turn.Delay() > maxQueueTime {
		turn.Cancel()
		return nil, auth.LimitExceeded("streams arrive faster than the limit of %d a second (--stream-rate)", l.settings.Rate)
	}
	l.open++
	l.byConnection[connection]++
	return turn, nil
}

func (l *streamLimiter) release(connection *peer.Peer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open--
	l.byConnection[connection]--
	if l.byConnection[connection] == 0 {
		delete(l.byConnection, connection)
	}
}
