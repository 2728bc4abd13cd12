package endpoints

import (
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
)

// AsDialled returns a lookup of services with the endpoints that a target's cluster dials. That differs only for a service that
// is linked to terminating gateways: the mesh dials those, and they dial its instances.
func AsDialled(target translate.Target, lookup func(catalog.ServiceName) *merged.Service) func(catalog.ServiceName) *merged.Service {
	return func(name catalog.ServiceName) *merged.Service {
		service := lookup(name)
		if service == nil || service.Terminated == nil {
			return service
		}
		dialled := *service
		switch {
		case target.Terminated:
			dialled.Meshed, dialled.Endpoints = false, service.OutsideMesh()
		case target.Mesh && !service.Terminated.Bypassed:
			dialled.Meshed, dialled.Endpoints = true, gatewaysOf(service, lookup)
			if service.Meshed {
				dialled.Endpoints = slices.Concat(service.Endpoints, dialled.Endpoints)
			}
		case service.Terminated.Destination:
			dialled.Endpoints = nil
		}
		return &dialled
	}
}

// gatewaysOf returns the endpoints of a linked service's gateways. Each is in all of its subsets.
func gatewaysOf(service *merged.Service, lookup func(catalog.ServiceName) *merged.Service) (all []merged.Endpoint) {
	for _, link := range service.Terminated.Links {
		gateway := lookup(catalog.ServiceName{Namespace: service.Name.Namespace, Name: link.Gateway})
		if gateway == nil || gateway.Gateway != catalog.TerminatingGateway {
			continue
		}
		for _, endpoint := range gateway.Endpoints {
			endpoint.Subsets, endpoint.Reason = service.Terminated.Subsets, "its terminating gateway "+link.Gateway+": "+endpoint.Reason
			endpoint.StandsIn = true
			all = append(all, endpoint)
		}
	}
	return all
}

// hostHeader returns the Host header for an instance, where a route replaces that. As under Consul, a terminating gateway sends
// a host name with no port, and leaves the header alone for an IP.
func hostHeader(target translate.Target, address catalog.Address) string {
	if !target.Terminated {
		return address.String()
	}
	if _, err := netip.ParseAddr(address.Host); err == nil {
		return ""
	}
	return address.Host
}
