package explain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
)

// involveFleet makes the problems of a fleet, or of a registered gateway and its entries, part of the answer.
func (ex *explainer) involveFleet(f *Fleet) {
	ex.subjects[problem.Gateway(f.Name)] = true
	if f.Registered != "" {
		ex.subjects[mesh.GatewayName{Kind: f.Registered, Name: f.Name}.Subject()] = true
	}
}

// explainIngress completes the answer about a name under which ingress or API gateways are registered. Clients come to those
// from outside, so their own routes count, and not those that lead to them.
func (ex *explainer) explainIngress(service *merged.Service, s *Service) {
	var ports []string
	isOwn := func(f Fleet) bool { return f.Registered == service.Gateway && f.Name == service.Name.Name }
	if i := slices.IndexFunc(ex.fleets, isOwn); i >= 0 {
		f := &ex.fleets[i]
		ex.involveFleet(f)
		s.Routes = lists.Map(f.PlannedRoutes, func(route *PlannedRoute) Route { return route.Route })
		ports = lists.Map(f.OpenListeners, func(l Listener) string { return strconv.Itoa(int(l.Address.Port())) })
	}
	kind, listening := "an ingress gateway", "It opens no port"
	if service.Gateway == catalog.APIGateway {
		kind = "an API gateway"
	}
	if len(ports) > 0 {
		listening = "It listens on " + strings.Join(ports, ", ")
	}
	ex.answer.Service, ex.answer.Flows = s, s.flows() && len(ports) > 0
	ex.answer.Summary = fmt.Sprintf("Service %s is %s: %s. %s.", s.Name, kind, describeServing(s.Pool), listening)
	ex.weigh([]Pool{s.Pool}, nil)
}
