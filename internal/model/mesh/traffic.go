package mesh

import (
	"net/netip"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// Traffic is what Consul's configuration entries say of where requests go. It takes effect with
// its source's next update, which has the instances of the subsets that it names.
type Traffic struct {
	// Chains has only the services with a router, a splitter or a resolver. A name with a
	// datacenter is for the callers that ask for the service there.
	Chains map[catalog.ServiceName]*Chain
	// Failovers has the targets that stand in for one with no instance serving, best first.
	Failovers map[Target][]Target
	// GatewayModes are those that services' defaults set, by their names in lower case. That of all others is under [Anyone].
	GatewayModes map[string]catalog.MeshGatewayMode
	// Subsets has the names of each local service's subsets, sorted. Other datacenters may ask for any of them.
	Subsets map[catalog.ServiceName][]string
	// JWTProviders are by name.
	JWTProviders map[string]*JWTProvider
	// Ingresses are by the name of their fleet.
	Ingresses map[string]*Ingress
	// Gateways has what the entries ask of the ingress and API gateways that are registered, or may come to be.
	Gateways map[GatewayName]*Gateway
	Mesh     Config
}

// Chain is where the traffic for one service goes.
type Chain struct {
	// Protocol is empty for TCP, which Consul also says where nobody has chosen.
	Protocol catalog.Protocol
	// Routes are for HTTP. They are tried in order, and the last takes everything.
	Routes []Route
	// Direct is where traffic goes that cannot be routed or split.
	Direct Resolver
	// VirtualIPs are those that Consul has given the service, which may have no instances.
	VirtualIPs []netip.Addr
}

// Route sends some requests to one target, or splits them among several.
type Route struct {
	// Rule and Steps are valid.
	Rule  routing.Rule
	Steps []routing.Step
	To    []Split
}

// Split is one part of a route's requests. Its weight is above 0.
type Split struct {
	Resolver
	Weight uint32
	// Steps change the headers of this part alone. They are valid.
	Steps []routing.Step
}

// Resolver is a target and how it is dialled. Zero settings are Muster's defaults.
type Resolver struct {
	Target         Target
	ConnectTimeout time.Duration
	Balance        routing.Balance
	BalanceOptions BalanceOptions
	// GatewayMode is a caller's own choice for all its targets. A chain has none.
	GatewayMode catalog.MeshGatewayMode
}

// BalanceOptions tune one method of balancing. Zero values are Envoy's defaults.
type BalanceOptions struct {
	// ChoiceCount is for [routing.LeastRequest], and the sizes, both or neither, are for [routing.RingHash].
	ChoiceCount              uint32
	MinRingSize, MaxRingSize uint64
}

// Target is some instances of a service. The zero value has none, and stands in for what cannot be reached.
type Target struct {
	Service catalog.ServiceName
	// Subset is empty for all of them.
	Subset string
}

// Ingress is the routes that an ingress-gateway entry asks of a fleet. Each has a port and one destination.
type Ingress struct {
	Routes    []routing.Route
	TCPRoutes []routing.TCPRoute
	// TLS is by port. It and PassiveHealthChecks leave out what has only the defaults.
	TLS                 map[uint16]TLSParameters
	PassiveHealthChecks map[IngressService]catalog.PassiveHealthCheck
	// UsesSDS says that it names certificates of an SDS server, which a fleet does not ask.
	UsesSDS bool
}

// IngressService is one service of one listener.
type IngressService struct {
	Port uint16
	Name string
}
