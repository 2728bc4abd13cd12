// Package gateway plans what the Envoys of one gateway fleet are sent.
package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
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
	RateLimits []routetable.RateLimits
	Parts      []Part
	// faults has the first problem of each route, in the words of an explanation.
	faults map[routeKey]string
}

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
	// patchGuards has the routes whose patches may be access rules, true where one of those is held.
	patchGuards map[string]bool
	// unmatchedGuards are the route patches that may be access rules, and name no route.
	unmatchedGuards []fleet.Patch
	// bindings counts the sets of namespaces that the fleet binds hosts to.
	bindings int
	// overBudget stands for the guarded routes of the services that are left out for their size.
	overBudget []*resolvedRoute
	cache      *Cache
	plan       Plan
	problems   []catalog.Problem
	reported   map[catalog.Problem]bool
}

// PlanFleet plans a fleet, from exposures that are sorted by service.
func PlanFleet(f *fleet.Fleet, exposures []*Exposure, services translate.Catalog, holds Rollbacks, cache *Cache) (Plan, []catalog.Problem) {
	cache.begin()
	p := &planner{Catalog: services, authorities: services.Authorities(), fleet: f, cache: cache, clusters: make(map[string]translate.Cluster, len(exposures)), leaves: map[string]translate.LeafRef{}, patched: map[fleet.Patch]bool{}, reported: map[catalog.Problem]bool{}}
	p.rollbacks, p.ordinals, p.patchGuards = holds, make(map[PartKey]int, len(exposures)), map[string]bool{}
	p.plan.Parts, p.plan.faults = slices.Grow(p.plan.Parts, len(exposures)), map[routeKey]string{}
	p.bindings = countBindings(f.Hosts)
	p.rollBackSettings()
	p.patches = patchesByTarget(p.fleet.Patches)
	exposures = slices.DeleteFunc(slices.Clone(exposures), func(e *Exposure) bool { return !slices.Contains(f.Namespaces, e.Service.Namespace) })
	p.collectDefinitions(exposures)
	for _, listener := range f.Listeners {
		p.listeners = append(p.listeners, &listenerPlan{Listener: listener})
	}
	operators := &Exposure{Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace}, Source: "config", Routes: f.Routes, TCPRoutes: f.TCPRoutes}
	exposures = slices.Concat([]*Exposure{operators}, p.ingress(), exposures)
	p.unmatchedGuards = p.findUnmatchedGuards(exposures)
	p.place(exposures)
	for _, l := range p.listeners {
		p.addListener(l)
	}
	if collector := p.fleet.Tracing.Collector; collector.Port != 0 {
		p.use(listeners.CollectorCluster(collector))
	}
	p.plan.Clusters = slices.Grow(p.plan.Clusters, len(p.clusters))
	for _, name := range translate.SortedKeys(p.clusters) {
		patched, _ := p.patchCluster(p.clusters[name]) // No route leads to one that lacks an access rule.
		p.plan.Clusters = append(p.plan.Clusters, patched)
	}
	p.plan.RateLimits = routetable.RateLimitsOf(p.plan.Tables)
	p.addLeaves()
	p.reportUnusedPatches()
	p.dropUnusedPatches()
	p.plan.markDryRun()
	cache.end(&p.plan)
	return p.plan, p.problems
}

func (p *planner) use(clusters ...translate.Cluster) {
	for _, cluster := range clusters {
		p.clusters[cluster.Name] = cluster
	}
}

func (p *planner) addListener(l *listenerPlan) {
	l.HTTP = l.HTTP.With(p.authorities.HTTP)
	listener := listeners.Spec{Listener: l.Listener, OpenedByTags: l.openedByTags, BindsOnce: l.bindsOnce, AccessLog: p.fleet.AccessLog, Tracing: p.fleet.Tracing}
	listener.KeepsSentFor = slices.Contains(p.fleet.Tags.Dialects, fleet.Fabio)
	p.assignOwners(l)
	tcp, http := p.ranked(l, true), p.ranked(l, false)
	p.reportUnreachable(l, tcp)
	p.reportUnreachable(l, http)
	p.reportPassedThrough(l, tcp, http)
	listener.TCPRoutes, listener.TLS = p.tcpRoutes(tcp), p.ingressTLS(l.Address.Port())
	if l.Protocol == fleet.HTTPS {
		listener.Certificates = p.fleet.Certificates
		if len(listener.Certificates) == 0 && !p.fleet.Provisional {
			p.fleetProblem("listener "+l.Name+" has no certificate", "add one under certificates; until then it does not speak HTTPS")
		}
	}
	if !listener.SpeaksHTTP() && len(listener.TCPRoutes) == 0 {
		return
	}
	listener, lost := p.patchListener(listener)
	if lost != nil {
		return
	}
	if listener.SpeaksHTTP() {
		p.plan.Tables = append(p.plan.Tables, p.table(l, http, listener))
	}
	p.plan.Listeners = append(p.plan.Listeners, listener)
}

func (p *planner) addLeaves() {
	for _, cluster := range p.plan.Clusters {
		p.plan.InMesh = p.plan.InMesh || cluster.Mesh.Peers != ""
		if ref, held := p.leaves[cluster.Mesh.Leaf]; held && !slices.Contains(p.plan.Leaves, ref) {
			p.plan.Leaves = append(p.plan.Leaves, ref)
		}
	}
}

// routeKey names a route by whose it is, and by the tags that made it.
type routeKey struct {
	owner catalog.Subject
	tags  string
}

// problem reports a problem with all the routes of a service.
func (p *planner) problem(e *Exposure, cause, fix string) {
	if !e.departed {
		p.report(problem.Error(e.subject(p.fleet.Name), e.Source, cause, fix))
	}
}

// warn reports a warning about the routes of a service, or of "the configuration".
func (p *planner) warn(e *Exposure, cause, fix string) {
	warning := problem.Warning(e.subject(p.fleet.Name), e.Source, cause, fix)
	warning.Subject = e.String()
	p.report(warning)
}

// routeProblem reports a problem whose cause is a route's tags and a predicate, such as "is on no listener".
func (p *planner) routeProblem(r *resolvedRoute, predicate, fix string) {
	p.reportRoute(r, "it "+predicate, catalog.Problem{Cause: fmt.Sprintf("%q %s", r.Tags, predicate), Fix: fix})
}

// routeError reports a problem whose cause is a route's tags and an error.
func (p *planner) routeError(r *resolvedRoute, err error, fix string) {
	found := catalog.Problem{Cause: fmt.Sprintf("%q: %v", r.Tags, err), Fix: fix}
	if errors.Is(err, routing.ErrUndefined) {
		found.Kind = catalog.ProblemUndefinedName
	}
	p.reportRoute(r, err.Error(), found)
}

// reportRoute reports a problem with one route. The fault says the same in an explanation of that route.
func (p *planner) reportRoute(r *resolvedRoute, fault string, found catalog.Problem) {
	if r.owner.departed {
		return
	}
	key := routeKey{r.owner.subject(p.fleet.Name), r.Tags}
	p.plan.faults[key] = cmp.Or(p.plan.faults[key], fault)
	found.Source = r.owner.Source
	p.report(problem.With(key.owner, found))
}

func (p *planner) fleetProblem(cause, fix string) {
	p.report(problem.Error(problem.Gateway(p.fleet.Name), "config", cause, fix))
}

func (p *planner) report(problem catalog.Problem) {
	if !p.reported[problem] {
		p.reported[problem] = true
		p.problems = append(p.problems, problem)
	}
}

// compareAge puts the operator first, and then the older service.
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

func asksFor(f *fleet.Fleet, route routing.Placement) bool {
	return slices.Contains(route.Gateways, f.Name) || len(route.Gateways) == 0 && f.Default
}
