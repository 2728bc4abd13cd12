package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// untilSecondSignal returns a context that outlasts the signal which ends a command's own. The
// second signal then ends this context and not the process, which can still stop its child.
func untilSecondSignal(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer cancel()
		defer signal.Stop(signals)
		for range cap(signals) {
			select {
			case <-signals:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}
