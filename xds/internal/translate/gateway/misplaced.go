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

// closeBypasses refuses those of a service's claims that may take the requests of such a route.
func (p *planner) closeBypasses(e *Exposure, claims []*resolvedRoute) {
	if len(claims) == 0 || e.isOperators() || p.fleet.Provisional {
		return
	}
	for _, route := range e.Routes {
		if p.isMisplacedGuard(e, route.Placement, route.Steps) {
			p.closeAround(&resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, steps: route.Steps}, claims)
		}
	}
	for _, route := range e.TCPRoutes {
		if p.isMisplacedGuard(e, route.Placement, route.Steps) {
			p.closeAround(&resolvedRoute{owner: e, Placement: route.Placement, rule: route.Rule, steps: route.Steps, isTCP: true}, claims)
		}
	}
}

func (p *planner) closeAround(absent *resolvedRoute, claims []*resolvedRoute) {
	if flat, err := routing.Flatten(absent.steps, p.middlewaresOf(absent.owner)); err == nil {
		absent.steps = flat
	}
	for _, c := range claims {
		// Two routes with one rule are meant for two places, so neither stands in for the other.
		if len(c.to) > 0 && c.Port == absent.Port && p.bypasses(c, absent) && !translate.DeepEqual(c.rule, absent.rule) {
			p.refuse(c, fmt.Errorf("it may lead past the access rules of %.200q, which names no gateway or listener that exists", absent.Tags), "correct that name")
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
