package journal

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// These bound an entry, whatever the size of its service.
const (
	maxLines      = 8
	maxLineLength = 400
)

// account collects the lines of one entry.
type account struct {
	lines   []string
	omitted int
}

func (a *account) say(format string, args ...any) {
	if len(a.lines) == maxLines {
		a.omitted++
		return
	}
	line := fmt.Sprintf(format, args...)
	if len(line) > maxLineLength {
		line = fmt.Sprintf("%.*s…", maxLineLength, line)
	}
	a.lines = append(a.lines, line)
}

// describe takes nil for a service that is not registered.
func describe(before, after *merged.Service) []string {
	var a account
	switch {
	case after == nil:
		return []string{"deregistered"}
	case before == nil:
		before = &merged.Service{Protocol: after.Protocol, Meshed: after.Meshed, Source: after.Source}
		a.say("registered")
	}
	a.settings(before, after)
	a.names("problem", "found", "gone", problemsOf(before), problemsOf(after))
	a.instances(before.Endpoints, after.Endpoints)
	a.routes(before, after)
	a.names("upstream", "added", "removed", upstreamsOf(before), upstreamsOf(after))
	if len(a.lines) == 0 && !reflect.DeepEqual(before, after) {
		a.say("other settings changed")
	}
	if a.omitted > 0 {
		return append(a.lines, fmt.Sprintf("and %d more", a.omitted))
	}
	return a.lines
}

func (a *account) settings(before, after *merged.Service) {
	if before.Source != after.Source {
		a.say("now from %s, not %s", after.Source, before.Source)
	}
	if before.Protocol != after.Protocol {
		a.say("protocol is now %s", cmp.Or(after.Protocol, "the default"))
	}
	if after.Meshed && !before.Meshed {
		a.say("joined the mesh")
	} else if before.Meshed && !after.Meshed {
		a.say("left the mesh")
	}
}

func (a *account) instances(before, after []merged.Endpoint) {
	type key struct{ source, node, id string }
	left := make(map[key]*merged.Endpoint, len(before))
	for i, e := range before {
		left[key{e.Source, e.Node, e.ID}] = &before[i]
	}
	for i, e := range after {
		k := key{e.Source, e.Node, e.ID}
		a.instance(left[k], &after[i])
		delete(left, k)
	}
	for _, e := range before {
		if left[key{e.Source, e.Node, e.ID}] != nil {
			a.say("%s left", e.ID)
		}
	}
}

func (a *account) instance(was, is *merged.Endpoint) {
	switch serving := is.Serving(); {
	case was == nil && serving:
		a.say("%s joined at %s", is.ID, is.Address)
	case was == nil:
		a.say("%s joined, and gets no traffic: %s", is.ID, is.Reason)
	case !serving && (was.Serving() || was.Reason != is.Reason):
		a.say("%s gets no traffic: %s", is.ID, is.Reason)
	case serving && !was.Serving():
		a.say("%s gets traffic at %s", is.ID, is.Address)
	case was.Address != is.Address:
		a.say("%s moved from %s to %s", is.ID, was.Address, is.Address)
	case !slices.Equal(was.Dial, is.Dial):
		a.say("%s is dialled at %v", is.ID, is.Dial)
	case was.Weight != is.Weight:
		a.say("%s has weight %d, not %d", is.ID, is.Weight, was.Weight)
	case was.Health != is.Health:
		a.say("%s is %s", is.ID, is.Health)
	}
}

func (a *account) routes(before, after *merged.Service) {
	if reflect.DeepEqual(before.Routes, after.Routes) && reflect.DeepEqual(before.TCPRoutes, after.TCPRoutes) {
		return
	}
	if was, is := routesOf(before), routesOf(after); maps.Equal(was, is) {
		a.say("the settings of a route changed")
	} else {
		a.names("route", "added", "removed", was, is)
	}
}

type nameSet map[string]bool

func (a *account) names(noun, came, went string, before, after nameSet) {
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if !before[name] {
			a.say("%s %s: %s", noun, came, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if !after[name] {
			a.say("%s %s: %s", noun, went, name)
		}
	}
}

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

// withoutValues hides those of headers and query parameters, which may be credentials.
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

func describeMesh(before, after mesh.State) []string {
	var a account
	was, is := cmp.Or(before.Access, &mesh.Access{}), cmp.Or(after.Access, &mesh.Access{})
	if !reflect.DeepEqual(was.Intentions, is.Intentions) {
		a.say("intentions changed")
	}
	if !reflect.DeepEqual(before.Traffic, after.Traffic) {
		a.say("traffic rules changed")
	}
	if before.DefaultPolicy() != after.DefaultPolicy() {
		a.say("the default policy is now to %s", after.DefaultPolicy())
	}
	if before.HTTP != after.HTTP {
		a.say("the HTTP options changed")
	}
	if !reflect.DeepEqual(was.Trust, is.Trust) || !reflect.DeepEqual(before.BuiltIn, after.BuiltIn) {
		a.say("a certificate authority changed")
	}
	return a.lines
}
