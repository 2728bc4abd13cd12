// Package meshgateway plans what one of Consul's mesh gateways is sent.
//
// A mesh gateway holds no key. It reads the SNI of a connection, and passes the connection on unopened: to the sidecars of
// a service in its own datacenter, or to the mesh gateways of another.
package meshgateway

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// defaultConnectTimeout leaves time to try another address within a caller's own 5 seconds, which include this hop.
const defaultConnectTimeout = 2 * time.Second

// Mesh is what a gateway leads to.
type Mesh struct {
	// Services are those of its own datacenter, in any order. Subsets gives the names of one's subsets.
	Services []catalog.ServiceName
	Subsets  func(catalog.ServiceName) []string
	// Datacenters are the others that have mesh gateways, in any order.
	Datacenters []string
}

// Plan plans a mesh gateway. Without Consul's authority there are no names to route by, and so it gets nothing.
func Plan(gateway *merged.Gateway, reaches Mesh, c translate.Catalog) (plan translate.Plan) {
	trust := c.Authorities().Consul
	if trust.Domain == "" {
		return plan
	}
	plan.Clusters = serviceClusters(gateway, reaches, c)
	var remote []string
	for _, datacenter := range slices.Sorted(slices.Values(reaches.Datacenters)) {
		name := strings.ToLower(trust.DatacenterSNI(datacenter))
		cluster := passThrough(gateway, translate.Target{Service: catalog.ServiceName{Datacenter: datacenter}, Via: catalog.RemoteGateway, SNI: name})
		// It carries the calls of every service, and so is not held to the share of one.
		cluster.Limits, cluster.Keepalive = catalog.Limits{Connections: math.MaxInt32, PendingRequests: math.MaxInt32}, gateway.Keepalive
		plan.Clusters, remote = append(plan.Clusters, cluster), append(remote, name)
	}
	for _, bind := range gateway.Binds {
		plan.Add(resource.Listener, listener{bind: bind, local: strings.ToLower(trust.DatacenterSNI("")), remote: strings.Join(remote, " ")})
	}
	return plan
}

// serviceClusters returns a cluster for each service of the mesh, and for each of its subsets. Each is named by its SNI, in
// lower case as Envoy reads that.
func serviceClusters(gateway *merged.Gateway, reaches Mesh, c translate.Catalog) (clusters []translate.Cluster) {
	trust, taken := c.Authorities().Consul, map[string]bool{}
	// A service named v1.api must not take the name of subset v1 of api.
	services := slices.SortedFunc(slices.Values(reaches.Services), func(a, b catalog.ServiceName) int {
		return cmp.Or(cmp.Compare(len(a.Name), len(b.Name)), merged.CompareNames(b, a))
	})
	for _, service := range services {
		// A Destination is only for the transparent callers of its own datacenter.
		if shape := c.Shape(service); !shape.Meshed && (shape.Terminated == nil || shape.Terminated.Destination) {
			continue
		}
		resolver := mesh.Resolver{}
		if chain := c.Chain(service); chain != nil && chain.Direct.Target.Service == service {
			resolver = chain.Direct
		}
		for _, subset := range append([]string{""}, reaches.Subsets(service)...) {
			name := strings.ToLower(trust.SNI(mesh.Target{Service: service, Subset: subset}))
			if taken[name] || !translate.IsSNI(name) {
				continue
			}
			taken[name] = true
			cluster := passThrough(gateway, translate.Target{Service: service, Subset: subset, Mesh: true, SNI: name})
			cluster.ConnectTimeout = cmp.Or(resolver.ConnectTimeout, cluster.ConnectTimeout)
			// A hash is of a request, which the gateway does not see.
			if resolver.Balance == routing.LeastRequest || resolver.Balance == routing.Random {
				cluster.Balance, cluster.BalanceOptions = resolver.Balance, resolver.BalanceOptions
			}
			clusters = append(clusters, cluster)
		}
	}
	return clusters
}

// passThrough returns a cluster that adds no TLS. It has no failover, which is the caller's to choose.
func passThrough(gateway *merged.Gateway, target translate.Target) translate.Cluster {
	target.Selection = translate.OwnInstances
	return translate.Cluster{
		Name: target.Name(), Target: target, TCP: true,
		Upstream: routing.Upstream{ConnectTimeout: cmp.Or(gateway.ConnectTimeout, defaultConnectTimeout)},
	}
}
