package catalog

import (
	"time"

	"github.com/muster/muster/internal/text/choice"
)

// GatewayKind is a kind of gateway that is registered in a catalog, by Consul's word for it.
type GatewayKind string

// The kinds of registered gateway.
const (
	// MeshGateway passes the mesh's connections between datacenters, without ending their TLS.
	MeshGateway GatewayKind = "mesh-gateway"
	// TerminatingGateway stands in the mesh for services that have no sidecar.
	TerminatingGateway GatewayKind = "terminating-gateway"
	// IngressGateway and APIGateway let clients from outside call the mesh.
	IngressGateway GatewayKind = "ingress-gateway"
	APIGateway     GatewayKind = "api-gateway"
)

// UnmarshalText reads a kind's name in any case.
func (k *GatewayKind) UnmarshalText(text []byte) error {
	return choice.Parse(k, text, "a kind of gateway", MeshGateway, TerminatingGateway, IngressGateway, APIGateway)
}

// IsKnown reports whether it is one of the four kinds.
func (k GatewayKind) IsKnown() bool {
	return k.ListensOnOwnPort() || k == IngressGateway || k == APIGateway
}

// ListensOnOwnPort reports whether such a gateway listens on the ports of its registration. The others
// have theirs from a configuration entry.
func (k GatewayKind) ListensOnOwnPort() bool { return k == MeshGateway || k == TerminatingGateway }

// Gateway is what a [Proxy] has that stands in front of no instance. Zero values mean Muster's defaults.
type Gateway struct {
	Kind GatewayKind
	// NoDefaultBind keeps it from listening on its registered address.
	NoDefaultBind bool
	// BindTaggedAddresses has it listen on each of its tagged addresses too.
	BindTaggedAddresses bool
	// BindAddresses are further ones to listen on, by name.
	BindAddresses map[string]Address
	// ConnectTimeout is for the connections that it opens.
	ConnectTimeout time.Duration
	// StrictDNS asks for all the addresses of a host name to be used, and not only the first.
	StrictDNS bool
	// Keepalive is for a mesh gateway's connections to other datacenters.
	Keepalive Keepalive
}

// Keepalive says when TCP probes an idle connection, and after how many unanswered probes it gives up.
type Keepalive struct {
	IdleSeconds, IntervalSeconds, Probes uint32
}

// MeshGatewayMode says how a caller reaches a service in another datacenter. The zero value means that nobody said.
type MeshGatewayMode string

// The modes, by Consul's words.
const (
	// NoGateway dials the service's instances.
	NoGateway MeshGatewayMode = "none"
	// LocalGateway dials the mesh gateways of the caller's datacenter, which dial those of the service's.
	LocalGateway MeshGatewayMode = "local"
	// RemoteGateway dials the mesh gateways of the service's datacenter.
	RemoteGateway MeshGatewayMode = "remote"
)

// UsesGateway reports whether calls go through a mesh gateway.
func (m MeshGatewayMode) UsesGateway() bool { return m == LocalGateway || m == RemoteGateway }
