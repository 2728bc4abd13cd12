package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// A route that names only gateways or listeners which do not exist is served nowhere. If it has access
// rules, the requests that they were for would fall through to the other routes of its service.

// refuseAroundMisplaced refuses those of a service's claims that may take the requests of such a route.
func (p *planner) refuseAroundMisplaced(e *Exposure, routes []*resolvedRoute) {
	if len(routes) == 0 || e.isFromConfig() || p.fleet.Provisional {
		return
	}
	for _, route := range e.Routes {
		if p.isMisplacedGuard(e, route.Placement, route.Steps) {
			p.refuseAround(&resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, steps: route.Steps}, routes)
		}
	}
	for _, route := range e.TCPRoutes {
		if p.isMisplacedGuard(e, route.Placement, route.Steps) {
			p.refuseAround(&resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, steps: route.Steps, isTCP: true}, routes)
		}
	}
}

func (p *planner) refuseAround(absent *resolvedRoute, routes []*resolvedRoute) {
	if flat, err := routing.Flatten(absent.steps, p.middlewaresOf(absent.owner)); err == nil {
		absent.steps = flat
	}
	for _, r := range routes {
		// Two routes with one rule are meant for two places, so neither stands in for the other.
		if len(r.to) > 0 && r.Port == absent.Port && p.bypasses(r, absent) && !translate.DeepEqual(r.rule, absent.rule) {
			p.refuse(r, fmt.Errorf("it may lead past the access rules of %.200q, which names no gateway or listener that exists", absent.Tags), "correct that name")
		}
	}
}

// isMisplacedGuard reports whether a route has access rules, may be meant for this fleet, and names only places that no fleet has.
func (p *planner) isMisplacedGuard(e *Exposure, route routing.Placement, steps []routing.Step) bool {
	isNamed := func(f *fleet.Fleet) bool { return slices.Contains(route.Gateways, f.Name) }
	hasListener := func(f *fleet.Fleet) bool {
		return slices.ContainsFunc(f.Listeners, func(l fleet.Listener) bool { return slices.Contains(route.Listeners, l.Name) })
	}
	noGateway := len(route.Gateways) > 0 && !slices.ContainsFunc(p.Fleets(), isNamed)
	noListener := len(route.Listeners) > 0 && asksFor(p.fleet, route) && !slices.ContainsFunc(p.Fleets(), hasListener)
	return (noGateway || noListener) && routing.Guards(steps, p.middlewaresOf(e))
}
