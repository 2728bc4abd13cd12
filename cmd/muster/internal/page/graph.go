package page

import (
	"cmp"
	"slices"
)

// graph is who calls whom: gateways by their routes, and services by their upstreams.
type graph struct {
	// nodes are in the order in which they were first named, which is the same for the same catalog.
	nodes []*node
	byKey map[nodeKey]*node
	edges map[[2]*node]bool
}

type nodeKey struct {
	Name    string
	Gateway bool
}

type node struct {
	nodeKey
	// service is nil for a gateway, and for a name that is called but not registered.
	service          *service
	callers, callees []*node
}

func newGraph() *graph { return &graph{byKey: map[nodeKey]*node{}, edges: map[[2]*node]bool{}} }

func (g *graph) node(key nodeKey, s *service) *node {
	if g.byKey[key] == nil {
		g.byKey[key] = &node{nodeKey: key, service: s}
		g.nodes = append(g.nodes, g.byKey[key])
	}
	return g.byKey[key]
}

// link reports whether the call is new. One of a service to itself is left out.
func (g *graph) link(from, to *node) bool {
	if from == to || g.edges[[2]*node{from, to}] {
		return false
	}
	g.edges[[2]*node{from, to}] = true
	from.callees, to.callers = append(from.callees, to), append(to.callers, from)
	return true
}

func busiestFirst(nodes []*node) []*node {
	return slices.SortedStableFunc(slices.Values(nodes), func(a, b *node) int {
		return cmp.Compare(len(b.callers)+len(b.callees), len(a.callers)+len(a.callees))
	})
}

// selection is the part of a graph that fits in a drawing.
type selection struct {
	nodes []*node
	room  int
}

// add takes the first of some nodes, and returns those that are new.
func (s *selection) add(candidates []*node, most int) (added []*node) {
	for _, n := range candidates[:min(most, len(candidates))] {
		if len(s.nodes) < s.room && !slices.Contains(s.nodes, n) {
			s.nodes, added = append(s.nodes, n), append(added, n)
		}
	}
	return added
}

// fanOut keeps a node with thousands of neighbours from filling a drawing by itself.
const fanOut = 6

// busiest is everything if that fits. Otherwise it is a few services that are down, and the nodes
// with most calls, each with some neighbours.
func (g *graph) busiest(room int) []*node {
	if len(g.nodes) <= room {
		return g.nodes
	}
	s := selection{room: room}
	ranked := busiestFirst(g.nodes)
	down := where(ranked, func(n *node) bool { return n.service != nil && n.service.Tone() == bad })
	for _, n := range slices.Concat(s.add(down, room/4), ranked[:room]) {
		s.add([]*node{n}, 1)
		s.add(busiestFirst(slices.Concat(n.callers, n.callees)), fanOut)
	}
	return s.nodes
}

// around is some nodes with what leads to them and what they lead to, up to a number of calls away.
func around(centres []*node, distance, room int) []*node {
	s := selection{room: room}
	up := s.add(centres, room/2)
	down, most := up, max(fanOut, room/2/max(len(up), 1)-1)
	for range distance {
		var above, below []*node
		for _, n := range up {
			above = append(above, s.add(busiestFirst(n.callers), most)...)
		}
		for _, n := range down {
			below = append(below, s.add(busiestFirst(n.callees), most)...)
		}
		up, down, most = above, below, fanOut
	}
	return s.nodes
}
