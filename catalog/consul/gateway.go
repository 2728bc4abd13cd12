package consul

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
)

// maxKeepaliveSeconds and maxKeepaliveProbes are the most that Linux accepts.
const (
	maxKeepaliveSeconds = 32767
	maxKeepaliveProbes  = 127
)

// sidecarKeys mean nothing to a gateway, which gets them from proxy-defaults.
var sidecarKeys = []string{
	"protocol", "bind_address", "bind_port", "local_connect_timeout_ms", "local_request_timeout_ms", "local_idle_timeout_ms",
	"max_inbound_connections", "balance_inbound_connections", "handshake_timeout_ms", "local_service_address",
	"envoy_public_listener_json", "envoy_local_cluster_json",
}

// gatewayKind returns the kind of gateway that a registration is, or "" if it is none that Muster knows.
func (s *wireService) gatewayKind() catalog.GatewayKind {
	if kind := catalog.GatewayKind(s.Kind); kind.IsKnown() {
		return kind
	}
	return ""
}

// gateway maps the registration of one of Consul's gateways, with its config over that of the proxy-defaults.
func (r *registration) gateway() catalog.Proxy {
	var problems []catalog.Problem
	report, wire := reporter{r.subject(), &problems}, cmp.Or(r.entry.Service.Proxy, &wireProxy{})
	config := report.config("proxy config", foldGatewayKey, wire.Config, r.entries.global().Config)
	proxy := catalog.Proxy{
		Instance:            r.instance(),
		MaxRequestHeadersKB: config.number("max_request_headers_kb", maxRequestHeadersKB),
		BootstrapKeys:       config.bootstrapKeys(),
		InboundRefusal:      r.gatewayRefusal(report, wire),
		Gateway: &catalog.Gateway{
			Kind:                r.entry.Service.gatewayKind(),
			NoDefaultBind:       config.boolean("envoy_gateway_no_default_bind"),
			BindTaggedAddresses: config.boolean("envoy_gateway_bind_tagged_addresses"),
			BindAddresses:       r.bindAddresses(config.block("envoy_gateway_bind_addresses")),
			ConnectTimeout:      config.milliseconds("connect_timeout_ms"),
			StrictDNS:           strings.EqualFold(config.text("envoy_dns_discovery_type"), "strict_dns"),
			Keepalive:           config.keepalive(),
		},
	}
	report.unsupported(proxy.Gateway.Kind == catalog.MeshGateway && r.entry.Service.Meta[federationMeta] == "1",
		"federation of Consul's servers through a mesh gateway",
		"leave this gateway with Consul; Muster's carries the calls of services, and not those of the servers")
	r.mapObservability(&proxy, config, wire.AccessLogs)
	for _, key := range ignoredProxyKeys {
		report.ignored(config.has(key), key)
	}
	config.skip(sidecarKeys...)
	config.reportUnknown()
	r.service.Problems = append(r.service.Problems, problems...)
	return proxy
}

// foldGatewayKey returns the one spelling of a key of a gateway's config. Some have an older name, from when Consul
// had only mesh gateways.
func foldGatewayKey(key string) string {
	return strings.Replace(foldProxyKey(key), "envoy_mesh_gateway_", "envoy_gateway_", 1)
}

// bindAddresses reads a block that has an address and a port under each name.
func (r *registration) bindAddresses(named looseConfig) map[string]catalog.Address {
	if len(named.values) == 0 {
		return nil
	}
	addresses := map[string]catalog.Address{}
	for _, name := range slices.Sorted(maps.Keys(named.values)) {
		pair := named.block(name)
		addresses[name] = catalog.Address{Host: pair.text("address"), Port: r.port(int(pair.number("port", math.MaxUint16)))}
		pair.reportUnknown()
	}
	return addresses
}

// keepalive reads the settings of TCP's probes, which count only if they are turned on.
func (c looseConfig) keepalive() catalog.Keepalive {
	keepalive := catalog.Keepalive{
		IdleSeconds:     c.number("envoy_gateway_remote_tcp_keepalive_time", maxKeepaliveSeconds),
		IntervalSeconds: c.number("envoy_gateway_remote_tcp_keepalive_interval", maxKeepaliveSeconds),
		Probes:          c.number("envoy_gateway_remote_tcp_keepalive_probes", maxKeepaliveProbes),
	}
	if !c.boolean("envoy_gateway_remote_tcp_enable_keepalive") {
		return catalog.Keepalive{}
	}
	return keepalive
}

// boolean reads true or false, which Consul also takes as a text or a number.
func (c looseConfig) boolean(key string) bool {
	values := c.take(key)
	if len(values) == 0 {
		return false
	}
	value, err := strconv.ParseBool(strings.Trim(string(values[0].raw), `"`))
	if err != nil {
		c.reject(values[0], "true or false")
	}
	return value
}

// gatewayRefusal reports the settings of a gateway that may be access rules and cannot be applied. It returns the
// first of them, or "".
func (r *registration) gatewayRefusal(report reporter, wire *wireProxy) (refusal string) {
	refuse := func(setting string) {
		cause := setting + " is not supported, and may be an access rule"
		refusal = cmp.Or(refusal, cause)
		report.problem(cause, "remove it, or leave this gateway with Consul; under Muster it opens no port")
	}
	own, global := r.entries.defaults(r.entry.Service.Service), r.entries.global()
	for _, extension := range slices.Concat(global.EnvoyExtensions, own.EnvoyExtensions, wire.EnvoyExtensions) {
		name := "Envoy extension " + extension.Name
		if !extension.isHarmless() && report.config(name, foldUpstreamKey, extension.Arguments).text("ProxyType") == r.entry.Service.Kind {
			refuse(name)
		}
	}
	if isSet(own.RateLimits) {
		refuse("RateLimits of its service-defaults")
	}
	for _, field := range wire.unknown {
		refuse("the field Proxy." + field)
	}
	for _, entry := range []*wireConfigEntry{own, global, r.entries.mesh()} {
		for _, field := range entry.unknown {
			refuse(fmt.Sprintf("the field %s of %s", field, entry.subject()))
		}
	}
	return refusal
}
