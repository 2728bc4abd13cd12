package sidecar

import (
	"cmp"

	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// ConsulStatNames returns what Consul calls the statistics of a sidecar's own cluster and of its listeners, by what Muster does.
func ConsulStatNames(sidecar *merged.Sidecar, transparent Transparent, c translate.Catalog) map[string]string {
	names := map[string]string{appCluster: consulAppCluster}
	if sidecar.Inbound != nil {
		names[filterchain.StatPrefix(inboundName(sidecar.Inbound))] = "public_listener"
	}
	add := func(route UpstreamRoute) {
		service := route.Upstream.Service
		names[filterchain.StatPrefix(route.name())] = "upstream." + service.Name + ".default.default." + cmp.Or(service.Datacenter, c.Authorities().Consul.Datacenter)
	}
	for _, upstream := range sidecar.Upstreams {
		add(UpstreamRoute{Upstream: upstream})
	}
	if sidecar.Transparent != nil {
		for _, upstream := range transparent.Upstreams(c) {
			add(transparent.Route(upstream, c))
		}
	}
	return names
}
