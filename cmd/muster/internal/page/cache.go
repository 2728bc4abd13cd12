package page

import (
	"sync"
	"time"
)

const (
	shortestLife = 500 * time.Millisecond
	// A value lives this many times as long as it took to make, which bounds the share of a core that goes into making them.
	lifeByCost = 4
)

// shared keeps a costly value for a moment, so that many visitors cost what one does, and none costs nothing.
type shared[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (s *shared[T]) get(build func() (T, error)) (T, error) {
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
	time.AfterFunc(max(shortestLife, lifeByCost*time.Since(started)), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.value = none
	})
	return value, nil
}
