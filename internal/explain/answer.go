// Package explain answers the questions of muster explain and the web page, from what is being served.
// The JSON of the answers is promised. Their sentences are for people, and are not.
package explain

import "github.com/muster/muster/catalog"

// Answer is the answer to a [Question]. It has one of Request, Service and Call.
type Answer struct {
	// Flows says that the plans lead traffic to an instance, or redirect it. State also goes by what proxies report.
	Flows   bool     `json:"flows"`
	Summary string   `json:"summary"`
	State   State    `json:"state"`
	Request *Request `json:"request,omitempty"`
	Service *Service `json:"service,omitempty"`
	Call    *Call    `json:"call,omitempty"`
	// Certificate is the one that ACME has, or is to get, for the host of a request over TLS.
	Certificate *Certificate `json:"certificate,omitempty"`
	// Problems are those of the services, sources and gateways in the answer.
	Problems []catalog.Problem `json:"problems"`
	Notes    []string          `json:"notes,omitempty"`
}

// Route is one match of a route, on one listener.
type Route struct {
	// Gateway and Listener are empty for a route that is on none.
	Gateway  string `json:"gateway"`
	Listener string `json:"listener"`
	// Protocol is "http", "tcp" or "udp".
	Protocol string `json:"protocol"`
	// Name is the one in Envoy's logs.
	Name     string   `json:"name"`
	Match    string   `json:"match"`
	Priority int64    `json:"priority"`
	To       []Target `json:"to"`
	Origin   Origin   `json:"origin"`
	// Served says that gateways have the route. Reason says why not, or why it forwards nothing even so.
	Served bool   `json:"served"`
	Reason string `json:"reason,omitempty"`
	// Fix is set for a route that a tag has cost. Warning says what is wrong with one that forwards some requests.
	Fix     string `json:"fix,omitempty"`
	Warning string `json:"warning,omitempty"`
}

// Origin is who asked for a route.
type Origin struct {
	// Service is empty for the configuration file and for an ingress-gateway entry.
	Service string `json:"service,omitempty"`
	Source  string `json:"source"`
	// Tags is FILE:LINE for the configuration file.
	Tags string `json:"tags"`
}

// Target is a pool that traffic is sent to.
type Target struct {
	// Name is that of a service, or NAME@DIALECT for a backend that another tool's tags define.
	Name string `json:"name"`
	// External says that a backend has other servers, such as one for forward auth, and not the instances of the services that name it.
	External  bool `json:"external,omitempty"`
	IsBackend bool `json:"backend,omitempty"`
	// Services are those whose instances are in it.
	Services []string `json:"services"`
	// Cluster is Envoy's name for it.
	Cluster string `json:"cluster"`
	// Weight is its share, where there are several.
	Weight uint32 `json:"weight,omitempty"`
}

// Pool is a target with its instances.
type Pool struct {
	Target
	Instances []Instance `json:"instances"`
	// Crossings are for the targets that it reaches through mesh gateways.
	Crossings []Crossing `json:"crossings,omitempty"`
	// Access is whether the pool's sidecars let the request or the call in. It is nil outside the mesh.
	Access *Ruling `json:"access,omitempty"`
	// reported is how the requests of the question's caller fare there.
	reported reported
}

// Ruling is whether a caller is let in, and by which rule.
type Ruling struct {
	// Allowed is false if any instance would refuse. Partly says that some would not.
	Allowed bool   `json:"allowed"`
	Partly  bool   `json:"partly,omitempty"`
	Rule    string `json:"rule"`
}

// Instance is the verdict on an instance as a member of one pool.
type Instance struct {
	Service string `json:"service"`
	ID      string `json:"id"`
	Node    string `json:"node"`
	Source  string `json:"source"`
	// Address is the chosen pair. Dialled is what proxies are given: its IPs, or its sidecar's.
	Address string         `json:"address"`
	Dialled []string       `json:"dialled,omitempty"`
	Health  catalog.Health `json:"health"`
	Serving bool           `json:"serving"`
	// Standby says that it is used only once the preferred instances have failed.
	Standby bool   `json:"standby,omitempty"`
	Reason  string `json:"reason"`
	// BehindGateways says that Dialled has mesh gateways, which choose among the instances. No proxy here sees which they choose.
	BehindGateways bool `json:"behind_gateways,omitempty"`
	// Check is where Envoy checks it, if it does.
	Check string `json:"check,omitempty"`
	// Traffic is nil unless a proxy reports on the instance. Envoy is nil for one that gets no traffic, and with no server.
	Traffic *Traffic `json:"traffic,omitempty"`
	Envoy   *Verdict `json:"envoy,omitempty"`
	// LacksRight marks a terminating gateway whose credential is not good for the service.
	LacksRight bool `json:"-"`
	// share is the part of its requests that fail, if that is too many.
	share float64
}

// Verdict is what proxies think of an instance.
type Verdict struct {
	State State `json:"state"`
	// Usable says that some proxy is known to send it requests.
	Usable bool   `json:"usable"`
	Reason string `json:"reason"`
	// Failed is what Reason counts, if it says that requests fail.
	Failed Failed `json:"failed,omitzero"`
	// isPartial marks a result of [Verdict.Join] whose reason holds at only some replicas.
	isPartial bool
}

// Failed counts the last requests of an instance that fails too many.
type Failed struct {
	Requests uint64 `json:"requests"`
	Errors   uint64 `json:"errors"`
	// Why is empty if no proxy has said.
	Why string `json:"why,omitempty"`
}

// Request is what becomes of a request or a connection.
type Request struct {
	URL      string `json:"url"`
	Method   string `json:"method,omitempty"`
	ClientIP string `json:"client_ip"`
	// Arrivals has one for each listener that it may arrive at, those with a route for it first.
	Arrivals []Arrival `json:"arrivals"`
}

// Arrival is what one listener does with a request.
type Arrival struct {
	Gateway  string `json:"gateway"`
	Listener string `json:"listener"`
	Address  string `json:"address"`
	// Route is the one that wins, if any does.
	Route *Route `json:"route,omitempty"`
	// Steps are what the route does on the way.
	Steps []string `json:"steps,omitempty"`
	// Stop is set if the request reaches no instance. The gateway forwards it, or would, to one of
	// Pools, for HTTP with this Host and Path. Host is empty where it is the instance's address.
	Stop  *Stop  `json:"stop,omitempty"`
	Host  string `json:"host,omitempty"`
	Path  string `json:"path,omitempty"`
	Pools []Pool `json:"pools,omitempty"`
	// Auth are the pools that forward auth asks.
	Auth []Pool `json:"auth,omitempty"`
	// Failures are the last requests that failed on its route, or that found none for its host.
	Failures []FailedRequest `json:"failures,omitempty"`
	// Losers are the other routes that could be meant, the nearest first. MoreLosers counts those left out.
	Losers     []Loser  `json:"losers,omitempty"`
	MoreLosers int      `json:"more_losers,omitempty"`
	Notes      []string `json:"notes,omitempty"`
	// lacksCertificate says that the listener ends TLS with a certificate that is not for the server name.
	lacksCertificate bool
}

// Stop is why a request reaches no instance.
type Stop struct {
	// Status is 0 for a connection that is closed.
	Status   int    `json:"status,omitempty"`
	Location string `json:"location,omitempty"`
	Reason   string `json:"reason"`
	// unrouted says that no route matches.
	unrouted bool
}

// Loser is a route that does not get a request.
type Loser struct {
	Route Route  `json:"route"`
	Why   string `json:"why"`
	// obstacle is the end of Why for a route that matches, and does not lose by its rank. It is empty for any other.
	obstacle string
	// namesHost says that the route has a condition on the host.
	namesHost bool
}

// Service is a service's own pool, and what leads to it.
type Service struct {
	Pool
	Source string `json:"source"`
	// GatewayKind is set for a name under which Consul's gateways are registered.
	GatewayKind catalog.GatewayKind `json:"gateway_kind,omitempty"`
	// Meshed says that it is dialled only through its sidecars.
	Meshed bool `json:"meshed"`
	// Backends are the pools that another tool's tags put its instances in.
	Backends []Pool `json:"backends,omitempty"`
	// Routes are those that it asks for, and those of others that lead to it.
	Routes []Route `json:"routes"`
	// Callers are the services that have it as an upstream.
	Callers []Caller `json:"callers"`
	// Failures are the last requests for it that failed.
	Failures []FailedRequest `json:"failures,omitempty"`
}

// Caller is whether a service or a fleet may call another service.
type Caller struct {
	From string `json:"from"`
	// Gateway is the name of the fleet that calls, and is empty for a service.
	Gateway string `json:"-"`
	Ruling
	// Via has the addresses at which the caller's sidecars offer the service, or a fleet's routes to it.
	Via []string `json:"via"`
}

// Call is a caller, and the service that it calls.
type Call struct {
	Caller
	To Pool `json:"to"`
	// Onward is where Consul's traffic rules send the call, if that is not simply To.
	Onward []Pool `json:"onward,omitempty"`
	// Failures are the last such calls that failed.
	Failures []FailedRequest `json:"failures,omitempty"`
}
