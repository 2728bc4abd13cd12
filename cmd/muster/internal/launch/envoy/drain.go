package envoy

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"
)

const (
	pollInterval = 50 * time.Millisecond
	// quietTime is how long nothing may arrive before a drain ends. It lets a client that is between two requests send its
	// next, and be told to close.
	quietTime = time.Second
)

// drainable is a running Envoy.
type drainable interface {
	// startDrain fails readiness, has HTTP clients told to close, and closes the inbound ports.
	startDrain(ctx context.Context) error
	load(ctx context.Context) (load, error)
}

// load is the work that Envoy is doing for its clients. Requests for the admin interface's pages do not count.
type load struct {
	requests, tcpConnections int
	// unsent is the size of the answers that are complete, and not yet written.
	unsent int
	// arrivals counts the requests and TCP connections since Envoy started.
	arrivals int
}

func (l load) idle() bool { return l.requests <= 0 && l.tcpConnections <= 0 && l.unsent <= 0 }

// drain starts Envoy's drain, and returns once it has nothing left to finish, the bound has passed, or ctx has ended.
func drain(ctx context.Context, envoy drainable, bound time.Duration, logger *zap.Logger) {
	ctx, cancel := context.WithTimeout(ctx, bound)
	defer cancel()
	logger.Info("draining Envoy; a second signal stops it at once", zap.Stringer("drain_time", bound))
	if err := envoy.startDrain(ctx); err != nil {
		logger.Warn("cannot drain Envoy", zap.Error(err))
		return
	}
	if err := awaitQuiet(ctx, envoy); err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		logger.Warn("the drain time is over", zap.Error(err))
	}
}

// awaitQuiet polls until Envoy is idle and has had no arrival for quietTime. If ctx ends first, it says what it was
// waiting for.
func awaitQuiet(ctx context.Context, envoy drainable) (awaited error) {
	var last load
	var lastArrival time.Time
	for ticks := time.Tick(pollInterval); ; {
		now, err := envoy.load(ctx)
		if err == nil && now.arrivals != last.arrivals {
			last, lastArrival = now, time.Now()
		}
		switch {
		case ctx.Err() != nil:
			return awaited
		case err != nil:
			awaited = err
		case !now.idle():
			awaited = fmt.Errorf("still open: %d requests and %d TCP connections, with %d bytes unsent",
				now.requests, now.tcpConnections, now.unsent)
		case time.Since(lastArrival) < quietTime:
			awaited = nil
		default:
			return nil
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return awaited
		}
	}
}
