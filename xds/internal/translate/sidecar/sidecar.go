// Package sidecar plans what the Envoy beside one instance of a service is sent.
package sidecar

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/rbac"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Outbound is all that the way to a sidecar's upstreams depends on. Most sidecars of a service have the same, and so share that
// half of their plans.
type Outbound struct {
	upstreams *[]merged.Upstream
	caller    callerNames
	leaf      string
	http      httpOptions
}

// httpOptions are what a sidecar asks of all its HTTP listeners.
type httpOptions struct {
	traced              bool
	maxRequestHeadersKB uint32
	// accessLog is for its TCP listeners too.
	accessLog fleet.LogFormat
}

// OutboundOf returns a sidecar's outbound half. It is given the upstreams again, by a pointer that stands for them in
// comparisons.
func OutboundOf(sidecar *merged.Sidecar, upstreams *[]merged.Upstream) Outbound {
	return Outbound{upstreams, namesOf(sidecar), leafOf(sidecar), httpOptionsOf(sidecar)}
}

// Plan returns the listeners, route tables and clusters for the upstreams. It has no secrets, but reports whether [Plan] has to
// add those of the mesh.
func (o Outbound) Plan(services translate.Catalog) (_ translate.Plan, inMesh bool) {
	plan := planner{
		Plan: translate.Plan{Clusters: make([]translate.Cluster, 0, len(*o.upstreams))}, authorities: services.Authorities(), http: o.http,
	}
	for _, upstream := range *o.upstreams {
		if checkUpstreamJSON(upstream) != nil {
			continue
		}
		route := UpstreamRoute{Upstream: upstream, Leaf: o.leaf}
		if egress := o.caller.egressOf(upstream, plan.authorities); egress != nil {
			plan.addEgress(route, egress)
		} else {
			plan.addUpstream(route, services)
		}
		plan.overrideListener(route.name(), upstream.ListenerJSON, o)
	}
	return plan.Plan, slices.ContainsFunc(plan.Clusters, func(cluster translate.Cluster) bool { return cluster.Mesh.Peers != "" })
}

// Plan plans what a sidecar has beside its [Outbound] half. The listeners of both are named after their addresses, so that a port
// that gets a new destination is the same listener to Envoy.
func Plan(sidecar *merged.Sidecar, callsMesh bool, c translate.Catalog) translate.Plan {
	authorities := c.Authorities()
	plan := planner{translate.Plan{InMesh: callsMesh}, authorities, httpOptionsOf(sidecar)}
	if in := sidecar.Inbound; in != nil && checkInboundJSON(in) == nil {
		listener := Listener{
			Name: inboundName(in), Inbound: true, Bind: in.Bind, MaxConnections: in.MaxConnections, ExactBalance: in.ExactBalance,
		}
		if translate.IsHTTP(in.Protocol) {
			listener.IdleTimeout = in.IdleTimeout
		}
		listener.Redirected = in.Redirected
		if in.Permissive {
			listener.PlainPort = in.App.Port()
		}
		if authorities.Plaintext {
			listener.DenyAll = in.Callers.Listed
		} else {
			plan.InMesh, plan.InboundSecrets = true, true
			plan.addCallerRules(&listener, sidecar.Identity, in.Callers, translate.IsHTTP(in.Protocol), c)
			// Consul's own sidecars forward no chain for gRPC, whose servers may take only 8 KiB of metadata.
			listener.ForwardsChain = in.Connect && in.Protocol != catalog.GRPC
		}
		plan.addForwarding(listener, inboundCluster(in), in.Protocol, Forward{Timeout: in.RequestTimeout})
		plan.overrideInbound(listener.Name, sidecar)
	}
	for _, exposed := range sidecar.Exposed {
		plan.addForwarding(
			Listener{Name: "exposed:" + exposed.Bind.String(), Inbound: true, Bind: exposed.Bind, Private: exposed.Private, Agent: exposed.Agent},
			translate.AppCluster("~app~"+strconv.Itoa(int(exposed.Bind.Port())), exposed.App, exposed.Protocol, 0),
			catalog.HTTP, Forward{OnlyPath: exposed.Path})
	}
	if plan.InMesh && leafOf(sidecar) != "" {
		plan.Leaves = []translate.LeafRef{translate.SidecarLeaf(sidecar)}
	}
	return plan.Plan
}

// appCluster is the cluster to which the inbound listener leads.
const appCluster = "~app"

func httpOptionsOf(sidecar *merged.Sidecar) httpOptions {
	return httpOptions{sidecar.BootstrapKeys != nil && sidecar.BootstrapKeys.TracingJSON != "", sidecar.MaxRequestHeadersKB, sidecar.AccessLog}
}

// planner collects one half of a sidecar's plan.
type planner struct {
	translate.Plan
	authorities translate.Authorities
	http        httpOptions
}

// addCallerRules makes a listener one of the mesh, and adds the rules on who may call an identity through it.
func (p *planner) addCallerRules(l *Listener, id mesh.Identity, callers merged.Callers, http bool, c translate.Catalog) {
	l.Mutual, l.TLS, l.HTTP = true, p.authorities.Config.Incoming, p.authorities.Config.HTTP
	rules := rbac.NewInbound(id, callers, http)
	rules.Scope = l.Scope
	p.Add(resource.Extension, rules)
	if http {
		p.Add(resource.Extension, rbac.TestedHeaders{Destination: id.Service.Name, Scope: l.Scope})
	}
	l.VerifiesTokens = http && callers.ByIntentions
	if l.VerifiesTokens {
		tokens := rbac.Tokens{Destination: id.Service.Name, Scope: l.Scope}
		p.Add(resource.Extension, tokens)
		p.Specs[resource.Cluster] = append(p.Specs[resource.Cluster], tokens.KeyServers(c)...)
	}
}

func (p *planner) addListener(l Listener) { p.Add(resource.Listener, p.withOptions(l)) }

// withOptions returns a listener with the sidecar's HTTP options, if it speaks HTTP.
func (p *planner) withOptions(l Listener) Listener {
	if l.TCPCluster == "" {
		l.Traced, l.MaxRequestHeadersKB, l.Options = p.http.traced, p.http.maxRequestHeadersKB, p.authorities.HTTP
	}
	// A private listener takes only health checks.
	if !l.Private {
		l.AccessLog = p.authorities.Sidecars.AccessLogWith(p.http.accessLog)
	}
	return l
}

// leafOf returns the name of the secret with a sidecar's leaf, or "" if it has no identity.
func leafOf(sidecar *merged.Sidecar) string {
	if sidecar.Identity.Authority == "" {
		return ""
	}
	return translate.LeafSecret
}

// addForwarding adds a listener that passes all its traffic to one cluster. If the protocol is HTTP, it completes and adds the
// route table too.
func (p *planner) addForwarding(listener Listener, cluster translate.Cluster, protocol catalog.Protocol, table Forward) {
	clusters := []translate.Cluster{cluster}
	if translate.IsHTTP(protocol) {
		table.Name, table.Inbound = listener.Name, listener.Inbound
		table, clusters = table.to(cluster)
		p.Add(resource.RouteTable, table)
	} else {
		listener.TCPCluster = cluster.Name
	}
	p.addListener(listener)
	p.Clusters = append(p.Clusters, clusters...)
}

// Forward is the spec of a route table with one destination.
type Forward struct {
	Name    string
	Inbound bool
	Cluster string
	// UpgradeCluster takes the upgrades, if Cluster does not.
	UpgradeCluster string
	Mesh           bool
	// OnlyPath is the one path that is let through. Empty means all.
	OnlyPath string
	Timeout  time.Duration
	// Called is the service whose timeouts and retries apply, if any.
	Called catalog.ServiceName
	// OutsideHost is the Host header for an egress, and is empty for any other destination.
	OutsideHost string
}

// to returns the table as one that leads to a cluster, and the clusters that it then needs.
func (f Forward) to(cluster translate.Cluster) (Forward, []translate.Cluster) {
	f.Cluster, f.Mesh = cluster.Name, cluster.Target.Mesh
	if http1, needed := cluster.ForUpgrades(); needed {
		f.UpgradeCluster = http1.Name
	}
	return f, cluster.WithUpgrades()
}

// Encode builds the route table.
func (f Forward) Encode(c translate.Catalog) (*resource.Resource, error) {
	var needs resource.Needs
	table := &routev3.RouteConfiguration{
		Name: f.Name, VirtualHosts: []*routev3.VirtualHost{f.virtualHost(c, &needs)}, RequestHeadersToAdd: routetable.RouterHeaders,
	}
	return resource.Encode(f.Name, table, needs)
}

// virtualHost builds the table's only virtual host, and adds its clusters to some needs.
func (f Forward) virtualHost(c translate.Catalog, needs *resource.Needs) *routev3.VirtualHost {
	host := &routev3.VirtualHost{Name: "all", Domains: []string{"*"}, RequestBodyBufferLimit: wrapperspb.UInt64(translate.RetryBuffer)}
	needs.Clusters = append(needs.Clusters, f.Cluster)
	if f.UpgradeCluster != "" {
		host.Routes = append(host.Routes, routetable.PlainRoute(f.OnlyPath, f.UpgradeCluster, f.Timeout, routetable.IsUpgrade))
		needs.Clusters = append(needs.Clusters, f.UpgradeCluster)
	}
	host.Routes = append(host.Routes, routetable.PlainRoute(f.OnlyPath, f.Cluster, f.Timeout))
	for _, route := range host.GetRoutes() {
		f.complete(route, c)
	}
	if f.Inbound {
		host.RetryPolicy = routetable.AppRetryPolicy()
	} else {
		routetable.RetryFailedConnects(host, f.Mesh)
	}
	return host
}

// complete adds to a route what its destination asks for.
func (f Forward) complete(route *routev3.Route, c translate.Catalog) {
	if f.Called.Name != "" {
		routetable.SetTimeoutsAndRetries(route.GetRoute(), c.Shape(f.Called).Calls.Steps, f.Mesh)
	}
	if f.OutsideHost != "" {
		route.GetRoute().HostRewriteSpecifier = &routev3.RouteAction_HostRewriteLiteral{HostRewriteLiteral: f.OutsideHost}
		// It would say http, which many servers answer with a redirect.
		route.RequestHeadersToRemove = []string{"x-forwarded-proto"}
	}
}

// UpstreamRoute is one upstream of a sidecar. Where that follows a discovery chain with routes, it is also the spec of its route
// table.
type UpstreamRoute struct {
	Upstream merged.Upstream
	// Name is that of its listener and its route table. By default they are named after its address.
	Name string
	// Subset, unless it is empty, is where it leads whatever the traffic rules say.
	Subset string
	// Variant is that of all its clusters.
	Variant string
	// Leaf is the secret that they present.
	Leaf string
}

func (u UpstreamRoute) name() string { return cmp.Or(u.Name, "upstream:"+u.Upstream.Address()) }

// upstreamPlan is the clusters and the rules that an [UpstreamRoute] needs.
type upstreamPlan struct {
	clusters []translate.Cluster
	protocol catalog.Protocol
	// rules is empty where everything goes to the only cluster.
	rules []routetable.Rule
}

func (u UpstreamRoute) plan(c translate.Catalog, authorities translate.Authorities) (plan upstreamPlan) {
	upstream := u.Upstream
	if upstream.Connect {
		c = c.ThroughGateways()
	}
	chain := cmp.Or(c.Chain(upstream.Service), translate.DirectChain(upstream.Service))
	if u.Subset != "" {
		chain = &mesh.Chain{Direct: mesh.Resolver{Target: mesh.Target{Service: upstream.Service, Subset: u.Subset}}}
	}
	plan.protocol = cmp.Or(upstream.Protocol, chain.Protocol, c.TargetShape(chain.Direct.Target).Protocol)
	use := func(resolver mesh.Resolver) translate.Cluster {
		resolver.GatewayMode = upstream.MeshGateway
		shape := c.TargetShape(resolver.Target)
		shape.Protocol, shape.Meshed = cmp.Or(upstream.Protocol, shape.Protocol, chain.Protocol), shape.Meshed || upstream.Connect
		cluster := c.ResolvedCluster(resolver, shape, routing.Upstream{ConnectTimeout: upstream.ConnectTimeout, Limits: upstream.Limits})
		cluster.Target.Variant, cluster.TCP = u.Variant, !translate.IsHTTP(plan.protocol)
		cluster.PassiveHealthCheck, cluster.ZeroLimits = upstream.PassiveHealthCheck, upstream.ZeroLimits
		cluster.ConnectTimeout = cmp.Or(cluster.ConnectTimeout, shape.Calls.ConnectTimeout)
		if upstream.PassiveHealthCheck == (catalog.PassiveHealthCheck{}) {
			cluster.Ejection = shape.Calls.Ejection
		}
		if c.Chain(upstream.Service) == nil {
			cluster.JSON = upstream.ClusterJSON
		}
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
		// The rule's own timeouts and retries come later, and so win.
		steps := slices.Concat(c.Shape(to[0].Cluster.Target.Service).Calls.Steps, route.Steps)
		for _, match := range route.Rule {
			outcomes, _ := routing.Unfold(match, steps) // One rewrite is within every limit.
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
	if egress := namesOf(s).egressOf(upstream, c.Authorities()); egress != nil {
		return onlyRule(EgressCluster(egress), nil)
	}
	return UpstreamRoute{Upstream: upstream, Leaf: leafOf(s)}.Rules(c)
}

// Rules returns what is done with the upstream's traffic, as in [UpstreamRules].
func (u UpstreamRoute) Rules(c translate.Catalog) []routetable.Rule {
	switch plan := u.plan(c, c.Authorities()); {
	case len(plan.rules) > 0:
		return plan.rules
	case translate.IsHTTP(plan.protocol):
		return onlyRule(plan.clusters[0], c.Shape(plan.clusters[0].Target.Service).Calls.Steps)
	default:
		return onlyRule(plan.clusters[0], nil)
	}
}

// onlyRule returns the rule that sends everything to one cluster.
func onlyRule(cluster translate.Cluster, steps []routing.Step) []routetable.Rule {
	return []routetable.Rule{{Outcomes: []routing.Outcome{{Steps: steps}}, To: []translate.WeightedCluster{{Cluster: cluster}}}}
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
	listener := Listener{Name: u.name(), Bind: u.Upstream.Bind, Socket: u.Upstream.Socket, ExactBalance: u.Upstream.ExactBalance}
	if len(plan.rules) == 0 {
		p.addForwarding(listener, plan.clusters[0], plan.protocol, Forward{Called: plan.clusters[0].Target.Service})
		return
	}
	p.addListener(listener)
	p.Add(resource.RouteTable, u)
	for _, cluster := range plan.clusters {
		p.Clusters = append(p.Clusters, cluster.WithUpgrades()...)
	}
}
