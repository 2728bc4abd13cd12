package merged

import (
	"maps"
	"slices"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// Change is one step of the merged catalog. The first step holds all of it.
//
// It has no exported field or method because programs that embed Muster pass it from watch to
// xds: this way the merged model is not part of what they are promised.
type Change struct {
	services map[catalog.ServiceName]*Service
	mesh     *mesh.State
	doubts   *Doubts
	history  *History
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
}

// Apply takes in one change.
func (c *Catalog) Apply(change Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.services == nil {
		c.services = map[catalog.ServiceName]*Service{}
	}
	for name, service := range change.services {
		if service == nil || service.Departed || service.Alias {
			delete(c.services, name)
		} else {
			c.services[name] = service
		}
	}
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
