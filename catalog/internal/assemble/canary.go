package assemble

import (
	"slices"

	"github.com/muster/muster/internal/merged"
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
		if slices.ContainsFunc(a.result.Routes, func(route merged.Route) bool { return !route.Canary && overlap(own, route) }) {
			return true
		}
	}
	for _, own := range m.settings.TCPRoutes {
		if slices.ContainsFunc(a.result.TCPRoutes, func(route merged.TCPRoute) bool {
			return !route.Canary && route.Port == own.Port && slices.Equal(route.Gateways, own.Gateways)
		}) {
			return true
		}
	}
	return false
}

func overlap(a, b merged.Route) bool {
	sharedHost := len(a.Hosts)+len(b.Hosts) == 0 || slices.ContainsFunc(a.Hosts, func(host string) bool { return slices.Contains(b.Hosts, host) })
	return sharedHost && a.Path == b.Path && slices.Equal(a.Gateways, b.Gateways) && slices.Equal(a.Listeners, b.Listeners)
}

func (m member) hasRoutes() bool { return len(m.settings.Routes)+len(m.settings.TCPRoutes) > 0 }
