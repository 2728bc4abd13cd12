package page

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/explain"
)

// call is the way from a gateway or a service to a service.
type call struct {
	From, To *node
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
	return c.From.Name + " calls " + c.To.Name + ": " + c.state.Label + when(c.state.Detail != "", "; "+c.state.Detail)
}

func (c *call) words() []string {
	return []string{c.To.Name, c.From.Name, when(c.From.Gateway, "gateway"), c.state.Label, c.state.Detail}
}

// moreUrgent orders calls: the broken ones first, and then those between the nodes with the most calls.
func moreUrgent(a, b *call) int {
	degree := func(c *call) int {
		return len(c.From.callers) + len(c.From.callees) + len(c.To.callers) + len(c.To.callees)
	}
	return cmp.Or(cmp.Compare(b.state.Tone.urgency(), a.state.Tone.urgency()), cmp.Compare(degree(b), degree(a)))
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
		for _, name := range s.Upstreams {
			g.link(snap.serviceNode(s.Name), snap.serviceNode(name))
		}
	}
	for _, c := range g.calls {
		if c.To.service != nil && !c.From.Gateway && c.From != c.To {
			c.To.service.Callers++
		}
		c.state = c.planned(survey)
	}
	g.sort()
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

// serviceNode returns the node of a service that is called or that calls, whether it is registered or not.
func (snap *snapshot) serviceNode(name string) *node {
	if s := snap.byName[name]; s != nil {
		return snap.graph.node(nodeKey{Name: s.Name}, s)
	}
	return snap.graph.node(nodeKey{Name: name}, nil)
}

// planned says whether the call would be refused, or has nothing to go to.
func (c *call) planned(survey explain.Survey) state {
	to := c.To.service
	ruling := explain.Ruling{Allowed: true}
	switch {
	case to == nil:
		return state{bad, "broken", c.To.Name + " is not registered"}
	case to.Serving == 0:
		return state{bad, "broken", c.To.Name + " has no instance serving"}
	case !to.Meshed || c.toBackendOnly:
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
	return state{Tone: idle, Label: "allowed"}
}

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
