package ads

import (
	"slices"

	"github.com/muster/muster/internal/auth"
)

// resolveOwnerConflict confines an identity that several owners' sidecars answer to, so that nobody can
// lock a proxy out by registering its name. It stays with the owner that the stream is cleared for,
// or goes to the only one that the credential proves. It is called with st.clearing held.
func (st *stream) resolveOwnerConflict() {
	st.mu.Lock()
	s := st.session
	if s == nil || s.viewWatch == nil || !s.authorization.restricted {
		st.mu.Unlock()
		return
	}
	owners, owner := s.viewWatch.Value().Rivals, s.authorization.proxy
	unchanged := slices.Equal(owners, s.authorization.owners)
	s.authorization.owners = owners
	st.mu.Unlock()
	if unchanged {
		return
	}
	if !slices.Contains(owners, owner) {
		var found bool
		if owner, found = st.onlyProvedOwner(owners); !found {
			return
		}
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.session != nil {
		s.follow(s.client.Of(owner))
	}
}

func (st *stream) onlyProvedOwner(owners []auth.Proxy) (owner auth.Proxy, found bool) {
	for _, each := range owners {
		if !st.principal.Proves(each) {
			continue
		}
		if found {
			return auth.Proxy{}, false
		}
		owner, found = each, true
	}
	return owner, found
}

// firstViewErr is why a new session has no view, once its credential has had its say.
func (st *stream) firstViewErr() error {
	st.authorizing.Lock()
	defer st.authorizing.Unlock()
	st.resolveOwnerConflict()
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.session.viewErr()
}
