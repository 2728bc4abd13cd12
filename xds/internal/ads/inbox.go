package ads

import "sync"

// inbox is where the cache leaves word for a stream. It holds marks, not a queue, so a proxy that
// reads slowly costs nothing more and is sent only the newest state.
type inbox struct {
	// deliver runs on a goroutine that exists only while there is word. False ends all delivery.
	deliver func(changedEndpoints []*entry) bool

	mu         sync.Mutex
	changed    []*entry
	pending    bool
	delivering bool
}

func (in *inbox) wake() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.startLocked()
}

func (in *inbox) endpointsChanged(e *entry) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if !e.inInbox {
		e.inInbox = true
		in.changed = append(in.changed, e)
	}
	in.startLocked()
}

func (in *inbox) startLocked() {
	in.pending = true
	if !in.delivering {
		in.delivering = true
		go in.run()
	}
}

func (in *inbox) run() {
	for {
		changed, ok := in.take()
		if !ok || !in.deliver(changed) {
			return
		}
	}
}

func (in *inbox) take() (changed []*entry, ok bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.delivering, in.pending = in.pending, false
	changed, in.changed = in.changed, nil
	for _, e := range changed {
		e.inInbox = false
	}
	return changed, in.delivering
}
