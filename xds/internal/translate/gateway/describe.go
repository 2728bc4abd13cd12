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
func (f *PlannedFleet) Listeners() (all []explain.Listener) {
	for _, l := range f.Plan.Listeners {
		all = append(all, explain.Listener{
			Listener: l.Listener, OpenedByTags: l.OpenedByTags, SpeaksHTTP: l.SpeaksHTTP(),
			Patched: l.Patch+l.HTTPPatch != "", Owners: f.table(l.Name).Owners,
		})
	}
	return all
}

// Unplaced lists those of a service's routes that no fleet takes.
func Unplaced(service *merged.Service, fleets []*fleet.Fleet) (traced []TracedRoute) {
	add := func(r resolvedRoute) {
		if slices.ContainsFunc(fleets, func(f *fleet.Fleet) bool {
			return asksFor(f, r.Placement) && slices.Contains(f.Namespaces, service.Name.Namespace)
		}) {
			return
		}
		r.owner = &Exposure{Service: service.Name, Source: service.Source}
		reason := "no gateway is configured"
		if len(fleets) > 0 {
			checkPlacement(r.Placement, service.Name.Namespace, fleets, func(predicate, _ string) { reason = "it " + predicate })
		}
		for _, match := range r.rule {
			traced = append(traced, (&trace{resolvedRoute: &r, match: match, reason: reason}).describe())
		}
	}
	for _, route := range service.Routes {
		add(resolvedRoute{Placement: route.Placement, rule: route.Rule})
	}
	for _, route := range service.TCPRoutes {
		add(resolvedRoute{Placement: route.Placement, rule: route.Rule, isTCP: true, tls: route.TLS})
	}
	return traced
}

// TracedRoute is one match of a route, with what the plan made of it. Its description lacks To and Cases.
type TracedRoute struct {
	explain.PlannedRoute
	Clusters []translate.WeightedCluster
	// A route that is served has a Stream, or else Rules.
	TCP   *listeners.TCPRoute
	Rules []*routetable.Rule
}

func (t *trace) describe() TracedRoute {
	described := explain.PlannedRoute{Namespace: t.owner.namespace(), When: t.match, TLS: t.tls, Port: t.Port, Rank: rankOf(t.resolvedRoute, t.match).keys(), Route: explain.Route{
		Protocol: "http", Name: t.owner.routeName(t.Name), Match: t.matchText(), Priority: t.Priority, To: []explain.Target{},
		Origin: explain.Origin{Source: t.owner.Source, Tags: t.Tags}, Served: t.served(), Reason: t.reason,
	}}
	if t.fleet != nil {
		described.Gateway = t.fleet.Name
	}
	if t.listener != nil {
		described.Listener = t.listener.Name
	}
	if t.isTCP {
		described.Protocol = "tcp"
	}
	if !t.owner.isFromConfig() && !t.owner.isIngress {
		described.Origin.Service = t.owner.Service.String()
	}
	return TracedRoute{described, t.destinations(), t.tcp, t.rules}
}

// IdentityFor is the identity under which the fleet dials a cluster, if any.
func (f *PlannedFleet) IdentityFor(c translate.Cluster) mesh.Identity {
	return translate.Find(f.Plan.Leaves, func(ref translate.LeafRef) bool { return ref.Secret == c.Mesh.Leaf }).Identity
}

func (t *trace) matchText() string {
	if !t.isTCP {
		return explain.Redacted(t.match).String()
	}
	words := []string{"any connection"}
	if t.tls != routing.IgnoreTLS {
		words[0] = "TLS"
	} else if len(t.match) > 0 {
		words = nil
	}
	for _, condition := range t.match {
		words = append(words, condition.String())
	}
	return strings.Join(words, " and ")
}
