package credentials

import (
	"path/filepath"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/statefile"
)

// stateIn returns the file in which a server saves what the catalogs have said of credentials,
// so that it can admit the same proxies after a restart during their outage.
func stateIn(stateDir string) statefile.File[auth.State] {
	return statefile.File[auth.State]{Path: filepath.Join(stateDir, "credentials.state"), Version: 1}
}

func (s *Store) savesState() bool {
	return s.authenticator != nil && s.running.Outages().StateDir != ""
}

// restoreState gives the authenticator what was saved. It must come before the first client.
func (s *Store) restoreState() {
	if !s.savesState() {
		return
	}
	if state := s.keeper.Load(); state != nil {
		s.authenticator.Restore(state)
	}
}
