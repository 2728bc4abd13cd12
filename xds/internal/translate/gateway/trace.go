package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// PlannedFleet is a fleet with its plan, to be described for package explain.
type PlannedFleet struct {
	*fleet.Fleet
	Plan Plan
}

// TracedRoute is one match of a route, traced from the plan back to the route that asked for it. The caller fills in To and Cases
// from the other fields.
type TracedRoute struct {
	explain.PlannedRoute
	// Clusters are those that it leads to, or would if it were served.
	Clusters []translate.WeightedCluster
	// A match that is served has a TCP route, or else rules. Those are several where a chain divides it.
	TCP   *listeners.TCPRoute
	Rules []*routetable.Rule
	route *resolvedRoute
}

// traced describes one match of the route on a fleet's listener, as one that is not served. Either name may be empty.
func (r *resolvedRoute) traced(fleetName, listener string, match routing.Match) *TracedRoute {
	t := &TracedRoute{route: r, Clusters: r.to, PlannedRoute: explain.PlannedRoute{
		Namespace: r.owner.namespace(), When: match, TLS: r.tls, Port: r.Port, Rank: rankOf(r, match).keys(),
		Route: explain.Route{
			Gateway: fleetName, Listener: listener, Protocol: r.protocol(), Name: r.fullName(), Match: explain.Redacted(match).String(),
			Priority: r.Priority, To: []explain.Target{}, Origin: explain.Origin{Source: r.owner.Source, Tags: r.Tags},
		},
	}}
	if r.owner.registration != nil && !r.isTCP {
		t.Match = explain.Redacted(slices.DeleteFunc(slices.Clone(match), mesh.IsNoOtherPort)).String()
	}
	if r.isUDP {
		t.Match = cmp.Or(strings.Join(lists.Map(match, routing.Condition.String), " and "), "any datagram")
	} else if r.isTCP {
		t.Match = describeConnections(match, r.tls)
	}
	if !r.owner.isFromConfig() && !r.owner.isIngress {
		t.Origin.Service = r.owner.Service.String()
	}
	return t
}

// describeConnections returns the match of a TCP route in words.
func describeConnections(match routing.Match, tls routing.TLSMode) string {
	words := lists.Map(match, routing.Condition.String)
	if tls != routing.IgnoreTLS {
		words = slices.Insert(words, 0, "TLS")
	}
	return cmp.Or(strings.Join(words, " and "), "any connection")
}

// builtInRoutes stand behind the rules that no route asked for.
var builtInRoutes = map[string]*resolvedRoute{
	challengeRule:      {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: challengeRule, Tags: "acme"}},
	redirectRule:       {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: redirectRule, Tags: "redirect_to_https"}},
	misdirectedRule:    {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: misdirectedRule, Tags: "passthrough"}},
	otherHandshakeRule: {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: otherHandshakeRule, Tags: "tls_options"}},
}

// Table returns the route table of a listener, which is empty if that speaks no HTTP.
func (f *PlannedFleet) Table(listener string) routetable.Table {
	return lists.Find(f.Plan.Tables, func(t routetable.Table) bool { return t.Name == listener })
}

// Trace lists the routes that are served, by listener and in order, and then the rest.
func (f *PlannedFleet) Trace() (served []*TracedRoute) {
	byName := map[string][]*resolvedRoute{}
	for _, part := range f.Plan.Parts {
		if part.served != nil && part.served.route != nil {
			r := part.served.route
			byName[r.fullName()] = append(byName[r.fullName()], r)
		}
	}
	for i := range f.Plan.Listeners {
		served = append(served, f.traceListener(&f.Plan.Listeners[i], byName)...)
	}
	for _, t := range served {
		t.Served, t.Clusters = true, t.servedClusters()
		if len(t.Clusters) == 0 {
			t.Reason = f.whyRefusing(t)
		}
		t.Reason = cmp.Or(t.Reason, f.Plan.covered[matchKey{t.Listener, t.Name, t.When.String()}])
	}
	return append(served, f.traceUnserved(served)...)
}

// servedClusters returns the distinct destinations of a match that is served.
func (t *TracedRoute) servedClusters() (split []translate.WeightedCluster) {
	if t.TCP != nil {
		return t.TCP.To
	}
	for _, rule := range t.Rules {
		for _, weighted := range rule.To {
			split = lists.AppendNew(split, weighted)
		}
	}
	return split
}

// traceListener traces the TCP routes and then the rules of one listener. byName has the fleet's routes by their full names.
func (f *PlannedFleet) traceListener(l *listeners.Spec, byName map[string][]*resolvedRoute) (traces []*TracedRoute) {
	for i, tcp := range l.TCPRoutes {
		name := strings.TrimPrefix(tcp.Name, "tcp:")
		named := slices.Concat(byName[name], byName[strings.TrimSuffix(strings.TrimRight(name, "~"), "~canary")])
		t := routeOf(l, named, true, tcp.Match, tcp.To).traced(f.Name, l.Name, tcp.Match)
		t.TCP, traces = &l.TCPRoutes[i], append(traces, t)
	}
	var last *TracedRoute
	rules := f.Table(l.Name).Rules
	for i, rule := range rules {
		r := cmp.Or(builtInRoutes[rule.Name], routeOf(l, byName[rule.Name], false, rule.Match, rule.To))
		// A listener that speaks both HTTP and HTTPS may have a match twice, each in the order of its own side.
		if last == nil || last.route != r || !translate.DeepEqual(last.When, rule.Match) || last.OverTLS != rule.TLS {
			last = r.traced(f.Name, l.Name, rule.Match)
			last.OverTLS = rule.TLS
			traces = append(traces, last)
		}
		last.Rules = append(last.Rules, &rules[i])
	}
	return traces
}

// routeOf picks the route behind a match among those of one name, which a service shares with its canaries.
func routeOf(l *listeners.Spec, named []*resolvedRoute, tcp bool, match routing.Match, to []translate.WeightedCluster) *resolvedRoute {
	var found *resolvedRoute
	isMatch := func(m routing.Match) bool { return translate.DeepEqual(m, match) }
	for _, r := range named {
		fits := r.isTCP == tcp && (len(named) == 1 || takes(l, r) && slices.ContainsFunc(r.rule, isMatch))
		if fits && (found == nil || slices.Equal(r.to, to) && !slices.Equal(found.to, to)) {
			found = r
		}
	}
	return cmp.Or(found, builtInRoutes[redirectRule])
}

// takes reports whether a route competes on a listener.
func takes(l *listeners.Spec, r *resolvedRoute) bool {
	asked := r.Port == l.Address.Port() || r.Port == 0 && !l.OpenedByTags && (len(r.Listeners) == 0 || slices.Contains(r.Listeners, l.Name))
	return asked && (&listenerPlan{Listener: l.Listener}).admits(r, r.Port != 0 || len(r.Listeners) > 0) == nil
}

// traceUnserved traces the matches that are missing from a listener that they ask for, or are on none.
func (f *PlannedFleet) traceUnserved(served []*TracedRoute) (traces []*TracedRoute) {
	byRoute := map[*resolvedRoute][]*TracedRoute{}
	for _, t := range served {
		byRoute[t.route] = append(byRoute[t.route], t)
	}
	listenersOf := f.listenerFinder()
	for _, part := range f.Plan.Parts {
		r := cmp.Or(part.served, part.wanted).route
		if r == nil || r.owner.departed {
			continue
		}
		for _, l := range listenersOf(r) {
			for _, match := range r.rule {
				if slices.ContainsFunc(byRoute[r], func(t *TracedRoute) bool { return t.Listener == l.Name && t.When.String() == match.String() }) {
					continue
				}
				t := r.traced(f.Name, l.Name, match)
				t.Reason = "it is quarantined, as gateways reject it"
				if part.served != nil {
					t.Reason = f.whyUnserved(t, served)
				}
				traces = append(traces, t)
			}
		}
	}
	return traces
}

// listenerFinder returns a function that lists the listeners of a route, or one without a name if it is on none.
func (f *PlannedFleet) listenerFinder() func(*resolvedRoute) []*listeners.Spec {
	// A route that names no port can be on any of the fleet's own listeners, which are under port 0 too.
	byPort := map[uint16][]*listeners.Spec{}
	for i := range f.Plan.Listeners {
		listener := &f.Plan.Listeners[i]
		byPort[listener.Address.Port()] = append(byPort[listener.Address.Port()], listener)
		if !listener.OpenedByTags {
			byPort[0] = append(byPort[0], listener)
		}
	}
	return func(r *resolvedRoute) []*listeners.Spec {
		taking := lists.Filter(byPort[r.Port], func(l *listeners.Spec) bool { return takes(l, r) })
		if len(taking) == 0 {
			return []*listeners.Spec{{}}
		}
		return taking
	}
}

// whyUnserved says why a match that is not quarantined is missing from its listener.
func (f *PlannedFleet) whyUnserved(t *TracedRoute, served []*TracedRoute) string {
	if t.Listener == "" {
		return cmp.Or(f.fault(t.route), "no listener of the gateway takes it")
	}
	domain, rank := routetable.DomainOf(t.When), rankOf(t.route, t.When)
	for _, other := range served {
		if other.Listener == t.Listener && other.Protocol == t.Protocol && routetable.DomainOf(other.When) == domain &&
			rankOf(other.route, other.When) == rank {
			return fmt.Sprintf("route %s has the same match, and keeps it", other.Name)
		}
	}
	return cmp.Or(f.fault(t.route), "it is not served")
}

// fault returns what planning reported of a route, if anything.
func (f *PlannedFleet) fault(r *resolvedRoute) string {
	return f.Plan.faults[routeKey{r.owner.subject(f.Name), r.Tags}]
}

// whyRefusing says why a served route forwards nothing. It is empty for one that answers by design, as a redirect does.
func (f *PlannedFleet) whyRefusing(t *TracedRoute) string {
	answers := func(o routing.Outcome) bool {
		return o.Answer.Status != http.StatusForbidden && (o.Answer.Status != http.StatusMisdirectedRequest || t.Name == misdirectedRule)
	}
	switch refusals := routing.StepsOf[routing.Refuse](slices.Concat(t.route.steps, f.Plan.listenerSteps[t.Listener])); {
	case len(refusals) > 0:
		return "it refuses all traffic: " + refusals[0].Reason
	case t.route.owner.departed:
		return "its service has no registration left"
	case slices.ContainsFunc(t.Rules, func(r *routetable.Rule) bool { return slices.ContainsFunc(r.Outcomes, answers) }):
		return ""
	}
	return "it refuses all traffic: " + cmp.Or(f.fault(t.route), "an access rule of it cannot be served")
}

// Unplaced lists those of a service's routes that no fleet takes.
func Unplaced(service *merged.Service, fleets []*fleet.Fleet) (routes []explain.PlannedRoute) {
	for r := range routesOnly(service).routes {
		takes := func(f *fleet.Fleet) bool {
			return asksFor(f, r.Placement) && slices.Contains(f.Namespaces, service.Name.Namespace)
		}
		if slices.ContainsFunc(fleets, takes) {
			continue
		}
		reason := "no gateway is configured"
		if len(fleets) > 0 {
			checkPlacement(r, fleets, func(predicate, _ string) { reason = "it " + predicate })
		}
		r.byPriorityAlone = false // It competes with nothing.
		for _, match := range r.rule {
			t := r.traced("", "", match)
			t.Reason = reason
			routes = append(routes, t.PlannedRoute)
		}
	}
	return routes
}
