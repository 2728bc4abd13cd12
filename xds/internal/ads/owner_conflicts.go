package ads

import (
	"slices"

	"github.com/muster/muster/internal/auth"
)

// resolveOwnerConflict picks one owner for an identity that several owners' sidecars answer to, so that nobody can
// lock a proxy out by registering its name. It keeps the owner that the stream is authorised for, or else takes the
// only one that the credential proves. It is called with st.authorizing held.
func (st *stream) resolveOwnerConflict() {
	var owners []auth.Proxy
	var authorized auth.Proxy
	st.withSession(func(s *session) {
		a := &s.authorization
		if s.viewWatch == nil || !a.restricted {
			return
		}
		if latest := s.viewWatch.Value().ConflictingOwners; !slices.Equal(latest, a.owners) {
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
	st.withSession(func(s *session) { err = s.viewErr() })
	return err
}
