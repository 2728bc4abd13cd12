package page

import (
	"sync"
	"time"
)

const (
	minLifetime = 500 * time.Millisecond
	// lifetimePerCost is how many times as long as it took to build a value lives. It bounds the share of a core that building takes.
	lifetimePerCost = 4
)

// briefCache keeps a costly value for a moment, so that many visitors cost what one does, and nothing is kept while there
// are none.
type briefCache[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (s *briefCache[T]) get(build func() (T, error)) (T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var none T
	if s.value != none {
		return s.value, nil
	}
	started := time.Now()
	value, err := build()
	if err != nil {
		return none, err
	}
	s.value = value
	time.AfterFunc(max(minLifetime, lifetimePerCost*time.Since(started)), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.value = none
	})
	return value, nil
}
