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
	deliver func(word) bool

	mu         sync.Mutex
	word       word
	pending    bool
	delivering bool
}

// word is what has gathered in an inbox.
type word struct {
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
	in.word.beyondEndpoints = true
	in.startLocked(at)
}

func (in *inbox) endpointsChanged(e *entry, at time.Time) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !e.inInbox {
		e.inInbox = true
		in.word.changedEndpoints = append(in.word.changedEndpoints, e)
	}
	in.startLocked(at)
}

func (in *inbox) startLocked(at time.Time) {
	if in.word.since.IsZero() {
		in.word.since = at
	}
	in.pending = true
	if !in.delivering {
		in.delivering = true
		in.couriers.call(in)
	}
}

func (in *inbox) empty() {
	for {
		if w, ok := in.take(); !ok || !in.deliver(w) {
			return
		}
	}
}

func (in *inbox) take() (w word, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivering, in.pending = in.pending, false
	w, in.word = in.word, word{}
	for _, e := range w.changedEndpoints {
		e.inInbox = false
	}
	return w, in.delivering
}
