package translate

import (
	"cmp"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/xds/internal/resource"
)

// Member is an address that gets traffic.
type Member struct {
	Address netip.AddrPort
	Weight  uint32
	// Check is where it is checked. Unchecked exempts it from the check that its cluster has.
	Check     netip.AddrPort
	Unchecked bool
}

// Members lists who serves a target, by address. The service may be nil.
func Members(target Target, service *merged.Service) (members []Member) {
	if service == nil || service.Meshed != target.Mesh {
		return nil
	}
	for _, endpoint := range service.Endpoints {
		if endpoint.Canary != target.Canary && !endpoint.Shares {
			continue
		}
		for _, address := range endpoint.Dial {
			member := Member{Address: address, Weight: endpoint.Weight, Unchecked: service.Check.Type != "" && endpoint.Check.Port == 0}
			if endpoint.Check.Port != 0 {
				member.Check = netip.AddrPortFrom(cmp.Or(endpoint.CheckIP, address.Addr()), endpoint.Check.Port)
			}
			members = append(members, member)
		}
	}
	slices.SortFunc(members, func(a, b Member) int { return a.Address.Compare(b.Address) })
	return members
}

// Assignment builds a cluster's endpoints. Unhealthy instances are left out, not marked: Envoy
// has ways to use an endpoint that it was told is unhealthy.
func Assignment(cluster string, members []Member) (*resource.Resource, error) {
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: cluster}
	if len(members) > 0 {
		// gRPC clients need the locality and its weight, though there is only one.
		locality := &endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{}, LoadBalancingWeight: wrapperspb.UInt32(1)}
		for _, member := range members {
			endpoint := envoyconf.Endpoint(envoyconf.IPAddress(member.Address))
			endpoint.GetEndpoint().HealthCheckConfig = member.checkConfig()
			if member.Weight != 1 {
				endpoint.LoadBalancingWeight = wrapperspb.UInt32(member.Weight)
			}
			locality.LbEndpoints = append(locality.LbEndpoints, endpoint)
		}
		assignment.Endpoints = []*endpointv3.LocalityLbEndpoints{locality}
	}
	return resource.Encode(cluster, assignment, resource.Needs{})
}
