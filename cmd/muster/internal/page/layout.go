package page

import (
	"cmp"
	"math"
	"slices"

	"github.com/muster/muster/internal/lists"
)

// These are sizes in the drawing, in pixels. The template has the first two as well.
const (
	boxWidth  = 164
	boxHeight = 44
	columnGap = 64
	rowGap    = 14
	margin    = 6
)

// slot is a place in a column: a node's box, or a gap through which a longer call passes.
type slot struct {
	node   *node
	column int
	// y is that of its middle.
	y           float64
	left, right []*slot
}

func (s *slot) x() int { return margin + s.column*(boxWidth+columnGap) }

func (s *slot) height() float64 {
	if s.node == nil {
		return 0
	}
	return boxHeight
}

// edge is the slots that one call passes, from left to right. A call that closes a cycle runs backwards.
type edge struct {
	from, to  *node
	slots     []*slot
	backwards bool
}

// layout places nodes in columns so that calls run from left to right, pass between boxes, and cross little.
type layout struct {
	slots   map[*node]*slot
	columns [][]*slot
	edges   []edge
	height  float64
}

// layOut places some nodes. In a column too long to be seen at once, the urgent ones start in the middle.
func layOut(nodes []*node, isUrgent func(*node) bool) *layout {
	l := &layout{slots: map[*node]*slot{}}
	for _, n := range nodes {
		l.slots[n] = &slot{node: n}
	}
	l.chooseColumns(l.callersFirst(nodes))
	for _, n := range nodes {
		l.put(l.slots[n])
	}
	for _, n := range nodes {
		for _, callee := range l.drawn(n.callees) {
			l.connect(n, callee)
		}
	}
	const longColumn = 8
	for i, column := range l.columns {
		if len(column) > longColumn {
			holdsUrgent := func(s *slot) bool { return s.node != nil && isUrgent(s.node) }
			urgent := lists.Filter(column, holdsUrgent)
			rest := slices.DeleteFunc(column, holdsUrgent)
			l.columns[i] = slices.Insert(rest, len(rest)/2, urgent...)
		}
	}
	l.chooseRows()
	return l
}

// drawn returns those of some nodes that are in the layout, sorted by name.
func (l *layout) drawn(nodes []*node) []*node {
	nodes = lists.Filter(nodes, func(n *node) bool { return l.slots[n] != nil })
	slices.SortFunc(nodes, compareNodes)
	return nodes
}

// compareNodes orders nodes by name, and a service before a gateway of the same.
func compareNodes(a, b *node) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(when(a.Gateway, "gateway"), when(b.Gateway, "gateway")))
}

// callersFirst returns the nodes in topological order, but for the calls that close cycles.
func (l *layout) callersFirst(nodes []*node) (order []*node) {
	seen := map[*node]bool{}
	var descend func(*node)
	descend = func(n *node) {
		if !seen[n] {
			seen[n] = true
			for _, callee := range l.drawn(n.callees) {
				descend(callee)
			}
			order = append(order, n)
		}
	}
	for _, n := range slices.Concat(lists.Filter(nodes, func(n *node) bool { return len(l.drawn(n.callers)) == 0 }), nodes) {
		descend(n)
	}
	slices.Reverse(order)
	return order
}

// chooseColumns puts each node to the right of every earlier node that it has a call with.
func (l *layout) chooseColumns(order []*node) {
	for i, n := range order {
		for _, earlier := range order[:i] {
			if slices.Contains(n.callers, earlier) || slices.Contains(n.callees, earlier) {
				l.slots[n].column = max(l.slots[n].column, l.slots[earlier].column+1)
			}
		}
	}
	// A service that nothing calls stands next to what it calls.
	for _, n := range order {
		if callees := l.drawn(n.callees); !n.Gateway && len(callees) > 0 && len(l.drawn(n.callers)) == 0 {
			nearest := slices.MinFunc(callees, func(a, b *node) int { return l.slots[a].column - l.slots[b].column })
			l.slots[n].column = l.slots[nearest].column - 1
		}
	}
}

func (l *layout) put(s *slot) *slot {
	for len(l.columns) <= s.column {
		l.columns = append(l.columns, nil)
	}
	l.columns[s.column] = append(l.columns[s.column], s)
	return s
}

// connect adds the edge of a call, with a gap in each column that it crosses.
func (l *layout) connect(from, to *node) {
	first, last := l.slots[from], l.slots[to]
	e := edge{from: from, to: to, backwards: first.column > last.column}
	if e.backwards {
		first, last = last, first
	}
	e.slots = []*slot{first}
	for column := first.column + 1; column < last.column; column++ {
		e.slots = append(e.slots, l.put(&slot{column: column}))
	}
	e.slots = append(e.slots, last)
	for i, s := range e.slots[1:] {
		s.left, e.slots[i].right = append(s.left, e.slots[i]), append(e.slots[i].right, s)
	}
	l.edges = append(l.edges, e)
}

// chooseRows sweeps to and fro, and draws each slot towards its neighbours in the column before.
func (l *layout) chooseRows() {
	const sweeps = 4
	for _, column := range l.columns {
		spread(column)
	}
	for range sweeps {
		for _, column := range slices.Backward(l.columns) {
			attract(column, func(s *slot) []*slot { return s.right })
		}
		for _, column := range l.columns {
			attract(column, func(s *slot) []*slot { return s.left })
		}
	}
	for _, column := range l.columns {
		attract(column, func(s *slot) []*slot { return slices.Concat(s.left, s.right) })
	}
	all, top := slices.Concat(l.columns...), math.Inf(1)
	for _, s := range all {
		top = min(top, s.y-s.height()/2)
	}
	for _, s := range all {
		s.y = math.Round(s.y - top + margin)
		l.height = max(l.height, s.y+s.height()/2+margin)
	}
}

// attract moves each slot of a column to the mean height of its neighbours, and then parts those that overlap.
func attract(column []*slot, neighbours func(*slot) []*slot) {
	for _, s := range column {
		if others := neighbours(s); len(others) > 0 {
			s.y = 0
			for _, other := range others {
				s.y += other.y / float64(len(others))
			}
		}
	}
	slices.SortStableFunc(column, func(a, b *slot) int { return cmp.Compare(a.y, b.y) })
	spread(column)
}

// spread moves slots as little as it takes to part them: those that would overlap form a run, which
// is centred on where its members want to be.
func spread(column []*slot) {
	type run struct {
		size int
		sum  float64
	}
	mean := func(r run) float64 { return r.sum / float64(r.size) }
	var runs []run
	offsets := make([]float64, len(column))
	for i, s := range column {
		if i > 0 {
			offsets[i] = offsets[i-1] + (column[i-1].height()+s.height())/2 + rowGap
		}
		r := run{1, s.y - offsets[i]}
		for last := len(runs) - 1; last >= 0 && mean(runs[last]) > mean(r); last-- {
			r, runs = run{r.size + runs[last].size, r.sum + runs[last].sum}, runs[:last]
		}
		runs = append(runs, r)
	}
	i := 0
	for _, r := range runs {
		for range r.size {
			column[i].y = mean(r) + offsets[i]
			i++
		}
	}
}
