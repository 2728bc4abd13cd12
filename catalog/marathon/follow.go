package marathon

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

const (
	// minRest and maxRest bound the rest after a read, which is as long as the read took. Events merge meanwhile.
	minRest, maxRest = 100 * time.Millisecond, 2 * time.Second
	// readinessPoll is the time between reads while readiness is checked, since its changes have no event.
	readinessPoll = 2 * time.Second
	// streamlessPoll is the time between reads while no member gives a stream.
	streamlessPoll = 5 * time.Second
	// streamSilence is how long the stream may be silent, missing a keepalive, before a read checks on Marathon.
	streamSilence = 15 * time.Second
)

// follower reads the apps whenever the stream or a timer says so, one read at a time, and reports them.
type follower struct {
	client       *client
	sink         catalog.Sink
	pollInterval time.Duration
	rotation     remote.Rotation
	stream       *stream
	tracker      tracker
	// problems are those last reported.
	problems []catalog.Problem
}

func (f *follower) run(ctx context.Context) {
	rest, ok := f.readUntilGood(ctx)
	if !ok {
		return
	}
	var streaming sync.WaitGroup
	defer streaming.Wait()
	start := f.rotation
	streaming.Go(func() { f.stream.run(ctx, start) })
	for ok && f.awaitChange(ctx, rest) {
		rest, ok = f.readUntilGood(ctx)
	}
}

// readUntilGood reads and reports the apps, with retries, and returns how long to rest. It reports false if ctx has ended.
func (f *follower) readUntilGood(ctx context.Context) (rest time.Duration, ok bool) {
	for retry := remote.NewBackOff(); ; {
		start := time.Now()
		var apps []wireApp
		err := f.rotation.Try(ctx, func(ctx context.Context) (err error) {
			apps, err = f.client.readApps(ctx)
			f.tracker.interrupted = f.tracker.interrupted || err != nil
			return err
		})
		if ctx.Err() != nil {
			return 0, false
		}
		if err == nil {
			f.report(apps)
			return min(max(time.Since(start), minRest), maxRest), ctx.Err() == nil
		}
		f.sink.Fail(err)
		if !remote.Sleep(ctx, retry.NextBackOff()) {
			return 0, false
		}
	}
}

func (f *follower) report(apps []wireApp) {
	update := f.tracker.replace(apps)
	if cause := f.stream.failure.Load(); cause != nil {
		update.Problems = append(update.Problems, catalog.Problem{
			Subject:  "Marathon's event stream",
			Cause:    *cause,
			Fix:      fmt.Sprintf("let /v2/events of the leader be reached; until then changes show within %s", min(f.pollInterval, streamlessPoll)),
			Severity: catalog.SeverityWarning,
		})
	}
	f.problems = slices.Clone(update.Problems)
	f.sink.Update(update)
}

// awaitChange waits until the next read is due, and reports false if ctx has ended. Meanwhile each of the
// stream's keepalives confirms to the sink that all is well.
func (f *follower) awaitChange(ctx context.Context, rest time.Duration) bool {
	interval := f.pollInterval
	if f.stream.failure.Load() != nil {
		interval = min(interval, streamlessPoll)
	}
	if f.tracker.awaitsReadiness() {
		interval = min(interval, readinessPoll)
	}
	if !remote.Sleep(ctx, rest) {
		return false
	}
	poll, silence := time.After(interval-rest), time.After(streamSilence-rest)
	for confirmed := time.Now(); ; {
		select {
		case <-f.stream.alive:
			silence = time.After(streamSilence)
			if time.Since(confirmed) >= remote.ConfirmInterval/2 {
				confirmed = time.Now()
				f.sink.Update(catalog.Update{Problems: slices.Clone(f.problems)})
			}
			continue
		case <-f.stream.changed:
		case <-poll:
		case <-silence:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}
