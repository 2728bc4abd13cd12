package merged

import (
	"maps"
	"slices"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
)

// Change is one step of the merged catalog. The first step holds all of it.
//
// It has no exported field or method because programs that embed Muster pass it from watch to
// xds: this way the merged model is not part of what they are promised.
type Change struct {
	services     map[catalog.ServiceName]*Service
	mesh         *mesh.State
	staleSources *StaleSources
	history      *History
	fleets       *fleet.Set
	issuers      mesh.Issuers
	nodes        NodeLister
}

// WithFleets adds all the fleets to a change.
func WithFleets(change Change, fleets fleet.Set) Change {
	change.fleets = &fleets
	return change
}

// ChangedFleets returns the new fleets, or nil if the change leaves them and their secrets as they were.
func ChangedFleets(change Change) *fleet.Set { return change.fleets }

// WithIssuers adds all the issuers of certificates to a change.
func WithIssuers(change Change, issuers mesh.Issuers) Change {
	change.issuers = issuers
	return change
}

// ChangedIssuers returns the new issuers, or nil if the change leaves them as they were.
func ChangedIssuers(change Change) mesh.Issuers { return change.issuers }

// NodeLister returns the present nodes of the named source. The caller must not change them.
type NodeLister func(source string) []catalog.Node

// WithNodes adds to the first change a way to look nodes up. No proxy is sent them, so an edit of one is no change.
func WithNodes(change Change, nodes NodeLister) Change {
	change.nodes = nodes
	return change
}

// WithMesh adds a new state of the mesh to a change.
func WithMesh(change Change, state mesh.State) Change {
	change.mesh = &state
	return change
}

// ChangedMesh is nil if the change leaves the mesh as it was.
func ChangedMesh(change Change) *mesh.State { return change.mesh }

// NewChange makes a change out of new values by name, nil for a service that is gone.
func NewChange(services map[catalog.ServiceName]*Service) Change {
	return Change{services: services}
}

// Changed returns what [NewChange] was given.
func Changed(change Change) map[catalog.ServiceName]*Service {
	return change.services
}

// Catalog is the sum of all changes so far, for code that looks at the whole merged catalog. The zero value is empty.
// It is safe for concurrent use.
type Catalog struct {
	mu       sync.Mutex
	services map[catalog.ServiceName]*Service
	nodes    NodeLister
}

// Apply takes in one change.
func (c *Catalog) Apply(change Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.services == nil {
		c.services = map[catalog.ServiceName]*Service{}
	}
	if change.nodes != nil {
		c.nodes = change.nodes
	}
	for name, service := range change.services {
		if service == nil || service.Departed || service.Alias {
			delete(c.services, name)
		} else {
			c.services[name] = service
		}
	}
}

// Nodes returns the nodes of the named source, with their meta. There are none before the first change.
func (c *Catalog) Nodes(source string) []catalog.Node {
	c.mu.Lock()
	list := c.nodes
	c.mu.Unlock()
	if list == nil {
		return nil
	}
	return list(source)
}

// Services returns every service, sorted by name.
func (c *Catalog) Services() []*Service {
	c.mu.Lock()
	services := slices.Collect(maps.Values(c.services))
	c.mu.Unlock()
	slices.SortFunc(services, func(a, b *Service) int { return CompareNames(a.Name, b.Name) })
	return services
}

// FindSidecar resolves an identity by looking at every sidecar.
func (c *Catalog) FindSidecar(identity catalog.ProxyIdentity) (SidecarKey, error) {
	services := c.Services()
	return FindSidecar(identity, func(alias Alias) (keys []SidecarKey) {
		for _, service := range services {
			for i := range service.Sidecars {
				if sidecar := &service.Sidecars[i]; slices.Contains(sidecar.Aliases(), alias) {
					keys = append(keys, sidecar.SidecarKey)
				}
			}
		}
		return keys
	})
}
