package assemble

import (
	"slices"

	"github.com/muster/muster/internal/routing"
)

const idleCanaryReason = "it is a canary with no route of its own; muster.weight among its tags would give it a share"

func (m member) isCanary() bool { return m.Canary || m.settings.Canary }

// joinsMainPool reports whether a canary asks for a share of the service's own traffic: by stating
// a weight, or by claiming a route that the other instances have.
func (a *assembly) joinsMainPool(m member) bool {
	if m.settings.Weight != nil {
		return true
	}
	for _, own := range m.settings.Routes {
		if slices.ContainsFunc(a.result.Routes, func(route routing.Route) bool { return overlap(own.Placement, route.Placement, own.Rule, route.Rule) }) {
			return true
		}
	}
	for _, own := range m.settings.TCPRoutes {
		if slices.ContainsFunc(a.result.TCPRoutes, func(route routing.TCPRoute) bool {
			return overlap(own.Placement, route.Placement, own.Rule, route.Rule)
		}) {
			return true
		}
	}
	return false
}

func overlap(canary, stable routing.Placement, a, b routing.Rule) bool {
	samePlace := canary.Port == stable.Port && slices.Equal(canary.Gateways, stable.Gateways) && slices.Equal(canary.Listeners, stable.Listeners)
	return !stable.Canary && samePlace && slices.ContainsFunc(a, func(match routing.Match) bool {
		return slices.ContainsFunc(b, func(other routing.Match) bool { return match.String() == other.String() })
	})
}

func (m member) hasRoutes() bool { return len(m.settings.Routes)+len(m.settings.TCPRoutes) > 0 }
