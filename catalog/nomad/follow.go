package nomad

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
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

	pending pendingReads
	// rescan has the services that a full read has yet to read.
	rescan       []catalog.ServiceName
	nextFullRead time.Time
	nextRetry    time.Time
	failing      bool
	// problems are those last reported.
	problems []catalog.Problem
}

func newFollower(c *client, options Options, sink catalog.Sink) *follower {
	wake := make(chan struct{}, 1)
	f := &follower{sink: sink, wake: wake, events: newEvents(c, wake), poller: newPoller(c, options.ChecksPerSecond), pending: newPendingReads()}
	f.prober = remote.NewProber(c.servers, c.probe)
	f.reader = reader{client: c, store: newStore(options.KeepDisconnected, f.poller.track)}
	return f
}

// run reads the whole catalog, and then follows it until ctx ends.
func (f *follower) run(ctx context.Context) {
	if !f.prober.ReadUntilGood(ctx, f.load, f.sink.Fail) {
		return
	}
	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { f.poller.run(ctx, f.wake) })
	polling.Go(func() { f.prober.Run(ctx, f.wake) })
	stopEvents := f.events.start(ctx)
	defer func() { stopEvents() }()
	for retry := remote.NewBackOff(); ctx.Err() == nil; {
		rotated := f.client.token.Reload()
		if rotated {
			stopEvents()
			stopEvents, f.nextFullRead = f.events.start(ctx), time.Time{}
		}
		// A read from a silent server would only delay the report of its silence.
		err := f.prober.Failure()
		if err == nil {
			err = f.step(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		f.report(err)
		if err != nil {
			remote.Sleep(ctx, retry.NextBackOff())
			continue
		}
		retry.Reset()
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
	if err := f.readServices(ctx, services); err != nil {
		return err
	}
	refused, retry := f.store.readErrors, remote.NewBackOff()
	for i := 0; i < firstReadRetries && refused.count() > 0 && remote.Sleep(ctx, retry.NextBackOff()); i++ {
		if err := f.read(ctx, refused.retries(refused.count())); err != nil {
			return err
		}
	}
	f.poller.askAll(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	f.collectResults()
	update := f.store.takeUpdate()
	update.Complete, update.OmitsEmpty, update.Orderly, f.nextFullRead = true, true, false, time.Now().Add(fullReadInterval)
	f.resets.suspicion, f.resets.needsFullRead = "", false
	f.publish(update)
	return nil
}

// step reads what is due. After a failure it drops the pending reads, in favour of a full one.
func (f *follower) step(ctx context.Context) error {
	f.collectResults()
	f.pending.add(f.events.take())
	err := f.catchUp(ctx)
	if err == nil && f.resets.needsFullRead {
		f.pending.gap = true
		err = f.catchUp(ctx)
	}
	if err == nil && f.resets.needsFullRead {
		err = fmt.Errorf("%s answers with an index that keeps falling", f.client.servers)
	}
	if err != nil {
		f.pending = newPendingReads()
		f.pending.gap, f.serviceIndexes = true, nil
	}
	return err
}

// catchUp compares the lists if events may have been missed, and then makes one batch of a rescan and all pending reads.
func (f *follower) catchUp(ctx context.Context) error {
	if due := !time.Now().Before(f.nextFullRead); due || f.pending.gap {
		if due {
			f.serviceIndexes = nil
		}
		services, err := f.compareLists(ctx)
		if err != nil {
			return err
		}
		f.pending.gap, f.resets.needsFullRead = false, false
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
	refused := f.store.readErrors.count()
	if !time.Now().Before(f.nextRetry) {
		f.pending.add(f.store.readErrors.retries(rescanBatch))
		f.nextRetry = time.Now().Add(retryInterval)
	}
	err := f.read(ctx, f.pending)
	f.pending = newPendingReads()
	if f.store.readErrors.count() < refused {
		// What mended some has probably mended the rest.
		f.nextRetry = time.Time{}
	}
	return err
}

func (f *follower) continueRescan(ctx context.Context, limit int) error {
	names := f.rescan[:min(limit, len(f.rescan))]
	f.rescan = f.rescan[len(names):]
	return f.readServices(ctx, names)
}

func (f *follower) readServices(ctx context.Context, names []catalog.ServiceName) error {
	batch := newPendingReads()
	for _, name := range names {
		batch.services.add(name, 0)
	}
	return f.read(ctx, batch)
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
	confirm, silence := f.prober.Take()
	failure = cmp.Or(silence, failure)
	changed := len(f.store.unreported) > 0 || f.store.nodesUnreported || !slices.Equal(f.problems, f.store.readErrors.problems())
	// After a failed read the mirror may be half way through a change, which is held back.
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
	if f.store.readErrors.count() > 0 {
		pause = min(pause, time.Until(f.nextRetry))
	}
	if f.client.token.CanChange() {
		pause = min(pause, remote.TokenInterval)
	}
	select {
	case <-f.wake:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
