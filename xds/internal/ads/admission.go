package ads

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/lobby"
	"github.com/muster/muster/xds/internal/translate/proxyless"
)

// maxUnjudged bounds the streams whose credential is being checked.
const maxUnjudged = 4096

// clearance is what a session may be sent. The zero value is that of a trusted client.
type clearance struct {
	limited bool
	// proxy is what the credential has been found good for so far.
	proxy    auth.Proxy
	services []catalog.ServiceName
	// rivals are the last that the credential was held against.
	rivals []auth.Proxy
}

// covers needs no look at the view of a fleet or a gRPC library: neither can come to be another's.
func (c *clearance) covers(view *cache.View) bool {
	return !c.limited || c.proxy.Fleet != "" || c.proxy.Proxyless || c.proxy != auth.Proxy{} && c.proxy == view.Owner
}

// listeners leaves out those that a gRPC library may not have, which thus seem not to exist.
func (c *clearance) listeners(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return c.limited && !slices.Contains(c.services, proxyless.Service(name))
	})
}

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

// serveGuarded reads nothing from a stream until it is authenticated.
func (s *Server) serveGuarded(ctx context.Context, w *wire) error {
	remote, _ := peer.FromContext(ctx)
	guest, ok := remote.Addr.(*lobby.Guest)
	if !ok {
		return status.Error(codes.Internal, "the listener is not guarded")
	}
	pass, err := s.authenticate(ctx, auth.Presented{Token: tokenOf(ctx), Chain: guest.Chain()})
	if refusal, ok := errors.AsType[*auth.Refusal](err); ok && ctx.Err() == nil {
		guest.Excuse()
		s.RefuseStranger(guest, refusal)
		return statusOf(refusal)
	} else if err != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	defer pass.Close()
	defer guest.Admit()()
	pass.WhenAuthorized(guest.Trust)
	s.strangers.remove(strangerKey(guest, auth.Unverifiable))
	return s.serveAs(pass.Context(), w, pass)
}

func (s *Server) authenticate(ctx context.Context, presented auth.Presented) (*auth.Pass, error) {
	defer s.unjudged.Add(-1)
	if s.unjudged.Add(1) > maxUnjudged {
		return nil, &auth.Refusal{Reason: auth.OverLimit, Told: "too many streams are not authenticated"}
	}
	return s.guard.Authenticate(ctx, presented)
}

// clearClaim authorises a fleet or a gRPC library, before anything is built for it. That includes one
// of which no credential is asked, since the configuration may list who can be it.
func (st *stream) clearClaim() (c clearance, err error) {
	c.limited = st.peer.Credential != ""
	switch {
	case st.pass == nil:
		return c, nil
	case st.peer.Proxyless:
		c.proxy.Proxyless = true
	case st.peer.Identity.Gateway != "":
		c.proxy.Fleet = st.peer.Identity.Gateway
	default:
		return c, nil
	}
	c.services, err = st.pass.Authorize(c.proxy)
	return c, err
}

// clearSidecar authorises the sidecar that the identity resolves to now, or else ends the pass.
// The session is shown no view of it until then.
func (st *stream) clearSidecar() error {
	st.clearing.Lock()
	defer st.clearing.Unlock()
	for {
		st.settleRivals()
		st.mu.Lock()
		view := st.session.uncleared()
		st.mu.Unlock()
		if view == nil {
			return nil
		}
		if _, err := st.pass.Authorize(view.Owner); err != nil {
			return err
		}
		st.mu.Lock()
		if st.session != nil {
			st.session.clearance.proxy = view.Owner
		}
		st.mu.Unlock()
	}
}

// uncleared is the newest view, if that is good and the session may not have it.
func (s *session) uncleared() *cache.View {
	if s == nil || s.viewWatch == nil {
		return nil
	}
	if view := s.viewWatch.Value(); view.Err == nil && !s.clearance.covers(view) {
		return view
	}
	return nil
}

// refuse reports a refusal, and returns what the client may be told. Other errors pass through.
func (s *Server) refuse(p Peer, err error) error {
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if !ok {
		return err
	}
	s.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
	if _, changed := s.refusals.add(p.name(), p.problem("it is refused: "+refusal.Error(), fixFor(refusal))); changed {
		s.logger.Warn("proxy refused", p.field(), zap.String("address", p.Address), zap.Error(refusal))
	}
	return statusOf(refusal)
}

// RefuseStranger reports a client that is known only by its address.
func (s *Server) RefuseStranger(from net.Addr, refusal *auth.Refusal) {
	s.metrics.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
	problem := catalog.Problem{Subject: "client at " + hostOf(from), Source: "xds", Cause: "it is refused: " + refusal.Error(), Fix: fixFor(refusal)}
	// A stranger can vary the cause at will, so that prompts no further line.
	if isNew, _ := s.strangers.add(strangerKey(from, refusal.Reason), problem); isNew {
		s.logger.Warn("client refused", zap.String("address", hostOf(from)), zap.Error(refusal))
	}
}

func strangerKey(from net.Addr, reason auth.Reason) string {
	return hostOf(from) + " " + string(reason)
}

func hostOf(address net.Addr) string {
	if host, _, err := net.SplitHostPort(address.String()); err == nil && address.Network() == "tcp" {
		return host
	}
	return "the Unix socket"
}

func fixFor(refusal *auth.Refusal) string {
	if refusal.Reason == auth.Unverifiable {
		return "restore Muster's access to the catalog; the proxy tries again by itself"
	}
	if refusal.Reason == auth.OverLimit {
		return "stop or correct the clients that use the limit up, or add replicas; a proxy tries again by itself; see docs/reference/limits.md"
	}
	return "give the proxy TLS settings and a credential that are good for it; see docs/reference/security.md"
}

func statusOf(refusal *auth.Refusal) error {
	code := codes.Unauthenticated
	switch refusal.Reason {
	case auth.Forbidden:
		code = codes.PermissionDenied
	case auth.Unverifiable:
		code = codes.Unavailable
	case auth.OverLimit:
		code = codes.ResourceExhausted
	case auth.Missing, auth.Invalid, auth.Expired, auth.Handshake:
	}
	return status.Error(code, refusal.Told)
}
