package consul

import (
	"encoding/json"

	"github.com/hashicorp/consul/api"
)

// wireConfigEntry is a configuration entry of any kind, with the fields that its compiled chain lacks.
type wireConfigEntry struct {
	Name        string
	ModifyIndex uint64
	wireDefaults
	wireResolver
	wireGateway
	Splits []api.ServiceSplit
}

// wireDefaults is a proxy-defaults or service-defaults entry.
type wireDefaults struct {
	Config                wireConfig
	Protocol              string
	Mode                  string
	MutualTLSMode         string
	MeshGateway           wireMeshGateway
	Expose                wireExpose
	ExternalSNI           string
	MaxInboundConnections int
	LocalConnectTimeoutMs int
	LocalRequestTimeoutMs int
	UpstreamConfig        struct {
		Defaults  wireUpstreamDefaults
		Overrides []wireUpstreamDefaults
	}
	Destination, RateLimits *json.RawMessage
	EnvoyExtensions         []json.RawMessage
	AccessLogs              struct{ Enabled bool }
}

type wireUpstreamDefaults struct {
	Name, Peer                          string
	Protocol                            string
	ConnectTimeoutMs                    int
	Limits                              wireLimits
	MeshGateway                         wireMeshGateway
	PassiveHealthCheck                  *json.RawMessage
	EnvoyListenerJSON, EnvoyClusterJSON string
}

type wireLimits struct {
	MaxConnections, MaxPendingRequests, MaxConcurrentRequests int
}

type wireMeshGateway struct{ Mode string }

func (g wireMeshGateway) used() bool { return g.Mode == "local" || g.Mode == "remote" }

type wireResolver struct {
	Subsets              map[string]api.ServiceResolverSubset
	RequestTimeout       string
	PrioritizeByLocality struct{ Mode string }
}

// wireGateway is an ingress-gateway or terminating-gateway entry.
type wireGateway struct {
	TLS       api.GatewayTLSConfig
	Defaults  wireIngressLimits
	Listeners []wireIngressListener
	Services  []struct{ Name string }
}

type wireIngressListener struct {
	Port     int
	Protocol string
	TLS      *api.GatewayTLSConfig
	Services []wireIngressService
}

type wireIngressService struct {
	Name, Namespace, Partition      string
	Hosts                           []string
	TLS                             api.GatewayServiceTLSConfig
	RequestHeaders, ResponseHeaders *api.HTTPHeaderModifiers
	wireIngressLimits
}

type wireIngressLimits struct {
	wireLimits
	PassiveHealthCheck *json.RawMessage
}
