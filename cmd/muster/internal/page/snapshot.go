package page

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page/journal"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/merged"
)

// picture is the server at one moment. It is immutable.
type picture struct {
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

// tone is how good something is. It names a colour in the style sheet.
type tone string

const (
	good tone = "good"
	warn tone = "warn"
	bad  tone = "bad"
	idle tone = "idle"
)

type service struct {
	*merged.Service
	Name                               string
	Serving, Routes, Callers, Problems int
	Upstreams                          []string
	// ProblemTone is that of its worst problem.
	ProblemTone tone
}

// Tone does not hold it against a service that it cannot be dialled, if nothing would dial it.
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

type problem struct {
	catalog.Problem
	// Service is the one that it is about, if any, and Place is then the rest of its subject.
	Service, Place string
}

func (p *Page) takePicture(ctx context.Context) (*picture, error) {
	routes, err := p.inspector.Routes(ctx)
	if err != nil && !errors.Is(err, admin.ErrNotReady) {
		return nil, err
	}
	c := &picture{Ready: err == nil, routes: routes, changes: p.journal.Entries(), byName: map[string]*service{}}
	status, err := p.inspector.Status(ctx)
	if err != nil {
		return nil, err
	}
	c.Sources, c.proxies = status.Sources, status.Proxies
	c.addServices(p.catalog.Services())
	c.addProblems(status.Problems)
	c.addCalls()
	c.Tally.Services, c.Tally.Instances = serviceRows.tally(c.services), instanceRows.tally(c.instances)
	c.Tally.Routes, c.Tally.Proxies, c.Tally.Problems = routeRows.tally(c.routes), proxyRows.tally(c.proxies), problemRows.tally(c.problems)
	return c, nil
}

func (c *picture) addServices(all []*merged.Service) {
	for _, registered := range all {
		s := &service{Service: registered, Name: registered.Name.String()}
		for i := range s.Endpoints {
			if len(s.Endpoints[i].Dial) > 0 {
				s.Serving++
			}
		}
		c.services, c.instances = append(c.services, s), append(c.instances, instancesOf(s.Name, s.Endpoints)...)
		c.byName[s.Name] = s
		for i := range s.Sidecars {
			if member := s.Sidecars[i].Service.String(); c.byName[member] == nil {
				c.byName[member] = s
			}
			for _, upstream := range s.Sidecars[i].Upstreams {
				s.Upstreams = append(s.Upstreams, upstream.Service.String())
			}
		}
		slices.Sort(s.Upstreams)
		s.Upstreams = slices.Compact(s.Upstreams)
	}
}

func (c *picture) addProblems(all []catalog.Problem) {
	for _, found := range all {
		p := problem{Problem: found}
		if s := c.byName[found.About.Name]; s != nil && found.About.Kind == catalog.SubjectService {
			p.Service, p.Place = s.Name, placeIn(s, found)
			if s.Problems++; s.ProblemTone != bad {
				s.ProblemTone = severityTone(found.Severity)
			}
		}
		c.problems = append(c.problems, p)
	}
	// Errors come first, so that an excerpt never shows warnings in their place.
	slices.SortStableFunc(c.problems, func(a, b problem) int { return cmp.Compare(a.Severity, b.Severity) })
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

func (c *picture) addCalls() {
	c.calls = newGraph()
	called := func(name string) *node {
		if s := c.byName[name]; s != nil {
			return c.calls.node(nodeKey{Name: s.Name}, s)
		}
		return c.calls.node(nodeKey{Name: name}, nil)
	}
	for _, route := range c.routes {
		if !route.Served {
			continue
		}
		for _, name := range destinations(route) {
			to := called(name)
			if c.calls.link(c.calls.node(nodeKey{Name: route.Gateway, Gateway: true}, nil), to); to.service != nil {
				to.service.Routes++
			}
		}
	}
	for _, s := range c.services {
		for _, name := range s.Upstreams {
			if to := called(name); c.calls.link(called(s.Name), to) && to.service != nil {
				to.service.Callers++
			}
		}
	}
}

func destinations(route explain.Route) (services []string) {
	for _, target := range route.To {
		services = append(services, target.Services...)
	}
	slices.Sort(services)
	return slices.Compact(services)
}
