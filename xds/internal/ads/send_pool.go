package ads

import (
	"runtime"
	"sync"
)

// batchSize is how many inboxes a courier empties before it leaves the rest to the spare.
const batchSize = 64

// sendPool empty the inboxes that have word. One goroutine serves several in turn, since a new one for
// each spends more on growing its stack than on the push. While any inbox waits, a spare courier is
// on its way, so one that is held up by a slow proxy delays nobody.
type sendPool struct {
	mu      sync.Mutex
	waiting []*inbox
	// spare says that a goroutine has been started, and has not yet taken an inbox.
	spare bool
}

func (c *sendPool) submit(in *inbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, in)
	c.keepSpareLocked()
}

func (c *sendPool) keepSpareLocked() {
	if !c.spare && len(c.waiting) > 0 {
		c.spare = true
		go c.run()
	}
}

func (c *sendPool) run() {
	// The writers that earlier rounds have woken go first. Each holds a buffer until it is done.
	runtime.Gosched()
	for served := range batchSize {
		in := c.next(served == 0)
		if in == nil {
			return
		}
		in.drain()
	}
}

func (c *sendPool) next(wasSpare bool) *inbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spare = c.spare && !wasSpare
	if len(c.waiting) == 0 {
		return nil
	}
	in := c.waiting[0]
	c.waiting[0], c.waiting = nil, c.waiting[1:]
	c.keepSpareLocked()
	return in
}
