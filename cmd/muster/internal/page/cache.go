package page

import (
	"sync"
	"time"
)

const (
	minLifetime = 500 * time.Millisecond
	// lifetimePerCost times the time that building took is a value's lifetime. It bounds the share of a core that building takes.
	lifetimePerCost = 4
)

// briefCache keeps a costly value for a moment, so that many visitors cost what one does, and nothing is kept while there
// are none.
type briefCache[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (c *briefCache[T]) get(build func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var none T
	if c.value != none {
		return c.value, nil
	}
	started := time.Now()
	value, err := build()
	if err != nil {
		return none, err
	}
	c.value = value
	time.AfterFunc(max(minLifetime, lifetimePerCost*time.Since(started)), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value = none
	})
	return value, nil
}
