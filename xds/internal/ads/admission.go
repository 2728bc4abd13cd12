package ads

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/translate/proxyless"
)

// clearance is what a session may be sent. The zero value is that of a trusted client.
type clearance struct {
	limited bool
	// claimed says that proxy follows from the kind of the client, and not from its view.
	claimed bool
	// proxy is what the credential has been found good for so far.
	proxy    auth.Proxy
	services []catalog.ServiceName
	// rivals are the last that the credential was held against.
	rivals []auth.Proxy
}

// covers needs no look at the view of a fleet or a gRPC library: neither can come to be another's.
func (c *clearance) covers(view *cache.View) bool {
	return !c.limited || c.claimed || c.proxy != auth.Proxy{} && c.proxy == view.Owner
}

// listeners leaves out those that a gRPC library may not have, which thus seem not to exist.
func (c *clearance) listeners(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return c.limited && !slices.Contains(c.services, proxyless.Service(name))
	})
}

// clearClaim authorises a fleet or a gRPC library, before anything is built for it. That includes one
// of which no credential is asked, since the configuration may list who can be it.
func (st *stream) clearClaim() (c clearance, err error) {
	c.limited = st.peer.Credential != ""
	if st.pass == nil || st.peer.Kind.Claim == nil {
		return c, nil
	}
	c.proxy, c.claimed = st.peer.Kind.Claim(st.peer.Identity), true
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
