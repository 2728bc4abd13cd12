package assemble

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
)

func isGateway(proxy *catalog.Proxy) bool { return proxy.Gateway != nil }

// hasOnlyGateways reports whether a name is that of some of Consul's gateways, and of nothing else.
func hasOnlyGateways(service *catalog.Service) bool {
	return len(service.Instances) == 0 && len(service.Proxies) > 0 &&
		!slices.ContainsFunc(service.Proxies, func(proxy catalog.Proxy) bool { return proxy.Gateway == nil })
}

// gatewayService assembles a name under which only gateways are registered. Its endpoints are where their peers in the
// mesh dial them. The oldest registration says which kind the name is of.
func gatewayService(input Input, rules Rules) *merged.Service {
	remote := input.Service.Name.Datacenter != ""
	if remote {
		rules.Preference.Tagged = "wan"
	}
	a := newDraft(input, rules).read(input)
	gateways := a.gateways()
	kind := slices.MinFunc(gateways, func(x, y *catalog.Proxy) int { return cmp.Compare(x.Sequence, y.Sequence) }).Gateway.Kind
	a.result.Gateway, a.result.LinkedAddresses = kind, linkedAddresses(gateways)
	if identity := a.gatewayIdentity(); identity.Authority != "" {
		a.result.Identities = []mesh.Identity{identity}
	}
	for _, proxy := range gateways {
		a.result.Endpoints = append(a.result.Endpoints, a.gatewayEndpoint(proxy, kind))
		if !remote {
			a.result.Sidecars = append(a.result.Sidecars, a.gateway(proxy))
		}
	}
	a.finishEndpoints(a.result.Endpoints)
	a.reportLastResort()
	return a.result
}

// addStrayGateways adds the gateways that share their name with something else. They are served, but no peer dials them.
func (a *assembly) addStrayGateways() {
	for _, proxy := range a.gateways() {
		a.result.Sidecars = append(a.result.Sidecars, a.gateway(proxy))
		a.instanceProblem(&proxy.Instance, fmt.Sprintf("it is of kind %s, and shares its name or its pool with a service", proxy.Gateway.Kind), ownNameFix)
	}
}

const ownNameFix = "register it under a name of its own; until then no proxy of the mesh dials it"

// gateways lists the service's gateways, sorted by node and ID.
func (a *assembly) gateways() []*catalog.Proxy {
	compare := func(x, y *catalog.Proxy) int { return compareInstances(&x.Instance, &y.Instance) }
	gateways := lists.Filter(pointers(a.Service.Proxies), isGateway)
	slices.SortStableFunc(gateways, compare)
	return slices.CompactFunc(gateways, func(x, y *catalog.Proxy) bool { return compare(x, y) == 0 })
}

// gatewayMember returns a gateway as an instance. Its tags are not read.
func gatewayMember(proxy *catalog.Proxy) member {
	return member{Instance: &proxy.Instance, settings: &nativetags.Settings{}}
}

// gatewayIdentity returns the identity of the service's gateways, which is zero if there is no authority to sign it.
func (a *assembly) gatewayIdentity() mesh.Identity {
	if !a.ConsulCA || a.PlaintextMesh {
		return mesh.Identity{}
	}
	return mesh.ServiceIdentity(mesh.Consul, a.Source, a.Service.Name)
}

// gatewayEndpoint decides whether peers dial a gateway, given the kind that its name is of.
func (a *assembly) gatewayEndpoint(proxy *catalog.Proxy, kind catalog.GatewayKind) merged.Endpoint {
	m := gatewayMember(proxy)
	l := a.locate(m)
	if l.dialled.Port == 0 && !proxy.Gateway.Kind.ListensOnOwnPort() {
		return merged.Endpoint{
			ID: m.ID, Node: m.Node.Name, Source: a.Source, Address: l.own.Address, Health: m.worstCondition(false).Health,
			Reason: "it is a gateway whose ports are in its configuration entry",
		}
	}
	e, worst := a.startEndpoint(m, l, false)
	if proxy.Gateway.Kind != kind {
		e.Reason = fmt.Sprintf("it is of kind %s, and an older registration of that name is of kind %s", proxy.Gateway.Kind, kind)
		a.instanceProblem(m.Instance, e.Reason, ownNameFix)
	}
	e.Reason = cmp.Or(e.Reason, a.whyNoTraffic(m, worst))
	return m.completeEndpoint(e, describeServing(e, l, worst)+m.passingConditions())
}

// gateway returns what a gateway's Envoy is served from.
func (a *assembly) gateway(proxy *catalog.Proxy) merged.Sidecar {
	m, settings := gatewayMember(proxy), proxy.Gateway
	d := &sidecarDraft{assembly: a, member: m, dialled: cmp.Or(proxy.Address.Host, proxy.Node.Address)}
	gateway := &merged.Gateway{
		Kind: settings.Kind, ConnectTimeout: settings.ConnectTimeout, StrictDNS: settings.StrictDNS, Keepalive: settings.Keepalive,
	}
	if proxy.InboundRefusal == "" {
		gateway.Binds = d.gatewayBinds(proxy)
	}
	return merged.Sidecar{
		SidecarKey: merged.SidecarKey{Service: a.Service.Name, Pool: a.pool, Node: m.Node.Name, ProxyID: m.ID},
		Source:     a.Source, InstanceID: m.ID, Allocation: m.Allocation, Identity: a.gatewayIdentity(), Gateway: gateway,
		BootstrapKeys: d.bootstrapKeys(proxy.BootstrapKeys), MaxRequestHeadersKB: proxy.MaxRequestHeadersKB, Observability: d.observability(proxy),
	}
}

// gatewayBinds returns the addresses that a gateway listens on, sorted. A wildcard stands for the others of its port.
func (d *sidecarDraft) gatewayBinds(proxy *catalog.Proxy) (binds []netip.AddrPort) {
	asked := map[string]catalog.Address{}
	if !proxy.Gateway.NoDefaultBind {
		asked["its own address"] = catalog.Address{Host: d.inboundHost(proxy), Port: proxy.Address.Port}
	}
	if proxy.Gateway.BindTaggedAddresses {
		for tag, pair := range proxy.TaggedAddresses {
			if !strings.HasPrefix(tag, catalog.AssignedVirtualTag) {
				asked["tagged address "+tag] = pair
			}
		}
	}
	for name, pair := range proxy.Gateway.BindAddresses {
		asked["bind address "+name] = pair
	}
	if len(asked) == 0 {
		d.instanceProblem(d.member.Instance, "it has envoy_gateway_no_default_bind, and no other address to listen on",
			"give it envoy_gateway_bind_addresses; until then it opens no port")
	}
	const fix = "correct the registration; until then the gateway does not listen there"
	for _, name := range slices.Sorted(maps.Keys(asked)) {
		pair := asked[name]
		switch ip, literal := address.ParseIP(pair.Host); {
		case !literal:
			d.instanceProblem(d.member.Instance, fmt.Sprintf("%s: %q is not an IP", name, pair.Host), fix)
		case !proxy.Gateway.Kind.ListensOnOwnPort():
			binds = append(binds, netip.AddrPortFrom(ip, 0))
		case pair.Port == 0:
			d.instanceProblem(d.member.Instance, name+": it would listen on port 0", fix)
		default:
			binds = append(binds, netip.AddrPortFrom(ip, pair.Port))
		}
	}
	slices.SortFunc(binds, netip.AddrPort.Compare)
	binds = slices.Compact(binds)
	return lists.Filter(binds, func(bind netip.AddrPort) bool {
		return bind.Addr().IsUnspecified() || !slices.ContainsFunc(binds, func(other netip.AddrPort) bool { return other != bind && merged.Overlap(other, bind) })
	})
}
