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
	// After a read Marathon gets as long a rest, within these bounds. Events merge meanwhile.
	minRest, maxRest = 100 * time.Millisecond, 2 * time.Second
	// readinessPoll is short because a change of readiness has no event.
	readinessPoll  = 2 * time.Second
	streamlessPoll = 5 * time.Second
	// streamSilence is long enough to miss a keepalive. A read then shows whether Marathon is there.
	streamSilence = 15 * time.Second
)

// follower makes one read at a time.
type follower struct {
	client       *client
	sink         catalog.Sink
	pollInterval time.Duration
	rotation     rotation
	stream       *stream
	mirror       mirror
	// problems are those last reported.
	problems []catalog.Problem
}

func newFollower(c *client, options Options, sink catalog.Sink) *follower {
	return &follower{
		client: c, sink: sink, pollInterval: options.PollInterval,
		rotation: rotation{members: c.members}, stream: newStream(c), mirror: mirror{forceHost: options.ForceHost},
	}
}

func (f *follower) run(ctx context.Context) {
	rest, ok := f.readUntilGood(ctx)
	if !ok {
		return
	}
	var streaming sync.WaitGroup
	defer streaming.Wait()
	f.stream.rotation.current = f.rotation.current
	streaming.Go(func() { f.stream.run(ctx) })
	for ok && f.awaitNews(ctx, rest) {
		rest, ok = f.readUntilGood(ctx)
	}
}

// readUntilGood reports false if ctx has ended.
func (f *follower) readUntilGood(ctx context.Context) (rest time.Duration, ok bool) {
	for retry := remote.NewBackOff(); ; {
		start := time.Now()
		var apps []wireApp
		err := f.rotation.try(ctx, func(from member) (err error) {
			apps, err = f.client.readApps(ctx, from)
			f.mirror.interrupted = f.mirror.interrupted || err != nil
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
	update := f.mirror.replace(apps)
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

// awaitNews passes the keepalives on as word that all is well. It reports false if ctx has ended.
func (f *follower) awaitNews(ctx context.Context, rest time.Duration) bool {
	interval := f.pollInterval
	if f.stream.failure.Load() != nil {
		interval = min(interval, streamlessPoll)
	}
	if f.mirror.awaitsReadiness() {
		interval = min(interval, readinessPoll)
	}
	if !remote.Sleep(ctx, rest) {
		return false
	}
	poll, silence := time.After(interval-rest), time.After(streamSilence-rest)
	for confirmed := time.Now(); ; {
		select {
		case <-f.stream.alive:
			if silence = time.After(streamSilence); time.Since(confirmed) >= remote.ConfirmInterval/2 {
				confirmed = time.Now()
				f.sink.Update(catalog.Update{Problems: slices.Clone(f.problems)})
			}
			continue
		case <-f.stream.news:
		case <-poll:
		case <-silence:
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
}
