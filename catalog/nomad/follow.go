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
	// sweepBatch is small, so that news never waits long behind a full read.
	sweepBatch = 8 * parallelReads
	// retryInterval is how often a batch of what was refused is asked for again.
	retryInterval = 5 * time.Second
	// firstReadRetries keep a passing fault at start-up from taking a service away from running proxies.
	firstReadRetries = 3
)

// follower is the one goroutine that owns the mirror.
type follower struct {
	reader
	sink   catalog.Sink
	news   chan struct{}
	events *events
	poller *poller
	prober *remote.Prober

	leads leads
	// sweep is the rest of a full read.
	sweep        []catalog.ServiceName
	nextFullRead time.Time
	nextRetry    time.Time
	failing      bool
	// problems are those last reported.
	problems []catalog.Problem
}

func newFollower(c *client, options Options, sink catalog.Sink) *follower {
	news := make(chan struct{}, 1)
	f := &follower{sink: sink, news: news, events: newEvents(c, news), poller: newPoller(c, options.ChecksPerSecond), leads: newLeads()}
	f.prober = remote.NewProber(c.address, c.probe)
	f.reader = reader{client: c, mirror: newMirror(options.KeepDisconnected, f.poller.track)}
	return f
}

func (f *follower) run(ctx context.Context) {
	retry := remote.NewBackOff()
	for err := f.prober.Attempt(ctx, f.load); err != nil; err = f.prober.Attempt(ctx, f.load) {
		if ctx.Err() != nil {
			return
		}
		if f.sink.Fail(err); !remote.Sleep(ctx, retry.NextBackOff()) {
			return
		}
	}
	if ctx.Err() != nil {
		return
	}

	var polling sync.WaitGroup
	defer polling.Wait()
	polling.Go(func() { f.poller.run(ctx, func() { remote.Signal(f.news) }) })
	polling.Go(func() { f.prober.Run(ctx, f.news) })
	stopEvents := f.events.start(ctx)
	defer func() { stopEvents() }()
	for retry.Reset(); ctx.Err() == nil; {
		rotated := f.client.token.Reload()
		if rotated {
			stopEvents()
			stopEvents, f.nextFullRead = f.events.start(ctx), time.Time{}
		}
		// A read from a silent server would only put off the word of it.
		err := f.prober.Failure()
		if err == nil {
			err = f.step(ctx)
		}
		if ctx.Err() != nil {
			return
		}
		if f.report(err); err != nil {
			remote.Sleep(ctx, retry.NextBackOff())
		} else if retry.Reset(); len(f.sweep) == 0 {
			f.awaitNews(ctx)
		}
	}
}

// load makes the first, complete read.
func (f *follower) load(ctx context.Context) error {
	f.client.token.Reload()
	f.serviceIndexes = nil
	services, err := f.survey(ctx)
	if err != nil {
		return err
	}
	all := newLeads()
	for _, name := range services {
		all.services.add(name, 0)
	}
	if err := f.follow(ctx, all); err != nil {
		return err
	}
	refused, retry := f.mirror.refused, remote.NewBackOff()
	for i := 0; i < firstReadRetries && refused.count() > 0 && remote.Sleep(ctx, retry.NextBackOff()); i++ {
		if err := f.follow(ctx, refused.leads(refused.count())); err != nil {
			return err
		}
	}
	if f.poller.askAll(ctx); ctx.Err() != nil {
		return ctx.Err()
	}
	f.collectResults()
	update := f.mirror.takeUpdate()
	update.Complete, update.OmitsEmpty, update.Orderly, f.nextFullRead = true, true, false, time.Now().Add(fullReadInterval)
	f.history.sign, f.history.unanswered = "", false
	f.publish(update)
	return nil
}

// step reads what is due.
func (f *follower) step(ctx context.Context) error {
	f.collectResults()
	f.leads.add(f.events.take())
	err := f.catchUp(ctx)
	if err == nil && f.history.unanswered {
		f.leads.gap = true
		err = f.catchUp(ctx)
	}
	if err == nil && f.history.unanswered {
		err = fmt.Errorf("%s answers with an index that keeps falling", f.client.address)
	}
	if err != nil {
		f.leads = newLeads()
		f.leads.gap, f.serviceIndexes = true, nil
	}
	return err
}

func (f *follower) catchUp(ctx context.Context) error {
	if due := !time.Now().Before(f.nextFullRead); due || f.leads.gap {
		if due {
			f.serviceIndexes = nil
		}
		services, err := f.survey(ctx)
		if err != nil {
			return err
		}
		if f.leads.gap, f.history.unanswered = false, false; len(services) > 0 {
			f.sweep, f.nextFullRead = services, time.Now().Add(fullReadInterval)
		} else if due {
			f.nextFullRead = time.Now().Add(fullReadInterval)
		}
	}
	if err := f.continueSweep(ctx, sweepBatch); err != nil {
		return err
	}
	// The watcher's brake judges one update at a time, so a loss that no event told of goes out whole.
	if f.history.sign != "" || len(f.mirror.losers) > 1 {
		if err := f.continueSweep(ctx, len(f.sweep)); err != nil {
			return err
		}
	}
	refused := f.mirror.refused.count()
	if !time.Now().Before(f.nextRetry) {
		f.leads.add(f.mirror.refused.leads(sweepBatch))
		f.nextRetry = time.Now().Add(retryInterval)
	}
	err := f.follow(ctx, f.leads)
	if f.leads = newLeads(); f.mirror.refused.count() < refused {
		// What mended some has probably mended the rest.
		f.nextRetry = time.Time{}
	}
	return err
}

func (f *follower) continueSweep(ctx context.Context, limit int) error {
	batch, names := newLeads(), f.sweep[:min(limit, len(f.sweep))]
	for _, name := range names {
		batch.services.add(name, 0)
	}
	f.sweep = f.sweep[len(names):]
	return f.follow(ctx, batch)
}

// takeUpdate marks the losses of a read that a sign has set off.
func (f *follower) takeUpdate() catalog.Update {
	lostAny := len(f.mirror.losers) > 0
	update := f.mirror.takeUpdate()
	if lostAny {
		update.Suspect = f.history.sign
	}
	return update
}

func (f *follower) collectResults() {
	for id, answer := range f.poller.take() {
		f.mirror.setResults(id, answer)
	}
}

func (f *follower) report(err error) {
	failure := cmp.Or(err, f.events.failure())
	f.prober.Note(failure)
	beat, silence := f.prober.Take()
	failure = cmp.Or(silence, failure)
	changed := len(f.mirror.unreported) > 0 || f.mirror.nodesUnreported || !slices.Equal(f.problems, f.mirror.refused.problems())
	// After a failed read the mirror may be half way through a change, which is held back.
	if err == nil && (changed || (beat || f.failing) && failure == nil) {
		update := f.takeUpdate()
		update.Failing = failure != nil
		f.publish(update)
	}
	if err == nil {
		f.history.sign = ""
	}
	if f.failing = failure != nil; f.failing {
		f.sink.Fail(failure)
	}
}

func (f *follower) publish(update catalog.Update) {
	f.problems = slices.Clone(update.Problems)
	f.sink.Update(update)
}

func (f *follower) awaitNews(ctx context.Context) {
	pause := time.Until(f.nextFullRead)
	if f.mirror.refused.count() > 0 {
		pause = min(pause, time.Until(f.nextRetry))
	}
	if f.client.token.CanChange() {
		pause = min(pause, remote.TokenInterval)
	}
	select {
	case <-f.news:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
