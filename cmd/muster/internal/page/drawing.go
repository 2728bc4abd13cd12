package page

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/internal/explain"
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
}

// box is a node as it is drawn.
type box struct {
	nodeKey
	X, Y              int
	Label, Note, Link string
	Tone              tone
	Centre, Absent    bool
	// Hidden counts its callers and callees that are not drawn.
	Hidden int
}

// arrow is a call as it is drawn.
type arrow struct {
	// From and To are indexes of boxes.
	From, To          int
	Path, Title, Link string
	Backwards         bool
	// Tone is bad for a call that is refused, or has nothing to go to.
	Tone tone
}

// OverviewMap draws the busiest part of the graph.
func (v *visit) OverviewMap() drawing { return v.draw(v.calls.busiest(smallMap), nil) }

// ServiceMap draws a service with its callers and callees.
func (v *visit) ServiceMap(s *service) drawing {
	centres := lists.Filter(v.calls.nodes, func(n *node) bool { return n.service == s })
	return v.draw(around(centres, 1, smallMap), centres)
}

// Map draws the large map. With a search, it centres on the node of exactly that name, or else on all that match.
func (v *visit) Map() drawing {
	query := strings.TrimSpace(v.Param("q"))
	if query == "" {
		return v.draw(v.calls.busiest(largeMap), nil)
	}
	centres := lists.Filter(v.calls.nodes, func(n *node) bool { return n.Name == query })
	if len(centres) == 0 {
		centres = rowKind[*node]{words: func(n *node) []string { return []string{n.Name} }}.search(v.calls.nodes, query)
	}
	return v.draw(around(centres, 3, largeMap), centres)
}

// draw lays out some nodes and the calls between them, and marks the centres.
func (v *visit) draw(nodes, centres []*node) drawing {
	const maxColumns = 6
	if len(nodes) == 0 {
		return drawing{}
	}
	l := layOut(nodes)
	width := 2*margin + len(l.columns)*(boxWidth+columnGap) - columnGap
	d := drawing{Width: width, Height: int(l.height), Wide: len(l.columns) > maxColumns, Total: len(v.calls.nodes)}
	d.Partial = centres == nil && len(nodes) < d.Total
	for _, n := range nodes {
		b, neighbours := v.boxOf(n), slices.Concat(n.callers, n.callees)
		b.X, b.Y = l.slots[n].x(), int(l.slots[n].y)-boxHeight/2
		b.Centre, b.Hidden = slices.Contains(centres, n), len(neighbours)-len(l.drawn(neighbours))
		d.Boxes = append(d.Boxes, b)
	}
	survey := v.page.inspector.Survey()
	for _, e := range l.edges {
		a := arrowOf(e.from, e.to, survey)
		a.From, a.To, a.Path, a.Backwards = slices.Index(nodes, e.from), slices.Index(nodes, e.to), pathOf(e), e.backwards
		d.Arrows = append(d.Arrows, a)
	}
	// The bad arrows come last, and so lie on top.
	isBad := func(a arrow) bool { return a.Tone == bad }
	badArrows := lists.Filter(d.Arrows, isBad)
	d.Arrows = append(slices.DeleteFunc(d.Arrows, isBad), badArrows...)
	return d
}

func (v *visit) boxOf(n *node) box {
	b := box{nodeKey: n.nodeKey, Label: shorten(n.Name), Link: link("service", "name", n.Name)}
	switch {
	case n.Gateway:
		fleet := proxyRows.tally(lists.Filter(v.proxies, func(p admin.Proxy) bool { return p.Gateway == n.Name }))
		b.Note, b.Link = "gateway · "+plural(fleet.All, "proxy"), link("routes", "q", n.Name)
		b.Tone = toneIf(fleet.Troubled() > 0, warn)
		if fleet.All == 0 {
			b.Tone = idle
		}
	case n.service == nil:
		b.Note, b.Tone, b.Absent = "not registered", bad, true
	default:
		state := " serving"
		if n.service.Problems > 0 {
			state = " · " + plural(n.service.Problems, "problem")
		}
		b.Note, b.Tone = number(n.service.Serving)+" of "+number(len(n.service.Endpoints))+state, n.service.Tone()
	}
	return b
}

// arrowOf describes a call, and says if it would be refused or has nothing to go to.
func arrowOf(from, to *node, survey explain.Survey) arrow {
	a := arrow{Title: from.Name + " calls " + to.Name, Link: link("explain", "q", from.Name, "q", to.Name), Tone: idle}
	if to.service == nil || to.service.Serving == 0 {
		a.Title, a.Tone = a.Title+", which has no instance serving", bad
	} else if ruling := rulingOn(from, to, survey); ruling.Partly {
		a.Title += ", and is let in only in part: " + ruling.Rule
	} else if !ruling.Allowed {
		a.Title, a.Tone = a.Title+", and is refused: "+ruling.Rule, bad
	}
	return a
}

// rulingOn returns whether the mesh lets one node call another.
func rulingOn(from, to *node, survey explain.Survey) explain.Ruling {
	switch {
	case !to.service.Meshed:
		return explain.Ruling{Allowed: true}
	case from.Gateway:
		return explain.RulingOnFleet(survey, from.Name, to.service.Service)
	}
	return explain.RulingOnService(survey, from.service.Service, to.service.Service)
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
