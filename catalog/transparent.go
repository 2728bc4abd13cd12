package catalog

// DefaultOutboundPort is where Consul's and Nomad's tools redirect a transparent proxy's outbound connections by default.
const DefaultOutboundPort = 15001

// Transparent is the outbound side of a proxy to which all of its application's connections are redirected. Its upstreams
// are the services that intentions let it call.
type Transparent struct {
	// Bind is the listener that they are redirected to. It defaults to 127.0.0.1 and [DefaultOutboundPort].
	Bind Address
	// Defaults are the settings of each service that is not in Upstreams.
	Defaults Upstream
	// Upstreams have no Bind, and are sorted by the names of their services, which are distinct.
	Upstreams []VirtualUpstream
}

// VirtualUpstream is what a transparent proxy's registration or its defaults say of one service.
type VirtualUpstream struct {
	Upstream
	// Listed makes it an upstream whatever the intentions say, and Refused makes it none.
	Listed, Refused bool
}

// The tagged addresses by which transparent proxies reach a service.
const (
	// AssignedVirtualTag has the virtual IP that Consul has given a service. A terminating gateway has one such tag for each
	// service that its entry names, with a colon and the name appended.
	AssignedVirtualTag = "consul-virtual"
	// ChosenVirtualTag has one that the registration chose.
	ChosenVirtualTag = "virtual"
)
