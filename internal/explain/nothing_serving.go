package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
)

// NothingServing returns the problem of a service none of whose instances gets traffic, and the output of the check that it names, if any.
// That is apart, for [WithOutput], since it must not be logged.
func NothingServing(service *merged.Service) (p catalog.Problem, output catalog.CheckOutput) {
	p = problem.Error(problem.Service(service.Name), service.Source, "it has no instance", "start one, or remove what leads to it")
	p.Kind = catalog.ProblemNothingServing
	if len(service.Endpoints) == 0 {
		return p, ""
	}
	// One with a failing check says the most.
	rank := map[merged.Fault]int{merged.FailsCheck: 3, merged.Down: 2, merged.Unregistered: 1}
	e := slices.MaxFunc(service.Endpoints, func(a, b merged.Endpoint) int {
		return cmp.Or(rank[a.Fault]-rank[b.Fault], min(len(a.CheckOutput), 1)-min(len(b.CheckOutput), 1))
	})
	name := e.ID
	if e.Node != "" {
		name += " on " + e.Node
	}
	p.Cause = fmt.Sprintf("its only instance, %s, gets no traffic: %s", name, e.Reason)
	if len(service.Endpoints) > 1 {
		p.Cause = fmt.Sprintf("none of its %d instances gets traffic; for %s: %s", len(service.Endpoints), name, e.Reason)
	}
	switch e.Fault {
	case merged.FailsCheck:
		p.Fix = "read that instance's log, and mend it or its check; it gets traffic as soon as the check passes"
	case merged.Down:
		p.Fix = "bring that instance or its node back, or start one elsewhere"
	case merged.Unregistered:
		p.Fix = "ask its scheduler why it has not started, or why it was stopped"
	default:
		p.Fix = "put an instance back in service, or remove what leads to it; muster endpoints gives the reason for each"
	}
	return p, e.CheckOutput
}

// WithOutput returns a problem whose cause ends with a check's output, if there is any.
func WithOutput(p catalog.Problem, output catalog.CheckOutput) catalog.Problem {
	if output != "" {
		p.Cause += ", with the output: " + string(output)
	}
	return p
}

// addNothingServing adds that problem for each service of the answer that has it. The server's own list has it only once it
// has lasted, and only if nobody meant it.
func (ex *explainer) addNothingServing() {
	asked := lists.FlatMap(ex.answer.pools(), func(p Pool) []string { return p.dependsOn() })
	// A service may be there only to name another server.
	if ex.answer.Service != nil && ex.answer.Flows {
		return
	}
	for _, service := range ex.Services {
		about := problem.Service(service.Name)
		isListed := func(p catalog.Problem) bool { return p.Kind == catalog.ProblemNothingServing && p.About == about }
		if slices.Contains(asked, about.Name) && ServingCount(service) == 0 && !slices.ContainsFunc(service.Endpoints, merged.Endpoint.IsLeftToGateways) &&
			!slices.ContainsFunc(ex.answer.Problems, isListed) {
			ex.answer.Problems = append(ex.answer.Problems, WithOutput(NothingServing(service)))
		}
	}
}

// dependsOn lists the services whose instances a target needs.
func (t Target) dependsOn() []string {
	if t.External {
		return nil
	}
	return t.Services
}

// Used returns the names of the services that a route, a forward auth or an upstream leads to.
func (f Facts) Used() map[string]bool {
	used := map[string]bool{}
	add := func(cases []Case) {
		for _, c := range cases {
			for _, name := range lists.FlatMap(slices.Concat(c.To, c.Auth), func(to Destination) []string { return to.dependsOn() }) {
				used[name] = true
			}
		}
	}
	for _, fleet := range f.Survey.Fleets() {
		for _, route := range fleet.PlannedRoutes {
			add(route.Cases)
		}
	}
	for _, service := range f.Services {
		for _, upstream := range f.Survey.Upstreams(service) {
			add(upstream.Cases)
		}
	}
	return used
}
