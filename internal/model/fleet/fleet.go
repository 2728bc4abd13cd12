// Package fleet describes gateway fleets: all that the operator can say of one, checked, and the
// certificates that it serves.
package fleet

import (
	"net/netip"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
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

	Tags Tags

	// Routes and TCPRoutes are the operator's own. Each destination names its service.
	Routes    []routing.Route
	TCPRoutes []routing.TCPRoute
	// Middlewares are for any route to use. Their names have no dialect.
	Middlewares []routing.Middleware

	// Certificates and HasUpstreamCA describe the fleet's [Secrets], and are set by [Fleet.WithSecrets].
	// The first certificate is the default.
	Certificates  []CertificateUse
	HasUpstreamCA bool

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
)

// Admission says which of the routes in tags a listener takes.
type Admission string

// The choices.
const (
	// AllRoutes includes those that name no listener.
	AllRoutes   Admission = "all"
	NamedRoutes Admission = "named"
	NoRoutes    Admission = "none"
)

// Listener is one of a fleet's ports.
type Listener struct {
	Name     string
	Address  netip.AddrPort
	Protocol Protocol
	Routes   Admission
	// Passthrough lets TCP routes take server names on an HTTPS listener.
	Passthrough bool
	// RedirectToHTTPS is the port to which every request is redirected, if any.
	RedirectToHTTPS uint16
	ProxyProtocol   bool
	// TrustedHops is how many proxies before the gateway add to X-Forwarded-For.
	TrustedHops uint32
	HTTP        routing.HTTPOptions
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
