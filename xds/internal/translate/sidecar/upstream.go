package sidecar

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// UpstreamRoute is one upstream of a sidecar. Where that follows a discovery chain with routes, it is also the spec of its route
// table.
type UpstreamRoute struct {
	Upstream merged.Upstream
	// Variant is that of all its clusters.
	Variant string
	// Leaf is the secret that they present.
	Leaf string
}

func (u UpstreamRoute) name() string { return "upstream:" + u.Upstream.Bind.String() }

// upstreamPlan is the clusters and the rules that an [UpstreamRoute] needs.
type upstreamPlan struct {
	clusters []translate.Cluster
	protocol catalog.Protocol
	// rules is empty where everything goes to the only cluster.
	rules []routetable.Rule
}

func (u UpstreamRoute) plan(c translate.Catalog, authorities translate.Authorities) (plan upstreamPlan) {
	upstream := u.Upstream
	chain := cmp.Or(c.Chain(upstream.Service), translate.DirectChain(upstream.Service))
	plan.protocol = cmp.Or(upstream.Protocol, chain.Protocol, c.TargetShape(chain.Direct.Target).Protocol)
	use := func(resolver mesh.Resolver) translate.Cluster {
		shape := c.TargetShape(resolver.Target)
		shape.Protocol, shape.Meshed = cmp.Or(upstream.Protocol, shape.Protocol, chain.Protocol), shape.Meshed || upstream.Connect
		cluster := c.ResolvedCluster(resolver, shape, routing.Upstream{ConnectTimeout: upstream.ConnectTimeout, Limits: upstream.Limits})
		cluster.Target.Variant, cluster.TCP = u.Variant, !translate.IsHTTP(plan.protocol)
		cluster.PassiveHealthCheck, cluster.ZeroLimits = upstream.PassiveHealthCheck, upstream.ZeroLimits
		cluster.Name = cluster.Target.Name()
		if shape.Meshed {
			cluster.Mesh = authorities.MutualTLS(u.Leaf, shape.Identities)
		}
		if !slices.ContainsFunc(plan.clusters, func(other translate.Cluster) bool { return other.Name == cluster.Name }) {
			plan.clusters = append(plan.clusters, cluster)
		}
		return cluster
	}
	if !translate.IsHTTP(plan.protocol) || len(chain.Routes) == 0 {
		use(chain.Direct)
		return plan
	}
	for i, route := range chain.Routes {
		to := translate.WeightedClusters(route, use)
		for _, match := range route.Rule {
			outcomes, _ := routing.Unfold(match, route.Steps) // One rewrite is within every limit.
			plan.rules = append(plan.rules, routetable.Rule{Name: strconv.Itoa(i + 1), Match: match, Outcomes: outcomes, To: to})
		}
	}
	return plan
}

// Encode builds the route table of an upstream that follows a chain.
func (u UpstreamRoute) Encode(c translate.Catalog) (*resource.Resource, error) {
	return routetable.Table{Name: u.name(), Rules: u.plan(c, c.Authorities()).rules}.Encode()
}

// UpstreamRules returns what a sidecar does with the traffic for one upstream, as route rules even if that is TCP.
func UpstreamRules(s *merged.Sidecar, upstream merged.Upstream, c translate.Catalog) []routetable.Rule {
	plan := UpstreamRoute{Upstream: upstream, Leaf: leafOf(s)}.plan(c, c.Authorities())
	if len(plan.rules) == 0 {
		return []routetable.Rule{{Outcomes: []routing.Outcome{{}}, To: []translate.WeightedCluster{{Cluster: plan.clusters[0]}}}}
	}
	return plan.rules
}

// addUpstream adds the listener of one upstream, with its clusters. Those take the first variant under which none clashes with
// another upstream's.
func (p *planner) addUpstream(u UpstreamRoute, c translate.Catalog) {
	plan := u.plan(c, p.authorities)
	clashes := func(cluster translate.Cluster) bool {
		return slices.ContainsFunc(p.Clusters, func(other translate.Cluster) bool { return other.Name == cluster.Name && other != cluster })
	}
	for variant := 1; slices.ContainsFunc(plan.clusters, clashes); variant++ {
		u.Variant = strconv.Itoa(variant)
		plan = u.plan(c, p.authorities)
	}
	listener := Listener{Name: u.name(), Bind: u.Upstream.Bind, ExactBalance: u.Upstream.ExactBalance}
	if len(plan.rules) == 0 {
		p.addForwarding(listener, plan.clusters[0], plan.protocol, Forward{})
		return
	}
	p.addListener(listener)
	p.Add(resource.RouteTable, u)
	for _, cluster := range plan.clusters {
		p.Clusters = append(p.Clusters, cluster.WithUpgrades()...)
	}
}
