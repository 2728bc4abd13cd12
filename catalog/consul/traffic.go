package consul

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/wakeup"
)

// trafficConnections is what following the traffic rules adds to the connection budget.
const trafficConnections = len(entryKinds) + parallelReads + crossDCWatches + crossDCReads

// trafficFollower follows the configuration entries, their chains, and the services of other datacenters
// that they lead to. The follower's goroutine owns it. A nil one does nothing.
type trafficFollower struct {
	client  *client
	sink    mesh.Sink
	queries *entryQueries
	crossDC *crossDC
	// access checks the right to the intentions of Destination entries, unless it is nil.
	access *accessFollower

	// listed is what Consul has listed since the last refresh that succeeded, if anything.
	listed entries
	trafficState
	// upstreams are the services of other datacenters that upstreams name.
	upstreams map[catalog.ServiceName]bool
	// gateways are the mesh gateways of other datacenters that are followed.
	gateways              map[catalog.ServiceName]bool
	entriesAskForGateways bool
	// wildcard says that an ingress entry depends on which services there are.
	wildcard          bool
	current, reported *mesh.Traffic
	problems          []catalog.Problem
	ingressProblems   []catalog.Problem

	err     error
	retry   *backoff.ExponentialBackOff
	retryAt time.Time
}

// trafficState is one consistent state of the entries and their chains.
type trafficState struct {
	centralConfig
	chains map[catalog.ServiceName]compiledChain
	// refused are the services whose chain the token may not read.
	refused nameSet
}

// incomplete reports whether some chain is worth asking for again, though no entry has changed.
func (r trafficState) incomplete() bool {
	for _, chain := range r.chains {
		if chain.fault != nil {
			return true
		}
	}
	return len(r.refused) > 0
}

// newTrafficFollower returns one that signals wake after each answer, or nil for a sink that has no use for traffic rules.
func newTrafficFollower(c *client, sink catalog.Sink, wake chan<- struct{}) *trafficFollower {
	meshSink, ok := sink.(mesh.Sink)
	if !ok {
		return nil
	}
	return &trafficFollower{
		client: c, sink: meshSink, retry: remote.NewBackOff(),
		queries: newEntryQueries(c, wake), crossDC: newCrossDC(c, wake),
	}
}

// load makes the first read of the entries and their chains.
func (t *trafficFollower) load(ctx context.Context, s *store) error {
	if t == nil {
		return nil
	}
	if err := t.queries.read(ctx); err != nil {
		return err
	}
	t.trafficState, t.listed, t.retryAt = trafficState{}, entries{}, time.Time{}
	t.refresh(ctx, s)
	return t.err
}

// start opens the blocking queries.
func (t *trafficFollower) start(ctx context.Context) {
	if t != nil {
		close(t.crossDC.live)
		t.queries.start(ctx)
	}
}

// restart reads the entries anew, as another token sees them.
func (t *trafficFollower) restart(ctx context.Context) {
	if t != nil {
		t.queries.restart(ctx)
	}
}

// wait waits for its goroutines, once the context that the other methods were given has ended.
func (t *trafficFollower) wait() {
	if t != nil {
		t.queries.stop()
		t.crossDC.running.Wait()
	}
}

func (t *trafficFollower) failure() error {
	if t == nil {
		return nil
	}
	return cmp.Or(t.err, t.queries.failure())
}

// unreportedChanges reports whether rules or services have changed since the last report, and whether there may be new problems.
func (t *trafficFollower) unreportedChanges() (changed, newProblems bool) {
	if t == nil {
		return false, false
	}
	changed, newProblems = t.crossDC.unreportedChanges()
	return changed || t.current != t.reported, newProblems
}

// refresh catches up with the entries and the store's upstreams. A failure leaves the rules as they were, and has a pause of
// its own, so that the catalog is followed meanwhile.
func (t *trafficFollower) refresh(ctx context.Context, s *store) {
	if t == nil {
		return
	}
	t.queries.catchUp(ctx)
	if listed := t.queries.take(); listed != nil {
		t.listed = listed
	}
	asked := s.crossDCServices()
	if t.listed == nil && maps.Equal(asked, t.upstreams) {
		t.err = nil
	} else if time.Now().After(t.retryAt) {
		t.err = t.reread(ctx, s, asked)
		if t.err != nil {
			t.retryAt = time.Now().Add(t.retry.NextBackOff())
		} else {
			t.retry.Reset()
		}
	}
	t.followGateways(ctx, s)
	if t.wildcard && len(s.unreported) > 0 {
		next := *t.current
		next.Gateways = maps.Clone(next.Gateways)
		t.mapIngresses(s, &next)
		if !reflect.DeepEqual(next.Gateways, t.current.Gateways) || !reflect.DeepEqual(next.Ingresses, t.current.Ingresses) {
			t.current = &next
		}
	}
}

// reread reads the chains that the listed entries and the upstreams need, and maps the rules. After an edit of the entries
// it has every service mapped again.
func (t *trafficFollower) reread(ctx context.Context, s *store, asked map[catalog.ServiceName]bool) error {
	next, edited := t.trafficState, t.listed != nil && (t.incomplete() || !reflect.DeepEqual(t.listed, t.entries))
	if edited {
		kept, refused, err := t.keepHiddenEntries(ctx, t.listed)
		if err != nil {
			return err
		}
		next = trafficState{centralConfig: newCentralConfig(kept), refused: refused}
	}
	if edited && t.access != nil {
		if err := t.access.checkDestinations(ctx, t.client, next.entries.destinations()); err != nil {
			return err
		}
	}
	if err := t.readChains(ctx, &next, asked); err != nil {
		return err
	}
	t.trafficState, t.listed, t.upstreams = next, nil, asked
	t.mapRules(s)
	answers := t.crossDC.want(ctx, t.wanted(), false)
	if !edited {
		return nil
	}
	s.remap(t.centralConfig)
	t.crossDC.remap()
	deadline := time.Now().Add(crossDCGrace)
	for _, answered := range answers {
		wakeup.Await(ctx, answered, time.Until(deadline))
	}
	return nil
}

// mapRules makes the current rules from the entries and their chains.
func (t *trafficFollower) mapRules(s *store) {
	t.problems = t.entries.unapplied()
	for name := range t.refused {
		reporter{trafficRulesOf(name), &t.problems}.problem("the ACL token may not read them",
			"give it service:read on that name; until then those last read stay in use")
	}
	next := &mesh.Traffic{Chains: map[catalog.ServiceName]*mesh.Chain{}, Failovers: map[mesh.Target][]mesh.Target{}}
	next.Gateways = t.entries.apiGateways(&t.problems)
	t.mapIngresses(s, next)
	next.Mesh = reporter{t.entries.mesh().subject(), &t.problems}.meshConfig(t.entries.mesh())
	next.GatewayModes, next.Subsets, t.entriesAskForGateways = t.entries.gatewayModes(), t.subsetNames(), t.entries.askForGateways()
	next.JWTProviders = t.entries.jwtProviders(&t.problems)
	for name, wire := range t.chains {
		next.Chains[name] = chainMapping{
			reporter: reporter{trafficRulesOf(name.String()), &t.problems}, entries: t.entries, datacenter: s.datacenter, failovers: next.Failovers,
		}.chain(wire)
	}
	t.current = next
}

// mapIngresses puts the ingress-gateway entries into the rules, each for a fleet and for a registered gateway.
func (t *trafficFollower) mapIngresses(s *store, next *mesh.Traffic) {
	t.wildcard, t.ingressProblems = false, nil
	speaking := func(protocol string) []string {
		t.wildcard = true
		return slices.DeleteFunc(s.meshed(), func(name string) bool { return !strings.EqualFold(t.entries.protocol(name), protocol) })
	}
	next.Ingresses = map[string]*mesh.Ingress{}
	for key, entry := range t.entries {
		if key.kind == api.IngressGateway {
			mapping := ingressMapping{reporter: reporter{entry.subject(), &t.ingressProblems}, entry: entry, speaking: speaking}
			next.Ingresses[key.name] = mapping.ingress()
			next.Gateways[mesh.GatewayName{Kind: catalog.IngressGateway, Name: key.name}] = mapping.registered()
		}
	}
}

// wanted returns the services of other datacenters that some traffic may go to.
func (t *trafficFollower) wanted() map[catalog.ServiceName]bool {
	names := map[catalog.ServiceName]bool{}
	for name := range t.upstreams {
		if t.current.Chains[name] == nil {
			names[name] = true
		}
	}
	for _, chain := range t.current.Chains {
		names[chain.Direct.Target.Service] = true
		for _, route := range chain.Routes {
			for _, split := range route.To {
				names[split.Target.Service] = true
			}
		}
	}
	for _, fallbacks := range t.current.Failovers {
		for _, target := range fallbacks {
			names[target.Service] = true
		}
	}
	maps.DeleteFunc(names, func(name catalog.ServiceName, _ bool) bool { return name.Datacenter == "" })
	return names
}

// addTo tells the sink of new rules, which take effect with this update.
func (t *trafficFollower) addTo(update *catalog.Update) {
	if t == nil {
		return
	}
	if t.current != t.reported {
		t.reported = t.current
		t.sink.UpdateTraffic(t.current)
	}
	own := slices.Concat(t.problems, t.ingressProblems)
	slices.SortFunc(own, problem.Compare)
	update.Problems = slices.Concat(update.Problems, own)
	t.crossDC.addTo(update, t.centralConfig)
}

func trafficRulesOf(service string) catalog.Subject {
	return catalog.Subject{Kind: "traffic rules of", Name: service}
}
