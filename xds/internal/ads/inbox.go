package ads

import (
	"sync"
	"time"
)

// inbox is where the cache marks what has changed for a stream. It has marks, not a queue, so a proxy that reads
// slowly costs nothing more and is sent only the newest state.
type inbox struct {
	sendPool *sendPool
	// deliver is called by one goroutine at a time. Once it returns false, it is not called again.
	deliver func(pending) bool

	mu         sync.Mutex
	pending    pending
	hasPending bool
	// delivering says that the inbox is in the send pool's queue, or is being drained.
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

// wake has the stream advance, for another reason than a change in the cache.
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

// startLocked hands the inbox to the send pool, unless that has it already.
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

// drain delivers until nothing is pending.
func (in *inbox) drain() {
	for more := true; more; {
		p, ok := in.take()
		more = ok && in.deliver(p)
	}
}

// take empties the inbox. If nothing was pending it reports false, and the next mark submits the inbox anew.
func (in *inbox) take() (p pending, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivering, in.hasPending = in.hasPending, false
	p, in.pending = in.pending, pending{}
	for _, e := range p.changedEndpoints {
		e.inInbox = false
	}
	return p, in.delivering
}
