package consul

import (
	"cmp"
	"encoding/json"
	"math"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

// proxyConfig gives the fields of a service-defaults entry as the keys of a proxy's config that they stand for.
func (d *wireDefaults) proxyConfig() wireConfig {
	config := wireConfig{}
	for key, text := range map[string]string{"protocol": d.Protocol, "balance_inbound_connections": d.BalanceInboundConnections} {
		config[key], _ = json.Marshal(text) // A string always encodes.
	}
	for key, number := range map[string]int{
		"max_inbound_connections":  d.MaxInboundConnections,
		"local_connect_timeout_ms": d.LocalConnectTimeoutMs,
		"local_request_timeout_ms": d.LocalRequestTimeoutMs,
		"max_request_headers_kb":   d.MaxRequestHeadersKB,
	} {
		if number > 0 {
			config[key] = json.RawMessage(strconv.Itoa(number))
		}
	}
	return config
}

// upstreamOverride returns what a caller's service-defaults say of one local destination alone.
func (d *wireDefaults) upstreamOverride(name string) (found wireConfig) {
	for _, override := range d.UpstreamConfig.Overrides {
		if override.text("Name") == name && override.text("Peer") == "" && isDefaultScope(override.text("Namespace")) {
			found = override
		}
	}
	return found
}

// valueOf returns a key of an entry's settings, whose form Consul has checked. It is zero if the key is absent or is no T.
func valueOf[T any](config wireConfig, key string) (value T) {
	if raw, ok := config[key]; ok {
		_ = json.Unmarshal(raw, &value)
	}
	return value
}

func (c wireConfig) text(key string) string { return valueOf[string](c, key) }

func (c wireConfig) meshGateway() api.MeshGatewayConfig {
	return valueOf[api.MeshGatewayConfig](c, "MeshGateway")
}

// limitsOr maps the limits, and takes those that are not set from the defaults.
func (l wireLimits) limitsOr(defaults wireLimits) catalog.Limits {
	return catalog.Limits{
		Connections:     clampCount(cmp.Or(l.MaxConnections, defaults.MaxConnections)),
		PendingRequests: clampCount(cmp.Or(l.MaxPendingRequests, defaults.MaxPendingRequests)),
		Requests:        clampCount(cmp.Or(l.MaxConcurrentRequests, defaults.MaxConcurrentRequests)),
	}
}

func clampCount(count int) uint32 { return uint32(min(max(count, 0), math.MaxInt32)) } //nolint:gosec // It is clamped.

// protocol returns what the entries say that a service speaks. Each proxy reports a bad value itself.
func (e entries) protocol(name string) string {
	protocol := e.defaults(name).Protocol
	for key := range e.global().Config {
		if strings.EqualFold(key, "protocol") {
			protocol = cmp.Or(protocol, e.global().Config.text(key))
		}
	}
	return protocol
}
