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
	// restricted says that the client had to present a credential.
	restricted bool
	// claimed says that proxy follows from the kind of the client, and not from its view.
	claimed bool
	// proxy is what the credential has been authorised for so far.
	proxy auth.Proxy
	// services are those that a gRPC library may ask for.
	services []catalog.ServiceName
	// owners are the last conflicting owners that the credential was checked against.
	owners []auth.Proxy
}

// covers reports whether the client may have a view. That of a fleet or a gRPC library cannot come to be another's.
func (a *authorization) covers(view *cache.View) bool {
	return !a.restricted || a.claimed || a.proxy != auth.Proxy{} && a.proxy == view.Owner
}

// listeners drops the names that a gRPC library may not have, which thus seem not to exist.
func (a *authorization) listeners(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return a.restricted && !slices.Contains(a.services, proxyless.Service(name))
	})
}

// authorizeClaim authorises a fleet or a gRPC library, before anything is built for it. That includes one
// of which no credential is asked, since the configuration may list who can be it.
func (st *stream) authorizeClaim() (a authorization, err error) {
	a.restricted = st.peer.Credential != ""
	if st.principal == nil || st.peer.Kind.Claim == nil {
		return a, nil
	}
	a.proxy, a.claimed = st.peer.Kind.Claim(st.peer.Identity), true
	a.services, err = st.principal.Authorize(a.proxy)
	return a, err
}

// authorizeSidecar authorises the sidecar that the identity resolves to now, or else ends the stream. The session is
// shown no view of that sidecar until then.
func (st *stream) authorizeSidecar() error {
	st.authorizing.Lock()
	defer st.authorizing.Unlock()
	for {
		st.resolveOwnerConflict()
		var view *cache.View
		st.withSession(func(s *session) { view = s.unauthorizedView() })
		if view == nil {
			return nil
		}
		if _, err := st.principal.Authorize(view.Owner); err != nil {
			return err
		}
		st.withSession(func(s *session) { s.authorization.proxy = view.Owner })
	}
}

// unauthorizedView returns the newest view if that is good and the session may not have it yet, and otherwise nil.
func (s *session) unauthorizedView() *cache.View {
	if s.viewWatch == nil {
		return nil
	}
	if view := s.viewWatch.Value(); view.Err == nil && !s.authorization.covers(view) {
		return view
	}
	return nil
}
