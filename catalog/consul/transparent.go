package consul

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// wireTransparent is the TransparentProxy block of a registration, of defaults or of the mesh entry.
type wireTransparent struct {
	api.TransparentProxyConfig
	MeshDestinationsOnly bool
}

func (m *proxyMapping) mode() api.ProxyMode {
	return api.ProxyMode(cmp.Or(m.wire.Mode, m.own.Mode, m.global.Mode, string(api.ProxyModeDirect)))
}

// isVirtual reports whether an upstream has no listener of its own, and is reached by its virtual IP.
func (m *proxyMapping) isVirtual(upstream wireUpstream) bool {
	return m.mode() == api.ProxyModeTransparent && upstream.LocalBindPort == 0 && upstream.LocalBindSocketPath == ""
}

// mapTransparent maps transparent mode. It comes after the upstreams that have listeners.
func (m *proxyMapping) mapTransparent() {
	wire, own, global := m.wire.TransparentProxy, m.own.TransparentProxy, m.global.TransparentProxy
	m.result.DialedDirectly = wire.DialedDirectly || own.DialedDirectly || global.DialedDirectly
	m.result.Permissive = m.isPermissive()
	if m.mode() != api.ProxyModeTransparent {
		m.unsupported(m.mode() != api.ProxyModeDirect, string(m.mode())+" proxy mode", "choose direct or transparent; until then it is direct")
		return
	}
	defaults, ok := m.upstream(wireUpstream{Upstream: api.Upstream{DestinationName: mesh.Anyone}})
	// With no outbound listener, every connection that is redirected is refused.
	if !ok || m.noUpstreams || m.hasEnvoyJSON(defaults) {
		return
	}
	defaults.Service = catalog.ServiceName{}
	port := m.registration.port(cmp.Or(wire.OutboundListenerPort, own.OutboundListenerPort, global.OutboundListenerPort))
	m.result.Transparent = &catalog.Transparent{Bind: catalog.Address{Port: port}, Defaults: defaults, Upstreams: m.virtualUpstreams()}
}

// virtualUpstreams maps the services for which a transparent proxy has settings of their own.
func (m *proxyMapping) virtualUpstreams() (all []catalog.VirtualUpstream) {
	byName := map[string]catalog.VirtualUpstream{}
	add := func(wire wireUpstream, listed bool) {
		upstream, ok := m.upstream(wire)
		ok = ok && !m.hasEnvoyJSON(upstream)
		if !ok {
			upstream = catalog.Upstream{Service: serviceName(wire.DestinationName)}
		}
		// A rule that closes a service's own listener must not be got around by its virtual IP.
		if !ok || m.isVirtual(wire) && !byName[wire.DestinationName].Refused {
			byName[wire.DestinationName] = catalog.VirtualUpstream{Upstream: upstream, Listed: listed && ok, Refused: !ok}
		}
	}
	for _, override := range m.own.UpstreamConfig.Overrides {
		if name := override.text("Name"); m.own.upstreamOverride(name) != nil {
			add(wireUpstream{Upstream: api.Upstream{DestinationName: name}}, false)
		}
	}
	for _, wire := range m.wire.Upstreams {
		switch isService := cmp.Or(wire.DestinationType, api.UpstreamDestTypeService) == api.UpstreamDestTypeService; {
		case wire.CentrallyConfigured:
		case isService && wire.DestinationPeer == "":
			add(wire, true)
		case m.isVirtual(wire):
			m.upstream(wire) // It is reported, and says nothing of the local service of that name.
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		all = append(all, byName[name])
	}
	return all
}

// hasEnvoyJSON reports whether an upstream has Envoy configuration of its own, which no virtual IP is given. That is a problem
// unless the upstream also has a listener.
func (m *proxyMapping) hasEnvoyJSON(upstream catalog.Upstream) bool {
	if upstream.ListenerJSON+upstream.ClusterJSON == "" {
		return false
	}
	hasListener := func(wire wireUpstream) bool {
		return wire.DestinationName == upstream.Service.Name && !m.isVirtual(wire)
	}
	m.unsupported(!slices.ContainsFunc(m.wire.Upstreams, hasListener), "raw Envoy JSON for upstream "+upstream.Service.Name+" with no local_bind_port",
		"give it a port; until then it is not reached")
	return true
}

// isPermissive reports whether the proxy passes on plain connections to its application's port. Consul checks the mesh entry's
// consent only as defaults are written, so a registration that asks by itself is checked here.
func (m *proxyMapping) isPermissive() bool {
	const permissive = string(api.MutualTLSModePermissive)
	central := cmp.Or(m.own.MutualTLSMode, m.global.MutualTLSMode)
	switch {
	case cmp.Or(m.wire.MutualTLSMode, central) != permissive:
		return false
	case m.mode() != api.ProxyModeTransparent:
		m.warning("permissive mTLS has no effect outside transparent mode", "remove it, or set the mode to transparent")
		return false
	case central != permissive && !m.registration.entries.mesh().AllowEnablingPermissiveMutualTLS:
		m.problem("it asks for permissive mTLS, and the mesh entry lacks AllowEnablingPermissiveMutualTLS",
			"set that; until then callers outside the mesh are refused")
		return false
	}
	return true
}

// readVirtualIPs reads those of a local service that has traffic rules. Nothing else says them while it has no proxy. The
// client's type for a chain lacks them.
func (c *client) readVirtualIPs(ctx context.Context, name catalog.ServiceName) ([]netip.Addr, error) {
	if name.Datacenter != "" {
		return nil, nil
	}
	type wireChain struct{ AutoVirtualIPs, ManualVirtualIPs []netip.Addr }
	answer, _, err := get[struct{ Chain wireChain }](ctx, c, "discovery-chain/"+name.Name, 0)
	return slices.Concat(answer.Chain.AutoVirtualIPs, answer.Chain.ManualVirtualIPs), err
}

// noteTransparent keeps track of the services that have a proxy in transparent mode.
func (s *store) noteTransparent(update catalog.Update) {
	for _, name := range update.Removed {
		delete(s.transparent, name.Name)
	}
	for _, service := range update.Services {
		delete(s.transparent, service.Name.Name)
		if slices.ContainsFunc(service.Proxies, func(proxy catalog.Proxy) bool { return proxy.Transparent != nil }) {
			s.transparent[service.Name.Name] = true
		}
	}
}

// unaddressed warns of each wildcard of a terminating gateway, while any proxy is in transparent mode. Consul puts the virtual
// IPs of only the named services on the gateway.
func (s *store) unaddressed() (problems []catalog.Problem) {
	if len(s.transparent) == 0 {
		return nil
	}
	for _, gateway := range slices.Sorted(maps.Keys(s.central.links[mesh.Anyone])) {
		reporter{s.central.entries.of(api.TerminatingGateway, gateway).subject(), &problems}.warning(
			"a service that only its wildcard links has no virtual IP under Muster, unless it has traffic rules",
			"name each service that transparent sidecars call; listed upstreams and Destinations work as they are")
	}
	return problems
}
