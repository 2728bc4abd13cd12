package meshgateway

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate"
)

// Problems lists the mesh gateways that a service's upstreams need and lack, or why it cannot work if it is one itself.
// hasGateways reports whether any is registered in a datacenter, for which "" means the local one.
func Problems(service *merged.Service, c translate.Catalog, hasGateways func(datacenter string) bool) (problems []catalog.Problem) {
	report := func(cause, fix string) {
		problem.AddOnce(&problems, problem.Error(problem.Service(service.Name), service.Source, cause, fix))
	}
	if service.Gateway == catalog.MeshGateway && len(service.Sidecars) > 0 && c.Authorities().Consul.Domain == "" {
		report("it is a mesh gateway, and Consul's certificate authority is not in use",
			"turn Connect on in Consul, and leave mTLS on; until then it opens no port")
	}
	for _, upstream := range upstreamsOf(service) {
		for _, part := range partsOf(upstream, c) {
			if lack := lackOf(part, c, hasGateways); lack != "" {
				report(fmt.Sprintf("its upstream %s leads to %s in mode %s, and %s", upstream.Service, part.Service, part.Via, lack),
					"run a mesh gateway in each datacenter, where Muster's token must be able to read it, or set the mode to none if the "+
						"networks reach each other; until then that target gets no traffic")
			}
		}
	}
	return problems
}

// AddressProblems lists what is wrong with the addresses of other datacenters' instances, where those may be dialled from here:
// a service's own if its datacenter has no mesh gateway, and those that its upstreams lead to without one, or its routes if it is exposed.
func AddressProblems(
	service *merged.Service, exposed bool, c translate.Catalog, hasGateways func(datacenter string) bool, lookup func(catalog.ServiceName) *merged.Service,
) (problems []catalog.Problem) {
	var parts []translate.PathPart
	if datacenter := service.Name.Datacenter; datacenter != "" && !hasGateways(datacenter) {
		parts = append(parts, translate.PathPart{Target: mesh.Target{Service: service.Name}})
	}
	for _, upstream := range upstreamsOf(service) {
		parts = append(parts, partsOf(upstream, c)...)
	}
	if exposed {
		route := merged.Upstream{Service: service.Name}
		if !service.Meshed {
			route.MeshGateway = catalog.NoGateway
		}
		parts = append(parts, partsOf(route, c)...)
	}
	for _, part := range parts {
		if part.Via != "" || part.Service.Datacenter == "" {
			continue
		}
		for _, e := range cmp.Or(lookup(part.Service), &merged.Service{}).Endpoints {
			if part.Subset == "" || slices.Contains(e.Subsets, part.Subset) {
				problems = append(problems, e.AddressProblems...)
			}
		}
	}
	slices.SortFunc(problems, problem.Compare)
	return slices.Compact(problems)
}

// upstreamsOf lists the distinct upstreams of a service's sidecars.
func upstreamsOf(service *merged.Service) (upstreams []merged.Upstream) {
	seen := map[merged.Upstream]bool{}
	for i := range service.Sidecars {
		for _, upstream := range service.Sidecars[i].Upstreams {
			if !seen[upstream] {
				seen[upstream], upstreams = true, append(upstreams, upstream)
			}
		}
	}
	return upstreams
}

// partsOf lists every target that an upstream may lead to.
func partsOf(upstream merged.Upstream, c translate.Catalog) []translate.PathPart {
	chain := c.Chain(upstream.Service)
	if chain == nil {
		return c.Path(mesh.Target{Service: upstream.Service}, upstream.MeshGateway)
	}
	parts := c.Path(chain.Direct.Target, upstream.MeshGateway)
	for _, route := range chain.Routes {
		for _, split := range route.To {
			parts = append(parts, c.Path(split.Target, upstream.MeshGateway)...)
		}
	}
	return parts
}

// lackOf says what the way to a target lacks, or returns "".
func lackOf(part translate.PathPart, c translate.Catalog, hasGateways func(datacenter string) bool) string {
	switch {
	case part.Via == "":
		return ""
	case c.Authorities().Plaintext:
		return "a mesh gateway routes by TLS, which --mesh plaintext turns off"
	case part.Via == catalog.LocalGateway && !hasGateways(""):
		return "no mesh gateway is registered in this datacenter"
	case !hasGateways(part.Service.Datacenter):
		return "no mesh gateway is known in datacenter " + part.Service.Datacenter
	}
	return ""
}
