// Package translate turns the merged catalog into Envoy messages, with pure functions.
//
// It works in two steps. A planner says what one proxy needs, as a [Plan] of small specs. Each spec then encodes itself, so
// proxies with equal specs share the bytes.
//
// This package has what all planners share: the plan, their view of the catalog, clusters and secrets. Below it, sidecar,
// gateway and proxyless are the planners, one for each kind of proxy. They build on endpoints, routetable, filterchain
// and rbac. Package survey reads their plans for muster explain.
package translate

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// Plan is everything that one proxy is sent, but for endpoints.
type Plan struct {
	Clusters []Cluster
	// Specs are the listeners, route tables and filter configurations, by type.
	Specs [resource.TypeCount][]Spec
	// InMesh says that the proxy needs the mesh's roots, and Leaves which leaf certificates.
	InMesh bool
	Leaves []LeafRef
	// InboundSecrets says that the proxy also needs those under the names that an inbound listener uses.
	InboundSecrets bool
}

// Spec describes one resource. It must be comparable: proxies with equal specs share one encoding,
// which is made again only when something that Encode read from the catalog changes.
type Spec interface {
	Encode(Catalog) (*resource.Resource, error)
}

// ChainSpec describes a filter chain that many listeners have. It must be comparable, and depends on nothing else.
type ChainSpec interface {
	BuildChain() BuiltChain
}

// BuiltChain is a filter chain with what it needs, or else why it cannot be built. Listeners share it, and must not change it.
type BuiltChain struct {
	*listenerv3.FilterChain
	Needs resource.Needs
	Err   error
}

// Add appends a spec for a resource of the given type.
func (p *Plan) Add(t resource.Type, spec Spec) { p.Specs[t] = append(p.Specs[t], spec) }

// EncodeFilter builds the configuration of a filter that a listener takes by ECDS.
func EncodeFilter(name string, config envoyconf.Message) (*resource.Resource, error) {
	packed, err := envoyconf.Pack(config)
	if err != nil {
		return nil, err
	}
	return resource.Encode(name, &corev3.TypedExtensionConfig{Name: name, TypedConfig: packed}, resource.Needs{})
}

// Intentions are those of Consul's intentions that bear on one destination.
type Intentions struct {
	Known bool
	// Rules are by precedence. Only the last can be for anyone.
	Rules   []mesh.Intention
	Default mesh.Policy
	// Providers are those of JWTs that the rules name. One that is not known is nil.
	Providers map[string]*mesh.JWTProvider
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
	result.Providers = providersOf(result.Rules, cmp.Or(state.Traffic, &mesh.Traffic{}).JWTProviders)
	return result
}

func providersOf(intentions []mesh.Intention, known map[string]*mesh.JWTProvider) (named map[string]*mesh.JWTProvider) {
	for _, intention := range intentions {
		rules := slices.Clip(intention.Tokens)
		for _, permission := range intention.Permissions {
			rules = append(rules, permission.Tokens...)
		}
		for _, rule := range rules {
			if named == nil {
				named = map[string]*mesh.JWTProvider{}
			}
			named[rule.Provider] = known[rule.Provider]
		}
	}
	return named
}

// Catalog is what a planner may ask about services and the mesh. The cache records each call, so a plan is made again only when
// an answer changes. Ask for seniority only where two services clash.
type Catalog struct {
	Shape       func(catalog.ServiceName) Shape
	Seniority   func(catalog.ServiceName) merged.Seniority
	Fleets      func() []*fleet.Fleet
	Authorities func() Authorities
	Intentions  func(destination string) Intentions
	// FilterChain builds one once for all the listeners that have it. Only a spec's Encode may ask.
	FilterChain func(ChainSpec) *BuiltChain
	Traffic
	Addresses
}

// Traffic is what planning asks about Consul's traffic rules.
type Traffic struct {
	// Chain and Ingress give nil where there is none.
	Chain     func(catalog.ServiceName) *mesh.Chain
	Failovers func(mesh.Target) []mesh.Target
	// GatewayMode looks up [mesh.Traffic.GatewayModes].
	GatewayMode func(name string) catalog.MeshGatewayMode
	Ingress     func(fleet string) *mesh.Ingress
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
			whole.Check, whole.Calls = shape.Check, shape.Calls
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
	if shape.Meshed {
		c.routeThroughGateways(&cluster, resolver)
	}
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
	Calls      routing.CallPolicy
	Identities []mesh.Identity
	Displaced  []mesh.Identity
	// Terminated is nil unless it is linked to terminating gateways: see [Catalog.ThroughGateways].
	Terminated *merged.Terminated
	NeedsSNI   bool
}

// ShapeOf returns the shape of a service. A nil service is one that is not registered.
func ShapeOf(service *merged.Service) Shape {
	if service == nil {
		return Shape{}
	}
	return Shape{
		Exists: !service.Departed, Protocol: service.Protocol, Meshed: service.Meshed, Check: service.Check, Identities: service.Identities,
		Displaced: service.Displaced, Calls: service.Calls, Terminated: service.Terminated, NeedsSNI: service.NeedsSNI,
	}
}
