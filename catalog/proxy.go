package catalog

import "time"

// Proxy is a sidecar with a registration of its own. Zero values mean Muster's defaults.
type Proxy struct {
	// Instance is the proxy itself: its ID, its health, and where peers reach it.
	Instance
	// For is the ID of the instance, on the same node, that the proxy stands in front of.
	For string
	// Bind overrides the host or the port that the inbound listener binds.
	Bind Address
	// App is where the proxy reaches its instance.
	App      Address
	Protocol Protocol
	// The timeouts and the limit apply to inbound traffic.
	ConnectTimeout time.Duration
	RequestTimeout time.Duration
	IdleTimeout    time.Duration
	MaxConnections uint32
	Upstreams      []Upstream
	ExposedPaths   []ExposedPath
}

// Upstream is a service that a sidecar offers on a local port.
type Upstream struct {
	Service ServiceName
	// Bind is the local listener. An empty host means 127.0.0.1.
	Bind Address
	// Protocol overrides the service's own.
	Protocol       Protocol
	ConnectTimeout time.Duration
	Limits         Limits
}

// Limits cap what one proxy sends to one upstream. Zero means no cap.
type Limits struct {
	Connections     uint32
	PendingRequests uint32
	Requests        uint32
}

// ExposedPath is one HTTP path of an instance that its sidecar serves outside the mesh.
type ExposedPath struct {
	Path         string
	ListenerPort uint16
	AppPort      uint16
	Protocol     Protocol
}

// ProxyIdentity says which proxy an Envoy is. One of ID, SidecarFor and Gateway is set.
type ProxyIdentity struct {
	// ID is a sidecar's proxy ID: that of its registration, or else that of its instance.
	ID string
	// SidecarFor is an instance's ID, or the name of a service that has only one.
	SidecarFor string
	// Gateway is the name of a fleet.
	Gateway string
	// Node is needed for a sidecar whose ID is in use on several nodes.
	Node string
}
