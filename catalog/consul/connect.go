package consul

import (
	"cmp"
	"fmt"
	"math"
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

// maxRequestHeadersKB is the most that Envoy accepts.
const maxRequestHeadersKB = 8192

var (
	// ignoredProxyKeys change what a proxy does under Consul, but not who may call it.
	ignoredProxyKeys = []string{
		"envoy_bootstrap_json_tpl", "xds_fetch_timeout_ms",
		"envoy_telemetry_collector_bind_socket_dir", "envoy_hcp_metrics_bind_socket_dir",
	}
	// otherProxiesKeys are for Consul's gateways and its built-in proxy. Sidecars get them from proxy-defaults.
	otherProxiesKeys = []string{
		"connect_timeout_ms", "envoy_dns_discovery_type", "handshake_timeout_ms", "local_service_address",
		"envoy_gateway_bind_tagged_addresses", "envoy_gateway_bind_addresses", "envoy_gateway_no_default_bind",
		"envoy_mesh_gateway_bind_tagged_addresses", "envoy_mesh_gateway_bind_addresses", "envoy_mesh_gateway_no_default_bind",
		"envoy_gateway_remote_tcp_enable_keepalive", "envoy_gateway_remote_tcp_keepalive_time",
		"envoy_gateway_remote_tcp_keepalive_interval", "envoy_gateway_remote_tcp_keepalive_probes",
	}
)

// proxyMapping maps the registration of one Connect proxy, under the entries that apply to it.
type proxyMapping struct {
	reporter
	registration *registration
	wire         *wireProxy
	// own and global are its service-defaults and the proxy-defaults. An agent may have merged them
	// into the registration already, but nothing does for the catalog API.
	own, global *wireConfigEntry
	result      catalog.Proxy
	// noUpstreams says that a rule on its outbound calls cannot be applied.
	noUpstreams bool
}

// proxy maps the registration of a Connect proxy.
func (r *registration) proxy() catalog.Proxy {
	var problems []catalog.Problem
	wire := r.entry.Service.Proxy
	m := proxyMapping{
		reporter: reporter{r.subject(), &problems}, registration: r, wire: wire,
		own: r.entries.defaults(wire.DestinationServiceName), global: r.entries.global(),
		result: catalog.Proxy{
			Instance:  r.instance(),
			For:       wire.DestinationServiceID,
			App:       catalog.Address{Host: wire.LocalServiceAddress, Port: r.port(wire.LocalServicePort)},
			AppSocket: wire.LocalServiceSocketPath,
			StandsIn:  r.entry.inEverySubset,
		},
	}
	m.mapConfig()
	m.reportUnsupported()
	m.refuseForGuards()
	m.mapUpstreams()
	m.mapTransparent()
	m.mapExposed()
	r.service.Problems = append(r.service.Problems, problems...)
	return m.result
}

// instance returns the entry that the proxy stands in front of, or an empty one.
func (m *proxyMapping) instance() *wireEntry {
	siblings, node := m.registration.siblings, m.registration.entry.Node.Node
	i, found := slices.BinarySearchFunc(siblings, m.wire.DestinationServiceID, func(entry *wireEntry, id string) int {
		return cmp.Or(cmp.Compare(entry.Node.Node, node), cmp.Compare(entry.Service.ID, id))
	})
	if !found {
		return &wireEntry{}
	}
	return siblings[i]
}

// mapConfig maps the proxy's free-form config, over that of its service-defaults and of the proxy-defaults.
func (m *proxyMapping) mapConfig() {
	config, proxy := m.config("proxy config", foldProxyKey, m.wire.Config, m.own.proxyConfig(), m.global.Config), &m.result
	proxy.Bind = catalog.Address{Host: config.text("bind_address"), Port: m.registration.port(int(config.number("bind_port", math.MaxUint16)))}
	proxy.Protocol = config.protocol(config.text("protocol"))
	proxy.ConnectTimeout = config.milliseconds("local_connect_timeout_ms")
	proxy.RequestTimeout = config.milliseconds("local_request_timeout_ms")
	proxy.IdleTimeout = config.milliseconds("local_idle_timeout_ms")
	proxy.MaxConnections = config.number("max_inbound_connections", math.MaxUint32)
	proxy.MaxRequestHeadersKB = config.number("max_request_headers_kb", maxRequestHeadersKB)
	proxy.ExactBalance = config.exactBalance("balance_inbound_connections")
	proxy.BootstrapKeys = config.bootstrapKeys()
	m.registration.mapObservability(proxy, config, m.wire.AccessLogs)
	if listener, cluster := config.json("envoy_public_listener_json"), config.json("envoy_local_cluster_json"); listener+cluster != "" {
		proxy.Overrides = cmp.Or(proxy.Overrides, &catalog.EnvoyOverrides{})
		proxy.Overrides.PublicListenerJSON, proxy.Overrides.LocalClusterJSON = listener, cluster
	}
	for _, key := range ignoredProxyKeys {
		m.ignored(config.has(key), key)
	}
	config.skip(otherProxiesKeys...)
	config.reportUnknown()
}

func (c looseConfig) bootstrapKeys() catalog.BootstrapKeys {
	return catalog.BootstrapKeys{
		PrometheusBindAddress: c.text("envoy_prometheus_bind_addr"),
		StatsBindAddress:      c.text("envoy_stats_bind_addr"),
		StatsdURL:             c.text("envoy_statsd_url"),
		DogStatsdURL:          c.text("envoy_dogstatsd_url"),
		StatsTags:             c.texts("envoy_stats_tags"),
		StatsFlushInterval:    c.text("envoy_stats_flush_interval"),
		TracingJSON:           c.text("envoy_tracing_json"),
		StatsConfigJSON:       c.text("envoy_stats_config_json"),
		ExtraSinksJSON:        c.text("envoy_extra_stats_sinks_json"),
		ExtraClustersJSON:     c.text("envoy_extra_static_clusters_json"),
		ExtraListenersJSON:    c.text("envoy_extra_static_listeners_json"),
	}
}

// reportUnsupported reports the unsupported fields that are no access rules, so that the proxy is served without them.
func (m *proxyMapping) reportUnsupported() {
	m.unsupported(len(m.wire.LocalServicePorts) > 0, "local_service_ports",
		"register a service for each port; until then all callers reach local_service_port")
}

// refuseInbound denies all of a proxy's callers, for a setting that may be an access rule.
func (m *proxyMapping) refuseInbound(setting string) {
	cause := setting + " is not supported, and may be an access rule"
	m.result.InboundRefusal = cmp.Or(m.result.InboundRefusal, cause)
	m.problem(cause, "remove it, or leave this sidecar with Consul; under Muster every call to it is denied")
}

// refuseOutbound leaves a proxy without upstreams, for a setting that may be a rule on its own calls.
func (m *proxyMapping) refuseOutbound(setting string) {
	m.noUpstreams = true
	m.problem(setting+" is not supported, and may be a rule on outbound calls",
		"remove it, or leave this sidecar with Consul; under Muster it has no upstreams")
}

// refuseForGuards closes the side of the proxy that has a rule which Muster cannot apply.
func (m *proxyMapping) refuseForGuards() {
	for _, extension := range slices.Concat(m.global.EnvoyExtensions, m.own.EnvoyExtensions, m.wire.EnvoyExtensions) {
		m.refuseForExtension(extension)
	}
	if isSet(m.own.RateLimits) {
		m.refuseInbound("RateLimits of its service-defaults")
	}
	// The block may ask for limits on calls in either direction, or for a person's approval of them.
	if isSet(m.registration.entry.Service.AI) || isSet(m.instance().Service.AI) {
		m.refuseInbound("the ai block")
		m.refuseOutbound("the ai block")
	}
	for _, field := range m.wire.unknown {
		m.refuseInbound("the field Proxy." + field)
	}
	for _, entry := range []*wireConfigEntry{m.own, m.global, m.registration.entries.mesh()} {
		for _, field := range entry.unknown {
			m.refuseInbound("the field " + field + " of " + entry.subject().String())
		}
	}
}

// isHarmless reports whether an extension is optional and of a kind that cannot refuse a request.
// To be optional is not enough: Required only says what Consul does when it fails to apply one.
func (e wireExtension) isHarmless() bool {
	harmless := []string{api.BuiltinOTELAccessLoggingExtension, api.BuiltinPropertyOverrideExtension, api.BuiltinAWSLambdaExtension}
	return !e.Required && slices.Contains(harmless, e.Name)
}

// refuseForExtension closes the sides of the proxy on which an Envoy extension may refuse requests.
func (m *proxyMapping) refuseForExtension(extension wireExtension) {
	name := "Envoy extension " + extension.Name
	arguments := m.config(name, foldUpstreamKey, extension.Arguments)
	if cmp.Or(arguments.text("ProxyType"), kindConnectProxy) != kindConnectProxy {
		return
	}
	if extension.isHarmless() {
		m.ignored(true, name)
		return
	}
	outbound := cmp.Or(arguments.text("Listener"), arguments.text("ListenerType")) == "outbound"
	if outbound {
		m.refuseOutbound(name)
	}
	// Only these two are known to leave the inbound listener alone then.
	if !outbound || extension.Name != api.BuiltinLuaExtension && extension.Name != api.BuiltinWasmExtension {
		m.refuseInbound(name)
	}
}

// usesIPv6Loopback reports whether a node's proxies default to ::1, as they do from Consul 1.22 on an
// agent that is bound to IPv6. The catalog has only the address that it advertises.
func (n wireNode) usesIPv6Loopback() bool {
	var major, minor int
	if ip, err := netip.ParseAddr(n.Address); err != nil || !ip.Unmap().Is6() {
		return false
	}
	_, err := fmt.Sscanf(n.Meta["consul-version"], "%d.%d", &major, &minor)
	return err == nil && slices.Compare([]int{major, minor}, []int{1, 22}) >= 0
}

// withLoopbackOf fills in the local addresses that a registration leaves out, unless they are the
// model's own default of 127.0.0.1.
func withLoopbackOf(node wireNode, proxy catalog.Proxy) catalog.Proxy {
	if !node.usesIPv6Loopback() {
		return proxy
	}
	loopback := netip.IPv6Loopback().String()
	proxy.App.Host = cmp.Or(proxy.App.Host, loopback)
	if proxy.Transparent != nil {
		proxy.Transparent.Bind.Host = loopback
	}
	for i := range proxy.Upstreams {
		bind := &proxy.Upstreams[i].Bind
		bind.Host = cmp.Or(bind.Host, loopback)
	}
	return proxy
}
