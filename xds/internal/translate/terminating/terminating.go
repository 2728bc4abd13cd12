// Package terminating plans what a terminating gateway is sent. Such a gateway stands in the mesh for each service that is linked
// to it: it presents that service's leaf, enforces its intentions, and dials its instances outside the mesh.
package terminating

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// Plan plans a gateway, given the linked services that it may stand in for, sorted.
func Plan(gateway *merged.Sidecar, linked []catalog.ServiceName, c translate.Catalog) translate.Plan {
	p := planner{gateway: gateway, catalog: c, trust: c.Authorities().Consul}
	// With no authority there is no leaf to present, and no caller can be told from another.
	if gateway.Identity.Authority != "" {
		for _, name := range linked {
			p.addService(name, c.Shape(name))
		}
	}
	chains := lists.Intern(p.chains)
	for _, bind := range gateway.Gateway.Binds {
		p.Add(resource.Listener, listener{bind, chains})
	}
	return p.Plan
}

// planner collects a gateway's plan.
type planner struct {
	translate.Plan
	gateway *merged.Sidecar
	catalog translate.Catalog
	trust   mesh.Trust
	chains  []chain
}

// Identity returns the identity that a gateway has for a linked service.
func Identity(service catalog.ServiceName) mesh.Identity {
	return mesh.Identity{Authority: mesh.Consul, Service: service}
}

// Callers returns what decides who may call a linked service.
func Callers(terminated *merged.Terminated) merged.Callers {
	if terminated.Refusal != "" {
		return merged.Callers{Listed: true, Refusal: terminated.Refusal}
	}
	return merged.Callers{ByIntentions: true}
}

// addService adds a filter chain and a cluster for a service, and for each of its subsets. They share its leaf and its rules.
func (p *planner) addService(name catalog.ServiceName, shape translate.Shape) {
	terminated, scope := shape.Terminated, translate.Target{Service: name}.Name()
	link := lists.Find(terminated.Links, func(link catalog.Link) bool { return link.Gateway == p.gateway.Service.Name })
	leaf := translate.LeafRef{Secret: translate.LeafSecret + ":service:" + scope, Identity: Identity(name)}
	p.Leaves, p.InMesh = append(p.Leaves, leaf), true
	inbound := sidecar.StandIn(&p.Plan, p.gateway, sidecar.Linked{
		Scope: scope, Identity: leaf.Identity, Callers: Callers(terminated), Protocol: terminated.Protocol,
	}, p.catalog)
	subsets := terminated.Subsets
	if !terminated.Destination {
		subsets = slices.Concat([]string{""}, subsets)
	}
	for _, subset := range subsets {
		target, own := mesh.Target{Service: name, Subset: subset}, inbound
		cluster, steps := p.cluster(target, shape, link)
		own.Name = "linked:" + strings.TrimSuffix(cluster.Name, translate.TerminatedSuffix)
		if cluster.TCP {
			own.TCPCluster = cluster.Name
		} else {
			p.Add(resource.RouteTable, table{own.Name, cluster, lists.Intern(steps)})
		}
		p.Clusters = append(p.Clusters, cluster.WithUpgrades()...)
		p.chains = append(p.chains, chain{own, strings.ToLower(p.trust.SNI(target)), name, subset != "", leaf.Secret})
	}
}

// cluster returns the cluster of some of a linked service's instances, and what its requests are hashed on.
func (p *planner) cluster(target mesh.Target, shape translate.Shape, link catalog.Link) (translate.Cluster, []routing.HashOn) {
	shape.Meshed, shape.Protocol = false, shape.Terminated.Protocol
	isHTTP := translate.IsHTTP(shape.Protocol)
	// A caller of a Destination has itself named the host.
	rewritesHost := isHTTP && !link.KeepsHost && !shape.Terminated.Destination
	cluster := translate.ServiceCluster(translate.Target{Service: target.Service, Subset: target.Subset, Terminated: true, WithHostnames: rewritesHost}, shape)
	resolver, hashes := resolverOf(target.Service, p.catalog.Chain(target.Service))
	cluster.TCP, cluster.HostIsAddress, cluster.Link = !isHTTP, rewritesHost, link.TLS
	cluster.ConnectTimeout = cmp.Or(resolver.ConnectTimeout, p.gateway.Gateway.ConnectTimeout)
	cluster.Balance, cluster.BalanceOptions = resolver.Balance, resolver.BalanceOptions
	return cluster, hashes
}

// resolverOf finds a service's own resolver in its chain, which may be nil, and what that hashes requests on.
func resolverOf(service catalog.ServiceName, chain *mesh.Chain) (resolver mesh.Resolver, hashes []routing.HashOn) {
	if chain == nil || chain.Direct.Target.Service != service {
		return resolver, nil
	}
	isOwn := func(split mesh.Split) bool { return split.Target.Service == service }
	for _, step := range lists.Find(chain.Routes, func(route mesh.Route) bool { return lists.Every(route.To, isOwn) }).Steps {
		if hash, isHash := step.(routing.HashOn); isHash {
			hashes = append(hashes, hash)
		}
	}
	return chain.Direct, hashes
}

// table is the spec of the route table that sends all of a chain's requests to its cluster.
type table struct {
	name    string
	cluster translate.Cluster
	hashes  lists.Interned[routing.HashOn]
}

// Encode builds the route table.
func (t table) Encode(translate.Catalog) (*resource.Resource, error) {
	var steps []routing.Step
	for hash := range t.hashes.All {
		steps = append(steps, hash)
	}
	outcomes, err := routing.Unfold(nil, steps)
	if err != nil {
		return nil, err
	}
	rule := routetable.Rule{Name: "all", Outcomes: outcomes, To: []translate.WeightedCluster{{Cluster: t.cluster, Weight: 1}}}
	return routetable.Table{Name: t.name, Rules: []routetable.Rule{rule}}.Encode()
}
