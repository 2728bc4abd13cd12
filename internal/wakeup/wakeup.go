// Package wakeup has the ways in which a loop pauses, and is woken.
package wakeup

import (
	"context"
	"time"
)

// Await waits for a signal, for the pause to pass or for ctx to end. It reports whether it was the pause that ended the wait.
func Await(ctx context.Context, signal <-chan struct{}, pause time.Duration) (timedOut bool) {
	select {
	case <-time.After(pause):
		return true
	case <-signal:
	case <-ctx.Done():
	}
	return false
}

// Sleep waits out the pause, and reports false if ctx ended first.
func Sleep(ctx context.Context, pause time.Duration) (completed bool) { return Await(ctx, nil, pause) }

// Signal wakes the reader of a channel with room for one value. It never blocks.
func Signal(signal chan<- struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

// IsClosed reports whether a channel that carries no values has been closed. It never blocks.
func IsClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
