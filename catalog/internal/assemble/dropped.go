package assemble

import (
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

// maxDropped is how many of a service's dropped routes are kept.
const maxDropped = 64

// addDropped records routes that some of the service's tags ask for and do not get.
func (a *assembly) addDropped(routes ...routing.DroppedRoute) {
	for _, route := range routes {
		if len(a.result.Dropped) < maxDropped {
			a.result.Dropped = appendNew(a.result.Dropped, route)
		}
	}
}

// dropInvalid reports a route that Envoy would reject, and records it as dropped.
func (a *assembly) dropInvalid(route routing.DroppedRoute, err error) {
	route.Cause, route.Fix = invalidCause(route.Tags, err), notServedFix
	a.serviceProblem(route.Cause, route.Fix)
	a.addDropped(route)
}

// addDisabled records the routes that a member would have but for muster.enable=false, as far as they name hosts.
func (a *assembly) addDisabled(routes []routing.Route, tcpRoutes []routing.TCPRoute, fleet string) {
	add := func(placement routing.Placement, rule routing.Rule, isTCP bool) {
		if hosts := rule.Hosts(); len(hosts) > 0 {
			a.addDropped(routing.DroppedRoute{
				Name: placement.Name, Tags: placement.Tags, Gateway: fleet, TCP: isTCP, Hosts: hosts,
				Disabled: true, Cause: "its service has the tag muster.enable=false", Fix: "remove that tag",
			})
		}
	}
	for _, route := range routes {
		add(route.Placement, route.Rule, false)
	}
	for _, route := range tcpRoutes {
		add(route.Placement, route.Rule, true)
	}
}

// firstIfAllDisabled returns the first member, if every one has muster.enable=false.
func (a *assembly) firstIfAllDisabled() (first member, found bool) {
	members := a.membersOrDefault()
	return members[0], !slices.ContainsFunc(members, func(m member) bool { return !m.settings.Disabled })
}
