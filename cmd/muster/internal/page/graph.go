package page

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
)

// graph is who calls whom: gateways by their routes, services by their upstreams, and both by their reported requests.
type graph struct {
	// nodes are in the order in which they were first named, which is the same for the same catalog.
	nodes []*node
	byKey map[nodeKey]*node
	// calls have the most urgent first, once the graph is complete.
	calls  []*call
	byEnds map[[2]*node]*call
}

// nodeKey identifies a node. A gateway and a service may have the same name.
type nodeKey struct {
	Name    string
	Gateway bool
}

// node is a gateway or a service.
type node struct {
	nodeKey
	// service is nil for a gateway, and for a name that is called but not registered.
	service *service
	// egress is set for an outside host.
	egress           *explain.Egress
	callers, callees []*node
}

func (n *node) words() []string { return []string{n.Name} }

func newGraph() *graph { return &graph{byKey: map[nodeKey]*node{}, byEnds: map[[2]*node]*call{}} }

// node returns the node with a key, and adds it if it is new.
func (g *graph) node(key nodeKey, s *service) *node {
	if g.byKey[key] == nil {
		g.byKey[key] = &node{nodeKey: key, service: s}
		g.nodes = append(g.nodes, g.byKey[key])
	}
	return g.byKey[key]
}

// link returns the call from one node to another, and adds it if it is new.
func (g *graph) link(from, to *node) *call {
	c := g.byEnds[[2]*node{from, to}]
	if c == nil {
		c = &call{From: from, To: to}
		g.byEnds[[2]*node{from, to}], g.calls = c, append(g.calls, c)
		// A service's call to itself is listed, and not drawn.
		if from != to {
			from.callees, to.callers = append(from.callees, to), append(to.callers, from)
		}
	}
	return c
}

// sort puts the most urgent calls first, in the graph and among the neighbours of each node.
func (g *graph) sort() {
	slices.SortStableFunc(g.calls, moreUrgent)
	for _, n := range g.nodes {
		n.callers, n.callees = n.callers[:0], n.callees[:0]
	}
	for _, c := range g.calls {
		if c.From != c.To {
			c.From.callees, c.To.callers = append(c.From.callees, c.To), append(c.To.callers, c.From)
		}
	}
}

// neighbours returns the callers and callees of a node: those of broken calls, and then one of each kind in turn.
func (g *graph) neighbours(n *node) []*node {
	var broken, others []*node
	add := func(other *node, c *call) {
		if c.state.Tone.troubled() {
			broken = append(broken, other)
		} else {
			others = append(others, other)
		}
	}
	for i := range max(len(n.callers), len(n.callees)) {
		if i < len(n.callers) {
			add(n.callers[i], g.byEnds[[2]*node{n.callers[i], n}])
		}
		if i < len(n.callees) {
			add(n.callees[i], g.byEnds[[2]*node{n, n.callees[i]}])
		}
	}
	return append(broken, others...)
}

// isBrokenBetween reports whether a call between two nodes is in trouble, in either direction.
func (g *graph) isBrokenBetween(a, b *node) bool {
	return slices.ContainsFunc([]*call{g.byEnds[[2]*node{a, b}], g.byEnds[[2]*node{b, a}]}, func(c *call) bool { return c != nil && c.Troubled() })
}

// selection is the part of a graph that fits in a drawing.
type selection struct {
	nodes []*node
	limit int
}

// add selects a number of the candidates that are new, while there is room, and returns them.
func (s *selection) add(candidates []*node, atMost int) (added []*node) {
	for _, n := range candidates {
		if len(s.nodes) == s.limit || len(added) == atMost {
			break
		}
		if !slices.Contains(s.nodes, n) {
			s.nodes, added = append(s.nodes, n), append(added, n)
		}
	}
	return added
}

// fanOut keeps a node with thousands of neighbours from filling a drawing by itself.
const fanOut = 6

// overview chooses up to limit nodes to draw. If not all fit, it gives up to half the room to broken calls, and the
// rest to the busiest calls, and then to the nodes with the most calls, each with some neighbours.
func (g *graph) overview(limit int) []*node {
	if len(g.nodes) <= limit {
		return g.nodes
	}
	s, drawnTo := selection{limit: limit}, map[*node]int{}
	for _, c := range g.calls {
		if c.state.Tone.troubled() && drawnTo[c.To] < fanOut/2 && len(s.nodes) < limit/2 {
			s.add([]*node{c.From, c.To}, 2)
			drawnTo[c.To]++
		} else if !c.state.Tone.troubled() && c.Load != nil && len(s.nodes) < limit-1 {
			s.add([]*node{c.From, c.To}, 2)
		}
	}
	ranked := slices.SortedStableFunc(slices.Values(g.nodes), func(a, b *node) int {
		return cmp.Compare(len(b.callers)+len(b.callees), len(a.callers)+len(a.callees))
	})
	for _, n := range ranked[:limit] {
		s.add([]*node{n}, 1)
		s.add(g.neighbours(n), fanOut)
	}
	return s.nodes
}

// around chooses up to limit nodes to draw: the centres, then their own callers and callees, and if there is room still,
// those up to a number of calls away.
func (g *graph) around(centres []*node, distance, limit int) []*node {
	s := selection{limit: limit}
	centres = s.add(centres, limit/2)
	for i, n := range centres {
		s.add(g.neighbours(n), max(1, (limit-len(s.nodes))/(len(centres)-i)))
	}
	drawn := func(n *node) bool { return slices.Contains(s.nodes, n) }
	up := lists.Filter(lists.FlatMap(centres, func(n *node) []*node { return n.callers }), drawn)
	down := lists.Filter(lists.FlatMap(centres, func(n *node) []*node { return n.callees }), drawn)
	for range distance - 1 {
		up = lists.FlatMap(up, func(n *node) []*node { return s.add(n.callers, fanOut) })
		down = lists.FlatMap(down, func(n *node) []*node { return s.add(n.callees, fanOut) })
	}
	return s.nodes
}
