// Package fleet describes gateway fleets: all that the operator can say of one, checked, and the
// certificates that it serves.
package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/text/choice"
)

// Fleet is a group of gateways that share one configuration. It is immutable once it is in use.
type Fleet struct {
	Name string
	// Default fleets serve the routes that name no fleet.
	Default bool
	// Namespaces are those whose services may put routes on the fleet.
	Namespaces []string
	// Hosts are those that the operator has bound to namespaces. Each is exclusive.
	Hosts routing.HostOwners
	// Listeners has at least one. The ports that tags ask for open on the IP of the first.
	Listeners []Listener
	// Ports are those that tags may ask for.
	Ports []PortRange
	// ReservedPorts are those of the server and of its catalogs, with what each is for.
	ReservedPorts map[uint16]string
	// Provisional fleets serve nobody, and only let tags be judged. A listener or a certificate that
	// one lacks is no problem.
	Provisional bool
	// Registered is set for a fleet that stands for a gateway which is registered in Consul, and is made from its entries.
	Registered catalog.GatewayKind `json:",omitzero"`

	Tags Tags

	// Routes and TCPRoutes are the operator's own. Each destination names its service.
	Routes    []routing.Route
	TCPRoutes []routing.TCPRoute
	// Middlewares are for any route to use. Their names have no dialect.
	Middlewares []routing.Middleware
	// Traefik has the rest of what Traefik's file provider defines, whose routes and middlewares are among those above.
	// Problems are the mistakes in its files.
	Traefik  TraefikDefinitions
	Problems []catalog.Problem

	// Certificates and HasUpstreamCA describe the fleet's [Secrets], and are set by [Fleet.WithSecrets].
	// The first certificate is the default.
	Certificates  []CertificateUse
	HasUpstreamCA bool
	// Resolvers get further certificates by ACME.
	Resolvers []Resolver
	// DefaultCertificate is the one that Traefik's files ask to have ordered, if it has a resolver.
	DefaultCertificate routing.ACME
	// ChallengeAnswers and SecretsIncomplete are those of its [Secrets], and are set by [Fleet.WithSecrets].
	ChallengeAnswers  []ChallengeAnswer
	SecretsIncomplete bool

	// TLSOptions are for listeners and routes to name. Of two with one name, the first counts.
	TLSOptions []TLSOptions
	// UsersFiles are patterns for the files of users that tags may name.
	UsersFiles []string
	// AuthFiles has what those and the operator's own steps name. [Fleet.WithSecrets] sets the content.
	AuthFiles routing.AuthFiles

	// MeshName is the name under which it calls services through their sidecars. It defaults to Name.
	MeshName string

	AccessLog AccessLog
	Tracing   Tracing
	Patches   []Patch
}

// Protocol is what a listener speaks.
type Protocol string

// The protocols.
const (
	HTTP  Protocol = "http"
	HTTPS Protocol = "https"
	TCP   Protocol = "tcp"
	UDP   Protocol = "udp"
	// Auto speaks HTTP, HTTPS and TCP on one port, as an entry point of Traefik's does.
	Auto Protocol = "auto"
)

// UnmarshalText reads a protocol's name in any case.
func (p *Protocol) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "a listener's protocol", HTTP, HTTPS, TCP, UDP, Auto)
}

// RouteSelection says which of the routes in tags a listener takes.
type RouteSelection string

// The choices.
const (
	// AllRoutes includes those that name no listener.
	AllRoutes   RouteSelection = "all"
	NamedRoutes RouteSelection = "named"
	NoRoutes    RouteSelection = "none"
)

// UnmarshalText reads all, named or none, in any case.
func (a *RouteSelection) UnmarshalText(text []byte) error {
	return choice.Parse(a, text, "a choice of routes", AllRoutes, NamedRoutes, NoRoutes)
}

// Listener is one of a fleet's ports.
type Listener struct {
	Name     string
	Address  netip.AddrPort
	Protocol Protocol
	Routes   RouteSelection
	// Passthrough lets TCP routes take server names on an HTTPS listener.
	Passthrough bool
	// ACME names the resolver of the routes that say nothing of one.
	ACME string
	// DualStack makes a listener on every IPv4 address take IPv6 too.
	DualStack bool
	Redirect  Redirect
	// ProxyProtocol demands a PROXY header of every peer. ProxyProtocolFrom are the peers that may send one.
	ProxyProtocol     bool
	ProxyProtocolFrom []netip.Prefix
	// TrustedProxies are the peers whose X-Forwarded headers are kept.
	TrustedProxies []netip.Prefix
	// TrustedHops is how many proxies before the gateway add to X-Forwarded-For.
	TrustedHops uint32
	HTTP        routing.HTTPOptions
	Timeouts    Timeouts

	// Middlewares come before the steps of every route. MiddlewaresFrom are the services that may define those which are
	// in tags, where the name "*" is any of its namespace.
	Middlewares     []routing.Name
	MiddlewaresFrom []catalog.ServiceName
	// Closed, unless it is empty, is the operator's reason why every route refuses its traffic here.
	Closed string

	// TLSOptions names those that take the place of the default ones.
	TLSOptions string
	EntryPoint EntryPoint
}

// AccessLog says how a fleet logs requests. It is off while Format is empty.
type AccessLog struct {
	Format LogFormat `yaml:"format"`
	// Path is on the gateway's host. Empty means standard output.
	Path string `yaml:"path" path:"no"`
}

// LogFormat is the form of an access log.
type LogFormat string

// The formats.
const (
	TextLog LogFormat = "text"
	JSONLog LogFormat = "json"
)

// UnmarshalText reads a format in any case.
func (f *LogFormat) UnmarshalText(text []byte) error {
	return choice.Parse(f, text, "a log format", TextLog, JSONLog)
}

// Tracing sends spans to an OpenTelemetry collector over gRPC. It is off while Collector has no port.
type Tracing struct {
	Collector     catalog.Address
	ServiceName   string
	SamplePercent float64
}

// PatchKind is the kind of resource that a patch applies to.
type PatchKind string

// The kinds.
const (
	ListenerPatch PatchKind = "listener"
	// HTTPPatch applies to the HTTP connection manager of the named listener.
	HTTPPatch    PatchKind = "http"
	ClusterPatch PatchKind = "cluster"
	RoutePatch   PatchKind = "route"
)

// Patch is an edit that the operator makes to a generated Envoy resource.
type Patch struct {
	Kind PatchKind
	Name string
	// Merge is a JSON merge patch (RFC 7386), with the field names of Envoy's docs.
	Merge string
	// Origin is its file and line.
	Origin string
}

// PortRange is a range of ports, which includes both ends.
type PortRange struct{ First, Last uint16 }

// UnmarshalText reads PORT or FIRST-LAST.
func (r *PortRange) UnmarshalText(text []byte) error {
	from, to, isRange := strings.Cut(string(text), "-")
	if !isRange {
		to = from
	}
	first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
	last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
	if errFirst != nil || errLast != nil || first == 0 || first > last {
		return fmt.Errorf("%q is neither a port nor a range such as 5000-5999", text)
	}
	*r = PortRange{uint16(first), uint16(last)}
	return nil
}

// UnprivilegedPorts returns the ports that tags may open on a fleet that has no entry in a configuration file.
func UnprivilegedPorts() []PortRange { return []PortRange{{First: 1024, Last: 65535}} }

// OffersPort reports whether a port is among those that tags may ask for.
func (f *Fleet) OffersPort(port uint16) bool {
	return slices.ContainsFunc(f.Ports, func(r PortRange) bool { return r.First <= port && port <= r.Last })
}

// NamesPort reports whether the operator has listed a port by itself, and so knows it to be the gateways'.
func (f *Fleet) NamesPort(port uint16) bool { return slices.Contains(f.Ports, PortRange{port, port}) }

// UserOfPort names the program that a port is kept for, even while that is not listening. It returns "" for a free port.
func (f *Fleet) UserOfPort(port uint16) string {
	switch {
	case f.ReservedPorts[port] != "":
		return f.ReservedPorts[port]
	case 8300 <= port && port <= 8302, 8500 <= port && port <= 8503, port == 8600:
		return "Consul"
	case 4646 <= port && port <= 4648:
		return "Nomad"
	}
	return ""
}
