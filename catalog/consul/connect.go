package consul

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
)

// unappliedKeys change what a proxy does under Consul, so their absence here must not be silent.
var unappliedKeys = []string{
	"envoy_public_listener_json", "envoy_local_cluster_json", "envoy_listener_tracing_json",
	"envoy_listener_json", "envoy_cluster_json", "passive_health_check", "max_request_headers_kb", "envoy_bootstrap_json_tpl",
}

func (r *registration) proxy() catalog.Proxy {
	wire := r.entries.withDefaults(*r.entry.Service.Proxy)
	config := r.config("proxy config", wire.Config)
	proxy := catalog.Proxy{
		Instance:       r.instance(),
		For:            wire.DestinationServiceID,
		Bind:           catalog.Address{Host: config.text("bind_address"), Port: r.port(int(config.number("bind_port", math.MaxUint16)))},
		App:            catalog.Address{Host: wire.LocalServiceAddress, Port: r.port(wire.LocalServicePort)},
		Protocol:       config.protocol(config.text("protocol")),
		ConnectTimeout: config.milliseconds("local_connect_timeout_ms"),
		RequestTimeout: config.milliseconds("local_request_timeout_ms"),
		IdleTimeout:    config.milliseconds("local_idle_timeout_ms"),
		MaxConnections: config.number("max_inbound_connections", math.MaxUint32),
		BootstrapKeys:  config.bootstrapKeys(),
	}
	if wire.Mode == "transparent" {
		r.problem("transparent proxy mode is not supported", "list the upstreams, each with a local_bind_port")
	}
	if wire.LocalServiceSocketPath != "" {
		r.problem("local_service_socket_path is not supported", "use local_service_port; until then the sidecar has no inbound listener")
	}
	if wire.Expose.Checks {
		r.problem("expose.checks is not supported", "list the paths of the checks under expose.paths")
	}
	if wire.MutualTLSMode == "permissive" {
		r.problem("mutual_tls_mode permissive is not supported", "move every caller into the mesh; until then those outside it are refused")
	}
	for _, extension := range wire.EnvoyExtensions {
		r.problem(fmt.Sprintf("Envoy extension %s is not supported", extension.Name), "leave this sidecar with Consul; under Muster the extension is ignored")
	}
	if wire.AccessLogs.Enabled {
		r.problem("access_logs is not supported", "remove the block; it is ignored")
	}
	for _, upstream := range wire.Upstreams {
		// Consul lists central defaults as upstreams that have no listener.
		if upstream.CentrallyConfigured {
			continue
		}
		if need := r.unsupported(upstream); need != "" {
			r.problem(fmt.Sprintf("upstream %s needs %s, which is not supported", upstream.DestinationName, need),
				"remove the upstream; until then the sidecar has no listener for it")
			continue
		}
		proxy.Upstreams = append(proxy.Upstreams, r.withUpstreamDefaults(r.upstream(upstream)))
	}
	for _, exposed := range wire.Expose.Paths {
		proxy.ExposedPaths = append(proxy.ExposedPaths, catalog.ExposedPath{
			Path:         exposed.Path,
			ListenerPort: r.port(exposed.ListenerPort),
			AppPort:      r.port(exposed.LocalPathPort),
			Protocol:     r.config("exposed path "+exposed.Path, nil).protocol(exposed.Protocol),
		})
	}
	return proxy
}

// unsupported names what an upstream needs and Muster lacks. Sending its traffic to the local
// service of the same name would be worse than sending none.
func (r *registration) unsupported(upstream wireUpstream) string {
	switch {
	case cmp.Or(upstream.DestinationType, "service") != "service":
		return "destination type " + upstream.DestinationType
	case upstream.Datacenter != "" && !strings.EqualFold(upstream.Datacenter, r.entry.Node.Datacenter) && upstream.MeshGateway.used():
		return "a mesh gateway"
	case upstream.DestinationPeer != "":
		return "cluster peering"
	case cmp.Or(upstream.DestinationPartition, "default") != "default", cmp.Or(upstream.DestinationNamespace, "default") != "default":
		return "a Consul Enterprise partition or namespace"
	case upstream.DestinationPort != "":
		return "a named port"
	case upstream.LocalBindSocketPath != "":
		return "a Unix socket"
	}
	return ""
}

func (r *registration) upstream(wire wireUpstream) catalog.Upstream {
	config := r.config("config of upstream "+wire.DestinationName, wire.Config)
	limits := config.block("limits")
	return catalog.Upstream{
		Service:        serviceIn(wire.DestinationName, wire.Datacenter, r.entry.Node.Datacenter),
		Bind:           catalog.Address{Host: wire.LocalBindAddress, Port: r.port(wire.LocalBindPort)},
		Protocol:       config.protocol(config.text("protocol")),
		ConnectTimeout: config.milliseconds("connect_timeout_ms"),
		Limits: catalog.Limits{
			Connections:     limits.number("max_connections", math.MaxUint32),
			PendingRequests: limits.number("max_pending_requests", math.MaxUint32),
			Requests:        limits.number("max_concurrent_requests", math.MaxUint32),
		},
	}
}

// looseConfig reads values as Consul does: a number may be a string, and a block a list of one.
type looseConfig struct {
	*registration
	where  string
	values wireConfig
}

func (r *registration) config(where string, values wireConfig) looseConfig {
	for _, key := range unappliedKeys {
		if raw, ok := values[key]; ok && string(raw) != "null" {
			r.problem(fmt.Sprintf("%s: %s is not supported", where, key), "remove the key; it is ignored")
		}
	}
	return looseConfig{r, where, values}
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

func (c looseConfig) reject(key, want string) {
	c.problem(fmt.Sprintf("%s: %s is %.60s: want %s", c.where, key, c.values[key], want), "correct the value; until then the default applies")
}

func (c looseConfig) text(key string) (text string) {
	if raw, ok := c.values[key]; ok && json.Unmarshal(raw, &text) != nil {
		c.reject(key, "a string")
	}
	return text
}

func (c looseConfig) texts(key string) (texts []string) {
	if raw, ok := c.values[key]; ok && json.Unmarshal(raw, &texts) != nil {
		if only := c.text(key); only != "" {
			return []string{only}
		}
		return nil
	}
	return texts
}

func (c looseConfig) number(key string, limit uint32) uint32 {
	text := strings.Trim(string(c.values[key]), `" `)
	if text == "" || text == "null" {
		return 0
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || number < 0 || number > float64(limit) || number != math.Trunc(number) {
		c.reject(key, fmt.Sprintf("a whole number from 0 to %d", limit))
		return 0
	}
	return uint32(number)
}

func (c looseConfig) milliseconds(key string) time.Duration {
	return time.Duration(c.number(key, math.MaxUint32)) * time.Millisecond
}

func (c looseConfig) block(key string) looseConfig {
	block := looseConfig{c.registration, c.where + ": " + key, nil}
	raw, ok := c.values[key]
	if !ok || json.Unmarshal(raw, &block.values) == nil {
		return block
	}
	var list []wireConfig
	if json.Unmarshal(raw, &list) != nil || len(list) != 1 {
		c.reject(key, "one block")
		return block
	}
	block.values = list[0]
	return block
}

func (c looseConfig) protocol(text string) (protocol catalog.Protocol) {
	if text == "" {
		return ""
	}
	if err := protocol.UnmarshalText([]byte(text)); err != nil {
		c.problem(fmt.Sprintf("%s: %v", c.where, err), "correct the value; until then the default applies")
	}
	return protocol
}
