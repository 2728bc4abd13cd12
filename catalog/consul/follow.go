package consul

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

const (
	// rescanBatch is small, so that news never waits long behind a sweep.
	rescanBatch = 4 * parallelReads
	// rescanDelay is for a sweep that will probably find nothing, as the change is accounted for. The
	// change gets to the proxies first, and a burst of them shares one sweep.
	rescanDelay = 200 * time.Millisecond
)

// follower keeps the mirror true. It compares answers with the mirror only between its own reads,
// never during one, so that no read can slip in old data after the comparison that would catch it.
type follower struct {
	client  *client
	sink    catalog.Sink
	queries *catalogQueries
	store   *store
	rescan  rescan
	traffic *trafficFollower
	prober  *prober
	// access is nil for a sink that has no use for intentions.
	access *accessFollower
	// token is the one that the feeds were opened with. Any client may have reloaded it since.
	token string
	// laggingAt is the index of the feeds at the last beat, if that of the catalog was another.
	laggingAt uint64

	nodes           []wireNode
	nodesUnreported bool
	// owesUpdate says that the sink should hear from us even if no service changed.
	owesUpdate bool

	// suspicion awaits the read of every service that it has set off. It becomes the next update's suspect
	// if that read loses anything.
	suspicion, suspect string
	// lostNodes are for the next update.
	lostNodes []string
	agents    nameSet
	// nodesFiltered says that the token has never seen every node.
	nodesFiltered bool
	// aclsOff holds until Consul fails, as it does for the restart that turns them on.
	aclsOff bool
}

// rescan is the search for edits in place, which shows only in per-node and per-service answers.
type rescan struct {
	wanted       bool
	nodes, names []string
	// busy is the time that the last sweep has cost Consul. The next one leaves it as long a rest.
	busy      time.Duration
	restUntil time.Time
}

func newFollower(c, trafficClient *client, p *prober, sink catalog.Sink) *follower {
	return &follower{client: c, prober: p, sink: sink, queries: newCatalogQueries(), store: newStore(), traffic: newTrafficFollower(trafficClient, sink)}
}

func (f *follower) run(ctx context.Context) {
	defer f.traffic.wait()
	if !persist(ctx, func(ctx context.Context) error { return f.prober.Attempt(ctx, f.load) }, f.sink.Fail) {
		return
	}
	defer f.prober.start(ctx, f.queries.wake)()
	f.queries.start(ctx, f.client)
	defer func() { f.queries.stop() }()
	f.traffic.start(ctx)
	for retry := remote.NewBackOff(); ctx.Err() == nil; {
		idle, err := f.step(ctx)
		if ctx.Err() != nil {
			return
		}
		f.report(ctx, err)
		if err != nil {
			remote.Sleep(ctx, retry.NextBackOff())
			continue
		}
		if retry.Reset(); idle {
			f.awaitWork(ctx)
		}
	}
}

// load makes the first, complete read.
func (f *follower) load(ctx context.Context) error {
	f.client.token.Reload()
	f.queries, f.store, f.nodes, f.token = newCatalogQueries(), newStore(), nil, f.client.token.Value()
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
	// Whatever changed during these reads has moved the feeds' indexes.
	f.rescan.wanted = false
	update := f.takeUpdate()
	update.Complete, update.OmitsEmpty = true, true
	f.sink.Update(update)
	return nil
}

// step does the most urgent work that there is.
func (f *follower) step(ctx context.Context) (idle bool, err error) {
	f.client.token.Reload()
	if f.client.token.Value() != f.token {
		f.token = f.client.token.Value()
		f.queries.restart(ctx, f.client)
		f.traffic.restart(ctx)
	}
	if err := f.compareAnswers(); err != nil {
		return true, err
	}
	maps.Copy(f.store.unreported, f.store.agentChecks.refresh(ctx, f.client))
	f.planRescan()
	rescanning := len(f.rescan.nodes)+len(f.rescan.names) > 0
	if len(f.store.stale) == 0 && !rescanning {
		return true, nil
	}
	if len(f.store.stale) > 0 {
		if err := f.readServices(ctx, slices.Collect(maps.Keys(f.store.stale))); err != nil {
			return false, err
		}
		f.report(ctx, nil)
	}
	// A sweep goes on beside other work, so that steady churn cannot starve it.
	if rescanning {
		err = f.continueRescan(ctx)
	}
	return false, err
}

func (f *follower) compareAnswers() error {
	if nodes := f.queries.nodes.take(); nodes != nil {
		if f.nodes == nil || !nodes.filtered {
			f.nodesFiltered = nodes.filtered
		}
		f.noteFall(nodes.fell)
		f.noteAgents(nodes.body)
		// The sweep that a new node's services set off may have come before word of the node.
		f.rescan.wanted = f.rescan.wanted || hasNewNode(f.nodes, nodes.body)
		f.nodes, f.nodesUnreported = nodes.body, true
		f.store.compareNodes(nodes.body)
	}
	if err := f.requireNodes(f.nodes); err != nil {
		return err
	}
	if names := f.queries.names.take(); names != nil {
		f.noteFall(names.fell)
		f.store.compareNames(names.body)
		if later := time.Now().Add(rescanDelay); len(f.store.stale) > 0 && !f.rescan.wanted && later.After(f.rescan.restUntil) {
			f.rescan.restUntil = later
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

func hasNewNode(before, after []wireNode) bool {
	known := make(nameSet, len(before))
	for _, node := range before {
		known[node.Node] = true
	}
	return slices.ContainsFunc(after, func(node wireNode) bool { return !known[node.Node] })
}

// requireNodes tells blindness from an empty catalog: Consul's servers are always in its catalog,
// and it answers missing rights with an empty list.
func (f *follower) requireNodes(nodes []wireNode) error {
	if len(nodes) == 0 {
		return fmt.Errorf("no node is visible at %s: the ACL token lacks node:read, or the servers have only just started", f.client.servers)
	}
	return nil
}

// planRescan goes by node or by name, whichever takes fewer requests.
func (f *follower) planRescan() {
	s := &f.rescan
	if !s.wanted || len(s.nodes)+len(s.names) > 0 || time.Now().Before(s.restUntil) {
		return
	}
	*s = rescan{}
	oddNode := slices.ContainsFunc(f.nodes, func(node wireNode) bool { return !fitsInURL(node.Node) })
	if oddNode || len(f.store.byName) < len(f.nodes) {
		s.names = slices.Collect(maps.Keys(f.store.byName))
		return
	}
	for _, node := range f.nodes {
		s.nodes = append(s.nodes, node.Node)
	}
}

func (f *follower) continueRescan(ctx context.Context) error {
	s, start := &f.rescan, time.Now()
	names := s.names[:min(rescanBatch, len(s.names))]
	if err := f.readServices(ctx, names); err != nil {
		return err
	}
	nodes := s.nodes[:min(rescanBatch, len(s.nodes))]
	if err := readEach(ctx, f.client, "catalog/node-services/", nodes, f.store.compareNodeServices); err != nil {
		return err
	}
	s.names, s.nodes = s.names[len(names):], s.nodes[len(nodes):]
	s.busy += time.Since(start)
	s.restUntil = time.Now().Add(s.busy)
	return nil
}

// readEach applies the answers only if all of them arrive.
func readEach[T any](ctx context.Context, c *client, path string, names []string, apply func(string, T)) error {
	answers, err := remote.ReadAll(ctx, parallelReads, names, func(ctx context.Context, name string) (answer T, err error) {
		if fitsInURL(name) {
			answer, _, err = get[T](ctx, c, path+name, 0)
		}
		return answer, err
	})
	if err != nil {
		return err
	}
	for i, name := range names {
		apply(name, answers[i])
	}
	return nil
}

func (f *follower) report(ctx context.Context, err error) {
	if f.traffic.refresh(ctx, f.store); ctx.Err() != nil {
		return
	}
	err = cmp.Or(err, f.queries.failure(), f.traffic.failure())
	f.prober.Note(err)
	confirm, probeErr := f.prober.Take()
	if err = cmp.Or(probeErr, err); confirm && err == nil && f.reopenIfStuck(ctx) {
		f.owesUpdate = true
	}
	if len(f.store.unreported) > 0 || f.traffic.hasChanges() || err == nil && (f.nodesUnreported || f.owesUpdate || f.traffic.hasNewProblems()) {
		update := f.takeUpdate()
		update.Failing = err != nil
		f.sink.Update(update)
	}
	if f.owesUpdate = err != nil; f.owesUpdate {
		f.aclsOff = false
		f.sink.Fail(err)
	}
}

// reopenIfStuck opens the blocking queries anew if they have slept through a change for two beats, as
// on a connection that has died unseen, or above an index that has fallen.
func (f *follower) reopenIfStuck(ctx context.Context) bool {
	at, before := max(f.queries.names.blockedAt(), f.queries.nodes.blockedAt()), f.laggingAt
	if f.laggingAt = 0; at == 0 || at == f.prober.index.Load() {
		return true
	}
	if at != before {
		f.laggingAt = at
		return true
	}
	f.queries.restart(ctx, f.client)
	return false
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
	trafficNews, trafficRetry := f.traffic.wakeups()
	select {
	case <-trafficNews:
	case <-trafficRetry:
	case <-f.queries.wake:
	case <-time.After(pause):
	case <-ctx.Done():
	}
}
