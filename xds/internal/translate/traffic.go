package translate

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// Traffic is what planning asks about Consul's traffic rules.
type Traffic struct {
	// Chain and Ingress give nil where there is none.
	Chain     func(catalog.ServiceName) *mesh.Chain
	Failovers func(mesh.Target) []mesh.Target
	Ingress   func(fleet string) *mesh.Ingress
}

// straightTo is the chain of a service that has none.
func straightTo(service catalog.ServiceName) *mesh.Chain {
	return &mesh.Chain{Direct: mesh.Resolver{Target: mesh.Target{Service: service}}}
}

// shapeOf is that of a target together with its stand-ins. The first that is registered says
// whether the mesh is used, and all say who may answer.
func (c Catalog) shapeOf(target mesh.Target) (whole Shape) {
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
		whole.Identities = joinPeers(whole.Identities, peersOf(part.Service, shape))
	}
	return whole
}

// resolve gives a resolver's cluster the settings that the caller's own leave open. It lacks its TLS.
func (c Catalog) resolve(resolver mesh.Resolver, shape Shape, own routing.Upstream) Cluster {
	target := Target{Service: resolver.Target.Service, Subset: resolver.Target.Subset}
	target.PlainFailover = !shape.Meshed && len(c.Failovers(resolver.Target)) > 0
	cluster := serviceCluster(target, shape)
	own.Protocol, own.Check = cmp.Or(own.Protocol, cluster.Protocol), cmp.Or(own.Check, cluster.Check)
	own.ConnectTimeout, own.Balance = cmp.Or(own.ConnectTimeout, resolver.ConnectTimeout), cmp.Or(own.Balance, resolver.Balance)
	cluster.Upstream, cluster.Tuning.Balance = own, resolver.BalanceOptions
	return cluster
}

// Outlet is a sidecar's upstream listener. Where it is routed, it is also the spec of its route table.
type Outlet struct {
	Upstream merged.Upstream
	// Variant is that of all its clusters.
	Variant string
	// Leaf is the secret that they present.
	Leaf string
}

func (o Outlet) name() string { return "upstream:" + o.Upstream.Bind.String() }

// outlet is what an [Outlet] comes to.
type outlet struct {
	clusters []Cluster
	protocol catalog.Protocol
	// rules is empty where everything goes to the only cluster.
	rules []Rule
}

func (o Outlet) plan(c Catalog, authorities Authorities) (plan outlet) {
	upstream := o.Upstream
	chain := cmp.Or(c.Chain(upstream.Service), straightTo(upstream.Service))
	plan.protocol = cmp.Or(upstream.Protocol, chain.Protocol, c.shapeOf(chain.Direct.Target).Protocol)
	use := func(resolver mesh.Resolver) Cluster {
		shape := c.shapeOf(resolver.Target)
		shape.Protocol, shape.Meshed = cmp.Or(upstream.Protocol, shape.Protocol, chain.Protocol), shape.Meshed || upstream.Connect
		cluster := c.resolve(resolver, shape, routing.Upstream{ConnectTimeout: upstream.ConnectTimeout, Limits: upstream.Limits})
		cluster.Target.Variant, cluster.TCP = o.Variant, !isHTTP(plan.protocol)
		cluster.PassiveHealthCheck, cluster.Tuning.ZeroLimits = upstream.PassiveHealthCheck, upstream.ZeroLimits
		if cluster.Name = cluster.Target.Name(); shape.Meshed {
			cluster.Mesh = authorities.secure(o.Leaf, shape.Identities)
		}
		if !slices.ContainsFunc(plan.clusters, func(other Cluster) bool { return other.Name == cluster.Name }) {
			plan.clusters = append(plan.clusters, cluster)
		}
		return cluster
	}
	if !isHTTP(plan.protocol) || len(chain.Routes) == 0 {
		use(chain.Direct)
		return plan
	}
	for i, route := range chain.Routes {
		to := sharesOf(route, use)
		for _, match := range route.Rule {
			outcomes, _ := routing.Unfold(match, route.Steps) // One rewrite is within every limit.
			plan.rules = append(plan.rules, Rule{Name: strconv.Itoa(i + 1), Match: match, Outcomes: outcomes, To: to})
		}
	}
	return plan
}

func sharesOf(route mesh.Route, clusterOf func(mesh.Resolver) Cluster) (shares []Share) {
	for i, split := range route.To {
		share := Share{Cluster: clusterOf(split.Resolver), Weight: split.Weight}
		if len(split.Steps) > 0 {
			share.Steps = &route.To[i].Steps
		}
		shares = append(shares, share)
	}
	return shares
}

// Encode builds the route table of an upstream that follows a chain.
func (o Outlet) Encode(c Catalog) (*resource.Resource, error) {
	return Table{Name: o.name(), Rules: o.plan(c, c.Authorities()).rules}.Encode()
}

// UpstreamRules returns what a sidecar does with the traffic for one upstream, as route rules even if that is TCP.
func UpstreamRules(s *merged.Sidecar, upstream merged.Upstream, c Catalog) []Rule {
	plan := Outlet{Upstream: upstream, Leaf: leafOf(s)}.plan(c, c.Authorities())
	if len(plan.rules) == 0 {
		return []Rule{{Outcomes: []routing.Outcome{{}}, To: []Share{{Cluster: plan.clusters[0]}}}}
	}
	return plan.rules
}

// addOutlet takes the first variant under which none of the upstream's clusters clashes with another's.
func (p *sidecarPlanner) addOutlet(o Outlet, c Catalog) {
	plan := o.plan(c, p.authorities)
	clashes := func(cluster Cluster) bool {
		return slices.ContainsFunc(p.Clusters, func(other Cluster) bool { return other.Name == cluster.Name && other != cluster })
	}
	for variant := 1; slices.ContainsFunc(plan.clusters, clashes); variant++ {
		o.Variant = strconv.Itoa(variant)
		plan = o.plan(c, p.authorities)
	}
	listener := Listener{Name: o.name(), Bind: o.Upstream.Bind, ExactBalance: o.Upstream.ExactBalance}
	if len(plan.rules) == 0 {
		p.add(listener, plan.clusters[0], destination{http: isHTTP(plan.protocol)})
		return
	}
	p.addListener(listener)
	p.Add(resource.RouteTable, o)
	for _, cluster := range plan.clusters {
		p.Clusters = append(p.Clusters, cluster.withUpgrades()...)
	}
}

// reached is the shape of all that an upstream leads to: it exists, or is meshed, if any part is.
func (c Catalog) reached(service catalog.ServiceName) Shape {
	chain := c.Chain(service)
	if chain == nil {
		return c.Shape(service)
	}
	whole := c.shapeOf(chain.Direct.Target)
	for _, route := range chain.Routes {
		for _, split := range route.To {
			part := c.shapeOf(split.Target)
			whole.Exists, whole.Meshed = whole.Exists || part.Exists, whole.Meshed || part.Meshed
		}
	}
	return whole
}

// FailoverMembers lists who serves a target, and in later tiers who serves its stand-ins.
func FailoverMembers(target Target, failovers func(mesh.Target) []mesh.Target, service func(catalog.ServiceName) *merged.Service) []Member {
	own := service(target.Service)
	members := membersOf(target, own)
	if target.Canary || !target.Mesh && !target.PlainFailover {
		return demoteUnseen(members)
	}
	var nextTier uint16
	seen := map[netip.AddrPort]bool{}
	for _, member := range members {
		seen[member.Address], nextTier = true, max(nextTier, member.Part.Tier+1)
	}
	for _, standIn := range failovers(mesh.Target{Service: target.Service, Subset: target.Subset}) {
		firstTier := nextTier
		target.Subset = standIn.Subset
		for _, member := range membersOf(target, service(standIn.Service)) {
			if !seen[member.Address] {
				member.Part.Tier += firstTier
				member.Unchecked = own != nil && own.Check.Type != "" && !member.Check.IsValid()
				seen[member.Address], nextTier, members = true, max(nextTier, member.Part.Tier+1), append(members, member)
			}
		}
	}
	return sortMembers(demoteUnseen(members))
}

func hashPolicy(on routing.HashOn) *routev3.RouteAction_HashPolicy {
	policy := &routev3.RouteAction_HashPolicy{Terminal: on.Final}
	switch {
	case on.Header != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Header_{Header: &routev3.RouteAction_HashPolicy_Header{HeaderName: headerName(on.Header)}}
	case on.Query != "":
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_QueryParameter_{QueryParameter: &routev3.RouteAction_HashPolicy_QueryParameter{Name: on.Query}}
	case on.Cookie != "":
		cookie := &routev3.RouteAction_HashPolicy_Cookie{Name: on.Cookie, Path: on.Path}
		if on.Issue {
			cookie.Ttl = durationpb.New(on.MaxAge)
		}
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_Cookie_{Cookie: cookie}
	default:
		policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_ConnectionProperties_{
			ConnectionProperties: &routev3.RouteAction_HashPolicy_ConnectionProperties{SourceIp: true},
		}
	}
	return policy
}
