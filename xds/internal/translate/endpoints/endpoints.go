// Package endpoints works out which instances serve a cluster, and encodes them for EDS.
package endpoints

import (
	"math"
	"slices"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Assignment builds a cluster's endpoints. Unhealthy instances are left out, not marked: Envoy
// has ways to use an endpoint that it was told is unhealthy.
func Assignment(cluster string, members []Member, proxyless bool) (*resource.Resource, error) {
	tiers := translate.GroupBy(members, func(m Member) uint16 { return m.Part.Tier })
	if proxyless {
		return encode(cluster, tiers, true, nil)
	}
	tiers = lists.Map(tiers, weighTier)
	anywhere, err := encode(cluster, tiers, false, nil)
	if err != nil {
		return nil, err
	}
	anywhere.ByPlace = formsByPlace(anywhere, tiers)
	return anywhere, nil
}

// encode builds an assignment with one priority for each tier. Without a policy, a tier gets traffic only when all before it have failed.
func encode(cluster string, tiers [][]Member, proxyless bool, policy *endpointv3.ClusterLoadAssignment_Policy) (*resource.Resource, error) {
	assignment, count := &endpointv3.ClusterLoadAssignment{ClusterName: cluster, Policy: policy}, 0
	for priority, tier := range tiers {
		count += len(tier)
		for _, locality := range localities(tier, proxyless) {
			locality.Priority = uint32(priority)
			assignment.Endpoints = append(assignment.Endpoints, locality)
		}
	}
	if policy == nil && (len(tiers) > 1 || count > 1 && tiers[0][0].InAggregate) {
		// One healthy instance then counts as a whole tier. By default, Envoy spills over below 72%.
		factor := uint32(100 * count)
		assignment.Policy = &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: wrapperspb.UInt32(factor)}
	}
	return resource.Encode(cluster, assignment, resource.Needs{})
}

// localities returns the localities of one tier. gRPC gets shares as the weights of localities, the only ones that its round
// robin heeds. Envoy's tiers come with them as weights of endpoints, since it forgets the health and the connections of an endpoint
// that moves to another locality.
func localities(tier []Member, proxyless bool) (all []*endpointv3.LocalityLbEndpoints) {
	switch {
	case proxyless && slices.ContainsFunc(tier, Member.hasCanaryShare):
		return localitiesByShare(weighTier(tier))
	case !proxyless || tier[0].Part.Share == 0:
		return append(all, locality(tier[0].Generation, 1, tier))
	}
	for _, part := range translate.GroupBy(tier, func(m Member) string { return m.Part.Name }) {
		all = append(all, locality(part[0].Part.Name, uint32(part[0].Part.Share), part))
	}
	return all
}

// locality builds one locality. It always has a name and a weight, which gRPC clients need even where there is only one.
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

// strideFor returns the step by which to go through so many members, to meet each once and neighbours far apart. Round robin
// follows the order of the endpoints, so a rack that died as a whole could otherwise use up a request's retries. The golden ratio
// spreads every run of neighbours evenly.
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

// checkConfig returns where and whether a member is checked, or nil if that is as its cluster says.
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

// weightBudget is the most that weights add up to. It leaves room for rounding up below 2^32, which a locality's weights must not
// reach.
const weightBudget = 1 << 31

// weighByShares rescales the weights in place, so that each part's add up to its share of the whole
// and keep their proportions. The result is exact unless that would exceed the budget.
func weighByShares(parts [][]Member) []Member {
	return weighGroups(parts, lists.Map(parts, func(part []Member) uint16 { return part[0].Part.Share }))
}

// weighGroups is weighByShares for any groups of members, with one share for each.
func weighGroups(parts [][]Member, shares []uint16) []Member {
	var whole uint64
	totals := make([]uint64, len(parts))
	for i, part := range parts {
		whole += uint64(shares[i])
		for _, member := range part {
			totals[i] += uint64(member.Weight)
		}
	}
	// unit is the weight that one point of share is worth: a multiple of every total, if it fits.
	unit, limit := uint64(1), weightBudget/whole
	for _, total := range totals {
		factor := total / gcd(unit, total)
		if factor > limit/unit {
			unit = limit
			break
		}
		unit *= factor
	}
	var divisor uint64
	for i, part := range parts {
		for j, member := range part {
			weight := max(1, (uint64(shares[i])*unit*uint64(member.Weight)+totals[i]/2)/totals[i])
			part[j].Weight, divisor = uint32(weight), gcd(divisor, weight) //nolint:gosec // It is within the budget.
		}
	}
	all := slices.Concat(parts...)
	for i := range all {
		all[i].Weight /= uint32(divisor)
	}
	return all
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// weighByFractions turns the fractions of traffic that members ask for into weights. Those that ask for none get equal parts of
// what the others leave, or the least weight if that is nothing.
func weighByFractions(members []Member, fractions []float64) {
	const whole = 100_000
	var fixed, unfixed float64
	for _, fraction := range fractions {
		if fraction > 0 {
			fixed += min(fraction, whole)
		} else {
			unfixed++
		}
	}
	if fixed == 0 {
		return
	}
	for i, fraction := range fractions {
		share := min(fraction, whole) / max(fixed, 1)
		if !(fraction > 0) {
			share = max(1-fixed, 0) / unfixed
		}
		members[i].Weight = uint32(max(1, math.Round(share*whole)))
	}
}
