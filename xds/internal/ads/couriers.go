package ads

import "sync"

// couriers empty the inboxes that have word. One goroutine serves many in turn, since a new one for
// each spends more on growing its stack than on the push. While any inbox waits, a spare courier is
// on its way, so one that is held up by a slow proxy delays nobody.
type couriers struct {
	mu      sync.Mutex
	waiting []*inbox
	// spare says that a goroutine has been started, and has not yet taken an inbox.
	spare bool
}

func (c *couriers) call(in *inbox) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting = append(c.waiting, in)
	c.keepSpareLocked()
}

func (c *couriers) keepSpareLocked() {
	if !c.spare && len(c.waiting) > 0 {
		c.spare = true
		go c.run()
	}
}

func (c *couriers) run() {
	for in := c.next(true); in != nil; in = c.next(false) {
		in.empty()
	}
}

func (c *couriers) next(wasSpare bool) *inbox {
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
