// Package routing is the one model of gateway routes. Native tags, the tags of other tools and the
// configuration file are all parsed into it, and translation knows nothing else.
//
// Values are plain data, immutable once made, and equal where they mean the same. A value that
// passes its Validate method is one that Envoy accepts.
package routing

import (
	"net/netip"
	"time"

	"github.com/muster/muster/catalog"
)

// Placement is where a route wants to be served, and who asked for it.
type Placement struct {
	// Name tells a service's routes apart, and instances that disagree on the route of one name are put to a vote.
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
	// ACME asks for certificates for the route.
	ACME ACME
}

// Route asks gateways to handle some HTTP requests.
type Route struct {
	Placement
	Rule Rule
	// ByPriorityAlone ranks the route without regard to how specific its host and path are, as some other tools do.
	ByPriorityAlone bool
	// Precedence orders the routes that one router is made of, which share its priority. The highest comes first.
	Precedence int `json:",omitzero"`
	Transport  Transport
	// Steps are taken in order, before the request is forwarded.
	Steps []Step
	// InListedOrder makes all steps take effect as they are listed, which some other tools promise. See [KeepOrder].
	InListedOrder bool
	// To is empty for the route's own service. A route of the configuration file has no service of its own, and then answers 404.
	To []Destination
}

// Transport is the kind of connection that a route is for.
type Transport uint8

// The transports. On a port of its own, AnyTransport means plain text.
const (
	AnyTransport Transport = iota
	PlainOnly
	TLSOnly
	// PlainUnlessEntryPoint is TLSOnly on a listener that has TLS as an entry point of Traefik's does, and elsewhere PlainOnly.
	PlainUnlessEntryPoint
)

// TCPRoute asks gateways to pass on some connections.
type TCPRoute struct {
	Placement
	// Rule may be about the host, which is the TLS server name, ALPN and the client's IP.
	Rule Rule
	TLS  TLSMode
	// UDP makes it a route for the datagrams of a UDP listener. Its rule is then about the client's IP alone.
	UDP bool `json:",omitzero"`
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
	// Backend is looked for in the route's namespace, and brings its own Upstream. A tag's URL has that of the destination.
	Backend Name
	// Servers are the operator's, and no tag may give any. They make the pool, which Backend then only names.
	Servers Servers `json:",omitzero"`
	// Fallback makes it take the traffic of the destination before it, while that one has no healthy instance.
	Fallback bool `json:",omitzero"`
	// TakesRetries gives this fallback, with those after it, the second attempt at each request. There is then no third.
	TakesRetries bool `json:",omitzero"`
	// Weight counts only beside other destinations.
	Weight   uint32
	Upstream Upstream
}

// Name is what another tool calls a backend or a middleware. Each dialect has names of its own.
type Name struct {
	// Dialect is empty for a middleware of the configuration file.
	Dialect string
	Name    string
	// Namespace is where the name is looked for, if not in that of the route. Only the operator's files give one.
	Namespace string `json:",omitzero"`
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

// Upstream is how a pool is spoken to. The zero value is Muster's defaults. It is comparable.
type Upstream struct {
	// Protocol overrides the service's own.
	Protocol catalog.Protocol
	TLS      UpstreamTLS
	// HostIsAddress sets the Host header to the instance's address.
	HostIsAddress bool
	// ProxyProtocol is the version of the PROXY protocol that is spoken to instances: 0, 1 or 2.
	ProxyProtocol  uint8
	Balance        Balance
	ConnectTimeout time.Duration
	// IdleTimeout is how long an unused connection is kept.
	IdleTimeout time.Duration `json:",omitzero"`
	Limits      catalog.Limits
	Ejection    Ejection
	// Check replaces the service's own.
	Check Check
	// HeaderTimeout is that of the routes that lead here. A request that has waited so long is not sent again.
	HeaderTimeout time.Duration `json:",omitzero"`
	// Copies is for a pool that requests are mirrored to.
	Copies Copies `json:",omitzero"`
	// Prefer replaces the service's own preference.
	Prefer Preference `json:",omitzero"`
}

// Copies says what a mirror leaves out. The zero value is nothing.
type Copies struct {
	WithoutBody bool
	// MaxBody leaves out the requests that state a greater length, unless it is 0.
	MaxBody int64
}

// UpstreamTLS is TLS towards instances. Their certificates are verified unless SkipVerify is set.
type UpstreamTLS struct {
	Enabled, SkipVerify bool
	// ServerName defaults to the request's host, and for TCP to the name of the service or backend.
	ServerName string
	// CA and Certificate name secrets of the fleet: the authorities that replace its upstream CA, and what the gateway presents.
	CA, Certificate string `json:",omitzero"`
	// PeerURI is a URI that the instance's certificate must have, in place of the server name.
	PeerURI string `json:",omitzero"`
	// MinVersion is one of package tls, or 0 for 1.2. MaxVersion is 0 for 1.3.
	MinVersion, MaxVersion uint16 `json:",omitzero"`
	// CipherSuites are those for TLS up to 1.2, with colons between.
	CipherSuites string `json:",omitzero"`
	// OffersHTTP2 lets each instance choose between HTTP/2 and HTTP/1.1, unless a protocol is stated.
	OffersHTTP2 bool `json:",omitzero"`
}

// Balance is how an instance is chosen.
type Balance uint8

// The methods.
const (
	RoundRobin Balance = iota
	LeastRequest
	Random
	// ByClientIP keeps a client on one instance for as long as the pool stays the same.
	ByClientIP
	// RingHash and Maglev go by the route's [HashOn] steps, and without any at random.
	RingHash
	Maglev
)

// Ejection sets an instance aside for a while when it fails. The zero value is never. Its yaml tags are the keys under eject.
type Ejection struct {
	// Consecutive is how many failures in a row it takes, and Percent what share of its requests.
	Consecutive uint32 `yaml:"consecutive"`
	Percent     uint32 `yaml:"percent"`
	// NetworkOnly does not count 5xx answers as failures.
	NetworkOnly bool `yaml:"network_only"`
	// For defaults to 30 s.
	For time.Duration `yaml:"for"`
}

// CheckType is how Envoy checks an instance.
type CheckType string

// The types of check.
const (
	HTTPCheck CheckType = "http"
	TCPCheck  CheckType = "tcp"
	GRPCCheck CheckType = "grpc"
)

// Check is the part of a health check that a pool's instances share. The zero value is none.
type Check struct {
	Type              CheckType
	Path              string
	Interval, Timeout time.Duration
	// UnhealthyInterval replaces Interval while an instance fails.
	UnhealthyInterval time.Duration `json:",omitzero"`
	// Send and Expect are for TCP: what is written once connected, and what the answer must hold.
	Send, Expect string `json:",omitzero"`
	// Elsewhere says that it is not made on the address that carries traffic, so that the service's
	// protocol says nothing of what is spoken there.
	Elsewhere bool
	// TLS says whether the check itself is encrypted.
	TLS CheckTLS

	// The rest is for HTTP. Host defaults to the address, and Method to GET.
	Host, Method string
	// Headers are "Name: value" lines, so that the check stays comparable.
	Headers string
	// Status is the one that passes. Without it any 2xx does, and with AcceptRedirects any 3xx.
	Status          uint16
	AcceptRedirects bool
}

// CheckTLS is whether a check is encrypted.
type CheckTLS uint8

// The choices.
const (
	CheckLikeTraffic CheckTLS = iota
	CheckInPlainText
	CheckOverTLS
)
