package remote

import (
	"context"
	"sync"
)

// Start runs each loop on a goroutine of its own. The function that it returns ends them, and waits for them.
func Start(ctx context.Context, loops ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, loop := range loops {
		running.Go(func() { loop(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// ReadUntilGood repeats a first read until it succeeds, and passes each error to fail. It reports false if ctx ends first.
func (p *Prober) ReadUntilGood(ctx context.Context, read func(context.Context) error, fail func(error)) bool {
	for retry := NewBackOff(); ; {
		err := p.Attempt(ctx, read)
		if err == nil || ctx.Err() != nil {
			return ctx.Err() == nil
		}
		fail(err)
		if !Sleep(ctx, retry.NextBackOff()) {
			return false
		}
	}
}
