// Package endpoints works out which instances serve a cluster, and encodes them for EDS.
package endpoints

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Member is an address that gets traffic.
type Member struct {
	Address netip.AddrPort
	Weight  uint32
	// Check is where it is checked. Unchecked exempts it from the check that its cluster has.
	Check     netip.AddrPort
	Unchecked bool
	// CheckHasHost says that the check has a Host header of its own.
	CheckHasHost bool
	Part         merged.Part
	// Unseen marks an instance that its catalog has lost sight of.
	Unseen bool
	// Hostname is its address as a Host header, for the routes that send that.
	Hostname string
}

// membersOf lists who serves a target, by address. The service may be nil.
func membersOf(target translate.Target, service *merged.Service) (members []Member) {
	if service == nil || service.Meshed != target.Mesh {
		return nil
	}
	members = slices.Grow(members, len(service.Endpoints))
	for _, endpoint := range service.Endpoints {
		if endpoint.Canary != target.Canary && !endpoint.Shares || target.Subset != "" && !slices.Contains(endpoint.Subsets, target.Subset) {
			continue
		}
		// Shares and failover divide the service's own traffic, not that of a canary's routes.
		if target.Canary {
			endpoint.Part = merged.Part{}
		}
		members = appendMembers(members, endpoint, service.Check.Type != "", target.WithHostnames)
	}
	return sortMembers(members)
}

func appendMembers(members []Member, endpoint merged.Endpoint, clusterChecks, labelled bool) []Member {
	for _, address := range endpoint.Dial {
		member := Member{Address: address, Weight: endpoint.Weight, Part: endpoint.Part, Unseen: endpoint.Unseen != "", Unchecked: clusterChecks && endpoint.Check.Port == 0}
		if endpoint.Check.Port != 0 {
			member.Check = netip.AddrPortFrom(cmp.Or(endpoint.CheckIP, address.Addr()), endpoint.Check.Port)
		}
		if labelled {
			member.Hostname = endpoint.Address.String()
		}
		members = append(members, member)
	}
	return members
}

// demoteUnseen moves the unseen members to tiers behind all that have a known one, unless they are needed beside those.
func demoteUnseen(members []Member) []Member {
	unseen, firstFreeTier := 0, uint16(0)
	for _, member := range members {
		if member.Unseen {
			unseen++
		} else {
			firstFreeTier = max(firstFreeTier, member.Part.Tier+1)
		}
	}
	if unseen > 0 && merged.UnseenStandBy(unseen, len(members)-unseen) {
		for i := range members {
			if members[i].Unseen {
				members[i].Part.Tier += firstFreeTier
			}
		}
	}
	return members
}

func sortMembers(members []Member) []Member {
	slices.SortFunc(members, func(a, b Member) int { return a.Address.Compare(b.Address) })
	return members
}

// Assignment builds a cluster's endpoints. Unhealthy instances are left out, not marked: Envoy
// has ways to use an endpoint that it was told is unhealthy.
func Assignment(cluster string, members []Member, proxyless bool) (*resource.Resource, error) {
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: cluster}
	tiers := translate.GroupBy(members, func(m Member) uint16 { return m.Part.Tier })
	for priority, tier := range tiers {
		for _, locality := range localities(tier, proxyless) {
			locality.Priority = uint32(priority)
			assignment.Endpoints = append(assignment.Endpoints, locality)
		}
	}
	if len(tiers) > 1 {
		// One healthy instance then counts as a whole tier. By default, Envoy spills over below 72%.
		factor := uint32(100 * len(members)) //nolint:gosec // No service has 40 million instances.
		assignment.Policy = &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: wrapperspb.UInt32(factor)}
	}
	return resource.Encode(cluster, assignment, resource.Needs{})
}

// localities gives shares to gRPC as the weights of localities, the only ones that its round robin
// heeds. Envoy gets them as weights of endpoints, since it forgets the health and the connections
// of an endpoint that moves to another locality.
func localities(tier []Member, proxyless bool) (all []*endpointv3.LocalityLbEndpoints) {
	if tier[0].Part.Share == 0 {
		return append(all, locality("", 1, tier))
	}
	parts := translate.GroupBy(tier, func(m Member) string { return m.Part.Name })
	if !proxyless {
		return append(all, locality("", 1, weighByShares(parts)))
	}
	for _, part := range parts {
		all = append(all, locality(part[0].Part.Name, uint32(part[0].Part.Share), part))
	}
	return all
}

// locality always has a name and a weight, which gRPC clients need even where there is only one.
func locality(name string, weight uint32, members []Member) *endpointv3.LocalityLbEndpoints {
	result := &endpointv3.LocalityLbEndpoints{Locality: &corev3.Locality{SubZone: name}, LoadBalancingWeight: wrapperspb.UInt32(weight)}
	result.LbEndpoints = slices.Grow(result.LbEndpoints, len(members))
	step := strideFor(len(members))
	for i := range members {
		member := members[i*step%len(members)]
		endpoint := envoyconf.Endpoint(envoyconf.IPAddress(member.Address))
		endpoint.GetEndpoint().HealthCheckConfig, endpoint.GetEndpoint().Hostname = member.checkConfig(), member.Hostname
		if member.Weight != 1 {
			endpoint.LoadBalancingWeight = wrapperspb.UInt32(member.Weight)
		}
		result.LbEndpoints = append(result.LbEndpoints, endpoint)
	}
	return result
}

// strideFor is the step by which to go through so many members, to meet each once and neighbours
// far apart. Round robin follows the order of the endpoints, so a rack that died as a whole could
// otherwise use up a request's retries. The golden ratio spreads every run of neighbours evenly.
func strideFor(count int) int {
	if count <= translate.ConnectRetries {
		return 1
	}
	stride := int(math.Round(float64(count) / math.Phi))
	for gcd(uint64(stride), uint64(count)) != 1 { //nolint:gosec // Both are positive.
		stride++
	}
	return stride
}

func (m Member) checkConfig() *endpointv3.Endpoint_HealthCheckConfig {
	if m.Unchecked {
		return &endpointv3.Endpoint_HealthCheckConfig{DisableActiveHealthCheck: true}
	}
	if !m.Check.IsValid() {
		return nil
	}
	// Left unset, the Host header would be the cluster's name, which need not be a valid host.
	config := &endpointv3.Endpoint_HealthCheckConfig{}
	if !m.CheckHasHost {
		config.Hostname = m.Check.String()
	}
	if m.Check != m.Address {
		config.Address, config.PortValue = envoyconf.IPAddress(m.Check), uint32(m.Check.Port())
	}
	return config
}
