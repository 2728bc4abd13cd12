// Package remote has what the sources that read over a network share: the choice of a server,
// retries, tokens, parallel reads and errors.
package remote

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"
)

// NewBackOff returns the jittered pauses between attempts.
func NewBackOff() *backoff.ExponentialBackOff {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = 100*time.Millisecond, 5*time.Second
	return retry
}

// Sleep waits out the pause, and reports false if ctx ended first.
func Sleep(ctx context.Context, pause time.Duration) (completed bool) {
	select {
	case <-time.After(pause):
		return true
	case <-ctx.Done():
		return false
	}
}

// Signal wakes the reader of a channel with room for one value. It never blocks.
func Signal(news chan<- struct{}) {
	select {
	case news <- struct{}{}:
	default:
	}
}

// ReadAll reads every key, a limited number at a time. It returns all answers, in order, or none.
func ReadAll[K, V any](ctx context.Context, limit int, keys []K, read func(context.Context, K) (V, error)) ([]V, error) {
	answers := make([]V, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i, key := range keys {
		group.Go(func() (err error) {
			answers[i], err = read(ctx, key)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return answers, nil
}

// Unreachable returns the error for a request that got no answer. It drops the URL and the local port,
// so that one outage reads as one problem.
func Unreachable(address string, err error) error {
	if cause, ok := errors.AsType[abandoned](err); ok {
		return cause.error
	}
	if socket, ok := errors.AsType[*net.OpError](err); ok {
		err = socket.Err
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("cannot read %s: %w", address, err)
}
