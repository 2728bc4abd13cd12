package nativetags

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/routing"
	"github.com/muster/muster/internal/suggest"
	"github.com/muster/muster/internal/yamlfile"
)

const routeRefused = "the route is not served"

var routeKeys = []string{"host", "path", "strip_prefix", "tcp_port", "gateway", "listener"}

// routeDraft collects the tags of one route by their last word.
type routeDraft struct {
	tags     map[string]tag
	misspelt map[string]tag
}

type routeDrafts map[string]*routeDraft

func (r routeDrafts) draft(name string) *routeDraft {
	if r[name] == nil {
		r[name] = &routeDraft{tags: map[string]tag{}, misspelt: map[string]tag{}}
	}
	return r[name]
}

func (r routeDrafts) addNamed(t tag, settings *Settings) {
	rest := t.key[len(routePrefix):]
	switch name, key := cutRouteKey(rest); {
	case name == "":
		settings.reject(t, errors.New("want muster.route.NAME.KEY"), "it is ignored")
	case slices.Contains(routeKeys, key):
		r.draft(name).tags[key] = t
	default:
		settings.unknown(t, r.addMisspelt(t, rest))
	}
}

// addMisspelt holds a tag against the route that rest names, and returns the key that was meant.
func (r routeDrafts) addMisspelt(t tag, rest string) (meant string) {
	name, key := cutRouteKey(rest)
	switch meant = suggest.Closest(key, routeKeys); {
	case name == "":
	case meant != "":
		r.draft(name).misspelt[meant] = t
		return routePrefix + name + "." + meant
	case resemblesAllow(key):
		r.draft(name).misspelt["allow"] = t
	}
	return ""
}

// cutRouteKey reads NAME.KEY. The name may hold dots.
func cutRouteKey(text string) (name, key string) {
	text = strings.ToLower(text)
	dot := strings.LastIndexByte(text, '.')
	return text[:max(dot, 0)], text[dot+1:]
}

func (r routeDrafts) finish(settings *Settings) {
	shared := r.draft("")
	for _, name := range slices.Sorted(maps.Keys(r)) {
		draft := r[name]
		// Without this, a further route of a private service would land on the default fleets.
		for _, key := range []string{"gateway", "listener"} {
			if _, own := draft.tags[key]; own {
				continue
			}
			if t, ok := shared.tags[key]; ok {
				draft.tags[key] = t
			} else if t, ok := shared.misspelt[key]; ok {
				draft.misspelt[key] = t
			}
		}
		if !draft.lacksMisspeltKey(settings) {
			draft.finishHTTP(name, settings)
			draft.finishTCP(settings)
		}
	}
}

// lacksMisspeltKey refuses a route that would otherwise match more, or elsewhere, than was meant.
func (d *routeDraft) lacksMisspeltKey(settings *Settings) bool {
	for _, key := range slices.Sorted(maps.Keys(d.misspelt)) {
		if _, present := d.tags[key]; present {
			continue
		}
		if rest := d.text("host", "path", "tcp_port"); rest != "" {
			settings.Mistakes = append(settings.Mistakes, Mistake{
				Cause: fmt.Sprintf("the route of %q is not served, since tag %q may be part of it", rest, d.misspelt[key].text),
				Fix:   "correct or remove that tag",
			})
		}
		return true
	}
	return false
}

func (d *routeDraft) finishHTTP(name string, settings *Settings) {
	route := routing.Route{Placement: routing.Placement{Name: name, Tags: d.text("host", "path", "gateway", "listener")}}
	var hosts []string
	path, strip := "/", false
	if d.text("host", "path") == "" {
		if t, ok := d.tags["strip_prefix"]; ok {
			settings.reject(t, errors.New("there is no host or path tag beside it"), "it is ignored")
		}
		return
	}
	var repeated string
	readHosts := func(value string) (hosts []string, err error) {
		hosts, repeated, err = parseHosts(value)
		return hosts, err
	}
	valid := []bool{
		read(d, "host", &hosts, readHosts, settings),
		read(d, "path", &path, parsePath, settings),
		read(d, "strip_prefix", &strip, yamlfile.ParseBool, settings),
		read(d, "gateway", &route.Gateways, parseNames, settings),
		read(d, "listener", &route.Listeners, parseNames, settings),
	}
	if repeated != "" {
		settings.reject(d.tags["host"], fmt.Errorf("host %q is listed twice (hosts ignore case)", repeated), "it counts once")
	}
	if slices.Contains(valid, false) {
		return
	}
	for _, host := range hosts {
		condition := routing.HostIs(host)
		if domain, isWildcard := strings.CutPrefix(host, "*."); isWildcard {
			condition = routing.HostUnder(domain)
		}
		route.Rule = append(route.Rule, routing.Match{condition, routing.PathUnder(path)})
	}
	if len(hosts) == 0 {
		route.Rule = routing.When(routing.PathUnder(path))
	}
	if strip {
		route.Steps = []routing.Step{routing.StripPrefix{Prefixes: []string{path}}}
	}
	settings.Routes = append(settings.Routes, route)
}

func (d *routeDraft) finishTCP(settings *Settings) {
	if _, ok := d.tags["tcp_port"]; !ok {
		return
	}
	route := routing.TCPRoute{Placement: routing.Placement{Tags: d.text("tcp_port", "gateway")}, Rule: routing.Always()}
	parsePort := func(value string) (uint16, error) { return parseNumber(value, 1) }
	if read(d, "tcp_port", &route.Port, parsePort, settings) && read(d, "gateway", &route.Gateways, parseNames, settings) {
		route.Name = strconv.Itoa(int(route.Port))
		settings.TCPRoutes = append(settings.TCPRoutes, route)
	}
}

// read parses the draft's tag for key, if it has one, and reports whether all is well.
func read[T any](d *routeDraft, key string, into *T, parse func(string) (T, error), settings *Settings) bool {
	t, ok := d.tags[key]
	if !ok {
		return true
	}
	value, err := parse(t.value)
	if err != nil {
		settings.reject(t, err, routeRefused)
		return false
	}
	*into = value
	return true
}

func (d *routeDraft) text(keys ...string) string {
	var words []string
	for _, key := range keys {
		if t, ok := d.tags[key]; ok {
			words = append(words, t.text)
		}
	}
	return strings.Join(words, " ")
}
