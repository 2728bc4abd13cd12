package gateway

import (
	"cmp"
	"fmt"
	"net/http"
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

// trace is one match of a route, traced from the plan back to the route that asked for it.
type trace struct {
	fleet *PlannedFleet
	// listener is nil for a route that is on none.
	listener *listeners.Spec
	*resolvedRoute
	match routing.Match
	// A match that is served has a TCP route, or else rules. Those are several where a chain divides it.
	tcp   *listeners.TCPRoute
	rules []*routetable.Rule
	// reason says why it is not served, or forwards nothing.
	reason string
}

func (t *trace) served() bool { return t.tcp != nil || len(t.rules) > 0 }

func (t *trace) destinations() (split []translate.WeightedCluster) {
	if !t.served() {
		return t.to
	}
	if t.tcp != nil {
		return t.tcp.To
	}
	for _, rule := range t.rules {
		for _, weighted := range rule.To {
			if !slices.Contains(split, weighted) {
				split = append(split, weighted)
			}
		}
	}
	return split
}

// builtInRoutes stand behind the rules that no route asked for.
var builtInRoutes = map[string]*resolvedRoute{
	redirectRule:    {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: redirectRule, Tags: "redirect_to_https"}},
	misdirectedRule: {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: misdirectedRule, Tags: "passthrough"}},
}

func (f *PlannedFleet) table(listener string) routetable.Table {
	return translate.Find(f.Plan.Tables, func(t routetable.Table) bool { return t.Name == listener })
}

// Trace lists the routes that are served, by listener and in order, and then the rest.
func (f *PlannedFleet) Trace() (traced []TracedRoute) {
	var traces []*trace
	byName := map[string][]*resolvedRoute{}
	for _, part := range f.Plan.Parts {
		if part.served != nil && part.served.route != nil {
			r := part.served.route
			byName[r.fullName()] = append(byName[r.fullName()], r)
		}
	}
	for i := range f.Plan.Listeners {
		traces = append(traces, f.servedTraces(&f.Plan.Listeners[i], byName)...)
	}
	traces = append(traces, f.unservedTraces(traces)...)
	for _, t := range traces {
		if t.served() && len(t.destinations()) == 0 {
			t.reason = t.refusal()
		}
		traced = append(traced, t.describe())
	}
	return traced
}

// servedTraces traces the TCP routes and then the rules of one listener. byName has the fleet's routes by their full names.
func (f *PlannedFleet) servedTraces(listener *listeners.Spec, byName map[string][]*resolvedRoute) (traces []*trace) {
	for i := range listener.TCPRoutes {
		tcp := &listener.TCPRoutes[i]
		name := strings.TrimPrefix(tcp.Name, "tcp:")
		named := slices.Concat(byName[name], byName[strings.TrimSuffix(strings.TrimRight(name, "~"), "~canary")])
		r := routeOf(listener, named, true, tcp.Match, tcp.To)
		traces = append(traces, &trace{fleet: f, listener: listener, resolvedRoute: r, match: tcp.Match, tcp: tcp})
	}
	rules := f.table(listener.Name).Rules
	for i := range rules {
		rule := &rules[i]
		r := builtInRoutes[rule.Name]
		if r == nil {
			r = routeOf(listener, byName[rule.Name], false, rule.Match, rule.To)
		}
		if last := len(traces) - 1; last >= 0 && traces[last].resolvedRoute == r && translate.DeepEqual(traces[last].match, rule.Match) {
			traces[last].rules = append(traces[last].rules, rule)
		} else {
			traces = append(traces, &trace{fleet: f, listener: listener, resolvedRoute: r, match: rule.Match, rules: []*routetable.Rule{rule}})
		}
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

// unservedTraces traces the matches that are missing from a listener that they ask for, or are on none.
func (f *PlannedFleet) unservedTraces(served []*trace) (traces []*trace) {
	byRoute := map[*resolvedRoute][]*trace{}
	for _, t := range served {
		byRoute[t.resolvedRoute] = append(byRoute[t.resolvedRoute], t)
	}
	listenersOf := f.listenerFinder()
	for _, part := range f.Plan.Parts {
		r := cmp.Or(part.served, part.wanted).route
		if r == nil || r.owner.departed {
			continue
		}
		for _, listener := range listenersOf(r) {
			for _, match := range r.rule {
				if slices.ContainsFunc(byRoute[r], func(t *trace) bool { return t.listener == listener && t.match.String() == match.String() }) {
					continue
				}
				t := &trace{fleet: f, listener: listener, resolvedRoute: r, match: match, reason: "it is quarantined, as gateways reject it"}
				if part.served != nil {
					t.reason = t.whyUnserved(served)
				}
				traces = append(traces, t)
			}
		}
	}
	return traces
}

// listenerFinder returns a function that lists the listeners of a route, or one nil if it is on none.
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
		taking := slices.DeleteFunc(slices.Clone(byPort[r.Port]), func(l *listeners.Spec) bool { return !takes(l, r) })
		if len(taking) == 0 {
			return []*listeners.Spec{nil}
		}
		return taking
	}
}

func (t *trace) whyUnserved(served []*trace) string {
	if t.listener == nil {
		return cmp.Or(t.fault(), "no listener of the gateway takes it")
	}
	domain, rank := routetable.DomainOf(t.match), rankOf(t.resolvedRoute, t.match)
	for _, other := range served {
		if other.listener == t.listener && other.isTCP == t.isTCP && routetable.DomainOf(other.match) == domain &&
			rankOf(other.resolvedRoute, other.match) == rank {
			return fmt.Sprintf("route %s has the same match, and keeps it", other.fullName())
		}
	}
	return cmp.Or(t.fault(), "it is not served")
}

// fault returns what planning reported of the route, if anything.
func (t *trace) fault() string {
	return t.fleet.Plan.faults[routeKey{t.owner.subject(t.fleet.Name), t.Tags}]
}

// refusal says why a served route forwards nothing. It is empty for one that answers by design, as a redirect does.
func (t *trace) refusal() string {
	if refusals := routing.StepsOf[routing.Refuse](t.steps); len(refusals) > 0 {
		return "it refuses all traffic: " + refusals[0].Reason
	}
	if t.owner.departed {
		return "its service has no registration left"
	}
	answers := func(o routing.Outcome) bool { return o.Answer.Status != http.StatusForbidden }
	if slices.ContainsFunc(t.rules, func(r *routetable.Rule) bool { return slices.ContainsFunc(r.Outcomes, answers) }) {
		return ""
	}
	return "it refuses all traffic: " + cmp.Or(t.fault(), "an access rule of it cannot be served")
}

// PlannedFleet is a fleet with its plan, to be described for package explain.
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
			traced = append(traced, (&trace{resolvedRoute: r, match: match, reason: reason}).describe())
		}
	}
	return traced
}

// TracedRoute is one match of a route, with what the plan made of it. The caller fills in To and Cases from the other fields.
type TracedRoute struct {
	explain.PlannedRoute
	Clusters []translate.WeightedCluster
	// A route that is served has TCP, or else Rules.
	TCP   *listeners.TCPRoute
	Rules []*routetable.Rule
}

func (t *trace) describe() TracedRoute {
	described := explain.PlannedRoute{
		Namespace: t.owner.namespace(), When: t.match, TLS: t.tls, Port: t.Port, Rank: rankOf(t.resolvedRoute, t.match).keys(),
		Route: explain.Route{
			Protocol: "http", Name: t.fullName(), Match: t.matchText(), Priority: t.Priority, To: []explain.Target{},
			Origin: explain.Origin{Source: t.owner.Source, Tags: t.Tags}, Served: t.served(), Reason: t.reason,
		},
	}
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

// IdentityFor returns the identity under which the fleet dials a cluster, if any.
func (f *PlannedFleet) IdentityFor(c translate.Cluster) mesh.Identity {
	return translate.Find(f.Plan.Leaves, func(ref translate.LeafRef) bool { return ref.Secret == c.Mesh.Leaf }).Identity
}

// matchText returns the match in words, without credentials.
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
