package page

import (
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
)

const (
	pageSize = 100
	// excerptSize is for a list that shares its view with others.
	excerptSize = 8
)

// rowKind says how to search and rate one kind of row.
type rowKind[T any] struct {
	// view is the view that lists all rows of this kind.
	view string
	// words are what a search looks at. The first is the row's name.
	words func(T) []string
	tone  func(T) tone
}

var (
	serviceRows = rowKind[*service]{"services", func(s *service) []string {
		return []string{s.Name, s.Source, string(s.Protocol)}
	}, (*service).Tone}

	instanceRows = rowKind[instance]{"instances", func(i instance) []string {
		return []string{i.ID, i.Service, i.Node, i.Source, i.Address.String(), string(i.Health), i.Reason}
	}, func(i instance) tone { return toneIf(!i.Serving(), warn) }}

	routeRows = rowKind[explain.Route]{"routes", func(r explain.Route) []string {
		return append([]string{r.Match, r.Name, r.Gateway, r.Listener, r.Origin.Service, r.Origin.Tags, r.Reason}, destinations(r)...)
	}, func(r explain.Route) tone { return toneIf(!r.Served || r.Reason != "", bad) }}

	proxyRows = rowKind[admin.Proxy]{"proxies", func(p admin.Proxy) []string {
		return []string{p.ID, p.Node, p.Kind, p.Service, p.Gateway, p.Address, p.ClientVersion, p.State, p.Reason}
	}, proxyTone}

	problemRows = rowKind[problem]{"problems", func(p problem) []string {
		return []string{p.Subject, p.Source, p.Cause, p.Fix, p.Severity.String()}
	}, func(p problem) tone { return severityTone(p.Severity) }}

	changeRows = rowKind[journal.Entry]{"changes", func(e journal.Entry) []string {
		return append([]string{"", e.Service, e.Source}, e.Lines...)
	}, func(journal.Entry) tone { return idle }}
)

// toneIf returns a tone if there is trouble, and good otherwise.
func toneIf(troubled bool, then tone) tone {
	if troubled {
		return then
	}
	return good
}

func severityTone(severity catalog.Severity) tone {
	if severity == catalog.SeverityWarning {
		return warn
	}
	return bad
}

func proxyTone(p admin.Proxy) tone {
	if p.State == "rejected" {
		return bad
	}
	return toneIf(p.State != "synced" || p.NeedsRestart, warn)
}

// tally counts the rows of a list: all of them, and those with the tones warn and bad.
type tally struct{ All, Warn, Bad int }

func (t tally) Troubled() int { return t.Warn + t.Bad }

func (t tally) NotBad() int { return t.All - t.Bad }

func (t tally) Fine() int { return t.All - t.Troubled() }

func (r rowKind[T]) tally(all []T) tally {
	t := tally{All: len(all)}
	for _, row := range all {
		switch r.tone(row) {
		case warn:
			t.Warn++
		case bad:
			t.Bad++
		}
	}
	return t
}

// search returns the rows that have every word of the query, in any case. A row whose name is the whole query comes first.
func (r rowKind[T]) search(all []T, query string) []T {
	wanted := strings.Fields(strings.ToLower(query))
	if len(wanted) == 0 {
		return all
	}
	var named, others []T
	for _, row := range all {
		words := r.words(row)
		text := strings.ToLower(strings.Join(words, " "))
		switch {
		case strings.EqualFold(words[0], strings.TrimSpace(query)):
			named = append(named, row)
		case !slices.ContainsFunc(wanted, func(word string) bool { return !strings.Contains(text, word) }):
			others = append(others, row)
		}
	}
	return append(named, others...)
}

// listing is the part of a list that is shown.
type listing[T any] struct {
	Rows               []T
	First, Last, Total int
	// Previous, Next and Rest are links, and empty where there is nothing to go to.
	Previous, Next, Rest string
}

// page returns the part of a list that the visit's search, filter and page number select.
func (r rowKind[T]) page(v *visit, all []T) listing[T] {
	all = r.search(all, v.Param("q"))
	if v.Param("only") == "trouble" {
		all = lists.Filter(all, func(row T) bool { return r.tone(row) == warn || r.tone(row) == bad })
	}
	// A list may have shrunk since its link was made.
	pages := max(1, (len(all)+pageSize-1)/pageSize)
	number, _ := strconv.Atoi(v.Param("page"))
	number = min(max(number, 1), pages)
	l := listing[T]{First: (number-1)*pageSize + 1, Last: min(number*pageSize, len(all)), Total: len(all)}
	l.Rows = all[l.First-1 : l.Last]
	if number > 1 {
		l.Previous = v.With("page", strconv.Itoa(number-1))
	}
	if number < pages {
		l.Next = v.With("page", strconv.Itoa(number+1))
	}
	return l
}

// excerpt returns the first rows, with a link to a search that has the rest.
func (r rowKind[T]) excerpt(all []T, query string) listing[T] {
	l := listing[T]{Rows: all[:min(excerptSize, len(all))], Total: len(all)}
	if len(all) > excerptSize {
		l.Rest = link(r.view, "q", query)
	}
	return l
}

// found returns an excerpt of the rows that match the visit's search.
func (r rowKind[T]) found(v *visit, all []T) listing[T] {
	return r.excerpt(r.search(all, v.Param("q")), v.Param("q"))
}
