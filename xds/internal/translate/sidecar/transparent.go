package sidecar

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// Transparent is all that the outbound listener of transparent mode depends on. It does not name the sidecar's service, so
// where intentions allow everything the whole mesh shares one plan. The zero value is a sidecar in direct mode.
type Transparent struct {
	bind      netip.AddrPort
	reach     translate.Reach
	defaults  merged.Upstream
	upstreams lists.Interned[merged.VirtualUpstream]
	leaf      string
	http      httpOptions
}

// TransparentOf returns a sidecar's. reach says what a service may call, and is asked only in transparent mode.
func TransparentOf(sidecar *merged.Sidecar, reach func(caller string) translate.Reach) Transparent {
	own := sidecar.Transparent
	if own == nil {
		return Transparent{}
	}
	return Transparent{own.Bind, reach(sidecar.Service.Name), own.Defaults, lists.Intern(own.Upstreams), leafOf(sidecar), httpOptionsOf(sidecar)}
}

// VirtualUpstream is a service that a transparent sidecar reaches, with the addresses that lead there.
type VirtualUpstream struct {
	// Name is the local service whose addresses they are. The upstream may be for that name in another datacenter.
	Name catalog.ServiceName
	merged.Upstream
	Virtual, Direct []netip.Addr
	// Destinations are those of a Destination entry, which has no other addresses.
	Destinations []merged.DestinationAddress
}

// Upstreams lists the services that the sidecar reaches, by name. No two have the same address.
func (t Transparent) Upstreams(c translate.Catalog) (all []VirtualUpstream) {
	wanted := map[catalog.ServiceName]merged.Upstream{}
	for _, name := range c.Within(t.reach) {
		upstream := t.defaults
		upstream.Service = name
		wanted[name] = upstream
	}
	for own := range t.upstreams.All {
		name := catalog.ServiceName{Namespace: own.Service.Namespace, Name: own.Service.Name}
		if _, inferred := wanted[name]; own.Refused {
			delete(wanted, name)
		} else if inferred || own.Listed {
			wanted[name] = own.Upstream
		}
	}
	for _, name := range slices.SortedFunc(maps.Keys(wanted), merged.CompareNames) {
		all = append(all, VirtualUpstream{Name: name, Upstream: wanted[name]})
	}
	assignAddresses(all, c)
	return all
}

// assignAddresses gives each address to the upstream that has the best claim to it, and among equals to the older service.
func assignAddresses(upstreams []VirtualUpstream, c translate.Catalog) {
	type claim struct {
		merged.MeshAddress
		by *VirtualUpstream
	}
	var claims []claim
	for i := range upstreams {
		if terminated := c.Shape(upstreams[i].Name).Terminated; terminated != nil && terminated.Destination {
			upstreams[i].Destinations = terminated.Addresses
			continue
		}
		for _, address := range c.MeshAddresses(upstreams[i].Name) {
			claims = append(claims, claim{address, &upstreams[i]})
		}
	}
	slices.SortStableFunc(claims, func(a, b claim) int {
		if order := a.Compare(b.MeshAddress); order != 0 {
			return order
		}
		return c.Seniority(a.by.Name).Compare(c.Seniority(b.by.Name))
	})
	for _, best := range slices.CompactFunc(claims, func(a, b claim) bool { return a.IP == b.IP }) {
		if best.Kind == merged.Direct {
			best.by.Direct = append(best.by.Direct, best.IP)
		} else {
			best.by.Virtual = append(best.by.Virtual, best.IP)
		}
	}
}

// Plan returns the outbound listener, with its route tables and clusters. It has no secrets, as in [Outbound.Plan].
func (t Transparent) Plan(c translate.Catalog) translate.Plan {
	p := transparentPlanner{Transparent: t, catalog: c, authorities: c.Authorities()}
	upstreams := t.Upstreams(c)
	p.addDestinations(upstreams)
	for _, upstream := range upstreams {
		if len(upstream.Virtual) > 0 {
			p.addVirtual(upstream)
		}
		if len(upstream.Direct) > 0 {
			p.addDirect(upstream)
		}
	}
	passesThrough := !p.authorities.Config.MeshDestinationsOnly
	if passesThrough {
		p.addOriginal(passthroughChain, translate.Cluster{Name: "~" + passthroughChain}, nil)
	}
	p.plan.Add(resource.Listener, outboundListener{t.bind, lists.Intern(p.chains), passesThrough})
	return p.plan
}

// transparentPlanner collects the plan of a [Transparent].
type transparentPlanner struct {
	Transparent
	catalog     translate.Catalog
	authorities translate.Authorities
	plan        translate.Plan
	chains      []outboundChain
}

// addChain adds what a planner makes for one upstream, with its listener as a filter chain for some connections.
func (p *transparentPlanner) addChain(chain outboundChain, add func(*planner)) {
	own := planner{authorities: p.authorities, http: p.http}
	add(&own)
	chain.Listener = own.Specs[resource.Listener][0].(Listener) //nolint:forcetypeassert // It adds no other kind.
	own.Specs[resource.Listener] = nil
	p.chains, p.plan.Clusters = append(p.chains, chain), append(p.plan.Clusters, own.Clusters...)
	for kind, specs := range own.Specs {
		p.plan.Specs[kind] = append(p.plan.Specs[kind], specs...)
	}
}

func (p *transparentPlanner) addVirtual(upstream VirtualUpstream) {
	p.addChain(outboundChain{ips: lists.Intern(upstream.Virtual)}, func(own *planner) { own.addUpstream(p.Route(upstream, p.catalog), p.catalog) })
}

// Route returns the way from an upstream's virtual IPs. Its clusters are apart from those of
// every other upstream, so that none is renamed when another comes or goes.
func (t Transparent) Route(u VirtualUpstream, c translate.Catalog) UpstreamRoute {
	name := translate.Target{Service: u.Name}.Name()
	route := UpstreamRoute{Upstream: u.Upstream, Name: "virtual:" + name, Variant: "virtual", Leaf: t.leaf}
	leadsElsewhere := func(cluster translate.Cluster) bool { return cluster.Target.Service.Name != u.Name.Name }
	if c.Chain(u.Service) != nil && slices.ContainsFunc(route.plan(c, c.Authorities()).clusters, leadsElsewhere) {
		route.Variant += "-" + name
	}
	return route
}

// addDirect adds the way to single instances. As under Consul it is TCP, which no traffic rule applies to.
func (p *transparentPlanner) addDirect(upstream VirtualUpstream) {
	target := translate.Target{Service: upstream.Name, Mesh: true, Variant: "direct"}
	cluster := translate.Cluster{Name: target.Name(), Target: target}
	cluster.Mesh = p.authorities.MutualTLS(p.leaf, p.catalog.Shape(upstream.Name).Identities)
	cluster.ConnectTimeout = cmp.Or(upstream.ConnectTimeout, cmp.Or(p.catalog.Chain(upstream.Name), &mesh.Chain{}).Direct.ConnectTimeout)
	p.addOriginal("direct:"+translate.Target{Service: upstream.Name}.Name(), cluster, upstream.Direct)
}

// addOriginal adds a chain whose cluster connects to wherever the application meant to.
func (p *transparentPlanner) addOriginal(name string, cluster translate.Cluster, ips []netip.Addr) {
	cluster.OriginalDestination, cluster.TCP = true, true
	p.addChain(outboundChain{ips: lists.Intern(ips)}, func(own *planner) {
		own.addForwarding(Listener{Name: name, Bind: p.bind, OneAttempt: true}, cluster, catalog.TCP, Forward{})
	})
}
