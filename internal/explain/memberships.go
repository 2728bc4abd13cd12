package explain

import (
	"cmp"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

// memberships returns an instance's own endpoint, and then those that it has in its service's backends, which may dial other ports.
// It leaves out the other servers that its tags name.
func memberships(service *merged.Service, e *merged.Endpoint) []*merged.Endpoint {
	all := []*merged.Endpoint{e}
	isIt := func(other merged.Endpoint) bool {
		return other.ID == e.ID && other.Node == e.Node && other.Source == e.Source
	}
	for _, backend := range service.Backends {
		// Outside a pool, a backend's endpoints are sorted like the service's.
		i, found := slices.BinarySearchFunc(backend.Endpoints, e, func(other merged.Endpoint, e *merged.Endpoint) int {
			return cmp.Or(cmp.Compare(other.Node, e.Node), cmp.Compare(other.ID, e.ID), cmp.Compare(other.Source, e.Source))
		})
		if !found && service.PooledFrom != nil {
			i = slices.IndexFunc(backend.Endpoints, isIt)
			found = i >= 0
		}
		if found && !backend.Endpoints[i].Independent {
			all = append(all, &backend.Endpoints[i])
		}
	}
	return all
}

// Serving reports whether an instance gets any traffic: its service's own, or that of a backend.
func Serving(service *merged.Service, e merged.Endpoint) bool {
	return e.Serving() || slices.ContainsFunc(memberships(service, &e), (*merged.Endpoint).Serving)
}

// ServingCount counts the instances of a service that are [Serving].
func ServingCount(service *merged.Service) (count int) {
	for i := range service.Endpoints {
		if e := &service.Endpoints[i]; e.Serving() || Serving(service, *e) {
			count++
		}
	}
	return count
}

// Dialled lists the addresses that proxies are given for an instance, in its service and in backends. It never returns nil.
func Dialled(service *merged.Service, e *merged.Endpoint) []string {
	addresses := []string{}
	for _, member := range memberships(service, e) {
		for _, address := range member.Dial {
			addresses = lists.AppendNew(addresses, address.String())
		}
	}
	return addresses
}
