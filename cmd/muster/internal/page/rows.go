package page

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

// when returns a word if a condition holds, and otherwise "".
func when(holds bool, word string) string {
	if holds {
		return word
	}
	return ""
}

// service is a merged service, with the counts that its row shows.
type service struct {
	*merged.Service
	Name                               string
	Serving, Routes, Callers, Problems int
	Upstreams                          []string
	// ProblemTone is that of its worst problem.
	ProblemTone tone

	instances []*instance
	tags      []string
}

// Size is the number of its instances.
func (s *service) Size() int { return len(s.instances) }

// State rates the service. Having no instance serving is bad only if something would dial it, or an instance is failing.
func (s *service) State() state {
	failing := func(i *instance) bool { return i.Health == catalog.Critical }
	switch {
	case s.Serving == 0 && (s.Routes+s.Callers > 0 || slices.ContainsFunc(s.instances, failing)):
		return state{Tone: bad, Label: "nothing serving"}
	case s.Problems > 0:
		return state{Tone: warn, Label: plural(s.Problems, "problem")}
	case s.Serving == 0:
		return state{Tone: idle, Label: "not in use"}
	case s.Serving < s.Size():
		return state{Tone: warn, Label: "partly serving"}
	}
	return state{Tone: good, Label: "serving"}
}

func (s *service) words() []string {
	return append([]string{s.Name, s.State().Label, s.Source, string(s.Protocol), when(s.Meshed, "mesh")}, s.Tags()...)
}

// instance is an instance of a service.
type instance struct {
	*merged.Endpoint
	Service string
	// sharedTags are its service's. They and ownTags are as registered, and may hold secrets.
	sharedTags, ownTags []string
}

func instancesOf(service string, endpoints []merged.Endpoint) []*instance {
	instances := make([]*instance, len(endpoints))
	for i := range endpoints {
		instances[i] = &instance{Endpoint: &endpoints[i], Service: service}
	}
	return instances
}

func (i *instance) State() state {
	switch {
	case i.Own:
		return state{Tone: idle, Label: "this server"}
	case !i.Serving() && i.Health == catalog.Critical:
		return state{Tone: bad, Label: "no traffic"}
	case !i.Serving():
		return state{Tone: warn, Label: "no traffic"}
	case i.Standby:
		return state{Tone: idle, Label: "standby"}
	}
	return state{Tone: good, Label: "serving"}
}

// Places are the addresses of its sidecar and of Envoy's check, each with its purpose.
func (i *instance) Places() (places []string) {
	if i.SidecarAddress.Port != 0 {
		places = append(places, "sidecar "+i.SidecarAddress.String())
	}
	if i.Check.Port != 0 {
		places = append(places, "checked at "+i.Check.String())
	}
	return places
}

func (i *instance) words() []string {
	s := i.State()
	words := []string{i.ID, s.Label, s.Detail, i.Service, i.Node, i.Source, i.Address.String(), string(i.Health), i.Reason, when(i.Canary, "canary")}
	return slices.Concat(words, i.Places(), i.Tags())
}

// route is one match of a route, on one listener.
type route struct{ explain.Route }

func (r route) State() state {
	switch {
	case !r.Served:
		return state{bad, "not served", r.Reason}
	case r.Reason != "":
		return state{bad, "not forwarding", r.Reason}
	}
	return state{Tone: good, Label: "served"}
}

// destinations returns the services that the route leads to, sorted.
func (r route) destinations() []string {
	return lists.SortedSet(lists.FlatMap(r.To, func(target explain.Target) []string { return target.Services }))
}

func (r route) words() []string {
	s := r.State()
	words := []string{
		r.Match, s.Label, s.Detail, r.Name, r.Protocol, r.Gateway, r.Listener, r.Origin.Service, r.Origin.Tags, originOf(r.Origin),
		when(r.Priority != 0, "priority "+strconv.FormatInt(r.Priority, 10)),
	}
	for _, target := range r.To {
		words = append(words, target.Name, when(target.Weight != 0, "weight "+strconv.Itoa(int(target.Weight))))
	}
	return append(words, r.destinations()...)
}

// originOf says where the tags of a route are.
func originOf(origin explain.Origin) string {
	return when(origin.Service != "", "on "+origin.Service+", ") + "from " + origin.Source
}

// proxy is a connected proxy.
type proxy struct{ admin.Proxy }

func (p proxy) State() state {
	s := state{good, p.Proxy.State + when(p.NeedsRestart, ", needs restart"), p.Reason}
	if p.Proxy.State == "rejected" {
		s.Tone = bad
	} else if p.Proxy.State != "synced" || p.NeedsRestart {
		s.Tone = warn
	}
	return s
}

// Role is its kind, such as "mesh gateway", and its credential.
func (p proxy) Role() string {
	return strings.ReplaceAll(p.Kind, "-", " ") + when(p.Credential != "", ", by "+p.Credential)
}

// RestartLines say what a restart would change, and then how to do it.
func (p proxy) RestartLines() (lines []string) {
	if p.Restart == nil {
		return nil
	}
	for _, c := range p.Restart.Changes {
		lines = append(lines, c.Setting+": "+cmp.Or(c.Old, "(unset)")+" → "+cmp.Or(c.New, "(unset)"))
	}
	return append(lines, p.Restart.How)
}

func (p proxy) words() []string {
	words := []string{p.ID, p.State().Label, p.Reason, p.Kind, p.Role(), p.Node, p.Service, p.Gateway, p.Address, p.ClientVersion, p.Protocol}
	return append(words, p.RestartLines()...)
}

// problem is a problem and the service that it is about.
type problem struct {
	catalog.Problem
	// Service is the one that it is about, if any, and Place is then the rest of its subject.
	Service, Place string
}

func (p problem) State() state {
	return state{Tone: severityTone(p.Severity), Label: p.Severity.String()}
}

func (p problem) words() []string {
	return []string{cmp.Or(p.Service, p.Subject), p.Subject, p.Place, p.Source, p.Cause, "Fix: " + p.Fix, p.Severity.String()}
}

// change is an entry of the journal.
type change struct{ journal.Entry }

func (change) State() state { return state{Tone: idle} }

// Subject is what changed.
func (c change) Subject() string { return cmp.Or(c.Service, c.Source, "Muster") }

func (c change) words() []string { return append([]string{c.Subject(), c.Source}, c.Lines...) }
