package explain

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/merged"
)

func (ex *explainer) explainService(q Question, service *merged.Service) error {
	m, err := q.call()
	if err != nil {
		return err
	}
	pools := ex.Survey.Pools(service)
	s := &Service{Pool: pools[0], Source: service.Source, Meshed: service.Meshed, Backends: pools[1:], Routes: []Route{}, Callers: []Caller{}}
	ex.involveService(service)
	leads := leadsTo(service)
	for _, route := range ex.routes() {
		if route.Origin.Service == s.Name || slices.ContainsFunc(route.To, leads) {
			s.Routes = append(s.Routes, route.Route)
		}
	}
	for _, f := range ex.fleets {
		// Outside the mesh, the routes say it all.
		if via, destinations := routesTo(&f, leads); len(via) > 0 && service.Meshed {
			s.Callers = append(s.Callers, Caller{From: "gateway " + f.Name, Gateway: f.Name, Ruling: ex.ruling(destinations, m), Via: via})
		}
	}
	for _, caller := range ex.Services {
		if via, destinations := ex.upstreamsTo(caller, leads, nil); len(via) > 0 {
			s.Callers = append(s.Callers, Caller{From: caller.Name.String(), Ruling: ex.ruling(destinations, m), Via: via})
		}
	}
	counted := s.Pool
	if i := slices.IndexFunc(pools, Pool.flows); i >= 0 {
		counted, ex.answer.Flows = pools[i], true
	}
	reach, reachable := s.reach()
	ex.answer.Service, ex.answer.Flows = s, ex.answer.Flows && reachable
	ex.answer.Summary = fmt.Sprintf("Service %s: %s. %s.", s.Name, describeServing(counted), reach)
	return nil
}

// reach returns a sentence on what leads to a service.
func (s *Service) reach() (sentence string, reachable bool) {
	var routes, callers []string
	for _, route := range s.Routes {
		shutOut := slices.ContainsFunc(s.Callers, func(c Caller) bool {
			return c.Gateway != "" && c.Gateway == route.Gateway && !c.Allowed && !c.Partly
		})
		if route.Served && !shutOut && slices.ContainsFunc(route.To, func(t Target) bool { return slices.Contains(t.Services, s.Name) }) {
			routes = appendNew(routes, route.Name)
		}
	}
	for _, caller := range s.Callers {
		if (caller.Allowed || caller.Partly) && caller.Gateway == "" {
			callers = append(callers, caller.From)
		}
	}
	ways := slices.Concat(count(len(routes), "route"), count(len(callers), "service"))
	switch {
	case len(ways) > 0:
		return "It is reached by " + strings.Join(ways, " and "), true
	case len(s.Routes)+len(s.Callers) > 0:
		return "None of its routes or callers gets through", false
	}
	return "No route leads to it, and no service has it as an upstream", false
}

// count writes a number with its noun, as a list that is empty for none.
func count(n int, noun string) []string {
	switch n {
	case 0:
		return nil
	case 1:
		return []string{"1 " + noun}
	}
	return []string{fmt.Sprintf("%d %ss", n, noun)}
}

// leadsTo returns a test of whether a target has a service. It also knows a pooled service by the names of its members.
func leadsTo(service *merged.Service) func(Target) bool {
	names := []string{service.Name.String()}
	for _, sidecar := range service.Sidecars {
		names = appendNew(names, sidecar.Service.String())
	}
	return func(t Target) bool {
		return slices.ContainsFunc(t.Services, func(name string) bool { return slices.Contains(names, name) })
	}
}
