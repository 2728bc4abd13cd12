// Package translate turns the merged catalog into Envoy messages, with pure functions.
//
// It works in two steps. A [Plan] says what one proxy needs, as small specs. Each spec then encodes
// itself. Most specs are comparable, so that proxies with equal ones can share the bytes.
package translate

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// Plan is everything that one proxy is sent, but for endpoints.
type Plan struct {
	Clusters  []Cluster
	Listeners []Listener
	Forwards  []Forward
	// Tables are a gateway's route tables.
	Tables []Table
}

// Shape is what callers need to know of a service. Instances coming and going do not change it.
type Shape struct {
	Exists   bool
	Protocol catalog.Protocol
	Meshed   bool
	Check    merged.Check
}

// ShapeOf takes a nil service to be one that is not registered.
func ShapeOf(service *merged.Service) Shape {
	if service == nil {
		return Shape{}
	}
	return Shape{Exists: !service.Departed, Protocol: service.Protocol, Meshed: service.Meshed, Check: service.Check}
}

// Target is what a cluster leads to. The cluster and its endpoints are named after it.
type Target struct {
	Service catalog.ServiceName
	// Canary means the pool of the canaries.
	Canary bool
	// Mesh means through the service's inbound sidecars.
	Mesh bool
	// Proxyless asks for the endpoints in the form that gRPC clients need. It is not in the name,
	// since no client gets both forms.
	Proxyless bool
	// Variant tells apart clusters of one proxy that differ only in their settings. Each has
	// endpoints under its own name, as Envoy stalls on a second cluster that shares them.
	Variant int
}

// Name is [NAMESPACE/]NAME[~canary][~mesh][~VARIANT], and distinct among one client's targets.
func (t Target) Name() string {
	name := escape(t.Service.Name)
	if t.Service.Namespace != catalog.DefaultNamespace {
		name = escape(t.Service.Namespace) + "/" + name
	}
	if t.Canary {
		name += "~canary"
	}
	if t.Mesh {
		name += "~mesh"
	}
	if t.Variant != 0 {
		name += "~" + strconv.Itoa(t.Variant)
	}
	return name
}

// escape keeps users' text from being read as one of our separators, or as the dots and colons
// that divide the names of Envoy's statistics.
func escape(text string) string {
	var escaped strings.Builder
	for _, b := range []byte(text) {
		if 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || b == '-' || b == '_' {
			escaped.WriteByte(b)
		} else {
			fmt.Fprintf(&escaped, "+%02X", b)
		}
	}
	return escaped.String()
}

func isHTTP(protocol catalog.Protocol) bool {
	return protocol == catalog.HTTP || isHTTP2(protocol)
}

func isHTTP2(protocol catalog.Protocol) bool {
	return protocol == catalog.HTTP2 || protocol == catalog.GRPC
}
