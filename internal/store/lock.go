package store

import (
	"context"
	"errors"
	"time"

	"github.com/muster/muster/internal/wakeup"
)

const (
	// LeaseTime is how long a lock lasts without a renewal. It is the least that Consul and Nomad allow, and they may wait twice as long.
	LeaseTime     = 10 * time.Second
	renewInterval = LeaseTime / 4
	// releaseTimeout is short since it delays a stop, and a lease ends by itself.
	releaseTimeout = 2 * time.Second
)

// ErrLockLost is the cause of a lock's end when another replica may have it by now.
var ErrLockLost = errors.New("the lock in the store could not be renewed")

// Lease is a backend's hold on a lock.
type Lease interface {
	Renew(ctx context.Context) error
	Release(ctx context.Context) error
}

// TryLock takes a lock, or returns [ErrLocked]. The lock lasts until held ends, which it does with ctx, at unlock, or with
// [ErrLockLost]. The caller must call unlock, which returns once the lock is free.
//
// A process that is paused can lose a lock and not know yet, so only [Store.Swap] protects values.
func (s *Store) TryLock(ctx context.Context, name string) (held context.Context, unlock func(), err error) {
	key := "locks/" + name
	if err := check(key, maxKey); err != nil {
		return nil, nil, err
	}
	acquiring, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := s.backend.Acquire(acquiring, s.prefix+key)
	if err != nil {
		return nil, nil, err
	}
	held, end := context.WithCancelCause(ctx)
	released := make(chan struct{})
	go func() {
		defer close(released)
		keepRenewing(held, lease)
		end(ErrLockLost)
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
		defer cancel()
		_ = lease.Release(releasing) // If this fails, the lease runs out.
	}()
	return held, func() { end(nil); <-released }, nil
}

// keepRenewing returns when ctx ends, or when the lease may have run out.
func keepRenewing(ctx context.Context, lease Lease) {
	for expiry := time.Now().Add(LeaseTime); wakeup.Sleep(ctx, min(renewInterval, time.Until(expiry))) && time.Now().Before(expiry); {
		asked := time.Now()
		renewing, cancel := context.WithDeadline(ctx, expiry)
		if lease.Renew(renewing) == nil {
			expiry = asked.Add(LeaseTime)
		}
		cancel()
	}
}
