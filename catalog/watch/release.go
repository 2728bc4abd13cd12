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
		if removals := f.lift(func(time.Time) bool { return true }); removals > 0 {
			released = append(released, fmt.Sprintf("source %s: held removals let through: %d", f.source.Name(), removals))
		}
		if f.trustEmptiness() {
			released = append(released, fmt.Sprintf("source %s: its first answer was empty, and no proxy keeps what it may have lost", f.source.Name()))
		}
		if f.accept() {
			released = append(released, fmt.Sprintf("source %s: no proxy waits for it to answer any more", f.source.Name()))
		}
	}
	released = append(released, w.store.release()...)
	w.signal()
	return released
}

func (s *store) release() (released []string) {
	s.owner.Lock()
	defer s.owner.Unlock()
	for name := range s.unmeshed {
		released = append(released, "service "+name.String()+": it has no Connect proxy, and is now dialled in plain text")
		s.touchName(name)
	}
	for name := range s.vacant {
		released = append(released, "service "+name.String()+": it has no registration, and its routes are given up")
		s.touchName(name)
	}
	clear(s.unmeshed)
	clear(s.vacant)
	s.justReleased = true
	slices.Sort(released)
	return released
}
