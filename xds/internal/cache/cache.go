// Package cache keeps the encoded resources that connected proxies need, and who subscribes to each.
//
// A resource is encoded when the first proxy needs it, shared by all that need the same, and dropped
// with the last. A change encodes what it alters, once, and wakes only its subscribers.
//
// The functions of package translate are wired into a graph in tables.go, whose results for one kind of
// proxy (kinds.go) make up a [View]. Streams subscribe to those through topic.go.
package cache

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/quarantine"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// Metrics count the cache's work.
type Metrics struct {
	Encoded, Planned, Wakeups prometheus.Counter
	Quarantined               prometheus.Gauge
}

// Cache turns changes of the catalog into views and endpoints, and wakes their subscribers. It is safe for concurrent
// use. Wake functions run under its lock, so they must only take note.
type Cache struct {
	metrics  Metrics
	logger   *zap.Logger
	problems *problem.Log[problemOwner]
	ready    chan struct{}
	// nodes lists those of each source. It comes with the first change.
	nodes atomic.Pointer[func() [][]catalog.Node]

	mu          sync.Mutex
	tables      *tables
	views       topics[Client, *View, View]
	assignments topics[translate.Target, encoding, resource.Resource]
	// toWake has the topics whose values changed in the current recomputation.
	toWake []interface{ wakeAll(changed time.Time) }

	// staleSources are those of the last change, and sentVersions is what [Cache.RecordSent] was told under them.
	staleSources merged.StaleSources
	sentVersions map[ClientVersion]bool
	narrowings   narrowings
	// history is nil on a server that saves no state.
	history *merged.History
	// fleetWatches keep each fleet's view open for the history.
	fleetWatches []*Watch[View]

	quarantine *quarantine.Quarantine
	// replanned are the fleets that have a new plan since the last settle.
	replanned map[string]struct{}
}

// problemOwner is the key under which a service's or a fleet's problems are logged. Those of its quarantine are apart.
type problemOwner struct {
	service    catalog.ServiceName
	fleet      string
	quarantine bool
}

// New returns a cache that is not ready, and has no fleets.
func New(metrics Metrics, logger *zap.Logger) *Cache {
	c := &Cache{
		metrics:  metrics,
		logger:   logger,
		problems: problem.NewLog[problemOwner](logger),
		ready:    make(chan struct{}),
		tables:   newTables(metrics.Encoded.Inc, metrics.Planned.Inc),

		narrowings: narrowings{parts: map[string][]gateway.Part{}, rules: map[string]*gateway.AccessRules{}, found: map[narrowedKey]bool{}},
		replanned:  map[string]struct{}{},
	}
	c.quarantine = quarantine.New(quarantinePlanner{c}, &c.mu, metrics.Quarantined)
	c.views = topics[Client, *View, View]{
		cache: c,
		table: c.tables.views,
		publishable: func(client Client, view *View) *View {
			c.recordView(client, view)
			return view
		},
		closed: c.leaveHistory,
		open:   map[Client]*topic[View]{},
	}
	c.assignments = topics[translate.Target, encoding, resource.Resource]{
		cache: c,
		table: c.tables.assignments,
		publishable: func(_ translate.Target, e encoding) *resource.Resource {
			if e.err != nil {
				logger.Error("endpoints are not valid, so the last good ones stay", zap.Error(e.err))
			}
			return e.resource
		},
		open: map[translate.Target]*topic[resource.Resource]{},
	}
	return c
}

// watchPlans keeps each fleet planned, even with no gateway connected, so that its conflicts show.
// It lets go of the plans of those earlier fleets that are gone.
func (c *Cache) watchPlans(earlier []*fleet.Fleet) {
	for _, f := range earlier {
		if c.tables.fleet(f.Name) == nil {
			c.tables.fleetPlans.Unwatch(f.Name)
			delete(c.narrowings.parts, f.Name)
		}
	}
	for _, f := range c.tables.fleets.Get(struct{}{}) {
		owner := problemOwner{fleet: f.Name}
		planned := c.tables.fleetPlans.Watch(f.Name, func(p fleetPlan) {
			c.problems.Set(owner, p.problems)
			c.replanned[f.Name] = struct{}{}
		})
		c.problems.Set(owner, planned.problems)
		c.narrowings.parts[f.Name] = planned.plan.Parts
	}
	c.watchFleets()
}

// IsReady reports whether the first change has been applied.
func (c *Cache) IsReady() bool {
	select {
	case <-c.ready:
		return true
	default:
		return false
	}
}

// settle recomputes the graph, and then reviews each fleet that has a new plan.
func (c *Cache) settle() {
	c.recompute()
	for name := range c.replanned {
		c.reviewFleetRules(name)
		c.quarantine.Replanned(name)
	}
	clear(c.replanned)
}

// recompute brings the graph up to date with its inputs, and wakes the subscribers of what has changed.
func (c *Cache) recompute() {
	changed := time.Now()
	c.tables.graph.Settle()
	for _, t := range c.toWake {
		t.wakeAll(changed)
	}
	c.toWake = nil
}

// Ready is closed once the first change has been applied. Views mean nothing before that.
func (c *Cache) Ready() <-chan struct{} { return c.ready }

// Apply takes in a change. Every new value is in place before the first subscriber is woken.
func (c *Cache) Apply(change merged.Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	contents, before := merged.ContentsOf(change), c.tables.mesh.Get(struct{}{})
	if contents.AllNodes != nil {
		c.nodes.Store(new(contents.AllNodes))
	}
	if contents.Mesh != nil {
		c.tables.putMesh(*contents.Mesh)
	}
	if !c.IsReady() {
		c.history, before = contents.History, c.tables.mesh.Get(struct{}{})
	}
	c.putStaleSources(contents.StaleSources, before)
	for name, service := range contents.Services {
		c.reviewCallers(name, service)
		c.tables.put(name, service)
	}
	earlierFleets, fleetsChanged := c.tables.fleets.Get(struct{}{}), false
	if contents.Fleets != nil {
		fleetsChanged = c.tables.putFleets(*contents.Fleets)
	}
	c.settle()
	if fleetsChanged {
		c.watchPlans(earlierFleets)
	}

	for name, service := range contents.Services {
		record := func(problems []catalog.Problem) { c.problems.Set(problemOwner{service: name}, problems) }
		if service == nil {
			c.tables.problems.Unwatch(name)
			record(nil)
		} else {
			record(c.tables.problems.Watch(name, record))
		}
	}
	if !c.IsReady() {
		close(c.ready)
	}
}

// WatchView subscribes to a client's view.
func (c *Cache) WatchView(client Client, wake Wake) *Watch[View] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.views.watch(client, wake)
}

// WatchEndpoints subscribes to the endpoints of one of a view's clusters. For any other name it
// returns nil: a proxy cannot learn about a service by asking for it.
func (c *Cache) WatchEndpoints(view *View, cluster string, wake Wake) *Watch[resource.Resource] {
	target, ok := view.targets[cluster]
	if !ok {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.assignments.watch(target.Value(), wake)
}

// Snapshot returns everything that a client would be sent now, endpoints included. Secrets only
// name their files.
func (c *Cache) Snapshot(client Client) (sets [resource.TypeCount]resource.Set, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	view := c.tables.views.Get(client)
	if view.Err != nil {
		return sets, view.Err
	}
	sets = view.Sets
	if sets[resource.Secret], err = c.tables.secretsByPath(client.identity.Gateway); err != nil {
		return sets, err
	}
	if client.identity.Gateway == "" {
		// The authorities of a sidecar's egress are no secret.
		sets[resource.Secret] = lists.Filter(view.Sets[resource.Secret], func(r *resource.Resource) bool { return translate.IsUpstreamSecret(r.Name) && !r.HasKey })
	}
	for _, cluster := range sets[resource.Cluster] {
		if !cluster.Endpoints {
			continue
		}
		assignment := c.tables.assignments.Get(view.targets[cluster.Name].Value())
		if assignment.err != nil {
			return sets, assignment.err
		}
		sets[resource.Endpoints] = append(sets[resource.Endpoints], assignment.resource.At(func() resource.Place { return view.Place }))
	}
	return sets, nil
}

// Problems lists what shows only when services are compared with each other and with the fleets.
func (c *Cache) Problems() []catalog.Problem { return c.problems.All() }

// Len is the number of views and encoded resources that are being kept.
func (c *Cache) Len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tables
	return len(c.views.open) + len(c.assignments.open) + t.views.Len() + t.outbounds.Len() + t.transparents.Len() +
		t.filterChains.Len() + t.assignments.Len() +
		t.clusters.Len() + t.specs.Len() + t.secrets.Len() + t.gatewayListeners.Len() + t.gatewayTables.Len() + t.loggedListeners.Len()
}
