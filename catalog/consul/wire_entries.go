package consul

import (
	"cmp"
	"encoding/json"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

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
	HTTP                                                        api.MeshHTTPConfig
	AllowEnablingPermissiveMutualTLS, ValidateClusters, Peering unused

	Namespace, Partition, Meta, Hash, CreateIndex unused
	// unknown are the fields that are set beside these.
	unknown []string
	// hidden marks the stand-in for an entry that the token may not read.
	hidden bool
}

// UnmarshalJSON also notes the fields that are not known.
func (e *wireConfigEntry) UnmarshalJSON(data []byte) (err error) {
	type plain wireConfigEntry
	e.unknown, err = decodeKnown(data, (*plain)(e))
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
	Destination, RateLimits json.RawMessage
	EnvoyExtensions         []wireExtension
	AccessLogs              wireAccessLogs
	// The first counts only in transparent mode, and the second comes with the chains.
	TransparentProxy, FailoverPolicy unused
}

// tlsSettings are versions and cipher suites, which the mesh entry and ingress gateways spell alike.
type tlsSettings = api.MeshDirectionalTLSConfig

// wireTLS has the two directions of the mesh entry, or else the settings of an ingress gateway.
type wireTLS struct {
	Incoming, Outgoing tlsSettings
	tlsSettings
	Enabled bool
	SDS     *unused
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

// wireGateway is an ingress-gateway entry, or what is reported of terminating-gateway and exported-services.
type wireGateway struct {
	Defaults  wireIngressLimits
	Listeners []wireIngressListener
	Services  []struct{ Name string }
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
	TLS                             struct{ SDS *unused }
	RequestHeaders, ResponseHeaders *api.HTTPHeaderModifiers
	wireIngressLimits
	Meta unused
}

type wireIngressLimits struct {
	wireLimits
	PassiveHealthCheck wireConfig
}

// wireChain is what the client's type for a discovery chain leaves out.
type wireChain struct {
	Chain struct{ Nodes wireSplitters }
}

// wireSplitters are the splitter nodes of a chain, by ID.
type wireSplitters map[string]struct {
	Splits []struct{ Definition api.ServiceSplit }
}
