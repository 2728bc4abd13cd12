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
	Tally   struct{ Services, Instances, Routes, Proxies, Problems, Calls, Failures, Overrides, Waiting tally }
	// Coverage says which proxies the traffic is of.
	Coverage string
	// Freeze is nil unless there is one.
	Freeze *activeOverride

	services  []*service
	instances []*instance
	routes    []route
	proxies   []proxy
	problems  []problem
	failures  []failure
	overrides []activeOverride
	waiting   []waitingChange
	changes   []change
	// byName also has a pool under the names of its members.
	byName map[string]*service
	graph  *graph

	reports      *explain.Reports
	total        *load
	byRoute      map[routeKey]reported
	failedRoutes map[routeKey]bool
}

func (p *Page) takeSnapshot(ctx context.Context) (*snapshot, error) {
	routes, err := p.inspector.Routes(ctx)
	if err != nil && !errors.Is(err, admin.ErrNotReady) {
		return nil, err
	}
	snap := &snapshot{Ready: err == nil, byName: map[string]*service{}}
	status, err := p.inspector.Status(ctx)
	if err != nil {
		return nil, err
	}
	snap.Sources = status.Sources
	snap.proxies = lists.Map(status.Proxies, func(p admin.Proxy) proxy { return proxy{Proxy: p} })
	snap.changes = lists.Map(p.journal.Entries(), func(e journal.Entry) change { return change{e} })
	snap.addServices(p.catalog.Services())
	snap.addTags(p.catalog)
	snap.addProblems(status.Problems)
	snap.addOverrides(p.catalog.Overrides())
	snap.reports = p.inspector.Reports()
	snap.addReports(snap.reports)
	snap.routes = snap.RoutesOf(routes)
	snap.addCalls(p.inspector.Survey())
	for _, s := range snap.services {
		s.rating = s.rate()
	}
	snap.Tally.Calls, snap.Tally.Failures = tallyOf(snap.graph.calls), tallyOf(snap.failures)
	snap.Tally.Overrides, snap.Tally.Waiting = tallyOf(snap.overrides), tallyOf(snap.waiting)
	snap.Tally.Services, snap.Tally.Instances = tallyOf(snap.services), tallyOf(snap.instances)
	snap.Tally.Routes, snap.Tally.Proxies, snap.Tally.Problems = tallyOf(snap.routes), tallyOf(snap.proxies), tallyOf(snap.problems)
	return snap, nil
}

func (snap *snapshot) addServices(all []*merged.Service) {
	for _, registered := range all {
		s := &service{Service: registered, Name: registered.Name.String()}
		s.instances = instancesOf(s.Name, registered.Instances())
		for _, i := range s.instances {
			if i.Serving() {
				s.Serving++
			}
		}
		snap.services, snap.instances = append(snap.services, s), append(snap.instances, s.instances...)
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
			if s.problemTone != bad {
				s.problemTone = severityTone(found.Severity)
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

const (
	snapshotLifetime = 500 * time.Millisecond
	// lifetimePerCost times the time that building took is a value's lifetime. It bounds the share of a core that building takes.
	lifetimePerCost = 15
	// maxLifetime keeps a busy machine, on which building takes long, from showing an old view as live.
	maxLifetime = 5 * time.Second
)

// briefCache keeps a costly value for a moment, so that many visitors cost what one does, and nothing is kept while there
// are none.
type briefCache[T comparable] struct {
	mu    sync.Mutex
	value T
}

// get returns the value, which it builds if there is none. That is then kept for minLifetime at least.
func (c *briefCache[T]) get(minLifetime time.Duration, build func() (T, error)) (T, error) {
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
	time.AfterFunc(max(minLifetime, min(lifetimePerCost*time.Since(started), maxLifetime)), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.value = none
	})
	return value, nil
}
