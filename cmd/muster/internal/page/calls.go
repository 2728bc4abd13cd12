package page

import (
	"cmp"
	"math"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/traffic"
)

// call is the way from a gateway or a service to a service.
type call struct {
	From, To *node
	Load     *load
	state    state
	// toBackendOnly says that a gateway has no route to the service's own pool, whose sidecars check callers.
	toBackendOnly bool
}

func (c *call) State() state { return c.state }

// Troubled reports whether the call needs attention.
func (c *call) Troubled() bool { return c.state.Tone.troubled() }

// Link explains the call.
func (c *call) Link() string { return link("explain", "q", c.From.Name, "q", c.To.Name) }

// Title is a sentence on the call.
func (c *call) Title() string {
	return c.From.Name + " calls " + c.To.Name + ": " + c.state.Label + c.describeLoad() + when(c.state.Detail != "", "; "+c.state.Detail)
}

func (c *call) describeLoad() string {
	if c.Load == nil {
		return ""
	}
	return ", " + c.Load.String()
}

func (c *call) words() []string {
	return []string{c.To.Name, c.From.Name, when(c.From.Gateway, "gateway"), c.state.Label, c.state.Detail}
}

// moreUrgent orders calls: the broken ones first, then the busy ones, and then those between the nodes with the most calls.
func moreUrgent(a, b *call) int {
	degree := func(c *call) int {
		return len(c.From.callers) + len(c.From.callees) + len(c.To.callers) + len(c.To.callees)
	}
	// Only a doubling of the rate counts, so that calls do not swap places at every report.
	volume := func(c *call) int { return math.Ilogb(c.Load.rate()) }
	return cmp.Or(cmp.Compare(b.state.Tone.urgency(), a.state.Tone.urgency()), cmp.Compare(volume(b), volume(a)), cmp.Compare(degree(b), degree(a)))
}

// addCalls builds the graph of calls, and counts the routes and the callers of each service.
func (snap *snapshot) addCalls(survey explain.Survey) {
	g := newGraph()
	snap.graph = g
	for _, r := range snap.routes {
		if r.Served {
			snap.addRouteCalls(r)
		}
	}
	for _, s := range snap.services {
		for _, name := range s.declaredCalls(survey) {
			g.link(snap.serviceNode(s.Name), snap.upstreamNode(survey, s, name))
		}
	}
	// Traffic also shows the calls that nothing declares, as those of a transparent proxy.
	seen := reportedBy(snap, func(f traffic.Flow) (*call, bool) {
		if snap.byName[f.Service] == nil && g.byKey[nodeKey{Name: f.Service}] == nil || f.Requests == 0 {
			return nil, false
		}
		return g.link(snap.callerNode(f.Caller), snap.serviceNode(f.Service)), true
	})
	for _, c := range g.calls {
		if c.To.service != nil && !c.From.Gateway && c.From != c.To {
			c.To.service.Callers++
		}
		requests := seen[c]
		requests.refused = requests.refused || c.To.service != nil && c.To.service.refused
		c.state, c.Load = c.planned(survey), requests.Load
		if fares := requests.state(); !c.Troubled() && fares.Tone != idle || fares.Tone.urgency() > c.state.Tone.urgency() {
			c.state = fares
		}
	}
	snap.addCauses()
	g.sort()
}

// declaredCalls names the services that a service is set up to call.
func (s *service) declaredCalls(survey explain.Survey) []string {
	if !slices.ContainsFunc(s.Sidecars, func(sidecar merged.Sidecar) bool { return sidecar.Transparent != nil }) {
		return s.Upstreams
	}
	return slices.Concat(s.Upstreams, survey.NamedUpstreams(s.Service))
}

func (snap *snapshot) addRouteCalls(r route) {
	for _, name := range r.destinations() {
		from, to := snap.graph.node(nodeKey{Name: r.Gateway, Gateway: true}, nil), snap.serviceNode(name)
		isNew := snap.graph.byEnds[[2]*node{from, to}] == nil
		toOwnPool := slices.ContainsFunc(r.To, func(target explain.Target) bool { return target.Name == name })
		c := snap.graph.link(from, to)
		c.toBackendOnly = !toOwnPool && (isNew || c.toBackendOnly)
		if to.service != nil {
			to.service.Routes++
		}
	}
}

// callerNode returns the node of the proxies that reported some traffic. A gateway that is registered in Consul and has
// routes has a gateway's node, as a fleet does.
func (snap *snapshot) callerNode(caller traffic.Caller) *node {
	asGateway := nodeKey{Name: caller.Name, Gateway: true}
	if caller.Kind == "gateway" || caller.Kind != "sidecar" && snap.graph.byKey[asGateway] != nil {
		return snap.graph.node(asGateway, nil)
	}
	return snap.serviceNode(caller.Name)
}

// addCauses says of each call in trouble why its requests fail, where the plans do not.
func (snap *snapshot) addCauses() {
	for _, f := range snap.failures {
		to := snap.graph.byKey[nodeKey{Name: f.Service}]
		if s := snap.byName[f.Service]; s != nil {
			to = snap.graph.byKey[nodeKey{Name: s.Name}]
		}
		if to == nil || f.Inbound || !f.ongoing {
			continue
		}
		for _, from := range []nodeKey{{Name: f.Caller.Name, Gateway: true}, {Name: f.Caller.Name}} {
			if c := snap.graph.byEnds[[2]*node{snap.graph.byKey[from], to}]; c != nil && c.Troubled() {
				c.state.Detail = cmp.Or(c.state.Detail, f.Cause.Words())
			}
		}
	}
}

// serviceNode returns the node of a service that is called or that calls, whether it is registered or not.
func (snap *snapshot) serviceNode(name string) *node {
	if s := snap.byName[name]; s != nil {
		return snap.graph.node(nodeKey{Name: s.Name}, s)
	}
	return snap.graph.node(nodeKey{Name: name}, nil)
}

// upstreamNode returns the node that an upstream of a service leads to, which is an egress or a service.
func (snap *snapshot) upstreamNode(survey explain.Survey, caller *service, name string) *node {
	egress := explain.EgressOf(survey, caller.Service, catalog.ParseServiceName(name, catalog.DefaultNamespace), snap.byName[name] != nil)
	if egress == nil {
		return snap.serviceNode(name)
	}
	n := snap.graph.node(nodeKey{Name: egress.Name}, nil)
	n.egress = egress
	return n
}

// planned says whether the call would be refused, or has nothing to go to.
func (c *call) planned(survey explain.Survey) state {
	to := c.To.service
	ruling := explain.Ruling{Allowed: true}
	switch {
	case c.To.egress != nil && !c.To.egress.Instances()[0].Serving:
		return state{bad, "broken", c.To.egress.Instances()[0].Reason}
	case c.To.egress != nil && c.From.service != nil:
		ruling = c.To.egress.Ruling(c.From.service.Service)
	case c.To.egress != nil:
	case to == nil:
		return state{bad, "broken", c.To.Name + " is not registered"}
	case to.Serving == 0:
		return state{bad, "broken", c.To.Name + " has no instance serving"}
	case !to.Meshed || c.toBackendOnly || c.From.isUnruled():
	case c.From.Gateway:
		ruling = explain.RulingOnFleet(survey, c.From.Name, to.Service)
	default:
		ruling = explain.RulingOnService(survey, c.From.service.Service, to.Service)
	}
	switch {
	case ruling.Partly:
		return state{warn, "refused in part", ruling.Rule}
	case !ruling.Allowed:
		return state{bad, "refused", ruling.Rule}
	}
	return state{Tone: idle, Label: "unknown"}
}

// isUnruled reports whether the node is a caller that only traffic has shown, and for which no ruling can be made: one that
// is no longer registered, or a gateway of Consul's, which passes on the calls of others.
func (n *node) isUnruled() bool { return !n.Gateway && (n.service == nil || n.service.Gateway != "") }

// callsOf returns the calls from and to some nodes.
func (g *graph) callsOf(nodes []*node) (calls []*call) {
	wanted := map[*node]bool{}
	for _, n := range nodes {
		wanted[n] = true
	}
	for _, c := range g.calls {
		if wanted[c.From] || wanted[c.To] {
			calls = append(calls, c)
		}
	}
	return calls
}

// named returns the nodes with exactly a name, or else all that match it.
func (g *graph) named(name string) []*node {
	exact := slices.DeleteFunc([]*node{g.byKey[nodeKey{Name: name}], g.byKey[nodeKey{Name: name, Gateway: true}]}, func(n *node) bool { return n == nil })
	if len(exact) > 0 {
		return exact
	}
	return search(g.nodes, name)
}
