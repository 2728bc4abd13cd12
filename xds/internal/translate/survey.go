package translate

import (
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// Survey is the [explain.Survey] of some plans. Nothing that is served depends on it.
type Survey struct {
	Planned []PlannedFleet
	Mesh    mesh.State
	Service func(catalog.ServiceName) *merged.Service
	Backers func(Target) []*merged.Service
	Traffic Traffic
}

// PlannedFleet is a fleet with what [Gateway] made of it.
type PlannedFleet struct {
	*fleet.Fleet
	Plan FleetPlan
}

func (s *Survey) catalog() Catalog {
	return Catalog{
		Shape:       func(name catalog.ServiceName) Shape { return ShapeOf(s.Service(name)) },
		Authorities: func() Authorities { return AuthoritiesOf(s.Mesh) },
		Intentions:  func(destination string) Intentions { return IntentionsFor(destination, s.Mesh) },
		Fleets:      s.fleets,
		Traffic:     s.Traffic,
	}
}

func (s *Survey) fleets() (fleets []*fleet.Fleet) {
	for _, f := range s.Planned {
		fleets = append(fleets, f.Fleet)
	}
	return fleets
}

// Fleets traces each plan back to the routes that were asked for.
func (s *Survey) Fleets() (fleets []explain.Fleet) {
	for i := range s.Planned {
		planned := &s.Planned[i]
		f := explain.Fleet{Fleet: planned.Fleet, Doors: planned.Listeners()}
		for _, traced := range planned.Trace() {
			f.Lanes = append(f.Lanes, new(s.describe(traced, planned.presents)))
		}
		fleets = append(fleets, f)
	}
	return fleets
}

// Listeners describes the listeners that the fleet is sent.
func (f *PlannedFleet) Listeners() (all []explain.Door) {
	for _, l := range f.Plan.GatewayListeners {
		all = append(all, explain.Door{
			Listener: l.Listener, OpenedByTags: l.OpenedByTags, SpeaksHTTP: l.speaksHTTP(),
			Patched: l.Patch+l.HTTPPatch != "", Owners: f.table(l.Name).Owners,
		})
	}
	return all
}

// Strays lists those of a service's routes that no fleet takes.
func (s *Survey) Strays(service *merged.Service) (routes []explain.Lane) {
	for _, traced := range Unplaced(service, s.fleets()) {
		routes = append(routes, traced.Lane)
	}
	return routes
}

// Unplaced lists those of a service's routes that no fleet takes.
func Unplaced(service *merged.Service, fleets []*fleet.Fleet) (lanes []TracedRoute) {
	add := func(c claim) {
		if slices.ContainsFunc(fleets, func(f *fleet.Fleet) bool {
			return asksFor(f, c.Placement) && slices.Contains(f.Namespaces, service.Name.Namespace)
		}) {
			return
		}
		c.by = &Exposure{Service: service.Name, Source: service.Source}
		reason := "no gateway is configured"
		if len(fleets) > 0 {
			checkPlacement(c.Placement, service.Name.Namespace, fleets, func(predicate, _ string) { reason = "it " + predicate })
		}
		for _, match := range c.rule {
			lanes = append(lanes, (&lane{claim: &c, match: match, reason: reason}).describe())
		}
	}
	for _, route := range service.Routes {
		add(claim{Placement: route.Placement, rule: route.Rule})
	}
	for _, route := range service.TCPRoutes {
		add(claim{Placement: route.Placement, rule: route.Rule, isTCP: true, tls: route.TLS})
	}
	return lanes
}

// TracedRoute is one match of a route, with what the plan made of it. Its description lacks To and Cases.
type TracedRoute struct {
	explain.Lane
	Clusters []Share
	// A route that is served has a Stream, or else Rules.
	Stream *Stream
	Rules  []*Rule
}

func (l *lane) describe() TracedRoute {
	described := explain.Lane{Namespace: l.by.namespace(), When: l.match, TLS: l.tls, Port: l.Port, Merits: rankOf(l.claim, l.match).merits(), Route: explain.Route{
		Protocol: "http", Name: l.by.routeName(l.Name), Match: l.words(), Priority: l.Priority, To: []explain.Target{},
		Origin: explain.Origin{Source: l.by.Source, Tags: l.Tags}, Served: l.served(), Reason: l.reason,
	}}
	if l.fleet != nil {
		described.Gateway = l.fleet.Name
	}
	if l.listener != nil {
		described.Listener = l.listener.Name
	}
	if l.isTCP {
		described.Protocol = "tcp"
	}
	if !l.by.isOperators() && !l.by.isIngress {
		described.Origin.Service = l.by.Service.String()
	}
	return TracedRoute{described, l.shares(), l.stream, l.rules}
}

// describe completes a route's description with its destinations. identity gives the one under which a cluster is dialled.
func (s *Survey) describe(l TracedRoute, identity func(Cluster) mesh.Identity) explain.Lane {
	described := l.Lane
	for _, to := range s.destinations(l.Clusters, identity) {
		described.To = append(described.To, to.Target)
	}
	if l.Stream != nil {
		only := explain.Case{Outcome: routing.Outcome{When: l.When}, To: s.destinations(l.Stream.To, identity)}
		for _, list := range l.Stream.AddressLists {
			list.Depth = 0
			only.Steps = append(only.Steps, list)
		}
		described.Cases = []explain.Case{only}
	}
	for _, rule := range l.Rules {
		described.Cases, described.Patched = append(described.Cases, s.cases(rule, identity)...), described.Patched || rule.Patch != ""
	}
	return described
}

// presents is the identity under which the fleet dials a cluster, if any.
func (f *PlannedFleet) presents(c Cluster) mesh.Identity {
	return find(f.Plan.Holdings, func(h Holding) bool { return h.Secret == c.Mesh.Leaf }).Identity
}

func find[T any](all []T, wanted func(T) bool) (found T) {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		found = all[i]
	}
	return found
}

func (s *Survey) cases(rule *Rule, identity func(Cluster) mesh.Identity) (cases []explain.Case) {
	to := s.destinations(rule.To, identity)
	refuse := func(matches []routing.Match) {
		for _, match := range matches {
			cases = append(cases, explain.Case{Outcome: refusing(match), Ambiguous: true})
		}
	}
	refuse(rule.Ambiguous.Before)
	for _, outcome := range rule.Outcomes {
		cases = append(cases, explain.Case{Outcome: outcome, To: to})
	}
	refuse(rule.Ambiguous.After)
	return cases
}

func (l *lane) words() string {
	if !l.isTCP {
		return explain.Veiled(l.match).String()
	}
	words := []string{"any connection"}
	if l.tls != routing.IgnoreTLS {
		words[0] = "TLS"
	} else if len(l.match) > 0 {
		words = nil
	}
	for _, condition := range l.match {
		words = append(words, condition.String())
	}
	return strings.Join(words, " and ")
}

// Outlets are the distinct upstream listeners of a service's sidecars.
func (s *Survey) Outlets(service *merged.Service) (outlets []explain.Outlet) {
	type key struct {
		merged.Upstream
		mesh.Identity
	}
	seen := map[key]bool{}
	for i := range service.Sidecars {
		sidecar := &service.Sidecars[i]
		for _, upstream := range sidecar.Upstreams {
			if k := (key{upstream, sidecar.Identity}); !seen[k] && sidecar.Refusal == "" {
				seen[k], outlets = true, append(outlets, s.outlet(upstream, sidecar))
			}
		}
	}
	return outlets
}

func (s *Survey) outlet(upstream merged.Upstream, sidecar *merged.Sidecar) explain.Outlet {
	described := explain.Outlet{Upstream: upstream}
	for _, rule := range UpstreamRules(sidecar, upstream, s.catalog()) {
		described.Cases = append(described.Cases, s.cases(&rule, func(Cluster) mesh.Identity { return sidecar.Identity })...)
	}
	return described
}

// FromService is where a service would get to, if it had the upstream.
func (s *Survey) FromService(caller, to *merged.Service) explain.Destination {
	var identity mesh.Identity
	if len(caller.Sidecars) > 0 {
		identity = caller.Sidecars[0].Identity
	} else if len(caller.Identities) > 0 {
		identity = caller.Identities[0]
	}
	return s.destination(serviceCluster(Target{Service: to.Name}, ShapeOf(to)), identity)
}

// FromFleet is where a fleet would get to, if it had a route.
func (s *Survey) FromFleet(name string, to *merged.Service) explain.Destination {
	var identity mesh.Identity
	if f := find(s.fleets(), func(f *fleet.Fleet) bool { return f.Name == name }); f != nil && len(to.Identities) > 0 {
		identity = fleetIdentity(f, to.Identities[0].Authority)
	}
	return s.destination(serviceCluster(Target{Service: to.Name}, ShapeOf(to)), identity)
}
