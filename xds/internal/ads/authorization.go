package ads

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/translate/proxyless"
)

// authorization is what a session may be sent. The zero value is that of a trusted client.
type authorization struct {
	restricted bool
	// claimed says that proxy follows from the kind of the client, and not from its view.
	claimed bool
	// proxy is what the credential has been found good for so far.
	proxy    auth.Proxy
	services []catalog.ServiceName
	// owners are the last that the credential was held against.
	owners []auth.Proxy
}

// covers needs no look at the view of a fleet or a gRPC library: neither can come to be another's.
func (c *authorization) covers(view *cache.View) bool {
	return !c.restricted || c.claimed || c.proxy != auth.Proxy{} && c.proxy == view.Owner
}

// listeners leaves out those that a gRPC library may not have, which thus seem not to exist.
func (c *authorization) listeners(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return c.restricted && !slices.Contains(c.services, proxyless.Service(name))
	})
}

// authorizeClaim authorises a fleet or a gRPC library, before anything is built for it. That includes one
// of which no credential is asked, since the configuration may list who can be it.
func (st *stream) authorizeClaim() (c authorization, err error) {
	c.restricted = st.peer.Credential != ""
	if st.principal == nil || st.peer.Kind.Claim == nil {
		return c, nil
	}
	c.proxy, c.claimed = st.peer.Kind.Claim(st.peer.Identity), true
	c.services, err = st.principal.Authorize(c.proxy)
	return c, err
}

// authorizeSidecar authorises the sidecar that the identity resolves to now, or else ends the pass.
// The session is shown no view of it until then.
func (st *stream) authorizeSidecar() error {
	st.authorizing.Lock()
	defer st.authorizing.Unlock()
	for {
		st.resolveOwnerConflict()
		st.mu.Lock()
		view := st.session.unauthorizedView()
		st.mu.Unlock()
		if view == nil {
			return nil
		}
		if _, err := st.principal.Authorize(view.Owner); err != nil {
			return err
		}
		st.mu.Lock()
		if st.session != nil {
			st.session.authorization.proxy = view.Owner
		}
		st.mu.Unlock()
	}
}

// unauthorizedView is the newest view, if that is good and the session may not have it.
func (s *session) unauthorizedView() *cache.View {
	if s == nil || s.viewWatch == nil {
		return nil
	}
	if view := s.viewWatch.Value(); view.Err == nil && !s.authorization.covers(view) {
		return view
	}
	return nil
}
