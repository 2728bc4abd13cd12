// Package gateway plans what the Envoys of one gateway fleet are sent. [PlanFleet] takes these steps:
//
//  1. It resolves each route's middlewares and destinations (resolve.go), within its service's budget (budget.go).
//  2. It replaces what gateways have rejected with its last accepted form (rollback.go).
//  3. It puts the routes on listeners (placement.go), and keeps each host and port for its owner (owners.go).
//  4. It orders the matches of each listener, and settles conflicts (rank.go, conflicts.go).
//  5. It adds what the listener has for all its routes: middlewares (listener_steps.go) and TLS options (tls_options.go).
//  6. It turns them into route rules and filter chains (rules.go), each validated alone (validate.go) and then patched (patch.go).
//
// A route with access rules that cannot be served as written refuses its traffic, and so does any route that
// could lead around it (guards.go).
package gateway

import (
	"cmp"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Plan is everything that the gateways of one fleet are sent. Its listeners and tables are not
// comparable, so they are listed here and not as specs.
type Plan struct {
	translate.Plan
	Listeners  []listeners.Spec
	Tables     []routetable.Table
	RateLimits []filters.RateLimits
	KeySets    []filters.KeySets
	Parts      []Part
	// CertificateDemand is what its routes need of ACME.
	CertificateDemand fleet.CertificateDemand
	// listenerSteps has the steps of each listener's middlewares.
	listenerSteps map[string][]routing.Step
	// clientCAs are the secrets that the listeners verify clients with.
	clientCAs []translate.Secret
	// faults has the first problem of each route, in the words of an explanation.
	faults map[routeKey]string
	// covered says of each match that can never win which route takes its requests.
	covered map[matchKey]string
}

// Secrets returns the specs of those of a fleet's secrets that the plan uses.
func (p Plan) Secrets(secrets fleet.Secrets) (specs []translate.Secret) {
	for _, c := range secrets.Certificates {
		specs = append(specs, translate.Secret{Name: translate.CertificateSecret(c.Name), Chain: c.Chain, Key: c.Key})
	}
	used := lists.SortedSet(lists.FlatMap(p.Clusters, translate.Cluster.UpstreamSecrets))
	if slices.Contains(used, translate.UpstreamCASecret) {
		specs = append(specs, translate.Secret{Name: translate.UpstreamCASecret, Chain: secrets.UpstreamCA})
	}
	for _, name := range translate.SortedKeys(secrets.Upstream) {
		if c := secrets.Upstream[name]; slices.Contains(used, translate.UpstreamSecret(name)) {
			specs = append(specs, translate.Secret{Name: translate.UpstreamSecret(name), Chain: c.Chain, Key: c.Key})
		}
	}
	return append(specs, p.clientCAs...)
}

// planner has the state of one run of [PlanFleet].
type planner struct {
	translate.Catalog
	authorities translate.Authorities
	fleet       *fleet.Fleet
	definitions
	// listeners has the fleet's listeners, and then those that tags opened.
	listeners []*listenerPlan
	clusters  map[string]translate.Cluster
	leaves    map[string]translate.LeafRef
	// patches has the fleet's patches by what they are for, and patched those that have been used.
	patches   map[patchTarget][]fleet.Patch
	patched   map[fleet.Patch]bool
	rollbacks Rollbacks
	ordinals  map[PartKey]int
	// patchGuards has the routes whose patches may be access rules, true where one of those is rolled back.
	patchGuards map[string]bool
	// unmatchedGuards are the route patches that may be access rules, and name no route.
	unmatchedGuards []fleet.Patch
	// copies is the result of [copiesOn].
	copies int
	// overBudget stands for the guarded routes of the services that are left out for their size.
	overBudget []*resolvedRoute
	cache      *Cache
	plan       Plan
	problems   []catalog.Problem
	reported   map[catalog.Problem]bool
}

// PlanFleet returns the plan of a fleet, and the problems of its routes. The exposures are sorted by service.
func PlanFleet(
	f *fleet.Fleet, exposures []*Exposure, services translate.Catalog, rollbacks Rollbacks, cache *Cache,
) (Plan, []catalog.Problem) {
	p := &planner{
		Catalog: services, authorities: services.Authorities(), fleet: f, rollbacks: rollbacks, cache: cache,
		plan: Plan{
			Parts: make([]Part, 0, len(exposures)), faults: map[routeKey]string{}, covered: map[matchKey]string{},
			listenerSteps: map[string][]routing.Step{},
		},
		clusters: make(map[string]translate.Cluster, len(exposures)),
		ordinals: make(map[PartKey]int, len(exposures)),
		leaves:   map[string]translate.LeafRef{}, reported: map[catalog.Problem]bool{},
		patches: map[patchTarget][]fleet.Patch{}, patched: map[fleet.Patch]bool{}, patchGuards: map[string]bool{},
		copies: copiesOn(f),
	}
	p.rollBackSettings()
	exposures = lists.Filter(exposures, func(e *Exposure) bool { return slices.Contains(f.Namespaces, e.Service.Namespace) })
	p.collectDefinitions(exposures)
	p.listeners = lists.Map(f.Listeners, func(l fleet.Listener) *listenerPlan { return &listenerPlan{Listener: l} })
	fromConfig := &Exposure{Source: "config", Routes: f.Routes, TCPRoutes: f.TCPRoutes}
	fromConfig.Service.Namespace = catalog.DefaultNamespace
	exposures = slices.Concat([]*Exposure{fromConfig}, p.ingress(), exposures)
	p.unmatchedGuards = p.findUnmatchedGuards(exposures)
	for _, l := range p.listeners {
		l.middlewares = p.listenerMiddlewares(l, fromConfig)
	}
	p.place(exposures)
	p.findCertificateDemand()
	for _, l := range p.listeners {
		p.addListener(l)
	}
	if collector := p.fleet.Tracing.Collector; collector.Port != 0 {
		p.clusters[listeners.CollectorName] = listeners.CollectorCluster(collector)
	}
	p.plan.Clusters = slices.Grow(p.plan.Clusters, len(p.clusters))
	for _, name := range translate.SortedKeys(p.clusters) {
		cluster := p.clusters[name]
		_ = p.patchCluster(&cluster) // No route leads to one that lacks an access rule.
		p.plan.Clusters = append(p.plan.Clusters, cluster)
	}
	p.plan.RateLimits = routetable.RateLimitsOf(p.plan.Tables)
	p.plan.KeySets = routetable.KeySetsOf(p.plan.Tables)
	p.addLeaves()
	p.dropUnusedPatches()
	// Every table is a dry run for as long as any part is rolled back on mere suspicion.
	dryRun := slices.ContainsFunc(p.plan.Parts, func(part Part) bool { return part.Rollback.dryRun })
	for i := range p.plan.Tables {
		p.plan.Tables[i].DryRun = dryRun
	}
	cache.sweep(&p.plan)
	return p.plan, p.problems
}

// use adds a route's clusters to the plan, with those for their upgrades.
func (p *planner) use(split []translate.WeightedCluster) {
	for _, weighted := range split {
		for _, cluster := range weighted.Cluster.WithUpgrades() {
			p.clusters[cluster.Name] = cluster
		}
	}
}

// addListener adds a listener and its route table to the plan, unless it has nothing to serve.
func (p *planner) addListener(l *listenerPlan) {
	l.HTTP = l.HTTP.With(p.authorities.HTTP)
	listener := listeners.Spec{
		Listener: l.Listener, OpenedByTags: l.openedByTags, BindsOnce: l.bindsOnce, AccessLog: p.fleet.AccessLog, Tracing: p.fleet.Tracing,
		KeepsSentFor: slices.Contains(p.fleet.Tags.Dialects, fleet.Fabio),
		TLS:          cmp.Or(p.Ingress(p.fleet.Name), &mesh.Ingress{}).TLS[l.Address.Port()],
	}
	if l.ServesTLS() {
		listener.Certificates = p.fleet.Certificates
	}
	p.assignOwners(l)
	sides := p.sidesOf(l)
	tcp := p.ranked(l, true)
	p.reportUnreachable(l, tcp)
	for _, side := range sides {
		p.reportUnreachable(side.listenerPlan, side.matches)
		if side.ServesTLS() {
			p.planHTTPS(side, tcp, &listener)
		}
	}
	listener.TCPRoutes = p.tcpRoutes(l, tcp)
	if listener.IsStrict() {
		listener.Certificates = p.fleet.Certificates
	}
	if l.Protocol == fleet.Auto {
		divideConnections(&listener, sides)
	}
	if !listener.SpeaksHTTP() && len(listener.TCPRoutes) == 0 {
		return
	}
	if lost := p.patchListener(&listener); lost != nil {
		return
	}
	if listener.SpeaksHTTP() {
		p.plan.Tables = append(p.plan.Tables, p.table(l, sides, listener))
	}
	if l.middlewares != nil {
		p.plan.listenerSteps[l.Name] = l.middlewares.steps
	}
	p.addClientCAs(listener)
	p.plan.Listeners = append(p.plan.Listeners, listener)
}

// planHTTPS settles the handshakes of a listener's HTTP routes over TLS, and reports what keeps those routes from being served.
func (p *planner) planHTTPS(s side, tcp []rankedMatch, listener *listeners.Spec) {
	p.reportPassedThrough(s.listenerPlan, lists.Filter(tcp, rankedMatch.takesServerNames), s.matches)
	p.assignHandshakes(s, listener)
	if len(listener.Certificates) == 0 && !p.fleet.Provisional && (!s.isSide || s.needsTLS()) {
		fix := "add one under certificates, or have a route ask for one by ACME"
		if len(p.fleet.Resolvers) > 0 {
			fix = "wait for the first of the certificates that muster status lists; if it lists none, have a route ask for one"
		}
		p.fleetProblem("listener "+s.Name+" has no certificate", fix+"; until then it does not speak HTTPS")
	}
}

// addLeaves lists the leaves that the plan's clusters present, and notes whether any is in the mesh.
func (p *planner) addLeaves() {
	for _, cluster := range p.plan.Clusters {
		p.plan.InMesh = p.plan.InMesh || cluster.Mesh.Peers != ""
		if ref, found := p.leaves[cluster.Mesh.Leaf]; found && !slices.Contains(p.plan.Leaves, ref) {
			p.plan.Leaves = append(p.plan.Leaves, ref)
		}
	}
}

// compareAge orders the configuration file first, and then services from the oldest.
func (p *planner) compareAge(a, b *Exposure) int {
	switch {
	case a == b:
		return 0
	case a.isFromConfig():
		return -1
	case b.isFromConfig():
		return 1
	}
	return p.Seniority(a.Service).Compare(p.Seniority(b.Service))
}

// asksFor reports whether a route is meant for a fleet, by naming it or by naming none.
func asksFor(f *fleet.Fleet, route routing.Placement) bool {
	return slices.Contains(route.Gateways, f.Name) || len(route.Gateways) == 0 && f.Default
}
