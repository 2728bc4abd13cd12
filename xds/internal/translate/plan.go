// Package translate turns the merged catalog into Envoy messages, with pure functions.
//
// It works in two steps. A planner says what one proxy needs, as a [Plan] of small specs. Each spec then encodes itself, so
// proxies with equal specs share the bytes.
//
// This package has what all planners share: the plan, their view of the catalog, clusters and secrets. Below it, sidecar,
// gateway and proxyless are the planners, one for each kind of proxy. They build on endpoints, routetable, filterchain
// and rbac. Package survey reads their plans for muster explain.
package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/resource"
)

// Plan is everything that one proxy is sent, but for endpoints.
type Plan struct {
	Clusters []Cluster
	// Specs are the listeners, route tables and filter configurations, by type.
	Specs [resource.TypeCount][]Spec
	// InMesh says that the proxy needs the mesh's roots, and Leaves which leaf certificates.
	InMesh bool
	Leaves []LeafRef
	// InboundSecrets says that the proxy also needs those under the names that an inbound listener uses.
	InboundSecrets bool
}

// Spec describes one resource. It must be comparable: proxies with equal specs share one encoding,
// which is made again only when something that Encode read from the catalog changes.
type Spec interface {
	Encode(Catalog) (*resource.Resource, error)
}

// Add appends a spec for a resource of the given type.
func (p *Plan) Add(t resource.Type, spec Spec) { p.Specs[t] = append(p.Specs[t], spec) }

// EncodeFilter builds the configuration of a filter that a listener takes by ECDS.
func EncodeFilter(name string, config envoyconf.Message) (*resource.Resource, error) {
	packed, err := envoyconf.Pack(config)
	if err != nil {
		return nil, err
	}
	return resource.Encode(name, &corev3.TypedExtensionConfig{Name: name, TypedConfig: packed}, resource.Needs{})
}
