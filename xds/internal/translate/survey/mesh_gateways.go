package survey

import (
	"cmp"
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
)

// throughGateways describes a cluster that leads through mesh gateways, or an aggregate of which some part may. Its instances
// are those of the services, with the gateways as what is dialled.
func (s *Survey) throughGateways(cluster translate.Cluster, caller mesh.Identity) explain.Destination {
	walk := func() (all []candidate, crossings []explain.Crossing) {
		for _, part := range s.partsOf(cluster) {
			standby := slices.ContainsFunc(all, func(c candidate) bool { return c.Serving })
			found := s.candidates(part)
			if part.Via != "" {
				crossing := s.crossing(part)
				crossing.Standby = standby
				found, crossings = s.behindGateways(part, found, crossing.Obstacle), append(crossings, crossing)
			}
			for _, c := range found {
				c.Standby = c.Serving && (c.Standby || standby)
				all = append(all, c)
			}
		}
		return all, crossings
	}
	return explain.Destination{
		Target: s.target(cluster.Target), HostIsAddress: cluster.HostIsAddress,
		Instances: func() []explain.Instance {
			all, _ := walk()
			return lists.Map(all, func(c candidate) explain.Instance { return c.Instance })
		},
		Crossings: func() []explain.Crossing {
			_, crossings := walk()
			return crossings
		},
		Admit: func(meets func(routing.Match) bool) explain.Admission {
			all, _ := walk()
			// A gateway that is down is no rule on callers.
			if !slices.ContainsFunc(all, func(c candidate) bool { return c.Serving }) {
				all = lists.FlatMap(s.partsOf(cluster), s.candidates)
			}
			return s.admit(caller, all, true, meets)
		},
	}
}

// partsOf lists the targets that a cluster tries, in order. Of the two that an aggregate has for its first, it keeps the one
// that the instances are in.
func (s *Survey) partsOf(cluster translate.Cluster) []translate.Target {
	if cluster.Target.Aggregate == "" {
		return []translate.Target{cluster.Target}
	}
	parts := lists.Map(s.catalog().Parts(cluster), func(part translate.Cluster) translate.Target { return part.Target })
	last := len(parts) - 1
	switch {
	case parts[last].Selection != translate.IfAllUnseen:
		return parts
	case len(endpoints.FailoverMembers(parts[last], s.Traffic.Failovers, s.Service)) > 0:
		return parts[1:]
	}
	return parts[:last]
}

// crossing describes the mesh gateways on the way to a target.
func (s *Survey) crossing(target translate.Target) explain.Crossing {
	crossing := explain.Crossing{To: target.String(), Mode: target.Via, Gateways: []explain.Instance{}}
	datacenters := []string{target.Service.Datacenter}
	if target.Via == catalog.LocalGateway {
		datacenters = []string{"", target.Service.Datacenter}
	}
	for i, datacenter := range datacenters {
		var gateways []explain.Instance
		for _, service := range s.MeshGateways(datacenter) {
			gateways = append(gateways, lists.Map(service.Endpoints, func(e merged.Endpoint) explain.Instance { return explain.InstanceOf(service, e) })...)
		}
		crossing.Gateways = append(crossing.Gateways, gateways...)
		// The local gateways may be Consul's, and know remote ones that this server does not.
		if slices.ContainsFunc(gateways, func(g explain.Instance) bool { return g.Serving }) || i > 0 && len(gateways) == 0 {
			continue
		}
		obstacle := "no mesh gateway of " + cmp.Or(datacenter, "this datacenter") + " gets traffic"
		if len(gateways) == 0 {
			obstacle = "no mesh gateway is known in " + cmp.Or(datacenter, "this datacenter")
		}
		crossing.Obstacle = cmp.Or(crossing.Obstacle, obstacle)
	}
	return crossing
}

// behindGateways turns the verdicts on a target's instances into those for a caller that dials their gateways.
func (s *Survey) behindGateways(target translate.Target, instances []candidate, obstacle string) []candidate {
	service := s.Service(target.Service)
	healthy := endpoints.HealthyBehindGateways(target, service)
	dialled := lists.Map(endpoints.GatewayMembers(target, service, s.MeshGateways), func(m endpoints.Member) string { return m.Address.String() })
	for i := range instances {
		c := &instances[i]
		switch {
		case !slices.ContainsFunc(healthy, func(e merged.Endpoint) bool { return e.ID == c.ID && e.Node == c.Node }):
		case len(dialled) == 0:
			c.Serving, c.Standby, c.Dialled, c.Reason = false, false, nil, obstacle
		default:
			c.Serving, c.BehindGateways, c.Dialled, c.Reason = true, true, dialled, "through a mesh gateway at "+strings.Join(dialled, " or ")
		}
	}
	return instances
}
