package translate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// Intentions are those of Consul's intentions that bear on one destination.
type Intentions struct {
	Known bool
	// Rules are by precedence. Only the last can be for anyone.
	Rules   []mesh.Intention
	Default mesh.Policy
}

// IntentionsFor returns the intentions of a destination.
func IntentionsFor(destination string, state mesh.State) Intentions {
	result := Intentions{Default: state.DefaultPolicy()}
	if state.Access == nil || !state.Access.Known {
		return result
	}
	result.Known = true
	for _, list := range [][]mesh.Intention{state.Access.Intentions[strings.ToLower(destination)], state.Access.Intentions[mesh.Anyone]} {
		for _, intention := range list {
			sameSource := func(earlier mesh.Intention) bool { return earlier.Source == intention.Source }
			if intention.Source != mesh.Anyone && !slices.ContainsFunc(result.Rules, sameSource) {
				result.Rules = append(result.Rules, intention)
			}
		}
		if i := slices.IndexFunc(list, func(intention mesh.Intention) bool { return intention.Source == mesh.Anyone }); i >= 0 {
			result.Rules = append(result.Rules, list[i])
			break
		}
	}
	return result
}

// Catalog is what a planner may ask about services and the mesh. The cache records each call, so a plan is made again only when
// an answer changes. Ask for seniority only where two services clash.
type Catalog struct {
	Shape       func(catalog.ServiceName) Shape
	Seniority   func(catalog.ServiceName) merged.Seniority
	Fleets      func() []*fleet.Fleet
	Authorities func() Authorities
	Intentions  func(destination string) Intentions
	Traffic
}

// Traffic is what planning asks about Consul's traffic rules.
type Traffic struct {
	// Chain and Ingress give nil where there is none.
	Chain     func(catalog.ServiceName) *mesh.Chain
	Failovers func(mesh.Target) []mesh.Target
	Ingress   func(fleet string) *mesh.Ingress
}

// DirectChain returns the discovery chain of a service that has no traffic rules.
func DirectChain(service catalog.ServiceName) *mesh.Chain {
	return &mesh.Chain{Direct: mesh.Resolver{Target: mesh.Target{Service: service}}}
}

// TargetShape returns the shape of a target together with its failover targets. The first that is registered says whether the
// mesh is used, and all say who may answer.
func (c Catalog) TargetShape(target mesh.Target) (whole Shape) {
	if target == (mesh.Target{}) {
		return whole
	}
	for i, part := range slices.Concat([]mesh.Target{target}, c.Failovers(target)) {
		shape := c.Shape(part.Service)
		if i == 0 {
			whole.Check = shape.Check
		}
		// Of another datacenter, only what is in the mesh is followed.
		whole.Meshed = whole.Meshed || !whole.Exists && (shape.Meshed || part.Service.Datacenter != "")
		whole.Exists, whole.Protocol = whole.Exists || shape.Exists, cmp.Or(whole.Protocol, shape.Protocol)
		// A service that is not registered is expected to turn up in Consul, so that its cluster then stays as it is.
		if len(shape.Identities) == 0 && !shape.Exists {
			shape.Identities = []mesh.Identity{{Authority: mesh.Consul, Service: part.Service}}
		}
		whole.Identities = JoinPeers(whole.Identities, shape.Identities)
	}
	return whole
}

// ResolvedCluster returns the cluster of a resolver, without its TLS. The resolver fills in the settings that the caller's own
// leave open.
func (c Catalog) ResolvedCluster(resolver mesh.Resolver, shape Shape, own routing.Upstream) Cluster {
	target := Target{Service: resolver.Target.Service, Subset: resolver.Target.Subset}
	target.PlainFailover = !shape.Meshed && len(c.Failovers(resolver.Target)) > 0
	cluster := ServiceCluster(target, shape)
	own.Protocol, own.Check = cmp.Or(own.Protocol, cluster.Protocol), cmp.Or(own.Check, cluster.Check)
	own.ConnectTimeout, own.Balance = cmp.Or(own.ConnectTimeout, resolver.ConnectTimeout), cmp.Or(own.Balance, resolver.Balance)
	cluster.Upstream, cluster.BalanceOptions = own, resolver.BalanceOptions
	return cluster
}

// ChainShape returns the shape of all that an upstream leads to: it exists, or is meshed, if any part is.
func (c Catalog) ChainShape(service catalog.ServiceName) Shape {
	chain := c.Chain(service)
	if chain == nil {
		return c.Shape(service)
	}
	whole := c.TargetShape(chain.Direct.Target)
	for _, route := range chain.Routes {
		for _, split := range route.To {
			part := c.TargetShape(split.Target)
			whole.Exists, whole.Meshed = whole.Exists || part.Exists, whole.Meshed || part.Meshed
		}
	}
	return whole
}

// Shape is what callers need to know of a service. Instances coming and going do not change it.
type Shape struct {
	Exists     bool
	Protocol   catalog.Protocol
	Meshed     bool
	Check      routing.Check
	Identities []mesh.Identity
	Displaced  []mesh.Identity
}

// ShapeOf returns the shape of a service. A nil service is one that is not registered.
func ShapeOf(service *merged.Service) Shape {
	if service == nil {
		return Shape{}
	}
	return Shape{
		Exists: !service.Departed, Protocol: service.Protocol, Meshed: service.Meshed, Check: service.Check, Identities: service.Identities,
		Displaced: service.Displaced,
	}
}
