package assemble

import (
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

const idleCanaryReason = "it is a canary with no route of its own; muster.weight among its tags would give it a share"

func (m member) isCanary() bool { return m.Canary || m.settings.Canary }

// joinsMainPool reports whether a canary asks for a share of the service's own traffic: by stating
// a weight, or by claiming a route that the other instances have. It gets none while their form of
// such a route lacks the access rules that it wants.
func (a *assembly) joinsMainPool(m member) bool {
	claims, unguarded := false, false
	claim := func(own, stable []routing.Step) {
		claims, unguarded = true, unguarded || mayGuard(own) && !mayGuard(stable)
	}
	for _, own := range m.settings.Routes {
		for _, route := range a.result.Routes {
			if overlap(own.Placement, route.Placement, own.Rule, route.Rule) {
				claim(own.Steps, route.Steps)
			}
		}
	}
	for _, own := range m.settings.TCPRoutes {
		for _, route := range a.result.TCPRoutes {
			if overlap(own.Placement, route.Placement, own.Rule, route.Rule) {
				claim(own.Steps, route.Steps)
			}
		}
	}
	return (claims || m.settings.Weight != nil) && !unguarded
}

// overlap reports whether a canary's route and a stable one have the same place and share a match.
func overlap(canary, stable routing.Placement, a, b routing.Rule) bool {
	samePlace := canary.Port == stable.Port && slices.Equal(canary.Gateways, stable.Gateways) && slices.Equal(canary.Listeners, stable.Listeners)
	return !stable.Canary && samePlace && slices.ContainsFunc(a, func(match routing.Match) bool {
		return slices.ContainsFunc(b, func(other routing.Match) bool { return match.String() == other.String() })
	})
}

func (m member) hasRoutes() bool { return len(m.settings.Routes)+len(m.settings.TCPRoutes) > 0 }
