package page

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
)

// These are how many boxes each map has room for.
const (
	smallMap = 16
	largeMap = 48
)

// drawing is a map, ready for its template.
type drawing struct {
	Width, Height int
	// Wide says that it would be too small to read if it were made to fit.
	Wide   bool
	Boxes  []box
	Arrows []arrow
	// Partial says that a map of everything did not fit, and Total counts all nodes.
	Partial bool
	Total   int
	// Calls are those of the centres, or all of them.
	Calls listing[*call]
}

// box is a node as it is drawn.
type box struct {
	nodeKey
	X, Y              int
	Label, Note, Link string
	Tone              tone
	Centre, Absent    bool
	// IsGateway is for a fleet, and for a gateway that is registered as a service.
	IsGateway bool
	// Hidden counts its callers and callees that are not drawn, and More leads to them.
	Hidden int
	More   string
}

// arrow is a call as it is drawn.
type arrow struct {
	*call
	// Tail and Head are indexes of boxes.
	Tail, Head int
	Path       string
	Backwards  bool
	// Width is that of its line, which grows with its requests.
	Width string
}

// OverviewMap draws the most urgent and the busiest part of the graph.
func (v *visit) OverviewMap() drawing { return v.draw(v.graph.overview(smallMap), nil) }

// ServiceMap draws a service with its callers and callees.
func (v *visit) ServiceMap(s *service) drawing {
	centres := lists.Filter(v.graph.nodes, func(n *node) bool { return n.service == s })
	d := v.draw(v.graph.around(centres, 1, smallMap), centres)
	d.Calls = excerpt(v.graph.callsOf(centres), link("calls", "name", s.Name))
	return d
}

// Map draws the large map. With a search, it centres on the node of exactly that name, or else on all that match.
func (v *visit) Map() (d drawing) {
	query := strings.TrimSpace(v.Param("q"))
	if query == "" {
		d = v.draw(v.graph.overview(largeMap), nil)
		d.Calls = excerpt(v.graph.calls, link("calls"))
		return d
	}
	centres := v.graph.named(query)
	d = v.draw(v.graph.around(centres, 3, largeMap), centres)
	d.Calls = excerpt(v.graph.callsOf(centres), link("calls", "name", query))
	return d
}

// draw lays out some nodes and the calls between them, and marks the centres.
func (v *visit) draw(nodes, centres []*node) drawing {
	const maxColumns = 6
	if len(nodes) == 0 {
		return drawing{}
	}
	// In an order that traffic has no part in, so that boxes stay where they are while it changes.
	nodes = slices.SortedFunc(slices.Values(nodes), compareNodes)
	l := layOut(nodes, func(n *node) bool {
		return slices.ContainsFunc(centres, func(centre *node) bool { return v.graph.isBrokenBetween(n, centre) })
	})
	width := 2*margin + len(l.columns)*(boxWidth+columnGap) - columnGap
	d := drawing{Width: width, Height: int(l.height), Wide: len(l.columns) > maxColumns, Total: len(v.graph.nodes)}
	d.Partial = centres == nil && len(nodes) < d.Total
	// The keyboard goes through the boxes column by column.
	slices.SortFunc(nodes, func(a, b *node) int {
		return cmp.Or(cmp.Compare(l.slots[a].column, l.slots[b].column), cmp.Compare(l.slots[a].y, l.slots[b].y))
	})
	for _, n := range nodes {
		b, neighbours := v.boxOf(n), slices.Concat(n.callers, n.callees)
		b.X, b.Y = l.slots[n].x(), int(l.slots[n].y)-boxHeight/2
		b.Centre, b.Hidden, b.More = slices.Contains(centres, n), len(neighbours)-len(l.drawn(neighbours)), link("map", "q", n.Name)
		// Where a map around it would not have them all, a list does.
		if len(neighbours) >= largeMap || b.Centre && len(centres) == 1 && v.View == "map" {
			b.More = link("calls", "name", n.Name)
		}
		d.Boxes = append(d.Boxes, b)
	}
	busiest := 0.0
	for _, e := range l.edges {
		busiest = max(busiest, v.graph.byEnds[[2]*node{e.from, e.to}].Load.rate())
	}
	for _, e := range l.edges {
		c := v.graph.byEnds[[2]*node{e.from, e.to}]
		d.Arrows = append(d.Arrows, arrow{c, slices.Index(nodes, e.from), slices.Index(nodes, e.to), pathOf(e), e.backwards, lineWidth(c.Load, busiest)})
	}
	// The broken calls come last, and so lie on top.
	slices.SortStableFunc(d.Arrows, func(a, b arrow) int { return cmp.Compare(a.state.Tone.urgency(), b.state.Tone.urgency()) })
	return d
}

// lineWidth returns the width of an arrow, given the rate of the busiest one in its drawing.
func lineWidth(l *load, busiest float64) string {
	const thinnest, span = 1.2, 3.8
	if l == nil {
		return fmt.Sprint(thinnest)
	}
	return fmt.Sprintf("%.1f", thinnest+span*math.Sqrt(l.rate()/busiest))
}

func (v *visit) boxOf(n *node) box {
	b := box{nodeKey: n.nodeKey, IsGateway: n.Gateway, Label: shorten(n.Name), Link: link("service", "name", n.Name)}
	switch {
	case n.Gateway:
		kind := "gateway"
		if s := v.byName[n.Name]; s != nil && s.Gateway != "" {
			kind = string(s.Gateway)
		}
		fleet := tallyOf(lists.Filter(v.proxies, func(p proxy) bool { return p.Kind == kind && cmp.Or(p.Gateway, p.Service) == n.Name }))
		b.Note, b.Link, b.Tone = "gateway · "+plural(fleet.All, "proxy"), link("routes", "q", n.Name), idle
		if kind != "gateway" {
			b.Note = kindName(kind) + " · " + number(fleet.All)
		}
		states := lists.Map(n.callees, func(to *node) tone { return v.graph.byEnds[[2]*node{n, to}].state.Tone })
		if fleet.Troubled() > 0 {
			b.Tone = warn
		} else if slices.Contains(states, good) {
			b.Tone = good
		}
	case n.egress != nil:
		b.Note, b.Link, b.Tone = "outside host", link("explain", "q", n.Name), idle
	case n.service == nil:
		b.Note, b.Tone, b.Absent = "not registered", bad, true
	default:
		s := n.service
		b.Note, b.Tone, b.IsGateway = number(s.Serving)+" of "+number(s.Size())+" serving", s.State().Tone, s.Gateway != ""
		switch {
		case s.Gateway != "":
			b.Note = kindName(string(s.Gateway))
		case s.Load != nil && s.Serving > 0:
			b.Note = s.Load.String()
		case s.Problems > 0 && s.Serving == s.Size():
			b.Note = plural(s.Problems, "problem")
		}
	}
	return b
}

// shorten cuts the middle out of a long name, since names tend to differ at their ends.
func shorten(name string) string {
	const head, tail = 9, 8
	letters := []rune(name)
	if len(letters) <= head+1+tail {
		return name
	}
	return string(letters[:head]) + "…" + string(letters[len(letters)-tail:])
}

// pathOf returns the SVG path of an edge.
func pathOf(e edge) string {
	var path strings.Builder
	fmt.Fprintf(&path, "M%d %.0f", e.slots[0].x()+boxWidth, e.slots[0].y)
	for i, s := range e.slots[1:] {
		middle := s.x() - columnGap/2
		fmt.Fprintf(&path, "C%d %.0f %d %.0f %d %.0f", middle, e.slots[i].y, middle, s.y, s.x(), s.y)
		if s.node == nil {
			fmt.Fprintf(&path, "h%d", boxWidth)
		}
	}
	return path.String()
}
