package catalog

import "time"

// Proxy is a sidecar with a registration of its own, or one of Consul's gateways. Zero values mean Muster's defaults.
type Proxy struct {
	// Instance is the proxy itself: its ID, its health, and where peers reach it.
	Instance
	// For is the ID of the instance, on the same node, that the proxy stands in front of.
	For string
	// Bind overrides the host or the port that the inbound listener binds.
	Bind Address
	// App is where the proxy reaches its instance.
	App Address
	// AppSocket is the path of a Unix socket that takes the place of App.
	AppSocket string
	Protocol  Protocol
	// The timeouts and the limit apply to inbound traffic, the last two timeouts only to HTTP.
	ConnectTimeout time.Duration
	RequestTimeout time.Duration
	IdleTimeout    time.Duration
	MaxConnections uint32
	// ExactBalance spreads inbound connections evenly over Envoy's worker threads.
	ExactBalance bool
	// InboundRefusal, unless it is empty, denies every caller. It names what may be an access rule
	// and cannot be applied.
	InboundRefusal string
	// MaxRequestHeadersKB limits a request's headers on each of the proxy's HTTP listeners.
	MaxRequestHeadersKB uint32
	Upstreams           []Upstream
	ExposedPaths        []ExposedPath
	// Transparent is set in transparent mode. Permissive then passes on the plain connections to the application's port.
	Transparent *Transparent
	Permissive  bool
	// DialedDirectly lets transparent proxies reach this one by its own IP.
	DialedDirectly bool
	// AccessLogs and Overrides are nil for a proxy that has none.
	AccessLogs *AccessLogs
	Overrides  *EnvoyOverrides
	// BootstrapKeys take effect only when the proxy starts.
	BootstrapKeys BootstrapKeys
	// StandsIn marks a terminating gateway of another datacenter, which is listed as a proxy of each service that it leads to.
	StandsIn bool
	// Gateway is nil for a sidecar. A gateway is a proxy of the service that has its own name. Of the other fields it uses
	// only Instance, InboundRefusal, MaxRequestHeadersKB, AccessLogs, Overrides and BootstrapKeys.
	Gateway *Gateway
}

// BootstrapKeys are the settings of a proxy that go into its bootstrap, as they were registered.
// Each has the meaning of the key in a Consul proxy's config that its JSON name gives.
type BootstrapKeys struct {
	PrometheusBindAddress string   `json:"envoy_prometheus_bind_addr,omitempty"`
	StatsBindAddress      string   `json:"envoy_stats_bind_addr,omitempty"`
	StatsdURL             string   `json:"envoy_statsd_url,omitempty"`
	DogStatsdURL          string   `json:"envoy_dogstatsd_url,omitempty"`
	StatsTags             []string `json:"envoy_stats_tags,omitempty"`
	StatsFlushInterval    string   `json:"envoy_stats_flush_interval,omitempty"`
	StatsNames            string   `json:"muster_stats_names,omitempty"`
	// The rest is raw Envoy configuration, which is applied only if the operator opts in.
	TracingJSON        string `json:"envoy_tracing_json,omitempty"`
	StatsConfigJSON    string `json:"envoy_stats_config_json,omitempty"`
	ExtraSinksJSON     string `json:"envoy_extra_stats_sinks_json,omitempty"`
	ExtraClustersJSON  string `json:"envoy_extra_static_clusters_json,omitempty"`
	ExtraListenersJSON string `json:"envoy_extra_static_listeners_json,omitempty"`
}

// Upstream is a service that a sidecar offers on a local port.
type Upstream struct {
	Service ServiceName
	// Bind is the local listener. An empty host means 127.0.0.1.
	Bind Address
	// Socket takes the place of Bind, if it has a path.
	Socket Socket
	// ListenerJSON and ClusterJSON replace what Muster would build, as those of [EnvoyOverrides] do.
	ListenerJSON, ClusterJSON string
	// Protocol overrides the service's own.
	Protocol       Protocol
	ConnectTimeout time.Duration
	Limits         Limits
	ZeroLimits     ZeroLimits
	// ExactBalance spreads the listener's connections evenly over Envoy's worker threads.
	ExactBalance bool
	// PassiveHealthCheck changes when an instance that answers with errors is ejected.
	PassiveHealthCheck PassiveHealthCheck
	// MeshGateway, unless it is empty, wins over the modes of the services in other datacenters that the upstream leads to.
	MeshGateway MeshGatewayMode
}

// PassiveHealthCheck is Consul's setting of that name. Zero values mean Muster's defaults.
type PassiveHealthCheck struct {
	// MaxFailures is how many 5xx answers in a row eject an instance.
	MaxFailures uint32
	// EnforcingPercent is the chance that they really do. NeverEnforced stands for a chance of 0.
	EnforcingPercent uint32
	NeverEnforced    bool
	// MaxEjectionPercent caps the share of the instances that are ejected at one time.
	MaxEjectionPercent uint32
	// Interval is how often ejected instances are considered for their return.
	Interval         time.Duration
	BaseEjectionTime time.Duration
}

// Limits cap what one proxy sends to one upstream. Zero means no cap.
type Limits struct {
	Connections     uint32
	PendingRequests uint32
	Requests        uint32
}

// ZeroLimits marks the caps that are really 0, which [Limits] cannot say.
type ZeroLimits struct {
	Connections, PendingRequests, Requests bool
}

// ExposedPath is one HTTP path of an instance that its sidecar serves outside the mesh.
type ExposedPath struct {
	Path         string
	ListenerPort uint16
	AppPort      uint16
	Protocol     Protocol
	// ForCheck admits only the proxy's own host and its node's address, where the agent is. Path
	// may then be empty, for every path and the proxy's own host alone.
	ForCheck bool
}

// ProxyIdentity says which proxy an Envoy is. One of ID, SidecarFor and Gateway is set, or else
// Allocation alone.
type ProxyIdentity struct {
	// ID is a sidecar's proxy ID: that of its registration, or else that of its instance.
	ID string `flag:"proxy-id" help:"the sidecar, or Consul's gateway, with this proxy <ID>"`
	// SidecarFor is an instance's ID, or the name of a service that has only one.
	SidecarFor string `flag:"sidecar-for" help:"the sidecar of the instance with this <ID>, or of a service that has only one"`
	// Gateway is the name of a fleet.
	Gateway string
	// Node is needed for a sidecar whose ID is in use on several nodes.
	Node string `flag:"node" help:"<NAME> of the proxy's node, needed where several nodes use one ID"`
	// Allocation is the ID of the Nomad allocation that the proxy runs in. It confines SidecarFor to
	// that allocation's services, and by itself means the only one of them.
	Allocation string `flag:"allocation" help:"the proxy is in the Nomad allocation with this <ID>; alone, its only sidecar (in a task, default $NOMAD_ALLOC_ID)"`
}
