package watch

import (
	"fmt"
	"slices"
	"time"
)

// Release lets through all that is held back now, and returns a line for people on each such thing.
// It may be called at any time, from any goroutine.
func (w *Watcher) Release() (released []string) {
	for _, f := range w.feeds {
		note := func(done bool, what string) {
			if done {
				released = append(released, "source "+f.source.Name()+": "+what)
			}
		}
		removals := f.endHolds(func(time.Time) bool { return true })
		note(removals > 0, fmt.Sprint("held removals let through: ", removals))
		note(f.trustEmptyAnswer(), "its first answer was empty, and no proxy keeps what it may have lost")
		note(f.accept(), "no proxy waits for it to answer any more")
	}
	released = append(released, w.store.release()...)
	w.signal()
	return released
}

// release gives up the places that services keep in the mesh and among the routes, and returns a line on each.
func (s *store) release() (released []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name := range s.proxiesLost {
		released = append(released, "service "+name.String()+": it has no Connect proxy, and is now dialled in plain text")
		s.touchName(name)
	}
	for name := range s.vacant {
		released = append(released, "service "+name.String()+": it has no registration, and its routes are given up")
		s.touchName(name)
	}
	clear(s.proxiesLost)
	clear(s.vacant)
	s.justReleased = true
	slices.Sort(released)
	return released
}
