package survey

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// VirtualUpstreams describes the ways that a service's transparent sidecars have to some others. It leaves out those that cannot
// lead to a wanted target, since a sidecar may have one for each service of the mesh.
func (s *Survey) VirtualUpstreams(service *merged.Service, wanted func(explain.Target) bool) (ways []explain.UpstreamRoute) {
	c, seen := s.catalog(), map[sidecar.Transparent]bool{{}: true}
	for i := range service.Sidecars {
		caller := &service.Sidecars[i]
		transparent := sidecar.TransparentOf(caller, s.reach)
		if seen[transparent] || caller.Refusal != "" {
			continue
		}
		seen[transparent] = true
		for _, upstream := range s.virtualUpstreams(transparent) {
			if c.Chain(upstream.Service) != nil || wanted(explain.Target{Services: []string{upstream.Name.String()}}) {
				ways = append(ways, s.waysTo(upstream, transparent, caller.Identity)...)
			}
		}
	}
	return ways
}

// NamedUpstreams lists the registered services that someone has named as upstreams of a service's transparent sidecars, sorted.
// A wildcard or a default policy lets them call more, and says nothing of what they do call.
func (s *Survey) NamedUpstreams(service *merged.Service) []string {
	named, seen := map[catalog.ServiceName]bool{}, map[sidecar.Transparent]bool{{}: true}
	for i := range service.Sidecars {
		caller := &service.Sidecars[i]
		transparent := sidecar.TransparentOf(caller, s.reach)
		if seen[transparent] || caller.Refusal != "" {
			continue
		}
		seen[transparent] = true
		for _, own := range caller.Transparent.Upstreams {
			named[own.Service] = named[own.Service] || own.Listed
		}
		for destination, allows := range s.bySource[caller.Service.Name] {
			if allows && destination != mesh.Anyone {
				for _, name := range s.Addresses.Addressed(destination) {
					named[name] = true
				}
			}
		}
	}
	maps.DeleteFunc(named, func(name catalog.ServiceName, isNamed bool) bool { return !isNamed || s.Service(name) == nil })
	return lists.Map(slices.SortedFunc(maps.Keys(named), merged.CompareNames), catalog.ServiceName.String)
}

func (s *Survey) reach(caller string) translate.Reach {
	if s.bySource == nil {
		s.bySource = translate.IndexIntentions(s.Mesh)
	}
	return s.bySource.Reach(caller)
}

// virtualUpstreams lists a sidecar's, once for all the sidecars that share them.
func (s *Survey) virtualUpstreams(transparent sidecar.Transparent) []sidecar.VirtualUpstream {
	if s.inferred == nil {
		s.inferred = map[sidecar.Transparent][]sidecar.VirtualUpstream{}
	}
	if _, known := s.inferred[transparent]; !known {
		s.inferred[transparent] = transparent.Upstreams(s.catalog())
	}
	return s.inferred[transparent]
}

// waysTo describes each way that a sidecar has to one upstream.
func (s *Survey) waysTo(upstream sidecar.VirtualUpstream, transparent sidecar.Transparent, caller mesh.Identity) (ways []explain.UpstreamRoute) {
	c, identity := s.catalog(), func(translate.Cluster) mesh.Identity { return caller }
	add := func(via string, route sidecar.UpstreamRoute) {
		way := explain.UpstreamRoute{Upstream: upstream.Upstream, Via: via}
		for _, rule := range route.Rules(c) {
			way.Cases = append(way.Cases, cases(&rule, s.destinations(rule.To, identity))...)
		}
		ways = append(ways, way)
	}
	listed := func(ips []netip.Addr) string { return strings.Join(lists.Map(ips, netip.Addr.String), ", ") }
	if len(upstream.Virtual) > 0 {
		add("virtual IP "+listed(upstream.Virtual), transparent.Route(upstream, c))
	}
	for _, address := range upstream.Destinations {
		add("Destination "+address.String(), transparent.RouteTo(upstream, address))
	}
	if len(upstream.Direct) > 0 {
		to := s.destination(translate.ServiceCluster(translate.Target{Service: upstream.Name}, c.Shape(upstream.Name)), caller)
		via := "direct dialling of " + listed(upstream.Direct)
		ways = append(ways, explain.UpstreamRoute{Upstream: upstream.Upstream, Via: via, Cases: []explain.Case{{To: []explain.Destination{to}}}})
	}
	return ways
}

// callsAsConnect reports whether a service's sidecars reach a linked service through its terminating gateways.
func callsAsConnect(caller *merged.Service) bool {
	return caller.Connect || slices.ContainsFunc(caller.Sidecars, func(s merged.Sidecar) bool { return s.Transparent != nil })
}
