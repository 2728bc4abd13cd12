package page

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

// snapshot is the state of the server at one moment, in the form that the views need. It is immutable, and visits share it.
type snapshot struct {
	// Ready is false while there is no catalog, which differs from an empty one.
	Ready   bool
	Sources []watch.SourceStatus
	Tally   struct{ Services, Instances, Routes, Proxies, Problems tally }

	services  []*service
	instances []instance
	routes    []explain.Route
	proxies   []admin.Proxy
	problems  []problem
	changes   []journal.Entry
	// byName also has a pool under the names of its members.
	byName map[string]*service
	calls  *graph
}

// tone says how healthy something is. It is the name of a colour in the style sheet.
type tone string

const (
	good tone = "good"
	warn tone = "warn"
	bad  tone = "bad"
	idle tone = "idle"
)

// service is a merged service, with the counts that its row shows.
type service struct {
	*merged.Service
	Name                               string
	Serving, Routes, Callers, Problems int
	Upstreams                          []string
	// ProblemTone is that of its worst problem.
	ProblemTone tone
}

// Tone rates the service. Having no instance serving is bad only if something would dial it, or an instance is failing.
func (s *service) Tone() tone {
	failing := func(e merged.Endpoint) bool { return e.Health == catalog.Critical }
	switch {
	case s.Serving == 0 && (s.Routes+s.Callers > 0 || slices.ContainsFunc(s.Endpoints, failing)):
		return bad
	case s.Problems > 0 || s.Serving > 0 && s.Serving < len(s.Endpoints):
		return warn
	case s.Serving == 0:
		return idle
	}
	return good
}

type instance struct {
	*merged.Endpoint
	Service string
}

func instancesOf(service string, endpoints []merged.Endpoint) []instance {
	instances := make([]instance, len(endpoints))
	for i := range endpoints {
		instances[i] = instance{&endpoints[i], service}
	}
	return instances
}

// problem is a problem and the service that it is about.
type problem struct {
	catalog.Problem
	// Service is the one that it is about, if any, and Place is then the rest of its subject.
	Service, Place string
}

func (p *Page) takeSnapshot(ctx context.Context) (*snapshot, error) {
	routes, err := p.inspector.Routes(ctx)
	if err != nil && !errors.Is(err, admin.ErrNotReady) {
		return nil, err
	}
	snap := &snapshot{Ready: err == nil, routes: routes, changes: p.journal.Entries(), byName: map[string]*service{}}
	status, err := p.inspector.Status(ctx)
	if err != nil {
		return nil, err
	}
	snap.Sources, snap.proxies = status.Sources, status.Proxies
	snap.addServices(p.catalog.Services())
	snap.addProblems(status.Problems)
	snap.addCalls()
	snap.Tally.Services, snap.Tally.Instances = serviceRows.tally(snap.services), instanceRows.tally(snap.instances)
	snap.Tally.Routes, snap.Tally.Proxies = routeRows.tally(snap.routes), proxyRows.tally(snap.proxies)
	snap.Tally.Problems = problemRows.tally(snap.problems)
	return snap, nil
}

func (snap *snapshot) addServices(all []*merged.Service) {
	for _, registered := range all {
		s := &service{Service: registered, Name: registered.Name.String()}
		for i := range s.Endpoints {
			if s.Endpoints[i].Serving() {
				s.Serving++
			}
		}
		snap.services, snap.instances = append(snap.services, s), append(snap.instances, instancesOf(s.Name, s.Endpoints)...)
		snap.byName[s.Name] = s
		for i := range s.Sidecars {
			if member := s.Sidecars[i].Service.String(); snap.byName[member] == nil {
				snap.byName[member] = s
			}
			for _, upstream := range s.Sidecars[i].Upstreams {
				s.Upstreams = append(s.Upstreams, upstream.Service.String())
			}
		}
		slices.Sort(s.Upstreams)
		s.Upstreams = slices.Compact(s.Upstreams)
	}
}

// addProblems adds the problems, and counts each against its service.
func (snap *snapshot) addProblems(all []catalog.Problem) {
	for _, found := range all {
		p := problem{Problem: found}
		if s := snap.byName[found.About.Name]; s != nil && found.About.Kind == catalog.SubjectService {
			p.Service, p.Place = s.Name, placeIn(s, found)
			s.Problems++
			if s.ProblemTone != bad {
				s.ProblemTone = severityTone(found.Severity)
			}
		}
		snap.problems = append(snap.problems, p)
	}
	// Errors come first, so that an excerpt never shows warnings in their place.
	slices.SortStableFunc(snap.problems, func(a, b problem) int { return cmp.Compare(a.Severity, b.Severity) })
}

// placeIn is what a problem's subject says beyond the name of its service.
func placeIn(s *service, p catalog.Problem) string {
	switch {
	case p.About.Name != s.Name:
		return p.Subject // It is about a member of a pool.
	case p.About.Origin != "":
		return strings.TrimSpace(p.About.Part + " (" + p.About.Origin + ")")
	}
	return p.About.Part
}

// addCalls builds the graph of calls, and counts the routes and the callers of each service.
func (snap *snapshot) addCalls() {
	snap.calls = newGraph()
	called := func(name string) *node {
		if s := snap.byName[name]; s != nil {
			return snap.calls.node(nodeKey{Name: s.Name}, s)
		}
		return snap.calls.node(nodeKey{Name: name}, nil)
	}
	for _, route := range snap.routes {
		if !route.Served {
			continue
		}
		for _, name := range destinations(route) {
			to := called(name)
			snap.calls.link(snap.calls.node(nodeKey{Name: route.Gateway, Gateway: true}, nil), to)
			if to.service != nil {
				to.service.Routes++
			}
		}
	}
	for _, s := range snap.services {
		for _, name := range s.Upstreams {
			to := called(name)
			isNew := snap.calls.link(called(s.Name), to)
			if isNew && to.service != nil {
				to.service.Callers++
			}
		}
	}
}

// destinations returns the services that a route leads to, sorted.
func destinations(route explain.Route) []string {
	return lists.SortedSet(lists.FlatMap(route.To, func(target explain.Target) []string { return target.Services }))
}

const (
	minLifetime = 500 * time.Millisecond
	// lifetimePerCost times the time that building took is a value's lifetime. It bounds the share of a core that building takes.
	lifetimePerCost = 4
)

// briefCache keeps a costly value for a moment, so that many visitors cost what one does, and nothing is kept while there
// are none.
type briefCache[T comparable] struct {
	mu    sync.Mutex
	value T
}

func (c *briefCache[T]) get(build func() (T, error)) (T, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var none T
	if c.value != none {
		return c.value, nil
	}
	started := time.Now()
	value, err := build()
	if err != nil {
		return none, err
	}
	c.value = value
	time.AfterFunc(max(minLifetime, lifetimePerCost*time.Since(started)), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value = none
	})
	return value, nil
}
