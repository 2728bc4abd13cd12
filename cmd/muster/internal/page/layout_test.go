package page

import (
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/muster/muster/internal/testutil/seeded"
)

func TestAnyGraphIsDrawnWithNothingOverlapping(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		g, limit := newGraph(), rapid.IntRange(2, 20).Draw(t, "limit")
		for _, call := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 24), 2, 2), 1, 60).Draw(t, "calls") {
			g.link(g.node(nodeKey{Name: strconv.Itoa(call[0])}, nil), g.node(nodeKey{Name: strconv.Itoa(call[1])}, nil))
		}
		for _, nodes := range [][]*node{g.overview(limit), g.around(g.nodes[:1], 3, limit)} {
			if len(nodes) == 0 || len(nodes) > limit {
				t.Fatalf("%d nodes are chosen for a limit of %d", len(nodes), limit)
			}
			l := layOut(nodes, func(n *node) bool { return len(n.Name) == 1 })
			checkColumns(t, l)
			for call := range g.byEnds {
				drawn := slices.ContainsFunc(l.edges, func(t edge) bool { return t.from == call[0] && t.to == call[1] })
				if drawn != (call[0] != call[1] && slices.Contains(nodes, call[0]) && slices.Contains(nodes, call[1])) {
					t.Fatalf("the call of %s to %s is drawn: %v", call[0].Name, call[1].Name, drawn)
				}
			}
		}
	})
}

func checkColumns(t *rapid.T, l *layout) {
	for _, column := range l.columns {
		bottom := 0.0
		for _, s := range column {
			if s.y-s.height()/2 <= bottom || s.y+s.height()/2 > l.height {
				t.Fatalf("a slot at %v follows one that ends at %v, in a height of %v", s.y, bottom, l.height)
			}
			bottom = s.y + s.height()/2
		}
	}
	for _, edge := range l.edges {
		for i, s := range edge.slots[1:] {
			if s.column != edge.slots[i].column+1 {
				t.Fatalf("the call of %s to %s goes from column %d to %d", edge.from.Name, edge.to.Name, edge.slots[i].column, s.column)
			}
		}
	}
}
