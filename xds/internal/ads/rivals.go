package ads

import (
	"slices"

	"github.com/muster/muster/internal/auth"
)

// settleRivals confines an identity that several owners' sidecars answer to, so that nobody can
// lock a proxy out by registering its name. It stays with the owner that the stream is cleared for,
// or goes to the only one that the credential proves. It is called with st.clearing held.
func (st *stream) settleRivals() {
	st.mu.Lock()
	s := st.session
	if s == nil || s.viewWatch == nil || !s.clearance.limited {
		st.mu.Unlock()
		return
	}
	rivals, owner := s.viewWatch.Value().Rivals, s.clearance.proxy
	judged := slices.Equal(rivals, s.clearance.rivals)
	s.clearance.rivals = rivals
	st.mu.Unlock()
	if judged {
		return
	}
	if !slices.Contains(rivals, owner) {
		var found bool
		if owner, found = st.onlyProved(rivals); !found {
			return
		}
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.session != nil {
		s.follow(s.client.Of(owner))
	}
}

func (st *stream) onlyProved(rivals []auth.Proxy) (owner auth.Proxy, found bool) {
	for _, rival := range rivals {
		if !st.pass.Proves(rival) {
			continue
		}
		if found {
			return auth.Proxy{}, false
		}
		owner, found = rival, true
	}
	return owner, found
}

// firstObstacle is why a new session has no view, once its credential has had its say.
func (st *stream) firstObstacle() error {
	st.clearing.Lock()
	defer st.clearing.Unlock()
	st.settleRivals()
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.session.obstacle()
}
