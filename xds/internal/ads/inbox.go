package ads

import (
	"sync"
	"time"
)

// inbox is where the cache leaves word for a stream. It holds marks, not a queue, so a proxy that
// reads slowly costs nothing more and is sent only the newest state.
type inbox struct {
	sendPool *sendPool
	// deliver is called by one courier at a time. False ends all delivery.
	deliver func(pending) bool

	mu         sync.Mutex
	pending    pending
	hasPending bool
	delivering bool
}

// pending is what has gathered in an inbox.
type pending struct {
	changedEndpoints []*entry
	// beyondEndpoints says that there is a new view, a request to answer, or a deadline that has come.
	beyondEndpoints bool
	// since is when the oldest change in it was made, if there is one.
	since time.Time
}

func (in *inbox) wake() { in.viewChanged(time.Time{}) }

func (in *inbox) viewChanged(at time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.pending.beyondEndpoints = true
	in.startLocked(at)
}

func (in *inbox) endpointsChanged(e *entry, at time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !e.inInbox {
		e.inInbox = true
		in.pending.changedEndpoints = append(in.pending.changedEndpoints, e)
	}
	in.startLocked(at)
}

func (in *inbox) startLocked(at time.Time) {
	if in.pending.since.IsZero() {
		in.pending.since = at
	}
	in.hasPending = true
	if !in.delivering {
		in.delivering = true
		in.sendPool.submit(in)
	}
}

func (in *inbox) drain() {
	for {
		if w, ok := in.take(); !ok || !in.deliver(w) {
			return
		}
	}
}

func (in *inbox) take() (w pending, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivering, in.hasPending = in.hasPending, false
	w, in.pending = in.pending, pending{}
	for _, e := range w.changedEndpoints {
		e.inInbox = false
	}
	return w, in.delivering
}
