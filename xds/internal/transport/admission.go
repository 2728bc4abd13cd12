package transport

import (
	"context"
	"errors"
	"net/netip"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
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

func (s *Server) interceptStream(service any, inner grpc.ServerStream, _ *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	if _, public := service.(health); public {
		return handler(service, inner)
	}
	return s.admit(inner.Context(), func(ctx context.Context) error {
		return handler(service, &interruptibleStream{stream{Unwrap(inner), ctx}})
	})
}

// interceptUnary runs once gRPC has read the request, which [MaxPreauthBytes] may therefore bound.
func (s *Server) interceptUnary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if _, public := info.Server.(health); public {
		return handler(ctx, request)
	}
	var reply any
	err := s.admit(ctx, func(ctx context.Context) (err error) {
		reply, err = handler(ctx, request)
		return err
	})
	return reply, err
}

// admit runs a call's handler once the call is authenticated and within the limits.
func (s *Server) admit(ctx context.Context, handle func(context.Context) error) error {
	remote, _ := peer.FromContext(ctx)
	awaitTurn := func() error { return s.limiter.acquire(ctx, remote) }
	var err error
	if s.options.Authenticator == nil {
		err = awaitTurn()
	} else {
		conn, ok := remote.Addr.(*preauthConn)
		if !ok {
			return status.Error(codes.Internal, "the listener is not guarded")
		}
		var principal *auth.Principal
		principal, err = s.authenticate(ctx, conn)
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
		defer s.limiter.release(remote)
		err = handle(ctx)
	}
	// A handler that only saw its context end may not know that its credential was the cause.
	if refusal, ok := errors.AsType[*auth.Refusal](context.Cause(ctx)); ok && (err == nil || errors.Is(err, context.Canceled)) {
		err = refusal
	}
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok {
		s.reportClient(remote.Addr, refusal)
		return statusOf(refusal)
	}
	return err
}

// authenticate checks a call's credential. Its error has been reported, and is fit for the client.
func (s *Server) authenticate(ctx context.Context, conn *preauthConn) (principal *auth.Principal, err error) {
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
	conn.silenceEviction()
	s.reportClient(conn, refusal)
	return nil, statusOf(refusal)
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
