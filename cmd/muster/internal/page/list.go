package page

import (
	"strconv"

	"github.com/muster/muster/internal/lists"
)

const (
	pageSize = 100
	// excerptSize is for a list that shares its view with others.
	excerptSize = 8
)

// row is an element of one of the page's lists.
type row interface {
	State() state
	// words are what a search looks at: all that the row shows, but for its measurements. The first is its name.
	words() []string
}

// listing is the part of a list that is shown.
type listing[T any] struct {
	Rows []T
	position
}

// position says which part of its list a listing is.
type position struct {
	First, Last, Total int
	// Previous, Next and Rest are links, and empty where there is nothing to go to.
	Previous, Next, Rest string
	// Query is the search that chose the rows, if one did.
	Query string
	// Commands is for the rows that offer one.
	Commands commands
}

// filtered returns the part of a list that the visit's search, filter and page number select.
func filtered[T row](v *visit, all []T) listing[T] { return paged(v, search(all, v.Param("q"))) }

// paged returns the part of a list that the visit's filter and page number select.
func paged[T row](v *visit, all []T) listing[T] {
	if v.Param("only") == "trouble" {
		all = lists.Filter(all, func(r T) bool { return r.State().Tone.troubled() })
	}
	// A list may have shrunk since its link was made.
	pages := max(1, (len(all)+pageSize-1)/pageSize)
	number, _ := strconv.Atoi(v.Param("page"))
	number = min(max(number, 1), pages)
	l := listing[T]{position: position{First: (number-1)*pageSize + 1, Last: min(number*pageSize, len(all)), Total: len(all), Query: v.Param("q"), Commands: v.Commands}}
	l.Rows = all[l.First-1 : l.Last]
	if number > 1 {
		l.Previous = v.With("page", strconv.Itoa(number-1))
	}
	if number < pages {
		l.Next = v.With("page", strconv.Itoa(number+1))
	}
	return l
}

// excerpt returns the first rows, with a link to the rest if there are more.
func excerpt[T any](all []T, rest string) listing[T] {
	l := listing[T]{Rows: all[:min(excerptSize, len(all))], position: position{Total: len(all)}}
	if len(all) > excerptSize {
		l.Rest = rest
	}
	return l
}

// found returns an excerpt of the rows that match the visit's search. The view is the one that lists them all.
func found[T row](v *visit, view string, all []T) listing[T] {
	l := excerpt(search(all, v.Param("q")), link(view, "q", v.Param("q")))
	l.Query, l.Commands = v.Param("q"), v.Commands
	return l
}
