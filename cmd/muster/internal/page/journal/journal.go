// Package journal remembers the latest changes to the merged catalog, in words for people.
package journal

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// maxEntries is how many entries are kept.
const maxEntries = 1000

// Entry is what one change did to one service, or to the server as a whole.
type Entry struct {
	Time time.Time
	// Service is empty for the server as a whole.
	Service string
	Source  string
	Lines   []string
}

// Journal keeps the latest entries. It is safe for concurrent use, and its zero value is empty.
type Journal struct {
	mu       sync.Mutex
	services map[catalog.ServiceName]*merged.Service
	mesh     mesh.State
	// entries has the oldest first.
	entries []Entry
}

// Record adds the entries for one change. The first change is the whole catalog, and makes a single entry.
func (j *Journal) Record(change merged.Change) {
	j.mu.Lock()
	defer j.mu.Unlock()
	first, now, changed := j.services == nil, time.Now(), merged.ContentsOf(change).Services
	if first {
		j.services = map[catalog.ServiceName]*merged.Service{}
	}
	for _, name := range slices.SortedFunc(maps.Keys(changed), merged.CompareNames) {
		before, after := j.services[name], changed[name]
		if after == nil || after.Departed || after.Alias {
			after = nil
			delete(j.services, name)
		} else {
			j.services[name] = after
		}
		if latest := cmp.Or(after, before); latest != nil && !first {
			j.add(Entry{now, name.String(), latest.Source, describe(before, after)})
		}
	}
	if state := merged.ContentsOf(change).Mesh; state != nil {
		if !first {
			j.add(Entry{Time: now, Source: state.Source, Lines: describeMesh(j.mesh, *state)})
		}
		j.mesh = *state
	}
	if first {
		j.add(Entry{Time: now, Lines: []string{fmt.Sprintf("started to serve; services: %d", len(j.services))}})
	}
}

// Note adds an entry about the server as a whole.
func (j *Journal) Note(source, line string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.add(Entry{Time: time.Now(), Source: source, Lines: []string{line}})
}

func (j *Journal) add(entry Entry) {
	if len(entry.Lines) > 0 {
		j.entries = append(j.entries[max(0, len(j.entries)+1-maxEntries):], entry)
	}
}

// Entries returns the entries, the newest first.
func (j *Journal) Entries() []Entry {
	j.mu.Lock()
	entries := slices.Clone(j.entries)
	j.mu.Unlock()
	slices.Reverse(entries)
	return entries
}

// These bound an entry, whatever the size of its service.
const (
	maxLines      = 8
	maxLineLength = 400
)

// summary collects the lines of one entry, within those bounds.
type summary struct {
	lines   []string
	omitted int
}

func (out *summary) addf(format string, args ...any) {
	if len(out.lines) == maxLines {
		out.omitted++
		return
	}
	line := fmt.Sprintf(format, args...)
	if len(line) > maxLineLength {
		line = fmt.Sprintf("%.*s…", maxLineLength, line)
	}
	out.lines = append(out.lines, line)
}

// describe returns the lines that say how a service changed. nil stands for a service that is not registered.
func describe(before, after *merged.Service) []string {
	var out summary
	switch {
	case after == nil:
		return []string{"deregistered"}
	case before == nil:
		before = &merged.Service{Protocol: after.Protocol, Meshed: after.Meshed, Source: after.Source}
		out.addf("registered")
	default:
		out.otherSettings(before, after)
	}
	out.settings(before, after)
	// A problem goes by its cause, so that it is the same one when its line in a file shifts.
	out.names("problem", "found", "gone", problemsOf(before), problemsOf(after))
	out.instances(before.Instances(), after.Instances())
	out.routes(before, after)
	out.sidecars(before, after)
	definitions(&out, "middleware", middlewaresOf(before), middlewaresOf(after))
	definitions(&out, "backend", backendsOf(before), backendsOf(after))
	if out.omitted > 0 {
		return append(out.lines, fmt.Sprintf("and %d more", out.omitted))
	}
	return out.lines
}

func (out *summary) instances(before, after []merged.Endpoint) {
	type key struct{ source, node, id string }
	left := make(map[key]*merged.Endpoint, len(before))
	for i, e := range before {
		left[key{e.Source, e.Node, e.ID}] = &before[i]
	}
	for i, e := range after {
		k := key{e.Source, e.Node, e.ID}
		out.instance(left[k], &after[i])
		delete(left, k)
	}
	for _, e := range before {
		if left[key{e.Source, e.Node, e.ID}] != nil {
			out.addf("%s left", e.ID)
		}
	}
}

// instance describes the most important change to one instance. was is nil for a new one.
func (out *summary) instance(was, is *merged.Endpoint) {
	switch serving := is.Serving(); {
	case was == nil && serving:
		out.addf("%s joined at %s", is.ID, is.Address)
	case was == nil:
		out.addf("%s joined, and gets no traffic: %s", is.ID, is.Reason)
	case !serving && (was.Serving() || was.Reason != is.Reason):
		out.addf("%s gets no traffic: %s", is.ID, is.Reason)
	case serving && !was.Serving():
		out.addf("%s gets traffic at %s", is.ID, is.Address)
	case was.Address != is.Address:
		out.addf("%s moved from %s to %s", is.ID, was.Address, is.Address)
	case !slices.Equal(was.Dial, is.Dial):
		out.addf("%s is dialled at %v", is.ID, is.Dial)
	case was.Weight != is.Weight:
		out.addf("%s has weight %d, not %d", is.ID, is.Weight, was.Weight)
	case was.Health != is.Health:
		out.addf("%s is %s", is.ID, is.Health)
	case is.Held && !was.Held:
		out.addf("%s has left its catalog, and its removal is held", is.ID)
	case was.Held && !is.Held:
		out.addf("%s is back in its catalog", is.ID)
	case is.Unseen != "" && was.Unseen == "":
		out.addf("%s is out of its catalog's sight: %s", is.ID, is.Unseen)
	case is.Unseen == "" && was.Unseen != "":
		out.addf("%s is in its catalog's sight again", is.ID)
	case !was.Equal(is):
		// Whether an instance stands by follows from what happens to the others, which have their own lines.
		out.changed(is.ID, changedSettings(was, is, "Reason", "Unseen", "Standby", "Fault", "CheckOutput"))
	}
}

func (out *summary) routes(before, after *merged.Service) {
	if reflect.DeepEqual(before.Routes, after.Routes) && reflect.DeepEqual(before.TCPRoutes, after.TCPRoutes) {
		return
	}
	definitions(out, "route", routesOf(before), routesOf(after))
}

type nameSet map[string]bool

func (names nameSet) sorted() []string { return slices.Sorted(maps.Keys(names)) }

// names adds a line for each name that came, and for each that went.
func (out *summary) names(noun, came, went string, before, after nameSet) {
	for _, name := range after.sorted() {
		if !before[name] {
			out.addf("%s %s: %s", noun, came, name)
		}
	}
	for _, name := range before.sorted() {
		if !after[name] {
			out.addf("%s %s: %s", noun, went, name)
		}
	}
}

// anyRoute is an HTTP route or a TCP one.
type anyRoute struct {
	http *routing.Route
	tcp  *routing.TCPRoute
}

// routesOf returns the routes of a service by name, which is each match, or for TCP the tags.
func routesOf(s *merged.Service) map[string][]anyRoute {
	byName := map[string][]anyRoute{}
	for _, route := range s.Routes {
		for _, match := range route.Rule {
			// A route that gains a match stays the same for its other ones.
			one, name := route, withoutValues(match).String()
			one.Rule, one.Tags = routing.Rule{match}, ""
			byName[name] = append(byName[name], anyRoute{http: &one})
		}
	}
	for _, route := range s.TCPRoutes {
		byName[route.Tags] = append(byName[route.Tags], anyRoute{tcp: &route})
	}
	return byName
}

// withoutValues hides the values of a match's headers and query parameters, which may be credentials.
func withoutValues(match routing.Match) routing.Match {
	match = slices.Clone(match)
	for i, condition := range match {
		if condition.Key != "" {
			match[i].Value = "…"
		}
	}
	return match
}

func upstreamsOf(s *merged.Service) nameSet {
	names := nameSet{}
	for i := range s.Sidecars {
		for _, upstream := range s.Sidecars[i].Upstreams {
			names[upstream.Service.String()] = true
		}
	}
	return names
}

func problemsOf(s *merged.Service) nameSet {
	names := nameSet{}
	for _, problem := range s.Problems {
		names[problem.Cause] = true
	}
	return names
}

// describeMesh returns the lines that say how the state of the mesh changed.
func describeMesh(before, after mesh.State) []string {
	var out summary
	was, is := cmp.Or(before.Access, &mesh.Access{}), cmp.Or(after.Access, &mesh.Access{})
	if !reflect.DeepEqual(was.Intentions, is.Intentions) {
		out.addf("intentions changed")
	}
	if !reflect.DeepEqual(before.Traffic, after.Traffic) {
		out.addf("traffic rules changed")
	}
	if before.DefaultPolicy() != after.DefaultPolicy() {
		out.addf("the default policy is now to %s", after.DefaultPolicy())
	}
	if before.HTTP != after.HTTP {
		out.addf("the HTTP options changed")
	}
	if !reflect.DeepEqual(was.Trust, is.Trust) || !reflect.DeepEqual(before.BuiltIn, after.BuiltIn) {
		out.addf("a certificate authority changed")
	}
	return out.lines
}
