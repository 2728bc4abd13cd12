package consul

import (
	"cmp"
	"math"
	"slices"

	"github.com/muster/muster/catalog"
)

// maxRequestHeadersKB is the most that Envoy accepts.
const maxRequestHeadersKB = 8192

var (
	// inboundOverrideKeys replace Envoy's configuration for inbound calls, and so may contain an access rule.
	inboundOverrideKeys = []string{"envoy_public_listener_json", "envoy_local_cluster_json"}
	// ignoredProxyKeys change what a proxy does under Consul, but not who may call it.
	ignoredProxyKeys = []string{
		"envoy_listener_tracing_json", "envoy_bootstrap_json_tpl", "xds_fetch_timeout_ms",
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
			Instance: r.instance(),
			For:      wire.DestinationServiceID,
			App:      catalog.Address{Host: wire.LocalServiceAddress, Port: r.port(wire.LocalServicePort)},
		},
	}
	m.mapConfig()
	m.reportUnsupported()
	m.refuseForGuards()
	m.mapUpstreams()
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
	for _, key := range inboundOverrideKeys {
		if config.has(key) {
			m.refuseInbound(key)
		}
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
	mode := cmp.Or(m.wire.Mode, m.own.Mode, m.global.Mode, "direct")
	m.unsupported(mode != "direct", mode+" proxy mode", "list the upstreams, each with a local_bind_port")
	m.unsupported(m.wire.LocalServiceSocketPath != "", "local_service_socket_path",
		"use local_service_port; until then the sidecar has no inbound listener")
	m.unsupported(len(m.wire.LocalServicePorts) > 0, "local_service_ports",
		"register a service for each port; until then all callers reach local_service_port")
	m.unsupported(m.wire.MutualTLSMode == "permissive", "mutual_tls_mode permissive",
		"move every caller into the mesh; until then those outside it are refused")
	m.ignored(m.wire.AccessLogs.Enabled, "access_logs")
}
