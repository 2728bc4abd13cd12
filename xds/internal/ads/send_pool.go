package ads

import (
	"runtime"
	"sync"
)

// batchSize is how many inboxes a goroutine drains before it leaves the rest to the spare one.
const batchSize = 64

// sendPool drains the inboxes that have something pending. One goroutine serves several in turn, since a new one for
// each spends more on growing its stack than on the push. While any inbox waits, a spare goroutine is on its way, so
// one that is blocked by a slow proxy delays nobody.
type sendPool struct {
	mu      sync.Mutex
	waiting []*inbox
	// spare says that a goroutine has been started, and has not yet taken an inbox.
	spare bool
}

func (p *sendPool) submit(in *inbox) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting = append(p.waiting, in)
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
		in := p.next(served == 0)
		if in == nil {
			return
		}
		in.drain()
	}
}

// next takes the inbox that has waited longest, or returns nil.
func (p *sendPool) next(wasSpare bool) *inbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare = p.spare && !wasSpare
	if len(p.waiting) == 0 {
		return nil
	}
	in := p.waiting[0]
	p.waiting[0], p.waiting = nil, p.waiting[1:]
	p.keepSpareLocked()
	return in
}
