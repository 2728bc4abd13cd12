package gateway

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// AccessRules follows the routes and patches of a fleet from plan to plan, to tell when one of them
// comes to admit less.
type AccessRules struct {
	// last keeps a route while it is gone or its service has departed, since it may come back with other rules.
	last map[PartKey]*content
}

// AccessRulesOf returns the access rules of a plan's parts.
func AccessRulesOf(parts []Part) *AccessRules {
	a := &AccessRules{last: make(map[PartKey]*content, len(parts))}
	a.record(parts)
	return a
}

func (a *AccessRules) record(parts []Part) {
	for _, part := range parts {
		if route := part.wanted.route; route == nil || !route.owner.departed {
			a.last[part.Key] = part.wanted
		}
	}
}

// Update takes the parts of the next plan, and reports whether they may refuse a request that a
// known route used to admit. A route that is new or gone does not count. Any new or changed patch that
// may be an access rule does, since its effect is not known.
func (a *AccessRules) Update(parts []Part) (narrowed bool) {
	defer a.record(parts)
	gone := sync.OnceValue(func() map[string][]*resolvedRoute { return a.absentFrom(parts) })
	return slices.ContainsFunc(parts, func(part Part) bool {
		before, after := a.last[part.Key], part.wanted
		switch {
		case part.Key.kind == patchPart:
			return mayRestrict(after.patch) && (before == nil || !sameRestrictions(before.patch, after.patch))
		case after.route == nil || !after.route.limitsAccess():
			return false
		case before != nil:
			return after.route.admitsLessThan(before.route)
		case part.Key.kind == listenerPart:
			return true
		}
		// The route may have been renamed, or have moved from another service.
		return slices.ContainsFunc(gone()[after.route.place()], after.route.admitsLessThan)
	})
}

// absentFrom returns the known routes that are not among some parts, by their place.
func (a *AccessRules) absentFrom(parts []Part) map[string][]*resolvedRoute {
	absent, routes := maps.Clone(a.last), map[string][]*resolvedRoute{}
	for _, part := range parts {
		delete(absent, part.Key)
	}
	for _, last := range absent {
		if r := last.route; r != nil {
			routes[r.place()] = append(routes[r.place()], r)
		}
	}
	return routes
}

// place returns a key that is equal for two routes that match the same traffic.
func (r *resolvedRoute) place() string { return fmt.Sprint(r.isTCP, r.Port, r.rule) }

// limitsAccess reports whether a live route has an access rule, as a step or as a condition on the client.
func (r *resolvedRoute) limitsAccess() bool {
	return !r.owner.departed && (guards(r.steps) || r.rule.ClientLimits() != nil)
}

func (r *resolvedRoute) admitsLessThan(earlier *resolvedRoute) bool {
	if translate.DeepEqual(r.steps, earlier.steps) && translate.DeepEqual(r.rule, earlier.rule) {
		return false
	}
	return routing.Narrows(slices.Concat(earlier.steps, earlier.rule.ClientLimits()), slices.Concat(r.steps, r.rule.ClientLimits()))
}
