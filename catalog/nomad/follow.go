package nomad

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

const (
	// fullReadInterval bounds the harm of an event that was skipped on a live stream.
	fullReadInterval = 5 * time.Minute
	// rescanBatch is how many services of a full read are read in one step. It is small, so that a change never waits long
	// behind it.
	rescanBatch = 8 * parallelReads
	// retryInterval is how often a batch of what was refused is asked for again.
	retryInterval = 5 * time.Second
	// firstReadRetries keep a passing fault at start-up from taking a service away from running proxies.
	firstReadRetries = 3
)

// follower keeps the store up to date with Nomad, and reports each change to the sink. Only its goroutine touches the store.
type follower struct {
	reader
	sink   catalog.Sink
	wake   chan struct{}
	events *events
	poller *poller
	prober *remote.Prober

	// gap says that the last step failed and dropped its reads, so that the lists have to be compared.
	gap bool
	// rescan has the services that a full read has yet to read.
	rescan       []ref
	nextFullRead time.Time
	nextRetry    time.Time
	failing      bool
	// problems are those last reported.
	problems []catalog.Problem
}

func newFollower(c *client, options Options, sink catalog.Sink) *follower {
	wake := make(chan struct{}, 1)
	f := &follower{sink: sink, wake: wake, events: newEvents(c, wake), poller: newPoller(c, options.ChecksPerSecond)}
	f.prober = remote.NewProber(c.servers, c.probe)
	f.reader = reader{client: c, store: newStore(options.KeepDisconnected, f.poller.track)}
	return f
}

// run reads the whole catalog, and then follows it until ctx ends.
func (f *follower) run(ctx context.Context) {
	if !f.prober.ReadUntilGood(ctx, f.load, f.sink.Fail) {
		return
	}
	poll := func(ctx context.Context) { f.poller.run(ctx, f.wake) }
	probe := func(ctx context.Context) { f.prober.Run(ctx, f.wake) }
	defer remote.Start(ctx, poll, probe)()
	f.events.start(ctx)
	defer func() { f.events.stop() }()
	for remote.Retry(ctx, f.step, f.report) {
		f.report(nil)
		if len(f.rescan) == 0 {
			f.awaitWork(ctx)
		}
	}
}

// load makes the first, complete read.
func (f *follower) load(ctx context.Context) error {
	f.client.token.Reload()
	f.serviceIndexes = nil
	services, err := f.compareLists(ctx)
	if err != nil {
		return err
	}
	err = f.read(ctx, readSet{}.with(services))
	failed, retry := f.store.readErrors, remote.NewBackOff()
	for i := 0; i < firstReadRetries && err == nil && len(failed) > 0; i++ {
		wakeup.Sleep(ctx, retry.NextBackOff())
		err = f.read(ctx, readSet{}.with(failed.some(len(failed))))
	}
	if err != nil {
		return err
	}
	f.poller.askAll(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	f.collectResults()
	update := f.store.takeUpdate()
	update.Complete, update.OmitsEmpty, update.Orderly = true, true, false
	f.resets.suspicion, f.resets.needsFullRead, f.nextFullRead = "", false, time.Now().Add(fullReadInterval)
	f.publish(update)
	return nil
}

// step reads what is due. After a failure it drops the pending reads, in favour of a full one.
func (f *follower) step(ctx context.Context) error {
	rotated := f.client.token.Reload()
	if rotated {
		f.events.stop()
		f.events.start(ctx)
		f.nextFullRead = time.Time{}
	}
	// A read from a silent server would only delay the report of its silence.
	if err := f.prober.Failure(); err != nil {
		return err
	}
	f.collectResults()
	pending, gap := f.events.take()
	err := f.catchUp(ctx, pending, gap || f.gap)
	if err == nil && f.resets.needsFullRead {
		err = f.catchUp(ctx, readSet{}, true)
	}
	if err == nil && f.resets.needsFullRead {
		err = fmt.Errorf("%s answers with an index that keeps falling", f.client.servers)
	}
	f.gap = err != nil
	if f.gap {
		f.serviceIndexes = nil
	}
	return err
}

// catchUp compares the lists if events may have been missed, and then makes one batch of a rescan and all pending reads.
func (f *follower) catchUp(ctx context.Context, pending readSet, gap bool) error {
	if due := !time.Now().Before(f.nextFullRead); due || gap {
		if due {
			f.serviceIndexes = nil
		}
		services, err := f.compareLists(ctx)
		if err != nil {
			return err
		}
		f.resets.needsFullRead = false
		if len(services) > 0 {
			f.rescan = services
		}
		if len(services) > 0 || due {
			f.nextFullRead = time.Now().Add(fullReadInterval)
		}
	}
	if err := f.continueRescan(ctx, rescanBatch); err != nil {
		return err
	}
	// The watcher's brake measures one update at a time, so a removal that no event told of goes out whole.
	if f.resets.suspicion != "" || len(f.store.shrunk) > 1 {
		if err := f.continueRescan(ctx, len(f.rescan)); err != nil {
			return err
		}
	}
	failed := len(f.store.readErrors)
	if !time.Now().Before(f.nextRetry) {
		pending.with(f.store.readErrors.some(rescanBatch))
		f.nextRetry = time.Now().Add(retryInterval)
	}
	err := f.read(ctx, pending)
	if len(f.store.readErrors) < failed {
		// What mended some has probably mended the rest.
		f.nextRetry = time.Time{}
	}
	return err
}

func (f *follower) continueRescan(ctx context.Context, limit int) error {
	names := f.rescan[:min(limit, len(f.rescan))]
	f.rescan = f.rescan[len(names):]
	return f.read(ctx, readSet{}.with(names))
}

func (f *follower) collectResults() {
	for id, answer := range f.poller.take() {
		f.store.setResults(id, answer)
	}
}

// report tells the sink of what has changed, and then of any failure, such as err from the last step.
func (f *follower) report(err error) {
	failure := cmp.Or(err, f.events.failure())
	f.prober.Note(failure)
	confirm, probeErr := f.prober.Take()
	failure = cmp.Or(probeErr, failure)
	changed := len(f.store.unreported) > 0 || f.store.nodesUnreported || !slices.Equal(f.problems, f.store.readErrors.problems())
	// After a failed read the store may be half way through a change, which is not reported yet.
	if err == nil && (changed || (confirm || f.failing) && failure == nil) {
		shrunk := len(f.store.shrunk) > 0
		update := f.store.takeUpdate()
		if shrunk {
			update.Suspect = f.resets.suspicion
		}
		update.Failing = failure != nil
		f.publish(update)
	}
	if err == nil {
		f.resets.suspicion = ""
	}
	f.failing = failure != nil
	if f.failing {
		f.sink.Fail(failure)
	}
}

func (f *follower) publish(update catalog.Update) {
	f.problems = slices.Clone(update.Problems)
	f.sink.Update(update)
}

// awaitWork waits for an event, a check's result or a probe, or until timed work is due.
func (f *follower) awaitWork(ctx context.Context) {
	pause := time.Until(f.nextFullRead)
	if len(f.store.readErrors) > 0 {
		pause = min(pause, time.Until(f.nextRetry))
	}
	if f.client.token.CanChange() {
		pause = min(pause, remote.TokenInterval)
	}
	wakeup.Await(ctx, f.wake, pause)
}
