package consul

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/wakeup"
)

// follower keeps the store up to date with Consul's catalog, and reports each change to the sink. It compares the answers of
// the blocking queries with the store only between its own reads, so that no read can slip in old data after the comparison
// that would catch it.
type follower struct {
	client  *client
	sink    catalog.Sink
	queries *catalogQueries
	store   *store
	rescan  rescan
	traffic *trafficFollower
	// wake is signalled after each answer to a blocking query or a probe.
	wake chan struct{}
	// access is nil for a sink that has no use for intentions.
	access *accessFollower
	// token is the one that the queries were opened with. Any client may have reloaded it since.
	token string
	// laggingAt is the index of the queries at the last probe, if that of the catalog was another.
	laggingAt uint64

	nodes           []wireNode
	nodesUnreported bool
	// owesUpdate says that the sink is due an update even if no service has changed.
	owesUpdate bool

	// suspicion is why removals may be false, and lasts until every service has been read again. If that read removes
	// anything, it becomes suspect, which goes with the next update.
	suspicion, suspect string
	// lostNodes are for the next update.
	lostNodes []string
	// agents are the IDs of the nodes that run an agent.
	agents nameSet
	// nodesFiltered says that the token has never seen every node.
	nodesFiltered bool
	// aclsOff says that Consul has no ACLs. It lasts until Consul fails, as it does for the restart that turns them on.
	aclsOff bool
}

func newFollower(c, trafficClient *client, sink catalog.Sink) *follower {
	wake := make(chan struct{}, 1)
	return &follower{client: c, sink: sink, wake: wake, traffic: newTrafficFollower(trafficClient, sink, wake)}
}

// run reads the whole catalog, and then follows it until ctx ends.
func (f *follower) run(ctx context.Context) {
	defer f.traffic.wait()
	if !f.client.prober.ReadUntilGood(ctx, f.load, f.sink.Fail) {
		return
	}
	defer f.client.prober.start(ctx, f.wake)()
	f.queries.start(ctx)
	defer func() { f.queries.stop() }()
	f.traffic.start(ctx)
	for remote.Retry(ctx, f.step, func(err error) { f.report(ctx, err) }) {
		f.report(ctx, nil)
		if len(f.store.stale) == 0 && !f.rescan.running() {
			f.awaitWork(ctx)
		}
	}
}

// load makes the first, complete read.
func (f *follower) load(ctx context.Context) error {
	f.client.token.Reload()
	f.queries, f.store, f.nodes, f.token = newCatalogQueries(f.client, f.wake), newStore(), nil, f.client.token.Value()
	if err := f.queries.nodes.read(ctx, f.client); err != nil {
		return err
	}
	if err := f.queries.names.read(ctx, f.client); err != nil {
		return err
	}
	if err := f.compareAnswers(); err != nil {
		return err
	}
	if err := f.readServices(ctx, slices.Collect(maps.Keys(f.store.stale))); err != nil {
		return err
	}
	if err := f.traffic.load(ctx, f.store); err != nil {
		return err
	}
	// Whatever changed during these reads has moved the queries' indexes.
	f.rescan.wanted = false
	update := f.takeUpdate()
	update.Complete, update.OmitsEmpty = true, true
	f.sink.Update(update)
	return nil
}

// step reads the services that are stale, and one batch of any rescan.
func (f *follower) step(ctx context.Context) error {
	f.client.token.Reload()
	if f.client.token.Value() != f.token {
		f.token = f.client.token.Value()
		f.queries.restart(ctx)
		f.traffic.restart(ctx)
	}
	if err := f.compareAnswers(); err != nil {
		return err
	}
	maps.Copy(f.store.unreported, f.store.agentChecks.refresh(ctx, f.client))
	f.planRescan()
	if len(f.store.stale) > 0 {
		if err := f.readServices(ctx, slices.Collect(maps.Keys(f.store.stale))); err != nil {
			return err
		}
		f.report(ctx, nil)
	}
	// A rescan goes on beside other work, so that steady churn cannot starve it.
	if f.rescan.running() {
		return f.continueRescan(ctx)
	}
	return nil
}

// compareAnswers takes the new answers of the blocking queries, and marks the services that they show to be stale.
func (f *follower) compareAnswers() error {
	if nodes := f.queries.nodes.take(); nodes != nil {
		if f.nodes == nil || !nodes.filtered {
			f.nodesFiltered = nodes.filtered
		}
		f.noteFall(nodes.fell)
		f.noteAgents(nodes.body)
		hasNewNode := f.store.compareNodes(nodes.body)
		// The rescan that a new node's services set off may have ended before this list named the node.
		f.rescan.wanted = f.rescan.wanted || hasNewNode
		f.nodes, f.nodesUnreported = nodes.body, true
	}
	if err := f.client.requireNodes(f.nodes); err != nil {
		return err
	}
	if names := f.queries.names.take(); names != nil {
		f.noteFall(names.fell)
		f.store.compareNames(names.body)
		if len(f.store.stale) > 0 && !f.rescan.wanted && time.Until(f.rescan.restUntil) < rescanDelay {
			f.rescan.restUntil = time.Now().Add(rescanDelay)
		}
		f.rescan.wanted, f.owesUpdate = true, true
	}
	if checks := f.queries.checks.take(); checks != nil {
		f.noteFall(checks.fell)
		f.store.compareChecks(checks.body)
	}
	return nil
}

func (f *follower) noteFall(fell bool) {
	if fell {
		f.raiseSuspicion(remote.IndexFell)
	}
}

// report tells the sink of what has changed, and then of any failure, such as err from the last step.
func (f *follower) report(ctx context.Context, err error) {
	f.traffic.refresh(ctx, f.store)
	if ctx.Err() != nil {
		return
	}
	err = cmp.Or(err, f.queries.failure(), f.traffic.failure())
	f.client.prober.Note(err)
	confirm, probeErr := f.client.prober.Take()
	err = cmp.Or(probeErr, err)
	if confirm && err == nil {
		reopened := f.reopenIfStuck(ctx)
		f.owesUpdate = f.owesUpdate || !reopened
	}
	// Changes of services go out even while Consul fails. Anything less waits, since it would tell the sink that all is well.
	trafficChanged, newProblems := f.traffic.unreportedChanges()
	minorChange := f.nodesUnreported || f.owesUpdate || newProblems
	if len(f.store.unreported) > 0 || trafficChanged || err == nil && minorChange {
		update := f.takeUpdate()
		update.Failing = err != nil
		f.sink.Update(update)
	}
	f.owesUpdate = err != nil
	if f.owesUpdate {
		f.aclsOff = false
		f.sink.Fail(err)
	}
}

// reopenIfStuck opens the blocking queries anew if they have missed a change for two probes, as on a connection that has
// died unseen, or above an index that has fallen.
func (f *follower) reopenIfStuck(ctx context.Context) (reopened bool) {
	at, before := max(f.queries.names.index.Load(), f.queries.nodes.index.Load()), f.laggingAt
	f.laggingAt = 0
	switch {
	case at == 0 || at == f.client.prober.index.Load():
		return false
	case at != before:
		f.laggingAt = at
		return false
	}
	f.queries.restart(ctx)
	return true
}

func (f *follower) takeUpdate() catalog.Update {
	update := f.store.takeUpdate()
	update.Suspect, f.suspect = f.suspect, ""
	update.LostNodes, f.lostNodes = f.lostNodes, nil
	f.traffic.addTo(&update)
	if f.nodesUnreported {
		for _, node := range f.nodes {
			update.Nodes = append(update.Nodes, mapNode(node))
		}
	}
	f.nodesUnreported = false
	return update
}

// awaitWork waits for an answer to a query or a probe, or until timed work is due.
func (f *follower) awaitWork(ctx context.Context) {
	pause := time.Duration(math.MaxInt64)
	if f.client.token.CanChange() {
		pause = remote.TokenInterval
	}
	if f.rescan.wanted {
		pause = min(pause, time.Until(f.rescan.restUntil))
	}
	if until, wanted := f.store.agentChecks.untilRead(); wanted {
		pause = min(pause, until)
	}
	if f.traffic != nil && f.traffic.err != nil {
		pause = min(pause, time.Until(f.traffic.retryAt))
	}
	wakeup.Await(ctx, f.wake, pause)
}
