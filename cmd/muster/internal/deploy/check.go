package deploy

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/deploy/jobvars"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/preview"
)

// Report is what a deploy would change. None of its lists is nil.
type Report struct {
	Services []Service         `json:"services"`
	Routes   []Route           `json:"routes"`
	Problems []catalog.Problem `json:"problems"`
	// Notes say what could not be checked, or is not certain. They never fail the check.
	Notes []catalog.Problem `json:"warnings"`
}

// Service is a service that would be registered.
type Service struct {
	Service string `json:"service"`
	Source  string `json:"source"`
}

// Route is a route as it would be or, if it is removed, as it is now.
type Route struct {
	// Change is "added", "changed", "kept" or "removed".
	Change string `json:"change"`
	explain.Route
}

// Check takes some files as one deploy, and compares the live catalog with and without it. It reads each
// source once, and writes to none.
func Check(ctx context.Context, c *config.Config, paths []string, variables *jobvars.Set) (Report, error) {
	p := &plan{
		config: c, variables: variables, changes: map[string][]preview.Change{}, problems: []catalog.Problem{}, notes: []catalog.Problem{},
	}
	if err := p.readLive(ctx); err != nil {
		return Report{}, err
	}
	for _, path := range paths {
		p.addFile(ctx, path)
	}
	if err := variables.Unused(); err != nil {
		return Report{}, err
	}
	before, beforeErr := p.serve(ctx, func(s snapshot, _ []preview.Change) snapshot { return s })
	without, withoutErr := p.serve(ctx, snapshot.without)
	after, afterErr := p.serve(ctx, snapshot.with)
	if err := cmp.Or(beforeErr, withoutErr, afterErr); err != nil {
		return Report{}, err
	}
	readAny := slices.ContainsFunc(p.live, func(s snapshot) bool { return s.origin != nil })
	for _, problem := range after.problems {
		// The fix is left out, since the name that it suggests may be one of the deploy's.
		same := func(other catalog.Problem) bool {
			other.Fix = problem.Fix
			return other == problem
		}
		switch {
		// One that is there now, and would be there without these services, is someone else's.
		case slices.ContainsFunc(before.problems, same) && slices.ContainsFunc(without.problems, same):
		case problem.Kind == catalog.ProblemNoEntry:
			// Nomad writes a gateway's entry only when its job is submitted.
		case !readAny && problem.Kind == catalog.ProblemUndefinedName:
			problem.Fix = "no source was read, so this may be no mistake: pass the server's --config"
			p.notes = append(p.notes, problem)
		default:
			p.problems = append(p.problems, problem)
		}
	}
	for i := range p.notes {
		p.notes[i].Severity = catalog.SeverityWarning
	}
	services := p.services()
	routes := compareRoutes(before.routes, after.routes, services)
	return Report{Services: services, Routes: routes, Problems: p.problems, Notes: p.notes}, nil
}

// readLive takes a snapshot of each source. One that is only named counts as empty.
func (p *plan) readLive(ctx context.Context) error {
	if err := server.Check(p.config); err != nil {
		return err
	}
	sources, err := p.config.OpenSources()
	if err != nil {
		return err
	}
	for _, source := range sources {
		live, err := takeSnapshot(ctx, source)
		if err != nil {
			return err
		}
		p.live = append(p.live, live)
	}
	for _, name := range p.config.SourceNames() {
		if !p.reads(name) {
			p.live = append(p.live, emptySnapshot(name))
		}
	}
	return nil
}

// outcome is what a server makes of a catalog.
type outcome struct {
	routes   []explain.Route
	problems []catalog.Problem
}

// serve returns what the server makes of the live snapshots, as a step of the deploy leaves them.
func (p *plan) serve(ctx context.Context, step func(snapshot, []preview.Change) snapshot) (outcome, error) {
	sources := lists.Map(p.live, func(live snapshot) catalog.Source { return step(live, p.changes[live.name]) })
	s, err := server.NewWithSources(p.config, sources, zap.NewNop())
	if err == nil {
		err = s.Read(ctx)
	}
	if err != nil {
		return outcome{}, err
	}
	return outcome{s.PlannedRoutes(), s.Problems()}, nil
}

func (p *plan) services() []Service {
	services := []Service{}
	for source, changes := range p.changes {
		for _, change := range changes {
			for _, service := range change.Services {
				services = append(services, Service{service.Name.String(), source})
			}
		}
	}
	slices.SortFunc(services, func(a, b Service) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.Source, b.Source))
	})
	return slices.Compact(services)
}

// routeKey finds the same route before and after a deploy.
type routeKey struct{ gateway, listener, protocol, name, match, service, source string }

func keyOf(r explain.Route) routeKey {
	return routeKey{r.Gateway, r.Listener, r.Protocol, r.Name, r.Match, r.Origin.Service, r.Origin.Source}
}

// compareRoutes returns the routes that differ, and those that the services ask for or get traffic by.
func compareRoutes(before, after []explain.Route, services []Service) []Route {
	live := map[routeKey]explain.Route{}
	for _, route := range before {
		live[keyOf(route)] = route
	}
	routes, stays := []Route{}, map[routeKey]bool{}
	for _, route := range after {
		stays[keyOf(route)] = true
		switch old, existed := live[keyOf(route)]; {
		case !existed:
			routes = append(routes, Route{"added", route})
		case !reflect.DeepEqual(old, route):
			routes = append(routes, Route{"changed", route})
		case slices.ContainsFunc(services, func(s Service) bool { return involves(route, s.Service) }):
			routes = append(routes, Route{"kept", route})
		}
	}
	for _, route := range before {
		if !stays[keyOf(route)] {
			routes = append(routes, Route{"removed", route})
		}
	}
	return routes
}

func involves(route explain.Route, service string) bool {
	leadsToIt := func(to explain.Target) bool { return slices.Contains(to.Services, service) }
	return route.Origin.Service == service || slices.ContainsFunc(route.To, leadsToIt)
}
