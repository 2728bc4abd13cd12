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
		g, room := newGraph(), rapid.IntRange(2, 20).Draw(t, "room")
		for _, call := range rapid.SliceOfN(rapid.SliceOfN(rapid.IntRange(0, 24), 2, 2), 1, 60).Draw(t, "calls") {
			g.link(g.node(nodeKey{Name: strconv.Itoa(call[0])}, nil), g.node(nodeKey{Name: strconv.Itoa(call[1])}, nil))
		}
		for _, nodes := range [][]*node{g.busiest(room), around(g.nodes[:1], 3, room)} {
			if len(nodes) == 0 || len(nodes) > room {
				t.Fatalf("%d nodes are chosen for a room of %d", len(nodes), room)
			}
			l := layOut(nodes)
			checkColumns(t, l)
			for call := range g.edges {
				drawn := slices.ContainsFunc(l.trails, func(t trail) bool { return t.from == call[0] && t.to == call[1] })
				if drawn != (slices.Contains(nodes, call[0]) && slices.Contains(nodes, call[1])) {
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
	for _, trail := range l.trails {
		for i, s := range trail.slots[1:] {
			if s.column != trail.slots[i].column+1 {
				t.Fatalf("the call of %s to %s goes from column %d to %d", trail.from.Name, trail.to.Name, trail.slots[i].column, s.column)
			}
		}
	}
}
