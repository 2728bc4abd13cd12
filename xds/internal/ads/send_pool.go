package ads

import (
	"runtime"
	"sync"
	"time"
)

// notifier is how the cache tells a stream what has changed. It sets flags, and keeps no queue, so a proxy that reads
// slowly costs nothing more and is sent only the newest state.
type notifier struct {
	sendPool *sendPool
	// deliver is called by one goroutine at a time. Once it returns false, it is not called again.
	deliver func(pending) bool

	mu      sync.Mutex
	pending pending
	// delivering says that the notifier is in the send pool's queue, or is being drained.
	delivering bool
}

// pending is what has gathered in a notifier.
type pending struct {
	changedEndpoints []*entry
	// beyondEndpoints says that there is a new view, a request to answer, or a deadline that has come.
	beyondEndpoints bool
	// since is when the oldest change in it was made, if there is one.
	since time.Time
}

// wake has the stream advance, for another reason than a change in the cache.
func (n *notifier) wake() { n.viewChanged(time.Time{}) }

func (n *notifier) viewChanged(at time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending.beyondEndpoints = true
	n.startLocked(at)
}

func (n *notifier) endpointsChanged(e *entry, at time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !e.notified {
		e.notified = true
		n.pending.changedEndpoints = append(n.pending.changedEndpoints, e)
	}
	n.startLocked(at)
}

// startLocked hands the notifier to the send pool, unless that has it already.
func (n *notifier) startLocked(at time.Time) {
	if n.pending.since.IsZero() {
		n.pending.since = at
	}
	if !n.delivering {
		n.delivering = true
		n.sendPool.submit(n)
	}
}

// drain delivers until nothing is pending.
func (n *notifier) drain() {
	for more := true; more; {
		p, ok := n.take()
		more = ok && n.deliver(p)
	}
}

// take empties the notifier. If nothing was pending it reports false, and the next change submits the notifier anew.
func (n *notifier) take() (p pending, ok bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	p, n.pending = n.pending, pending{}
	n.delivering = p.beyondEndpoints || len(p.changedEndpoints) > 0
	for _, e := range p.changedEndpoints {
		e.notified = false
	}
	return p, n.delivering
}

// batchSize is how many notifiers a goroutine drains before it leaves the rest to the spare one.
const batchSize = 64

// sendPool drains the notifiers that have something pending. One goroutine serves several in turn, since a new one for
// each spends more on growing its stack than on the push. While any notifier waits, a spare goroutine is on its way, so
// one that is blocked by a slow proxy delays nobody.
type sendPool struct {
	mu      sync.Mutex
	waiting []*notifier
	// spare says that a goroutine has been started, and has not yet taken a notifier.
	spare bool
}

func (p *sendPool) submit(n *notifier) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, n)
	p.keepSpareLocked()
}

func (p *sendPool) keepSpareLocked() {
	if !p.spare && len(p.waiting) > 0 {
		p.spare = true
		go p.run()
	}
}

func (p *sendPool) run() {
	// The writers that earlier rounds have woken go first. Each holds a buffer until it is done.
	runtime.Gosched()
	for served := range batchSize {
		n := p.next(served == 0)
		if n == nil {
			return
		}
		n.drain()
	}
}

// next takes the notifier that has waited longest, or returns nil.
func (p *sendPool) next(wasSpare bool) *notifier {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = p.spare && !wasSpare
	if len(p.waiting) == 0 {
		return nil
	}
	n := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	p.keepSpareLocked()
	return n
}
