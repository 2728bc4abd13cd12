package assemble

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
)

func isDestination(service *catalog.Service) bool {
	return service.Terminated != nil && service.Terminated.Destination
}

// destinationService assembles a Destination entry. Only terminating gateways dial it, so it has no sidecars or routes.
func destinationService(input Input, rules Rules) *merged.Service {
	a := newDraft(input, rules).read(input)
	a.addIdentities()
	a.addLinks()
	a.result.Protocol = a.result.Terminated.Protocol
	for _, m := range a.instances {
		endpoint := a.endpoint(m, a.locate(m))
		dialled := catalog.Address{Host: strings.ToLower(strings.TrimSuffix(m.Address.Host, ".")), Port: m.Address.Port}
		if ip, literal := address.ParseIP(dialled.Host); literal {
			dialled.Host = ip.String()
		}
		if endpoint.Serving() {
			endpoint.Reason = "an address of a Destination entry, which terminating gateways dial"
		}
		a.result.Endpoints = append(a.result.Endpoints, endpoint)
		// An address that is refused stays with the gateway, where its calls fail. Left out, it would be passed through.
		if address.IsHost(dialled.Host) && len(m.Subsets) == 1 {
			a.result.Terminated.Addresses = append(a.result.Terminated.Addresses, merged.DestinationAddress{Address: dialled, Subset: m.Subsets[0]})
		}
	}
	return a.result
}

// addLinks adds the terminating gateways that stand in for the service.
func (a *assembly) addLinks() {
	asked := a.Service.Terminated
	switch {
	case asked == nil:
		return
	case a.result.Name != a.Service.Name:
		if slices.ContainsFunc(asked.Links, func(link catalog.Link) bool { return !link.Wildcard }) {
			a.serviceProblem("a terminating gateway links it, and it is in a pool of another name",
				"give the pool its name, or take it out; until then the gateway does not serve it")
		}
		return
	}
	a.result.Terminated = &merged.Terminated{
		Links: asked.Links, Protocol: cmp.Or(a.result.Protocol, asked.Protocol), Subsets: asked.Subsets, Refusal: asked.Refusal,
		Destination: asked.Destination, Bypassed: a.result.Meshed && lists.Every(a.instances, member.inMesh),
	}
	// A gateway must not be a way around the rules of its sidecars.
	refuses := func(proxy catalog.Proxy) bool { return proxy.InboundRefusal != "" }
	if a.result.Meshed && !a.restricted && !slices.ContainsFunc(a.Service.Proxies, refuses) {
		a.result.Unproxied = a.unproxied()
	}
}

// unproxied returns the endpoints that the service would have with no Connect proxies. Consul's own sidecars send calls to a
// service's gateways even while it has those.
func (a *assembly) unproxied() []merged.Endpoint {
	input, rules := a.Input, a.Rules
	input.LostProxies, rules.Fleets = false, nil
	input.Service = &catalog.Service{
		Name: a.Service.Name, Tags: a.Service.Tags,
		Instances: lists.Filter(a.Service.Instances, func(i catalog.Instance) bool { return !i.ConnectNative }),
	}
	if plain := Service(input, rules); !plain.Meshed {
		return plain.Endpoints
	}
	return nil
}

// linkedAddresses returns the virtual IPs that Consul has put on some terminating gateways, by the name of the linked service.
func linkedAddresses(gateways []*catalog.Proxy) (all map[string]merged.MeshAddress) {
	for _, gateway := range gateways {
		for tag, pair := range gateway.TaggedAddresses {
			name, isLinked := strings.CutPrefix(tag, catalog.AssignedVirtualTag+":")
			ip, err := netip.ParseAddr(pair.Host)
			if !isLinked || err != nil || gateway.Gateway.Kind != catalog.TerminatingGateway {
				continue
			}
			if all == nil {
				all = map[string]merged.MeshAddress{}
			}
			assigned := assignedVirtual(ip, &gateway.Instance)
			if other, known := all[name]; !known || assigned.Kind < other.Kind {
				all[name] = assigned
			}
		}
	}
	return all
}
