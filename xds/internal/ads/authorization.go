package ads

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/proxyless"
)

// authorization is what a session may be sent. The zero value is that of a trusted client.
type authorization struct {
	// restricted says that the client had to present a credential.
	restricted bool
	// keyless says that it is sent no private key. It gets all else, since much of that may work without one.
	keyless bool
	// byNode says that proxy follows from the client's node, and not from its view.
	byNode bool
	// proxy is what the credential has been authorised for so far.
	proxy auth.Proxy
	// standsInFor are the further sidecars that it has been authorised as.
	standsInFor []auth.Proxy
	// services are those that a gRPC library may ask for.
	services []catalog.ServiceName
	// owners are the last conflicting owners that the credential was checked against.
	owners []auth.Proxy
}

// covers reports whether the client may have a view. That of a fleet or a gRPC library cannot come to be another's.
func (a *authorization) covers(view *cache.View) bool {
	return !a.restricted || a.byNode || a.proxy != auth.Proxy{} && a.proxy == view.Owner && slices.Equal(a.standsInFor, view.StandsInFor)
}

// permitted returns those of a view's resources of one type that the client may have.
func (a *authorization) permitted(view *cache.View, kind resource.Type) resource.Set {
	if !a.keyless {
		return view.Sets[kind]
	}
	return slices.DeleteFunc(slices.Clone(view.Sets[kind]), hasKey)
}

// withholdsKeys reports whether a view, which may be nil, needs a key that the client may not have.
func (a *authorization) withholdsKeys(view *cache.View) bool {
	return a.keyless && view != nil && (len(view.Identities) > 0 || slices.ContainsFunc(view.Sets[resource.Secret], hasKey))
}

func hasKey(r *resource.Resource) bool { return r.HasKey }

// listeners drops the names that a gRPC library may not have, which thus seem not to exist.
func (a *authorization) listeners(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool {
		return a.restricted && !slices.Contains(a.services, proxyless.Service(name))
	})
}

// authorizeNode authorises a fleet or a gRPC library, before anything is built for it. That includes one
// of which no credential is asked, since the configuration may list who can be it.
func (st *stream) authorizeNode() (a authorization, err error) {
	a.restricted, a.keyless = st.peer.Credential != "", !st.server.transport.MaySendKeys(st.ctx)
	if st.principal == nil || st.peer.Kind.AuthorizeAs == nil {
		return a, nil
	}
	a.proxy, a.byNode = st.peer.Kind.AuthorizeAs(st.peer.Identity), true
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
		st.withSession(func(s *session) {
			if cached := s.cachedView(); cached.Err == nil && !s.authorization.covers(cached) {
				view = cached
			}
			st.scheduleRetry(s)
		})
		if view == nil {
			return nil
		}
		if _, err := st.principal.Authorize(view.Owner); err != nil {
			return err
		}
		st.withSession(func(s *session) { s.authorization.proxy = view.Owner })
		if err := st.authorizeStandIns(view); err != nil {
			return err
		}
	}
}

// resolveOwnerConflict picks one owner for an identity that several owners' sidecars answer to, so that nobody can
// lock a proxy out by registering its name. It keeps the owner that the stream is authorised for, or else takes the
// only one that the credential proves. It is called with st.authorizing held.
func (st *stream) resolveOwnerConflict() {
	var owners []auth.Proxy
	var authorized auth.Proxy
	st.withSession(func(s *session) {
		a := &s.authorization
		if latest := s.cachedView().ConflictingOwners; a.restricted && !slices.Equal(latest, a.owners) {
			a.owners, owners, authorized = latest, latest, a.proxy
		}
	})
	if len(owners) == 0 {
		return
	}
	proved := []auth.Proxy{authorized}
	if !slices.Contains(owners, authorized) {
		// This may ask a catalog, so the stream's lock is not held.
		proved = slices.DeleteFunc(slices.Clone(owners), func(owner auth.Proxy) bool { return !st.principal.CanAuthorize(owner) })
	}
	if len(proved) == 1 {
		st.withSession(func(s *session) { s.follow(s.client.Of(proved[0])) })
	}
}

// firstViewErr returns why a new session has no view, after any conflict of owners has been resolved.
func (st *stream) firstViewErr() (err error) {
	st.authorizing.Lock()
	defer st.authorizing.Unlock()
	st.resolveOwnerConflict()
	st.withSession(func(s *session) { err = s.cachedView().Err })
	return err
}
