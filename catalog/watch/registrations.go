package watch

import (
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
)

// registrations is the merged.RegistrationLister of the watcher's changes.
func (w *Watcher) registrations(source string) []*catalog.Service {
	rank := slices.Index(w.sourceNames, source)
	if rank < 0 {
		return nil
	}
	f := w.feeds[rank]
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Collect(maps.Values(f.services))
}
