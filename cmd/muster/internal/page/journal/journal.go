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
	}
	out.settings(before, after)
	out.names("problem", "found", "gone", problemsOf(before), problemsOf(after))
	out.instances(before.Endpoints, after.Endpoints)
	out.routes(before, after)
	out.names("upstream", "added", "removed", upstreamsOf(before), upstreamsOf(after))
	if len(out.lines) == 0 && !reflect.DeepEqual(before, after) {
		out.addf("other settings changed")
	}
	if out.omitted > 0 {
		return append(out.lines, fmt.Sprintf("and %d more", out.omitted))
	}
	return out.lines
}

func (out *summary) settings(before, after *merged.Service) {
	if before.Source != after.Source {
		out.addf("now from %s, not %s", after.Source, before.Source)
	}
	if before.Protocol != after.Protocol {
		out.addf("protocol is now %s", cmp.Or(after.Protocol, "the default"))
	}
	if after.Meshed && !before.Meshed {
		out.addf("joined the mesh")
	} else if before.Meshed && !after.Meshed {
		out.addf("left the mesh")
	}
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
	}
}

func (out *summary) routes(before, after *merged.Service) {
	if reflect.DeepEqual(before.Routes, after.Routes) && reflect.DeepEqual(before.TCPRoutes, after.TCPRoutes) {
		return
	}
	if was, is := routesOf(before), routesOf(after); maps.Equal(was, is) {
		out.addf("the settings of a route changed")
	} else {
		out.names("route", "added", "removed", was, is)
	}
}

type nameSet map[string]bool

// names adds a line for each name that came, and for each that went.
func (out *summary) names(noun, came, went string, before, after nameSet) {
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if !before[name] {
			out.addf("%s %s: %s", noun, came, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if !after[name] {
			out.addf("%s %s: %s", noun, went, name)
		}
	}
}

// routesOf returns a name for each route of a service: its match, or for TCP its tags.
func routesOf(s *merged.Service) nameSet {
	names := nameSet{}
	for _, route := range s.Routes {
		for _, match := range route.Rule {
			names[withoutValues(match).String()] = true
		}
	}
	for _, route := range s.TCPRoutes {
		names[route.Tags] = true
	}
	return names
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
