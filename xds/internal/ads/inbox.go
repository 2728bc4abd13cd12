package ads

import (
	"sync"
	"time"
)

// inbox is where the cache leaves word for a stream. It holds marks, not a queue, so a proxy that
// reads slowly costs nothing more and is sent only the newest state.
type inbox struct {
	couriers *couriers
	// deliver is called by one courier at a time. False ends all delivery.
	deliver func(changedEndpoints []*entry, since time.Time) bool

	mu      sync.Mutex
	changed []*entry
	// since is when the oldest change that waits here was made, if one does.
	since      time.Time
	pending    bool
	delivering bool
}

func (in *inbox) wake() { in.viewChanged(time.Time{}) }

func (in *inbox) viewChanged(at time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.startLocked(at)
}

func (in *inbox) endpointsChanged(e *entry, at time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !e.inInbox {
		e.inInbox = true
		in.changed = append(in.changed, e)
	}
	in.startLocked(at)
}

func (in *inbox) startLocked(at time.Time) {
	if in.since.IsZero() {
		in.since = at
	}
	in.pending = true
	if !in.delivering {
		in.delivering = true
		in.couriers.call(in)
	}
}

func (in *inbox) empty() {
	for {
		changed, since, ok := in.take()
		if !ok || !in.deliver(changed, since) {
			return
		}
	}
}

func (in *inbox) take() (changed []*entry, since time.Time, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivering, in.pending = in.pending, false
	changed, in.changed = in.changed, nil
	since, in.since = in.since, time.Time{}
	for _, e := range changed {
		e.inInbox = false
	}
	return changed, since, in.delivering
}
