package assemble

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// addURLs adds a backend for each URL that the service's tags name, with those of its addresses that pass the policy. A
// gateway gets no address for such a URL but from here. The backends are the same for every fleet, and so name none.
func (a *assembly) addURLs() {
	for _, to := range destinationsOf(a.result) {
		pair, isTagURL := to.TagURLAddress()
		if !isTagURL || slices.ContainsFunc(a.result.Backends, func(b merged.Backend) bool { return b.Name == to.Backend }) {
			continue
		}
		server := &catalog.Instance{ID: to.Backend.String()}
		endpoint := merged.Endpoint{ID: server.ID, Source: a.Source, Address: pair, Health: catalog.Passing, Weight: 1, Independent: true}
		endpoint.Dial, endpoint.Reason = a.dialable(server, pair, a.Policy.Check)
		if endpoint.Serving() {
			endpoint.Reason = "address from its tags"
		}
		a.result.Backends = append(a.result.Backends, merged.Backend{Backend: routing.Backend{Name: to.Backend}, Endpoints: []merged.Endpoint{endpoint}})
	}
}

// destinationsOf lists where a service's HTTP routes lead, and what the steps of all that it defines call.
func destinationsOf(service *merged.Service) (all []routing.Destination) {
	addCalls := func(steps []routing.Step) {
		for _, call := range routing.CallsOf(steps) {
			all = append(all, call.To)
		}
	}
	for _, route := range service.Routes {
		all = append(all, route.To...)
		addCalls(route.Steps)
	}
	for _, middleware := range service.Middlewares {
		addCalls(middleware.Steps)
	}
	for _, backend := range service.Backends {
		addCalls(backend.Steps)
	}
	return all
}
