package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/internal/text/suggest"
	"github.com/muster/muster/xds/internal/translate"
)

// Problems lists the routes of a service that name gateways or listeners which cannot take them.
func Problems(service *merged.Service, fleets []*fleet.Fleet) (problems []catalog.Problem) {
	// A server with no gateways is not the one that these routes are meant for.
	if len(fleets) == 0 {
		return nil
	}
	for r := range routesOnly(service).routes {
		checkPlacement(r, fleets, func(predicate, fix string) {
			problems = append(problems, problem.Error(problem.Service(service.Name), service.Source, fmt.Sprintf("%q %s", r.Tags, predicate), fix))
		})
	}
	return problems
}

// maxSuggestions is for how many of a fleet's routes the nearest name is looked for, since each search reads every name.
const maxSuggestions = 10

// UnregisteredServices lists the routes of a fleet's configuration that lead to a service which is not registered.
// nearest returns the registered name that was probably meant, or "".
func UnregisteredServices(f *fleet.Fleet, c translate.Catalog, nearest func(catalog.ServiceName) string) (problems []catalog.Problem) {
	fromConfig := &Exposure{Routes: f.Routes, TCPRoutes: f.TCPRoutes}
	for r, split := range fromConfig.routes {
		for _, to := range split {
			service, getsNothing := r.serviceOf(to), len(split) > 1 && to.Weight == 0
			if to.Service.Name == "" || getsNothing || c.Shape(service).Exists || c.ChainShape(service).Exists {
				continue
			}
			fix := "register that service, or correct the name; until then the route has no instances"
			if len(problems) < maxSuggestions {
				if meant := nearest(service); meant != "" {
					fix = fmt.Sprintf("did you mean %q?", meant)
				}
			}
			cause := fmt.Sprintf("%q leads to service %s, which is not registered", r.Tags, service)
			found := catalog.Problem{Kind: catalog.ProblemUndefinedName, Source: "config", Cause: cause, Fix: fix}
			problems = append(problems, problem.With(problem.Gateway(f.Name), found))
		}
	}
	return problems
}

// checkPlacement reports each gateway and listener that a route asks for and cannot have, as a predicate of the route.
func checkPlacement(r *resolvedRoute, fleets []*fleet.Fleet, report func(predicate, fix string)) {
	route, namespace := r.Placement, r.owner.Service.Namespace
	var fleetNames, listenerNames, refusing []string
	asked := 0
	for _, f := range fleets {
		fleetNames = append(fleetNames, f.Name)
		if !asksFor(f, route) {
			continue
		}
		asked++
		if !slices.Contains(f.Namespaces, namespace) {
			refusing = append(refusing, f.Name)
		}
		for _, listener := range f.Listeners {
			listenerNames = append(listenerNames, listener.Name)
		}
		if f.Provisional {
			listenerNames = append(listenerNames, route.Listeners...)
		}
	}
	reportUnknown := func(noun string, names, known []string) {
		for _, name := range names {
			if slices.Contains(known, name) {
				continue
			}
			fix := suggest.Fix(name, known, fmt.Sprintf("name one of %q", known))
			report(fmt.Sprintf("names %s %q, which is not configured", noun, name), fix)
		}
	}
	reportUnknown("gateway", route.Gateways, fleetNames)
	switch {
	case asked == 0 && len(route.Gateways) == 0:
		report("is on no gateway, as no fleet is marked default", "add muster.gateway=NAME, or mark a fleet as default")
	case len(refusing) > 0 && (len(route.Gateways) > 0 || len(refusing) == asked):
		report(fmt.Sprintf("is refused by gateway %s, which does not accept namespace %s", refusing[0], namespace),
			"add the namespace to that fleet's namespaces")
	case asked > 0:
		reportUnknown("listener", route.Listeners, listenerNames)
	}
}

// routeKey names a route by whose it is, and by the tags that made it.
type routeKey struct {
	owner catalog.Subject
	tags  string
}

// problem reports a problem with all the routes of a service.
func (p *planner) problem(e *Exposure, cause, fix string) {
	if !e.departed {
		p.report(problem.Error(e.subject(p.fleet.Name), e.Source, cause, fix))
	}
}

// warn reports a warning about the routes of a service, or of "the configuration".
func (p *planner) warn(e *Exposure, cause, fix string) {
	warning := problem.Warning(e.subject(p.fleet.Name), e.Source, cause, fix)
	warning.Subject = e.String()
	p.report(warning)
}

// routeProblem reports a problem whose cause is a route's tags and a predicate, such as "is on no listener".
func (p *planner) routeProblem(r *resolvedRoute, predicate, fix string) {
	p.reportRoute(r, "it "+predicate, catalog.Problem{Cause: fmt.Sprintf("%q %s", r.Tags, predicate), Fix: fix})
}

// routeError reports a problem whose cause is a route's tags and an error.
func (p *planner) routeError(r *resolvedRoute, err error, fix string) {
	found := catalog.Problem{Cause: fmt.Sprintf("%q: %v", r.Tags, err), Fix: fix}
	if errors.Is(err, routing.ErrUndefined) {
		found.Kind = catalog.ProblemUndefinedName
	}
	p.reportRoute(r, err.Error(), found)
}

// reportRoute reports a problem with one route. The fault says the same in an explanation of that route.
func (p *planner) reportRoute(r *resolvedRoute, fault string, found catalog.Problem) {
	if r.owner.departed {
		return
	}
	key := routeKey{r.owner.subject(p.fleet.Name), r.Tags}
	p.plan.faults[key] = cmp.Or(p.plan.faults[key], fault)
	found.Source = r.owner.Source
	p.report(problem.With(key.owner, found))
}

func (p *planner) fleetProblem(cause, fix string) {
	p.report(problem.Error(problem.Gateway(p.fleet.Name), "config", cause, fix))
}

func (p *planner) report(problem catalog.Problem) {
	if !p.reported[problem] {
		p.reported[problem] = true
		p.problems = append(p.problems, problem)
	}
}
