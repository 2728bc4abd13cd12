package page

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/lists"
)

// graph is who calls whom: gateways by their routes, and services by their upstreams.
type graph struct {
	// nodes are in the order in which they were first named, which is the same for the same catalog.
	nodes []*node
	byKey map[nodeKey]*node
	calls map[[2]*node]bool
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
	service          *service
	callers, callees []*node
}

func newGraph() *graph { return &graph{byKey: map[nodeKey]*node{}, calls: map[[2]*node]bool{}} }

// node returns the node with a key, and adds it if it is new.
func (g *graph) node(key nodeKey, s *service) *node {
	if g.byKey[key] == nil {
		g.byKey[key] = &node{nodeKey: key, service: s}
		g.nodes = append(g.nodes, g.byKey[key])
	}
	return g.byKey[key]
}

// link adds a call, and reports whether it is new. A service's call to itself is left out.
func (g *graph) link(from, to *node) bool {
	if from == to || g.calls[[2]*node{from, to}] {
		return false
	}
	g.calls[[2]*node{from, to}] = true
	from.callees, to.callers = append(from.callees, to), append(to.callers, from)
	return true
}

// busiestFirst returns the nodes sorted by their number of calls, in and out.
func busiestFirst(nodes []*node) []*node {
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b *node) int {
		return cmp.Compare(len(b.callers)+len(b.callees), len(a.callers)+len(a.callees))
	})
}

// selection is the part of a graph that fits in a drawing.
type selection struct {
	nodes []*node
	limit int
}

// add selects the first few candidates while there is room, and returns those that are new.
func (s *selection) add(candidates []*node, atMost int) (added []*node) {
	for _, n := range candidates[:min(atMost, len(candidates))] {
		if len(s.nodes) < s.limit && !slices.Contains(s.nodes, n) {
			s.nodes, added = append(s.nodes, n), append(added, n)
		}
	}
	return added
}

// fanOut keeps a node with thousands of neighbours from filling a drawing by itself.
const fanOut = 6

// busiest chooses up to limit nodes to draw. If not all fit, it takes a few services that are down and the nodes with the
// most calls, each with some neighbours.
func (g *graph) busiest(limit int) []*node {
	if len(g.nodes) <= limit {
		return g.nodes
	}
	s := selection{limit: limit}
	ranked := busiestFirst(g.nodes)
	down := lists.Filter(ranked, func(n *node) bool { return n.service != nil && n.service.Tone() == bad })
	for _, n := range slices.Concat(s.add(down, limit/4), ranked[:limit]) {
		s.add([]*node{n}, 1)
		s.add(busiestFirst(slices.Concat(n.callers, n.callees)), fanOut)
	}
	return s.nodes
}

// around chooses up to limit nodes to draw: the centres, and their callers and callees up to a number of calls away.
func around(centres []*node, distance, limit int) []*node {
	s := selection{limit: limit}
	up := s.add(centres, limit/2)
	down, atMost := up, max(fanOut, limit/2/max(len(up), 1)-1)
	for range distance {
		var above, below []*node
		for _, n := range up {
			above = append(above, s.add(busiestFirst(n.callers), atMost)...)
		}
		for _, n := range down {
			below = append(below, s.add(busiestFirst(n.callees), atMost)...)
		}
		up, down, atMost = above, below, fanOut
	}
	return s.nodes
}
