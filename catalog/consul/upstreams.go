package consul

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"strconv"

	"github.com/muster/muster/catalog"
)

func (m *proxyMapping) mapUpstreams() {
	for _, wire := range m.wire.Upstreams {
		// Consul lists central defaults as upstreams that have no listener.
		if wire.CentrallyConfigured || m.isVirtual(wire) {
			continue
		}
		if upstream, ok := m.upstream(wire); ok && !m.noUpstreams {
			m.result.Upstreams = append(m.result.Upstreams, upstream)
		}
	}
}

// upstream maps one upstream, over the defaults for it. It reports a problem, and false, for one that Muster cannot serve.
func (m *proxyMapping) upstream(wire wireUpstream) (upstream catalog.Upstream, ok bool) {
	name, datacenter := wire.DestinationName, m.registration.entry.Node.Datacenter
	defaults, override := m.own.UpstreamConfig.Defaults, m.own.upstreamOverride(name)
	// A block of the override replaces that of the defaults, but the registration's is merged with it.
	central := wireConfig{}
	maps.Copy(central, defaults)
	maps.Copy(central, override)
	config := m.config("config of upstream "+name, foldUpstreamKey, wire.Config, central)
	service := serviceIn(name, wire.Datacenter, datacenter)
	gateway := cmp.Or(wire.MeshGateway, override.meshGateway(), m.wire.MeshGateway, defaults.meshGateway(), m.own.MeshGateway, m.global.MeshGateway)

	if need := unsupported(wire); need != "" {
		m.problem(fmt.Sprintf("upstream %s needs %s, which is not supported", name, need),
			"remove the upstream; until then the sidecar has no listener for it")
		return upstream, false
	}
	upstream = catalog.Upstream{
		Service:            service,
		MeshGateway:        gatewayMode(gateway),
		Bind:               catalog.Address{Host: wire.LocalBindAddress, Port: m.registration.port(wire.LocalBindPort)},
		Protocol:           config.protocol(config.text("protocol")),
		ConnectTimeout:     config.milliseconds("connect_timeout_ms"),
		ExactBalance:       config.exactBalance("balance_outbound_connections"),
		PassiveHealthCheck: passiveHealthCheck(config.block("passive_health_check")),
	}
	upstream.ListenerJSON, upstream.ClusterJSON = config.json("envoy_listener_json"), config.json("envoy_cluster_json")
	if wire.LocalBindPort == 0 && wire.LocalBindSocketPath != "" {
		mode, err := strconv.ParseUint(cmp.Or(wire.LocalBindSocketMode, "0"), 0, 9)
		if err != nil {
			m.problem(fmt.Sprintf("upstream %s: local_bind_socket_mode is %.20q: want permissions such as 0660", name, wire.LocalBindSocketMode),
				"correct it; until then the sidecar has no listener for it")
			return upstream, false
		}
		upstream.Socket = catalog.Socket{Path: wire.LocalBindSocketPath, Mode: uint32(mode)}
	}
	upstream.Limits, upstream.ZeroLimits = upstreamLimits(config.block("limits"))
	config.skip("name", "namespace", "partition", "peer", "mesh_gateway")
	config.reportUnknown()
	return upstream, true
}

// unsupported names what an upstream needs and Muster lacks. Sending its traffic to the local
// service of the same name would be worse than sending none.
func unsupported(upstream wireUpstream) string {
	switch {
	case cmp.Or(upstream.DestinationType, "service") != "service":
		return "destination type " + string(upstream.DestinationType)
	case upstream.DestinationPeer != "":
		return "cluster peering"
	case !isDefaultScope(upstream.DestinationPartition), !isDefaultScope(upstream.DestinationNamespace):
		return "a Consul Enterprise partition or namespace"
	case upstream.DestinationPort != "":
		return "a named port"
	}
	return ""
}

func upstreamLimits(config looseConfig) (limits catalog.Limits, zero catalog.ZeroLimits) {
	read := func(key string) (limit uint32, isZero bool) {
		limit, given := config.count(key, math.MaxUint32)
		return limit, given && limit == 0
	}
	limits.Connections, zero.Connections = read("max_connections")
	limits.PendingRequests, zero.PendingRequests = read("max_pending_requests")
	limits.Requests, zero.Requests = read("max_concurrent_requests")
	config.reportUnknown()
	return limits, zero
}

func passiveHealthCheck(config looseConfig) catalog.PassiveHealthCheck {
	enforcing, hasEnforcing := config.count("enforcing_consecutive_5xx", 100)
	ejected, hasEjected := config.count("max_ejection_percent", 100)
	check := catalog.PassiveHealthCheck{
		MaxFailures:        config.number("max_failures", math.MaxUint32),
		EnforcingPercent:   enforcing,
		NeverEnforced:      hasEnforcing && enforcing == 0 || hasEjected && ejected == 0,
		MaxEjectionPercent: ejected,
		Interval:           config.duration("interval"),
		BaseEjectionTime:   config.duration("base_ejection_time"),
	}
	config.reportUnknown()
	return check
}
