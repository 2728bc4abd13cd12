package translate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// Catalog is what planning asks about services. It asks for seniority only where two clash.
type Catalog struct {
	Shape       func(catalog.ServiceName) Shape
	Seniority   func(catalog.ServiceName) merged.Seniority
	Fleets      func() []*fleet.Fleet
	Authorities func() Authorities
	Intentions  func(destination string) Intentions
	Traffic
}

// FleetPlan is everything that the gateways of one fleet are sent. Its listeners and tables are not
// comparable, so they are listed here and not as specs.
type FleetPlan struct {
	Plan
	GatewayListeners []GatewayListener
	Tables           []Table
	RateLimits       []RateLimits
	Secrets          []Secret
	Parts            []Part
	// faults has the first problem of each route, in the words of an explanation.
	faults map[routeKey]string
}

type gatewayPlanner struct {
	Catalog
	authorities Authorities
	fleet       *fleet.Fleet
	definitions
	// sites has the fleet's listeners, and then those that tags opened.
	sites    []*site
	clusters map[string]Cluster
	holdings map[string]Holding
	// patches has the fleet's patches by what they are for, and patched those that have been used.
	patches  map[patchTarget][]fleet.Patch
	patched  map[fleet.Patch]bool
	holds    Holds
	ordinals map[PartKey]int
	// patchGuards has the routes whose patches may be access rules, true where one of those is held.
	patchGuards map[string]bool
	// strayGuards are the route patches that may be access rules, and name no route.
	strayGuards []fleet.Patch
	// bindings counts the sets of namespaces that the fleet binds hosts to.
	bindings int
	// overBudget stands for the guarded routes of the services that are left out for their size.
	overBudget []*claim
	trials     *Trials
	plan       FleetPlan
	problems   []catalog.Problem
	reported   map[catalog.Problem]bool
}

// Gateway plans a fleet, from exposures that are sorted by service.
func Gateway(f *fleet.Fleet, exposures []*Exposure, services Catalog, holds Holds, trials *Trials) (FleetPlan, []catalog.Problem) {
	trials.begin()
	p := &gatewayPlanner{Catalog: services, authorities: services.Authorities(), fleet: f, trials: trials, clusters: make(map[string]Cluster, len(exposures)), holdings: map[string]Holding{}, patched: map[fleet.Patch]bool{}, reported: map[catalog.Problem]bool{}}
	p.holds, p.ordinals, p.patchGuards = holds, make(map[PartKey]int, len(exposures)), map[string]bool{}
	p.plan.Parts, p.plan.faults = slices.Grow(p.plan.Parts, len(exposures)), map[routeKey]string{}
	p.bindings = countBindings(f.Hosts)
	p.holdSettings()
	p.patches = patchesByTarget(p.fleet.Patches)
	exposures = slices.DeleteFunc(slices.Clone(exposures), func(e *Exposure) bool { return !slices.Contains(f.Namespaces, e.Service.Namespace) })
	p.collectDefinitions(exposures)
	for _, listener := range f.Listeners {
		p.sites = append(p.sites, &site{Listener: listener})
	}
	operators := &Exposure{Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace}, Source: "config", Routes: f.Routes, TCPRoutes: f.TCPRoutes}
	exposures = slices.Concat([]*Exposure{operators}, p.ingress(), exposures)
	p.strayGuards = p.findStrayGuards(exposures)
	p.place(exposures)
	for _, s := range p.sites {
		p.addListener(s)
	}
	if collector := p.fleet.Tracing.Collector; collector.Port != 0 {
		p.use(collectorCluster(collector))
	}
	p.plan.Clusters = slices.Grow(p.plan.Clusters, len(p.clusters))
	for _, name := range sortedKeys(p.clusters) {
		patched, _ := p.patchCluster(p.clusters[name]) // No route leads to one that lacks an access rule.
		p.plan.Clusters = append(p.plan.Clusters, patched)
	}
	p.plan.RateLimits = rateLimitsOf(p.plan.Tables)
	p.addSecrets()
	p.reportUnusedPatches()
	p.dropUnusedPatches()
	p.plan.markDryRun()
	trials.end(&p.plan)
	return p.plan, p.problems
}

func (p *gatewayPlanner) use(clusters ...Cluster) {
	for _, cluster := range clusters {
		p.clusters[cluster.Name] = cluster
	}
}

func (p *gatewayPlanner) addListener(s *site) {
	s.HTTP = s.HTTP.With(p.authorities.HTTP)
	listener := GatewayListener{Listener: s.Listener, OpenedByTags: s.openedByTags, BindsOnce: s.bindsOnce, AccessLog: p.fleet.AccessLog, Tracing: p.fleet.Tracing}
	listener.KeepsSentFor = slices.Contains(p.fleet.Tags.Dialects, fleet.Fabio)
	p.settleOwners(s)
	tcp, http := p.ranked(s, true), p.ranked(s, false)
	p.reportShadowed(s, tcp)
	p.reportShadowed(s, http)
	p.reportPassedThrough(s, tcp, http)
	listener.Streams, listener.TLS = p.streams(tcp), p.ingressTLS(s.Address.Port())
	if s.Protocol == fleet.HTTPS {
		if listener.Certificates = certificateUses(p.fleet.Certificates); len(listener.Certificates) == 0 && !p.fleet.Provisional {
			p.fleetProblem("listener "+s.Name+" has no certificate", "add one under certificates; until then it does not speak HTTPS")
		}
	}
	if !listener.speaksHTTP() && len(listener.Streams) == 0 {
		return
	}
	listener, lost := p.patchListener(listener)
	if lost != nil {
		return
	}
	if listener.speaksHTTP() {
		p.plan.Tables = append(p.plan.Tables, p.table(s, http, listener))
	}
	p.plan.GatewayListeners = append(p.plan.GatewayListeners, listener)
}

func (p *gatewayPlanner) addSecrets() {
	for _, cluster := range p.plan.Clusters {
		p.plan.InMesh = p.plan.InMesh || cluster.Mesh.Peers != ""
		if holding, held := p.holdings[cluster.Mesh.Leaf]; held && !slices.Contains(p.plan.Holdings, holding) {
			p.plan.Holdings = append(p.plan.Holdings, holding)
		}
	}
	for _, certificate := range p.fleet.Certificates {
		p.plan.Secrets = append(p.plan.Secrets, Secret{Name: certificateSecret(certificate.Name), Chain: certificate.Chain, Key: certificate.Key})
	}
	if slices.ContainsFunc(p.plan.Clusters, Cluster.verifies) {
		p.plan.Secrets = append(p.plan.Secrets, Secret{Name: upstreamCASecret, Chain: p.fleet.UpstreamCA})
	}
}

// routeKey names a route by whose it is, and by the tags that made it.
type routeKey struct {
	by   catalog.Subject
	tags string
}

// problem reports a problem with all the routes of a service.
func (p *gatewayPlanner) problem(e *Exposure, cause, fix string) {
	if !e.departed {
		p.report(problem.Error(e.subject(p.fleet.Name), e.Source, cause, fix))
	}
}

// warn reports a warning about the routes of a service, or of "the configuration".
func (p *gatewayPlanner) warn(e *Exposure, cause, fix string) {
	warning := problem.Warning(e.subject(p.fleet.Name), e.Source, cause, fix)
	warning.Subject = e.String()
	p.report(warning)
}

// routeProblem reports a problem whose cause is a route's tags and a predicate, such as "is on no listener".
func (p *gatewayPlanner) routeProblem(c *claim, predicate, fix string) {
	p.reportRoute(c, "it "+predicate, catalog.Problem{Cause: fmt.Sprintf("%q %s", c.Tags, predicate), Fix: fix})
}

// routeError reports a problem whose cause is a route's tags and an error.
func (p *gatewayPlanner) routeError(c *claim, err error, fix string) {
	found := catalog.Problem{Cause: fmt.Sprintf("%q: %v", c.Tags, err), Fix: fix}
	if errors.Is(err, routing.ErrUndefined) {
		found.Kind = catalog.ProblemUndefinedName
	}
	p.reportRoute(c, err.Error(), found)
}

// reportRoute reports a problem with one route. The fault says the same in an explanation of that route.
func (p *gatewayPlanner) reportRoute(c *claim, fault string, found catalog.Problem) {
	if c.by.departed {
		return
	}
	key := routeKey{c.by.subject(p.fleet.Name), c.Tags}
	p.plan.faults[key] = cmp.Or(p.plan.faults[key], fault)
	found.Source = c.by.Source
	p.report(problem.With(key.by, found))
}

func (p *gatewayPlanner) fleetProblem(cause, fix string) {
	p.report(problem.Error(problem.Gateway(p.fleet.Name), "config", cause, fix))
}

func (p *gatewayPlanner) report(problem catalog.Problem) {
	if !p.reported[problem] {
		p.reported[problem] = true
		p.problems = append(p.problems, problem)
	}
}

// compareAge puts the operator first, and then the older service.
func (p *gatewayPlanner) compareAge(a, b *Exposure) int {
	switch {
	case a == b:
		return 0
	case a.isOperators():
		return -1
	case b.isOperators():
		return 1
	}
	return p.Seniority(a.Service).Compare(p.Seniority(b.Service))
}

func asksFor(f *fleet.Fleet, route routing.Placement) bool {
	return slices.Contains(route.Gateways, f.Name) || len(route.Gateways) == 0 && f.Default
}
