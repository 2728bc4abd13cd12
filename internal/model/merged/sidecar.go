package merged

import (
	"net/netip"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
)

// Sidecar is the proxy that an instance has, or could have, or else a registered [Gateway]. No two of its listeners clash.
type Sidecar struct {
	SidecarKey
	Source     string
	InstanceID string
	Allocation string
	// Zone is that of its node.
	Zone string `json:"-"`
	// BootstrapKeys is nil for a sidecar that has none.
	BootstrapKeys *catalog.BootstrapKeys
	// Identity has no authority if there is none to sign its leaf.
	Identity mesh.Identity
	// Refusal says why this sidecar may not be served at all.
	Refusal string
	// MaxRequestHeadersKB is for all its HTTP listeners. Zero is the default.
	MaxRequestHeadersKB uint32
	// AccessLog is the format that its tag asks for, if any.
	AccessLog fleet.LogFormat `json:",omitzero"`
	// Observability is nil for a proxy that asks for none of it.
	Observability *Observability
	// Inbound is nil for a sidecar that is outbound only.
	Inbound   *Inbound
	Upstreams []Upstream
	Exposed   []ExposedPath
	// Transparent is nil but in transparent mode.
	Transparent *Transparent
	// Gateway is nil for a sidecar proper.
	Gateway *Gateway `json:",omitempty"`
}

// Observability is what the registration of any kind of proxy asks of its logs, traces and statistics.
type Observability struct {
	// AccessLogs count only if Logged is set.
	Logged     bool
	AccessLogs catalog.AccessLogs
	// TracingJSON is Envoy's configuration for the tracing of HTTP listeners, or empty.
	TracingJSON string
	// ConsulStats gives statistics the names that they have under Consul.
	ConsulStats bool
}

// HasListeners reports whether there is anything for the sidecar to do.
func (s *Sidecar) HasListeners() bool {
	return s.Gateway != nil || s.Inbound != nil || s.Transparent != nil || len(s.Upstreams)+len(s.Exposed) > 0
}

// SidecarKey is unique in the merged catalog.
type SidecarKey struct {
	// Service is the name under which the instance is registered, and Pool the configured pool
	// that it is in, if any.
	Service, Pool catalog.ServiceName
	Node          string
	ProxyID       string
}

// Inbound is the listener through which peers reach the instance.
type Inbound struct {
	Bind, App netip.AddrPort
	// AppSocket is the path of a Unix socket that takes the place of App.
	AppSocket string
	// ListenerJSON and ClusterJSON are as in [catalog.EnvoyOverrides], and have the operator's leave.
	ListenerJSON, ClusterJSON string
	Protocol                  catalog.Protocol
	ConnectTimeout            time.Duration
	RequestTimeout            time.Duration
	IdleTimeout               time.Duration
	MaxConnections            uint32
	ExactBalance              bool
	// Connect says that it is a registered proxy's, and so tells the application of a caller as Consul does.
	Connect bool
	Callers Callers
	// Redirected says that connections to its host's other ports arrive here too. Permissive passes on those to the port of App,
	// with no TLS and no rules.
	Redirected, Permissive bool
}

// Callers says what decides who may call an instance. With neither, it is the default policy.
type Callers struct {
	ByIntentions bool
	// Listed says that a caller must be in List, where the name "*" is a whole namespace.
	Listed bool
	List   []catalog.ServiceName
	// Refusal says why List is empty, where that is for a rule that cannot be applied.
	Refusal string
}

// Upstream is a local listener that leads to another service.
type Upstream struct {
	Service            catalog.ServiceName
	Bind               netip.AddrPort
	Protocol           catalog.Protocol
	ConnectTimeout     time.Duration
	Limits             catalog.Limits
	ZeroLimits         catalog.ZeroLimits
	PassiveHealthCheck catalog.PassiveHealthCheck
	ExactBalance       bool
	MeshGateway        catalog.MeshGatewayMode `json:",omitempty"`
	// Socket takes the place of Bind, if it has a path.
	Socket catalog.Socket
	// ListenerJSON and ClusterJSON have the operator's leave.
	ListenerJSON, ClusterJSON string
	// Connect upstreams lead only to the mesh, even while their service has no proxy.
	Connect bool
}

// Address returns where the upstream listens: IP:PORT, or unix: and a path.
func (u Upstream) Address() string {
	if u.Socket.Path != "" {
		return "unix:" + u.Socket.Path
	}
	return u.Bind.String()
}

// ExposedPath is a listener that serves one path of the instance outside the mesh.
type ExposedPath struct {
	Bind, App netip.AddrPort
	// Path is empty for all of them, which only the sidecar's own host is given.
	Path     string
	Protocol catalog.Protocol
	// Private admits only the sidecar's own host, and Agent if that is valid.
	Private bool
	Agent   netip.Addr
}

// Overlap reports whether two listeners would compete for the same socket address.
func Overlap(a, b netip.AddrPort) bool {
	sameFamily := a.Addr().Is4() == b.Addr().Is4()
	return a == b || a.Port() == b.Port() && sameFamily && (a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
}
