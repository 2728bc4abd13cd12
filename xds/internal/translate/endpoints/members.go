package endpoints

import (
	"cmp"
	"net/netip"
	"slices"
	"unique"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
)

// BackendMembers lists who serves a backend, by address, given the services that have a part in it.
func BackendMembers(target translate.Target, services []*merged.Service) (members []Member) {
	var fractions []float64
	seen := map[netip.AddrPort]bool{}
	for _, service := range services {
		for _, backend := range service.Backends {
			if backend.Fleet != target.Fleet || backend.Name != target.Backend {
				continue
			}
			census := takeCensus(target, backend.Endpoints)
			for _, endpoint := range backend.Endpoints {
				at := census.position(&endpoint)
				// A pool's shares say nothing of the instances of another service.
				if len(services) > 1 {
					endpoint.Part = merged.Part{}
				}
				// The cluster may have the check of another service, from which this one is then exempt.
				for _, member := range appendMembers(nil, endpoint, at, true, translate.Target{WithHostnames: true}) {
					if !seen[member.Address] {
						seen[member.Address], member.CheckHasHost = true, backend.Upstream.Check.Host != ""
						members, fractions = append(members, member), append(fractions, endpoint.Fraction)
					}
				}
			}
		}
	}
	weighByFractions(members, fractions)
	return sortMembers(demoteUnseen(demoteIdle(members)))
}

// FailoverMembers lists who serves a target, by address. Those who serve its failover targets are in later tiers.
func FailoverMembers(
	target translate.Target, failovers func(mesh.Target) []mesh.Target, service func(catalog.ServiceName) *merged.Service,
) []Member {
	service = AsDialled(target, service)
	own := service(target.Service)
	members := membersOf(target, own)
	if target.Canary || !target.Mesh && !target.PlainFailover || target.Selection != translate.WithFailovers {
		return selectOwn(members, target.Selection)
	}
	var nextTier uint16
	seen := map[netip.AddrPort]bool{}
	for _, member := range members {
		seen[member.Address], nextTier = true, max(nextTier, member.Part.Tier+1)
	}
	for _, failover := range failovers(mesh.Target{Service: target.Service, Subset: target.Subset}) {
		firstTier := nextTier
		target.Subset = failover.Subset
		for _, member := range membersOf(target, service(failover.Service)) {
			if !seen[member.Address] {
				member.Part.Tier += firstTier
				member.Unchecked = own != nil && own.Check.Type != "" && !member.Check.IsValid()
				seen[member.Address], nextTier = true, max(nextTier, member.Part.Tier+1)
				members = append(members, member)
			}
		}
	}
	return sortMembers(demoteUnseen(members))
}

// Member is an address that gets traffic from a cluster.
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
	// CanaryPercent is set on the canaries that have an exact share between them.
	CanaryPercent merged.Percent
	// position is set only where local members are preferred.
	position unique.Handle[position]
	// InAggregate says that its cluster may have others behind it, which must get nothing while it is healthy.
	InAggregate bool
	// Generation is set on a mesh gateway, and changes with what is behind it. As the name of its locality, that has Envoy
	// finish with its connections and open new ones. It would otherwise keep those that lead to what has gone.
	Generation string
}

// membersOf lists who serves a target, by address. The service may be nil.
func membersOf(target translate.Target, service *merged.Service) (members []Member) {
	if service == nil || service.Meshed != target.Mesh {
		return nil
	}
	members = slices.Grow(members, len(service.Endpoints))
	census := takeCensus(target, service.Endpoints)
	for _, endpoint := range service.Endpoints {
		if !isInPool(target, &endpoint) {
			continue
		}
		at := census.position(&endpoint)
		// Shares and failover divide the service's own traffic, not that of a canary's routes.
		if target.Canary {
			endpoint.Part, endpoint.CanaryPercent = merged.Part{}, merged.Percent{}
		}
		members = appendMembers(members, endpoint, at, service.Check.Type != "", target)
	}
	return sortMembers(demoteIdle(members))
}

// isInPool reports whether a target has one of its service's instances, whenever that serves.
func isInPool(target translate.Target, e *merged.Endpoint) bool {
	return (e.Canary == target.Canary || e.Shares) && (target.Subset == "" || slices.Contains(e.Subsets, target.Subset))
}

// appendMembers appends one member for each address at which an instance is dialled. clusterChecks says that the cluster has a
// health check, from which an instance that has none of its own is then exempt.
func appendMembers(members []Member, endpoint merged.Endpoint, at unique.Handle[position], clusterChecks bool, target translate.Target) []Member {
	for _, address := range endpoint.Dial {
		member := Member{Address: address, Weight: endpoint.Weight, Part: endpoint.Part, Unseen: endpoint.Unseen != ""}
		member.CanaryPercent, member.position = endpoint.CanaryPercent, at
		member.Unchecked = clusterChecks && endpoint.Check.Port == 0
		if endpoint.Check.Port != 0 {
			member.Check = netip.AddrPortFrom(cmp.Or(endpoint.CheckIP, address.Addr()), endpoint.Check.Port)
		}
		if target.WithHostnames {
			member.Hostname = hostHeader(target, endpoint.Address)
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
