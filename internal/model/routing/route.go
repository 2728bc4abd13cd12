// Package routing is the one model of gateway routes. Native tags, the tags of other tools and the
// configuration file are all parsed into it, and translation knows nothing else.
//
// Values are plain data, immutable once made, and equal where they mean the same. A value that
// passes its Validate method is one that Envoy accepts.
package routing

import (
	"net/netip"

	"github.com/muster/muster/catalog"
)

// Placement is where a route wants to be served, and who asked for it.
type Placement struct {
	// Name tells a service's routes apart, and is what its instances vote under.
	Name string
	// Tags are the words that asked for the route, for messages. They must hold no secret.
	Tags string
	// Gateways are fleet names. None means the default fleets.
	Gateways []string
	// Listeners are listener names. None means the default ones.
	Listeners []string
	// Port asks for a listener of its own, in place of the fleet's. Routes may share one.
	Port uint16
	// Bind narrows that listener to one IP.
	Bind netip.Addr
	// Priority puts a route before those with a lower one.
	Priority int64
	// Canary routes lead to the canaries' pool, and yield to the others.
	Canary bool
}

// Route asks gateways to handle some HTTP requests.
type Route struct {
	Placement
	Rule Rule
	// ByPriorityAlone is for tools that do not put the more specific host or path first.
	ByPriorityAlone bool
	Transport       Transport
	// Steps are taken in order, before the request is forwarded.
	Steps []Step
	// InListedOrder is for tools that promise the order of all steps. See [KeepOrder].
	InListedOrder bool
	// To is empty for the route's own service. The configuration file's has none, and answers 404.
	To []Destination
}

// Transport is the kind of connection that a route is for.
type Transport uint8

// The transports. On a port of its own, AnyTransport means plain text.
const (
	AnyTransport Transport = iota
	PlainOnly
	TLSOnly
)

// TCPRoute asks gateways to pass on some connections.
type TCPRoute struct {
	Placement
	// Rule may be about the host, which is the TLS server name, ALPN and the client's IP.
	Rule Rule
	TLS  TLSMode
	// Steps are only those that pass [SuitsTCP].
	Steps []Step
	To    []Destination
}

// TLSMode is what a TCP route does about TLS.
type TLSMode uint8

// The modes.
const (
	// IgnoreTLS passes on whatever comes.
	IgnoreTLS TLSMode = iota
	// PassTLS takes only TLS connections, and leaves them encrypted.
	PassTLS
	// TerminateTLS takes only TLS connections, and decrypts them with the fleet's certificates.
	TerminateTLS
)

// Destination is a pool of instances and its share of a route's traffic.
type Destination struct {
	// Service is a service's own pool. With neither it nor Backend, it is the route's own service.
	Service catalog.ServiceName
	// Backend is looked for in the route's namespace, and brings its own Upstream.
	Backend Name
	// Weight counts only beside other destinations.
	Weight   uint32
	Upstream Upstream
}

// Name is what another tool calls a backend or a middleware. Each dialect has names of its own.
type Name struct {
	// Dialect is empty for a middleware of the configuration file.
	Dialect string
	Name    string
}

func (n Name) String() string {
	if n.Dialect == "" {
		return n.Name
	}
	return n.Name + "@" + n.Dialect
}

// Backend is a pool that tags define. The instances of all services that use its name in one
// namespace belong to it.
type Backend struct {
	Name     Name
	Upstream Upstream
	// Steps follow those of each HTTP route that leads here.
	Steps []Step
}

// Middleware is a list of steps that routes can [Use] by name, those of other services too.
type Middleware struct {
	Name  Name
	Steps []Step
}
