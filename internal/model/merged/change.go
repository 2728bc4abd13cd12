package merged

import (
	"maps"
	"slices"
	"sync"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/override"
)

// Change is one step of the merged catalog. The first step holds all of it.
//
// It has no exported field or method because programs that embed Muster pass it from watch to
// xds: this way the merged model is not part of what they are promised.
type Change struct{ contents Contents }

// Contents are what a [Change] brings. A field that is nil leaves its part as it was.
type Contents struct {
	// Services has the new values by name, and nil for a service that is gone.
	Services map[catalog.ServiceName]*Service
	Mesh     *mesh.State
	// StaleSources are all the stale sources. At first there are none.
	StaleSources *StaleSources
	// Fleets are all the fleets with their secrets, and Issuers all the issuers of certificates.
	Fleets  *fleet.Set
	Issuers mesh.Issuers
	// History comes only with the first change of a watcher that saves its state.
	History *History
	// Nodes comes with the first change. No proxy is sent nodes, so an edit of one is no change.
	Nodes NodeLister
	// AllNodes comes with it, and returns those of each source.
	AllNodes func() [][]catalog.Node
	// Registrations comes with the first change too, since an edit of a tag that Muster does not read is no change.
	Registrations RegistrationLister
	// Overrides are those that the rest was made under. They are only for showing.
	Overrides *override.State
}

// RegistrationLister returns the services of the named source as they are registered now, in no order. The caller must not
// change them.
type RegistrationLister func(source string) []*catalog.Service

// NodeLister returns the present nodes of the named source. The caller must not change them.
type NodeLister func(source string) []catalog.Node

// NewChange returns the change with these contents.
func NewChange(contents Contents) Change { return Change{contents} }

// ContentsOf returns what [NewChange] was given.
func ContentsOf(change Change) Contents { return change.contents }

// Catalog is the sum of all changes so far, for code that looks at the whole merged catalog. The zero value is empty.
// It is safe for concurrent use.
type Catalog struct {
	mu            sync.Mutex
	services      map[catalog.ServiceName]*Service
	nodes         NodeLister
	registrations RegistrationLister
	overrides     override.State
	traffic       *mesh.Traffic
}

// Apply takes in one change.
func (c *Catalog) Apply(change Change) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.services == nil {
		c.services = map[catalog.ServiceName]*Service{}
	}
	if change.contents.Nodes != nil {
		c.nodes, c.registrations = change.contents.Nodes, change.contents.Registrations
	}
	if change.contents.Overrides != nil {
		c.overrides = *change.contents.Overrides
	}
	if change.contents.Mesh != nil {
		c.traffic = change.contents.Mesh.Traffic
	}
	for name, service := range change.contents.Services {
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

// Registrations returns the services of the named source as they are registered. Their tags may hold secrets.
func (c *Catalog) Registrations(source string) []*catalog.Service {
	c.mu.Lock()
	list := c.registrations
	c.mu.Unlock()
	if list == nil {
		return nil
	}
	return list(source)
}

// HasJWTProviders reports whether Consul has a usable jwt-provider entry.
func (c *Catalog) HasJWTProviders() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.traffic != nil && len(c.traffic.JWTProviders) > 0
}

// Overrides returns those that are in force, and what waits behind a freeze.
func (c *Catalog) Overrides() override.State {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.overrides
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
