package gateway

import (
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// PlannedFleet is a fleet with what [Gateway] made of it.
type PlannedFleet struct {
	*fleet.Fleet
	Plan Plan
}

// Listeners describes the listeners that the fleet is sent.
func (f *PlannedFleet) Listeners() (all []explain.Door) {
	for _, l := range f.Plan.Listeners {
		all = append(all, explain.Door{
			Listener: l.Listener, OpenedByTags: l.OpenedByTags, SpeaksHTTP: l.SpeaksHTTP(),
			Patched: l.Patch+l.HTTPPatch != "", Owners: f.table(l.Name).Owners,
		})
	}
	return all
}

// Unplaced lists those of a service's routes that no fleet takes.
func Unplaced(service *merged.Service, fleets []*fleet.Fleet) (lanes []TracedRoute) {
	add := func(c resolvedRoute) {
		if slices.ContainsFunc(fleets, func(f *fleet.Fleet) bool {
			return asksFor(f, c.Placement) && slices.Contains(f.Namespaces, service.Name.Namespace)
		}) {
			return
		}
		c.owner = &Exposure{Service: service.Name, Source: service.Source}
		reason := "no gateway is configured"
		if len(fleets) > 0 {
			checkPlacement(c.Placement, service.Name.Namespace, fleets, func(predicate, _ string) { reason = "it " + predicate })
		}
		for _, match := range c.rule {
			lanes = append(lanes, (&lane{resolvedRoute: &c, match: match, reason: reason}).describe())
		}
	}
	for _, route := range service.Routes {
		add(resolvedRoute{Placement: route.Placement, rule: route.Rule})
	}
	for _, route := range service.TCPRoutes {
		add(resolvedRoute{Placement: route.Placement, rule: route.Rule, isTCP: true, tls: route.TLS})
	}
	return lanes
}

// TracedRoute is one match of a route, with what the plan made of it. Its description lacks To and Cases.
type TracedRoute struct {
	explain.Lane
	Clusters []translate.WeightedCluster
	// A route that is served has a Stream, or else Rules.
	Stream *listeners.TCPRoute
	Rules  []*routetable.Rule
}

func (l *lane) describe() TracedRoute {
	described := explain.Lane{Namespace: l.owner.namespace(), When: l.match, TLS: l.tls, Port: l.Port, Merits: rankOf(l.resolvedRoute, l.match).merits(), Route: explain.Route{
		Protocol: "http", Name: l.owner.routeName(l.Name), Match: l.words(), Priority: l.Priority, To: []explain.Target{},
		Origin: explain.Origin{Source: l.owner.Source, Tags: l.Tags}, Served: l.served(), Reason: l.reason,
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
	if !l.owner.isOperators() && !l.owner.isIngress {
		described.Origin.Service = l.owner.Service.String()
	}
	return TracedRoute{described, l.shares(), l.stream, l.rules}
}

// Presents is the identity under which the fleet dials a cluster, if any.
func (f *PlannedFleet) Presents(c translate.Cluster) mesh.Identity {
	return translate.Find(f.Plan.Leaves, func(h translate.LeafRef) bool { return h.Secret == c.Mesh.Leaf }).Identity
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
