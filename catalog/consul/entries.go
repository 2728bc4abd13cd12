package consul

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

// entryKinds are the kinds of configuration entry that are followed. Some are read only to report that they are not
// supported.
var entryKinds = [...]string{
	api.ProxyDefaults, api.ServiceDefaults, api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver,
	api.IngressGateway, api.TerminatingGateway, api.MeshConfig, api.APIGateway, api.ExportedServices, api.SamenessGroup,
	kindBoundAPIGateway, api.HTTPRoute, api.TCPRoute, api.InlineCertificate, api.FileSystemCertificate,
	api.JWTProvider,
}

// entryKey identifies a configuration entry.
type entryKey struct{ kind, name string }

// keyOf returns the key of an entry, with its name as Consul looks it up.
func keyOf(entry *wireConfigEntry) entryKey {
	switch entry.Kind {
	case api.ServiceDefaults:
		return entryKey{entry.Kind, strings.ToLower(entry.Name)}
	case api.MeshConfig:
		// Consul lists it without a name.
		return entryKey{entry.Kind, api.MeshConfigMesh}
	}
	return entryKey{entry.Kind, entry.Name}
}

// needsServiceRead reports whether it takes service:read on an entry's name to see it.
func (k entryKey) needsServiceRead() bool {
	return !slices.Contains([]string{api.ProxyDefaults, api.MeshConfig, api.ExportedServices, api.SamenessGroup, api.JWTProvider}, k.kind) &&
		!slices.Contains(meshReadKinds, k.kind)
}

// entries are the configuration entries of every kind. They are immutable.
type entries map[entryKey]*wireConfigEntry

var noEntry = &wireConfigEntry{}

// of returns the entry of a kind and name, or an empty one.
func (e entries) of(kind, name string) *wireConfigEntry {
	return cmp.Or(e[entryKey{kind, name}], noEntry)
}

func (e entries) global() *wireConfigEntry { return e.of(api.ProxyDefaults, api.ProxyConfigGlobal) }

func (e entries) mesh() *wireConfigEntry { return e.of(api.MeshConfig, api.MeshConfigMesh) }

// defaults finds a service-defaults entry without regard to case, as Consul does.
func (e entries) defaults(name string) *wireConfigEntry {
	return e.of(api.ServiceDefaults, strings.ToLower(name))
}

// hasChain reports whether a service has a router, a splitter or a resolver.
func (e entries) hasChain(name string) bool {
	return e.of(api.ServiceRouter, name) != noEntry || e.of(api.ServiceSplitter, name) != noEntry ||
		e.of(api.ServiceResolver, name) != noEntry
}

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

// wireConfigEntry is a configuration entry of any kind.
type wireConfigEntry struct {
	Kind, Name  string
	ModifyIndex uint64
	wireDefaults
	wireResolver
	wireGateway
	TLS    wireTLS
	Routes []api.ServiceRoute
	Splits []api.ServiceSplit
	// DefaultForFailover is a sameness group's.
	DefaultForFailover bool
	// These are the mesh entry's.
	HTTP                             api.MeshHTTPConfig
	AllowEnablingPermissiveMutualTLS bool
	ValidateClusters, Peering        unused

	Namespace, Partition, Meta, Hash, CreateIndex unused
	// api is all that is decoded of the entries that make up an API gateway.
	api wireAPIEntry
	// unknown are the fields that are set beside these.
	unknown []string
	// raw is the whole of a jwt-provider entry, which is decoded as it is mapped.
	raw json.RawMessage
	// hidden marks the stand-in for an entry that the token may not read.
	hidden bool
}

// UnmarshalJSON also notes the fields that are not known.
func (e *wireConfigEntry) UnmarshalJSON(data []byte) (err error) {
	if e.decodeAPIEntry(data) {
		return nil
	}
	type plain wireConfigEntry
	e.unknown, err = decodeKnown(data, (*plain)(e))
	if e.Kind == api.JWTProvider {
		e.raw, e.unknown = slices.Clone(data), nil
	}
	return err
}

func (e *wireConfigEntry) subject() catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectKind(e.Kind), Name: cmp.Or(e.Name, "entry")}
}

// wireDefaults is a proxy-defaults or service-defaults entry.
type wireDefaults struct {
	Config                    wireConfig
	Protocol                  string
	Mode                      string
	MutualTLSMode             string
	MeshGateway               api.MeshGatewayConfig
	Expose                    api.ExposeConfig
	ExternalSNI               string
	MaxInboundConnections     int
	LocalConnectTimeoutMs     int
	LocalRequestTimeoutMs     int
	MaxRequestHeadersKB       int
	BalanceInboundConnections string
	// UpstreamConfig has the keys of an upstream's config.
	UpstreamConfig struct {
		Defaults  wireConfig
		Overrides []wireConfig
	}
	Destination      *api.DestinationConfig
	RateLimits       json.RawMessage
	EnvoyExtensions  []wireExtension
	AccessLogs       api.AccessLogsConfig
	TransparentProxy wireTransparent
	// This comes with the chains.
	FailoverPolicy unused
}

// tlsSettings are versions and cipher suites, which the mesh entry and ingress gateways spell alike.
type tlsSettings = api.MeshDirectionalTLSConfig

// wireTLS has the two directions of the mesh entry, or else the settings of an ingress gateway.
type wireTLS struct {
	Incoming, Outgoing tlsSettings
	tlsSettings
	Enabled bool
	SDS     *api.GatewayTLSSDSConfig
}

type wireLimits struct {
	MaxConnections, MaxPendingRequests, MaxConcurrentRequests int
}

type wireResolver struct {
	Subsets        map[string]api.ServiceResolverSubset
	RequestTimeout string
	Redirect       api.ServiceResolverRedirect
	Failover       map[string]api.ServiceResolverFailover
	// These come with the chains.
	DefaultSubset, ConnectTimeout unused
	LoadBalancer                  *api.LoadBalancer
	PrioritizeByLocality          struct{ Mode string }
}

// wireGateway is an ingress-gateway or terminating-gateway entry, or what is reported of exported-services.
type wireGateway struct {
	Defaults  wireIngressLimits
	Listeners []wireIngressListener
	Services  []wireLink
}

type wireIngressListener struct {
	Port     int
	Protocol string
	TLS      wireTLS
	Services []wireIngressService
}

type wireIngressService struct {
	Name, Namespace, Partition      string
	Hosts                           []string
	TLS                             api.GatewayServiceTLSConfig
	RequestHeaders, ResponseHeaders *api.HTTPHeaderModifiers
	wireIngressLimits
	Meta unused
}

type wireIngressLimits struct {
	wireLimits
	PassiveHealthCheck wireConfig
}

// wireSplitters are the splitter nodes of a chain, by ID, with what the client's type leaves out.
type wireSplitters map[string]struct {
	Splits []struct{ Definition api.ServiceSplit }
}
