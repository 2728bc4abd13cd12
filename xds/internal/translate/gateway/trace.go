package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// lane is one match of a route, traced from the plan back to the claim that asked for it.
type lane struct {
	fleet *PlannedFleet
	// listener is nil for a route that is on none.
	listener *listeners.Spec
	*resolvedRoute
	match routing.Match
	// A lane that is served has a stream, or else rules. Those are several where a chain divides it.
	stream *listeners.TCPRoute
	rules  []*routetable.Rule
	// reason says why it is not served, or forwards nothing.
	reason string
}

func (l *lane) served() bool { return l.stream != nil || len(l.rules) > 0 }

func (l *lane) shares() (shares []translate.WeightedCluster) {
	if !l.served() {
		return l.to
	}
	if l.stream != nil {
		return l.stream.To
	}
	for _, rule := range l.rules {
		for _, share := range rule.To {
			if !slices.Contains(shares, share) {
				shares = append(shares, share)
			}
		}
	}
	return shares
}

// listenersOwn stand in for the claims of the rules that no route asked for.
var listenersOwn = map[string]*resolvedRoute{
	redirectRule:    {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: redirectRule, Tags: "redirect_to_https"}},
	misdirectedRule: {owner: &Exposure{Source: "config"}, Placement: routing.Placement{Name: misdirectedRule, Tags: "passthrough"}},
}

func (f *PlannedFleet) table(listener string) routetable.Table {
	return translate.Find(f.Plan.Tables, func(t routetable.Table) bool { return t.Name == listener })
}

// Trace lists the routes that are served, by listener and in order, and then the rest.
func (f *PlannedFleet) Trace() (traced []TracedRoute) {
	var lanes []*lane
	byName := map[string][]*resolvedRoute{}
	for _, part := range f.Plan.Parts {
		if part.served != nil && part.served.route != nil {
			c := part.served.route
			byName[c.owner.routeName(c.Name)] = append(byName[c.owner.routeName(c.Name)], c)
		}
	}
	for i := range f.Plan.Listeners {
		lanes = append(lanes, f.servedLanes(&f.Plan.Listeners[i], byName)...)
	}
	lanes = append(lanes, f.unservedLanes(lanes)...)
	for _, l := range lanes {
		if l.served() && len(l.shares()) == 0 {
			l.reason = l.refusal()
		}
		traced = append(traced, l.describe())
	}
	return traced
}

func (f *PlannedFleet) servedLanes(listener *listeners.Spec, byName map[string][]*resolvedRoute) (lanes []*lane) {
	for i := range listener.TCPRoutes {
		stream := &listener.TCPRoutes[i]
		name := strings.TrimPrefix(stream.Name, "tcp:")
		named := slices.Concat(byName[name], byName[strings.TrimSuffix(strings.TrimRight(name, "~"), "~canary")])
		lanes = append(lanes, &lane{fleet: f, listener: listener, resolvedRoute: claimOf(listener, named, true, stream.Match, stream.To), match: stream.Match, stream: stream})
	}
	rules := f.table(listener.Name).Rules
	for i := range rules {
		rule := &rules[i]
		c := listenersOwn[rule.Name]
		if c == nil {
			c = claimOf(listener, byName[rule.Name], false, rule.Match, rule.To)
		}
		if last := len(lanes) - 1; last >= 0 && lanes[last].resolvedRoute == c && translate.DeepEqual(lanes[last].match, rule.Match) {
			lanes[last].rules = append(lanes[last].rules, rule)
		} else {
			lanes = append(lanes, &lane{fleet: f, listener: listener, resolvedRoute: c, match: rule.Match, rules: []*routetable.Rule{rule}})
		}
	}
	return lanes
}

// claimOf picks among the claims of one name, which a service shares with its canaries.
func claimOf(l *listeners.Spec, named []*resolvedRoute, tcp bool, match routing.Match, to []translate.WeightedCluster) *resolvedRoute {
	var found *resolvedRoute
	for _, c := range named {
		fits := c.isTCP == tcp && (len(named) == 1 || takes(l, c) && slices.ContainsFunc(c.rule, func(m routing.Match) bool { return translate.DeepEqual(m, match) }))
		if fits && (found == nil || slices.Equal(c.to, to) && !slices.Equal(found.to, to)) {
			found = c
		}
	}
	return cmp.Or(found, listenersOwn[redirectRule])
}

// takes reports whether a claim competes on the listener.
func takes(l *listeners.Spec, c *resolvedRoute) bool {
	asked := c.Port == l.Address.Port() || c.Port == 0 && !l.OpenedByTags && (len(c.Listeners) == 0 || slices.Contains(c.Listeners, l.Name))
	return asked && (&listenerPlan{Listener: l.Listener}).admits(c, c.Port != 0 || len(c.Listeners) > 0) == nil
}

func (f *PlannedFleet) unservedLanes(served []*lane) (lanes []*lane) {
	byClaim := map[*resolvedRoute][]*lane{}
	for _, l := range served {
		byClaim[l.resolvedRoute] = append(byClaim[l.resolvedRoute], l)
	}
	listenersOf := f.listenerFinder()
	for _, part := range f.Plan.Parts {
		c := cmp.Or(part.served, part.wanted).route
		if c == nil || c.owner.departed {
			continue
		}
		for _, listener := range listenersOf(c) {
			for _, match := range c.rule {
				if slices.ContainsFunc(byClaim[c], func(l *lane) bool { return l.listener == listener && l.match.String() == match.String() }) {
					continue
				}
				l := &lane{fleet: f, listener: listener, resolvedRoute: c, match: match}
				if l.reason = "it is quarantined, as gateways reject it"; part.served != nil {
					l.reason = l.whyUnserved(served)
				}
				lanes = append(lanes, l)
			}
		}
	}
	return lanes
}

// listenerFinder returns a function that lists the listeners of a claim, or one nil if it is on none.
func (f *PlannedFleet) listenerFinder() func(*resolvedRoute) []*listeners.Spec {
	// A claim that names no port can be on any of the fleet's own listeners, which are under port 0 too.
	byPort := map[uint16][]*listeners.Spec{}
	for i := range f.Plan.Listeners {
		listener := &f.Plan.Listeners[i]
		byPort[listener.Address.Port()] = append(byPort[listener.Address.Port()], listener)
		if !listener.OpenedByTags {
			byPort[0] = append(byPort[0], listener)
		}
	}
	return func(c *resolvedRoute) []*listeners.Spec {
		taking := slices.DeleteFunc(slices.Clone(byPort[c.Port]), func(l *listeners.Spec) bool { return !takes(l, c) })
		if len(taking) == 0 {
			return []*listeners.Spec{nil}
		}
		return taking
	}
}

func (l *lane) whyUnserved(served []*lane) string {
	if l.listener == nil {
		return cmp.Or(l.complaint(), "no listener of the gateway takes it")
	}
	rank := rankOf(l.resolvedRoute, l.match)
	for _, other := range served {
		if other.listener == l.listener && other.isTCP == l.isTCP && routetable.DomainOf(other.match) == routetable.DomainOf(l.match) && rankOf(other.resolvedRoute, other.match) == rank {
			return fmt.Sprintf("route %s has the same match, and keeps it", other.owner.routeName(other.Name))
		}
	}
	return cmp.Or(l.complaint(), "it is not served")
}

// complaint is what planning reported of the route, if anything.
func (l *lane) complaint() string {
	return l.fleet.Plan.faults[routeKey{l.owner.subject(l.fleet.Name), l.Tags}]
}

// refusal is empty for a route that answers by design, as a redirect does.
func (l *lane) refusal() string {
	if refusals := routing.StepsOf[routing.Refuse](l.steps); len(refusals) > 0 {
		return "it refuses all traffic: " + refusals[0].Reason
	}
	if l.owner.departed {
		return "its service has no registration left"
	}
	answers := func(o routing.Outcome) bool { return o.Answer.Status != http.StatusForbidden }
	if slices.ContainsFunc(l.rules, func(r *routetable.Rule) bool { return slices.ContainsFunc(r.Outcomes, answers) }) {
		return ""
	}
	return "it refuses all traffic: " + cmp.Or(l.complaint(), "an access rule of it cannot be served")
}
