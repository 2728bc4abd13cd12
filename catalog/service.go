package catalog

import (
	"cmp"
	"strings"
	"time"

	"github.com/muster/muster/internal/text/choice"
)

// DefaultNamespace holds the services that name no namespace.
const DefaultNamespace = "default"

// ServiceName identifies a service. An empty Namespace means [DefaultNamespace].
type ServiceName struct {
	Namespace string
	Name      string
	// Datacenter is empty but for a service in another one than its source's own. Such a service is
	// only dialled: it has no sidecars or routes here.
	Datacenter string
}

// ParseServiceName reads NAME or NAMESPACE/NAME. A bare name is in the given namespace.
func ParseServiceName(text, namespace string) ServiceName {
	if before, after, found := strings.Cut(text, "/"); found {
		namespace, text = before, after
	}
	return ServiceName{Namespace: cmp.Or(namespace, DefaultNamespace), Name: text}
}

// String is the form that [ParseServiceName] reads back in the default namespace. Another
// datacenter follows an @, which is only for people to read.
func (n ServiceName) String() string {
	if n.Datacenter != "" {
		n.Name += "@" + n.Datacenter
	}
	namespace := cmp.Or(n.Namespace, DefaultNamespace)
	// Consul allows a slash in a name, which alone would read as a namespace.
	if namespace == DefaultNamespace && !strings.Contains(n.Name, "/") {
		return n.Name
	}
	return namespace + "/" + n.Name
}

// Service is everything that one source knows under one name.
type Service struct {
	Name ServiceName
	// Tags apply to every instance, and keep a route in place while there is none.
	// An instance's own tag overrides one with the same key.
	Tags      []string
	Instances []Instance
	// Proxies are the sidecars that are registered in their own right, as in Consul Connect.
	Proxies []Proxy
	// Terminated is set for a service that is linked to terminating gateways, and for a Destination entry.
	Terminated *Terminated
	// App is set by the sources that read Marathon's apps.
	App *App
	// Problems are the parts of these registrations that the source could not map.
	Problems []Problem
}

// Protocol is what a service speaks. The zero value means that nobody said.
type Protocol string

// The protocols that a proxy can carry.
const (
	TCP   Protocol = "tcp"
	HTTP  Protocol = "http"
	HTTP2 Protocol = "http2"
	GRPC  Protocol = "grpc"
)

// UnmarshalText reads a protocol's name in any case.
func (p *Protocol) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "a protocol", TCP, HTTP, HTTP2, GRPC)
}

// App is what the tags of other tools need to know of the Marathon app behind a service.
type App struct {
	// ID has its slashes, as in /shop/web.
	ID string
	// Further marks the service of a port other than the app's own. Only the app's own service has
	// all of its labels.
	Further bool
	// Ports are in the app's order. An instance has each TCP port among its NamedPorts, as index.N.
	Ports []AppPort
}

// AppPort is one port that an app declares.
type AppPort struct {
	Name string
	// ServicePort is for a load balancer to listen on. It is 0 if there is none.
	ServicePort uint16
	// UDP marks a port that takes no TCP.
	UDP bool
	// Check is the app's first health check that has this port's index, or else a port number.
	Check AppCheck
}

// AppCheck is a health check that Marathon makes over the network. The zero value is none.
type AppCheck struct {
	// Protocol is Marathon's word, such as TCP, HTTP or MESOS_HTTPS.
	Protocol, Path    string
	Interval, Timeout time.Duration
}
