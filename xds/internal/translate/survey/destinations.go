package survey

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/endpoints"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/rbac"
)

// Pools lists the instances of a service's own pool, and then those that it has in each backend.
func (s *Survey) Pools(service *merged.Service) (pools []explain.Pool) {
	add := func(target translate.Target, endpoints []merged.Endpoint) {
		describe := func(endpoint merged.Endpoint) explain.Instance { return explain.InstanceOf(service, endpoint) }
		pool := explain.Pool{Target: s.target(target), Instances: lists.Map(endpoints, describe)}
		if !slices.ContainsFunc(pools, func(other explain.Pool) bool { return translate.DeepEqual(other, pool) }) {
			pools = append(pools, pool)
		}
	}
	add(translate.Target{Service: service.Name, Mesh: service.Meshed}, service.Endpoints)
	for _, backend := range service.Backends {
		target := translate.Target{Fleet: backend.Fleet, Backend: backend.Name}
		target.Service.Namespace = service.Name.Namespace
		add(target, backend.Endpoints)
	}
	return pools
}

// target describes what a cluster leads to, with the services that are behind it.
func (s *Survey) target(target translate.Target) explain.Target {
	described := explain.Target{Name: target.String(), IsBackend: target.IsBackend(), Cluster: target.Name(), Services: []string{}}
	switch {
	case target.IsBackend():
		described.Services = lists.Map(s.Backers(target), func(service *merged.Service) string { return service.Name.String() })
		described.External = slices.ContainsFunc(s.Backers(target), func(service *merged.Service) bool {
			return slices.ContainsFunc(service.Backends, func(b merged.Backend) bool {
				return b.Name == target.Backend && len(b.Endpoints) > 0 && b.Endpoints[0].Independent
			})
		})
	case target.Service.Name == "":
		described.Name = "nowhere"
	default:
		described.Services = append([]string{target.Service.String()}, s.gatewayNames(target)...)
	}
	return described
}

// destinations describes the clusters of a route. identity gives the one under which each is dialled.
func (s *Survey) destinations(
	split []translate.WeightedCluster, identity func(translate.Cluster) mesh.Identity,
) (all []explain.Destination) {
	for _, weighted := range split {
		to := s.destination(weighted.Cluster, identity(weighted.Cluster))
		if len(split) > 1 {
			to.Weight = weighted.Weight
		}
		all = append(all, to)
	}
	return all
}

func (s *Survey) destination(cluster translate.Cluster, caller mesh.Identity) explain.Destination {
	target := cluster.Target
	switch {
	case cluster.Servers != "":
		return s.servers(cluster)
	case target.Via != "" || target.Aggregate != "":
		return s.throughGateways(cluster, caller)
	case cluster.Failover != "":
		return s.failover(cluster, caller)
	}
	return explain.Destination{
		Target: s.target(target), HostIsAddress: cluster.HostIsAddress,
		Instances: func() []explain.Instance {
			return lists.Map(s.candidates(target), func(c candidate) explain.Instance { return c.Instance })
		},
		Admit: func(meets func(routing.Match) bool) explain.Admission {
			candidates := s.candidates(target)
			if len(candidates) == 0 && s.linksOf(target) != nil {
				return rbac.Ruled(false, "it is dialled only through terminating gateways, and none that links it is registered")
			}
			return s.admit(caller, candidates, cluster.ToSidecars, meets)
		},
	}
}

// servers describes a cluster of the operator's servers.
func (s *Survey) servers(cluster translate.Cluster) explain.Destination {
	describe := func(server routing.Server) explain.Instance {
		return explain.Instance{
			Service: cluster.Target.String(), ID: server.Authority, Source: "config", Address: server.String(), Health: catalog.Passing,
			Serving: true, Reason: "address from the configuration, which each gateway resolves and dials for itself",
		}
	}
	return explain.Destination{
		Target: s.target(cluster.Target), HostIsAddress: cluster.HostIsAddress,
		Instances: func() []explain.Instance { return lists.Map(cluster.Servers.List(), describe) },
		Admit: func(meets func(routing.Match) bool) explain.Admission {
			return s.admit(mesh.Identity{}, nil, false, meets)
		},
	}
}

// failover describes a cluster that tries others in order, by the first of those, with the instances of all.
func (s *Survey) failover(cluster translate.Cluster, caller mesh.Identity) explain.Destination {
	planned := lists.Find(s.Planned, func(f gateway.PlannedFleet) bool { return f.Name == cluster.Target.Fleet })
	members := lists.Map(strings.Fields(cluster.Failover), func(name string) explain.Destination {
		return s.destination(lists.Find(planned.Plan.Clusters, func(c translate.Cluster) bool { return c.Name == name }), caller)
	})
	whole := members[0]
	if cluster.ByAttempt {
		return whole // That of the first attempt has all the instances.
	}
	whole.Instances = func() (all []explain.Instance) {
		for _, member := range members {
			standby := slices.ContainsFunc(all, func(instance explain.Instance) bool { return instance.Serving })
			for _, instance := range member.Instances() {
				instance.Standby = instance.Standby || standby && instance.Serving
				all = append(all, instance)
			}
		}
		return all
	}
	return whole
}

// candidate is an instance that is in a cluster, or that someone might expect there.
type candidate struct {
	explain.Instance
	of            *merged.Service
	unenforceable bool
	// ofGateway marks a terminating gateway, which stands in for the service.
	ofGateway bool
}

// candidates lists the instances that might be in a cluster. It takes who is in it from the functions that build it, and only
// adds the reasons.
func (s *Survey) candidates(target translate.Target) (all []candidate) {
	if target.IsBackend() {
		services := s.Backers(target)
		members := tiersOf(endpoints.BackendMembers(target, services))
		for _, service := range services {
			for _, backend := range service.Backends {
				if backend.Fleet == target.Fleet && backend.Name == target.Backend {
					all = append(all, members.candidates(target, service, backend.Endpoints)...)
				}
			}
		}
		return all
	}
	members := tiersOf(endpoints.FailoverMembers(target, s.Traffic.Failovers, s.Service))
	parts := []mesh.Target{{Service: target.Service, Subset: target.Subset}}
	if !target.Canary && (target.Mesh || target.PlainFailover) && target.Selection == translate.WithFailovers {
		parts = append(parts, s.Traffic.Failovers(parts[0])...)
	}
	for _, part := range parts {
		if service := endpoints.AsDialled(target, s.Service)(part.Service); service != nil {
			target.Subset = part.Subset
			all = append(all, members.candidates(target, service, service.Endpoints)...)
		}
	}
	s.markDeadEnds(target, all)
	s.markWithheld(all)
	return all
}

// excludes says why an instance is not in a target's cluster, or returns "" if it may be.
func excludes(t translate.Target, service *merged.Service, e merged.Endpoint) string {
	switch {
	case t.IsBackend():
		return ""
	case t.Mesh && !service.Meshed:
		return "it has no inbound sidecar, and this way leads only through the mesh"
	case !t.Mesh && service.Meshed:
		return "it is in the mesh, and this way does not lead through it"
	case t.Canary && !e.Canary:
		return "it is no canary, and the route is for those"
	case !t.Canary && !e.InMainPool():
		return "it is a canary, for its own routes only"
	case t.Subset != "" && !slices.Contains(e.Subsets, t.Subset):
		return fmt.Sprintf("it is not in subset %q", t.Subset)
	}
	return ""
}

// memberTiers has the tier of each member of a cluster that no instance has been found for yet.
type memberTiers struct {
	tiers map[netip.AddrPort]uint16
	best  uint16
}

func tiersOf(members []endpoints.Member) memberTiers {
	r := memberTiers{tiers: make(map[netip.AddrPort]uint16, len(members)), best: math.MaxUint16}
	for _, member := range members {
		r.tiers[member.Address], r.best = member.Part.Tier, min(r.best, member.Part.Tier)
	}
	return r
}

// candidates describes some instances of a service, and takes those that are members out of the set.
func (r memberTiers) candidates(target translate.Target, service *merged.Service, endpoints []merged.Endpoint) (all []candidate) {
	for _, endpoint := range endpoints {
		instance, excluded := explain.InstanceOf(service, endpoint), excludes(target, service, endpoint)
		if instance.Serving {
			instance.Serving, instance.Standby = false, false
			for _, address := range endpoint.Dial {
				if tier, found := r.tiers[address]; found && excluded == "" {
					instance.Serving, instance.Standby = true, tier > r.best
					delete(r.tiers, address)
				}
			}
			if !instance.Serving {
				instance.Dialled, instance.Reason = nil, cmp.Or(excluded, "its address is in the pool already")
			}
		}
		all = append(all, candidate{instance, service, endpoint.Unenforceable, endpoint.StandsIn})
	}
	return all
}

// admit says whether a destination's instances let a caller in. It asks those that get traffic or, where none does, those that
// might.
func (s *Survey) admit(caller mesh.Identity, candidates []candidate, meshed bool, meets func(routing.Match) bool) explain.Admission {
	if serving := lists.Filter(candidates, func(c candidate) bool { return c.Serving && !c.Standby }); len(serving) > 0 {
		candidates = serving
	}
	switch {
	case len(candidates) > 0 && lists.Every(candidates, func(c candidate) bool { return c.unenforceable }):
		return rbac.Ruled(false, "%s", merged.Unenforceable)
	case !meshed:
		return explain.Admission{Ruling: explain.Ruling{Allowed: true, Rule: "it has no inbound sidecar, so nothing checks its callers"}}
	case s.Mesh.Plaintext:
		return rbac.Ruled(true, "--mesh plaintext turns off every rule on callers")
	case s.Mesh.Trust(caller.Authority).Domain == "":
		return rbac.Ruled(false, "the caller needs a certificate, and there is no authority to sign one")
	}
	var admissions []explain.Admission
	for _, rules := range inboundRules(candidates) {
		admissions = append(admissions, rules.Explain(caller, s.catalog(), s.Mesh, meets))
	}
	switch {
	case len(admissions) > 0:
		return explain.Strictest(admissions)
	case slices.ContainsFunc(candidates, func(c candidate) bool { return c.Serving }):
		return rbac.Ruled(true, "its instances check callers themselves, being Connect-native or in another datacenter")
	}
	return rbac.Ruled(false, "it is dialled only through inbound sidecars, and has none")
}

// inboundRules lists the distinct rules of the sidecars in front of some instances.
func inboundRules(candidates []candidate) (all []rbac.Inbound) {
	type key struct{ node, id string }
	wanted := map[*merged.Service]map[key]bool{}
	var services []*merged.Service
	for _, c := range candidates {
		if wanted[c.of] == nil {
			wanted[c.of], services = map[key]bool{}, append(services, c.of)
		}
		wanted[c.of][key{c.Node, c.ID}] = true
		if c.ofGateway {
			all = lists.AppendNew(all, linkRules(c.of))
		}
	}
	for _, service := range services {
		for _, sidecar := range service.Sidecars {
			if in := sidecar.Inbound; in != nil && wanted[service][key{sidecar.Node, sidecar.InstanceID}] {
				all = lists.AppendNew(all, rbac.NewInbound(sidecar.Identity, in.Callers, translate.IsHTTP(in.Protocol)))
			}
		}
	}
	return all
}
