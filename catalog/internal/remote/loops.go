// Package remote has what the sources share: the choice of a server, retries, tokens, parallel reads and errors.
package remote

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/wakeup"
)

// NewBackOff returns the jittered pauses between attempts.
func NewBackOff() *backoff.ExponentialBackOff {
	retry := backoff.NewExponentialBackOff()
	retry.InitialInterval, retry.MaxInterval = 100*time.Millisecond, 5*time.Second
	return retry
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

// Start runs each loop on a goroutine of its own. The function that it returns ends them, and waits for them.
func Start(ctx context.Context, loops ...func(context.Context)) (stop func()) {
	return StartEach(ctx, loops, func(ctx context.Context, loop func(context.Context)) { loop(ctx) })
}

// StartEach is [Start] with one loop for each item.
func StartEach[T any](ctx context.Context, items []T, loop func(context.Context, T)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, item := range items {
		running.Go(func() { loop(ctx, item) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// Retry repeats a read until it succeeds, and passes each error to onError. It reports false if ctx ends first.
func Retry(ctx context.Context, read func(context.Context) error, onError func(error)) bool {
	for retry := NewBackOff(); ; {
		err := read(ctx)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		onError(err)
		if !wakeup.Sleep(ctx, retry.NextBackOff()) {
			return false
		}
	}
}

// Restorer is a sink that may start from a saved state. A source that reads several independent servers needs that
// state, to go on reporting the part of one that is down.
type Restorer interface {
	// Restored returns the saved content, which must not be changed. It is empty after the first complete update.
	Restored() ([]*catalog.Service, []catalog.Node)
}
