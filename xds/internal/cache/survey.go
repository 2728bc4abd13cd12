package cache

import (
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
	"github.com/muster/muster/xds/internal/translate/survey"
)

// Survey returns a reader of the plans that are being served. They are immutable, so it takes the lock only to look things up,
// and no change waits for an explanation.
func (c *Cache) Survey() *survey.Survey {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.tables
	s := &survey.Survey{
		Mesh:         t.mesh.Get(struct{}{}),
		Service:      once(c, t.services.Get),
		MeshGateways: once(c, t.meshGatewaysOf),
		Backers:      once(c, t.backersOf),
		Traffic:      translate.Traffic{Chain: once(c, t.chains.Get), Failovers: once(c, t.failovers.Get), GatewayMode: once(c, t.gatewayModes.Get)},
		Addresses:    translate.Addresses{Addressed: once(c, t.catalog.Addressed), MeshAddresses: once(c, t.meshAddresses.Get)},
	}
	for _, f := range t.fleets.Get(struct{}{}) {
		planned := t.fleetPlans.Get(f.Name)
		s.Planned = append(s.Planned, gateway.PlannedFleet{Fleet: f, Plan: planned.plan})
	}
	s.Planned = append(s.Planned, t.plannedIngressGateways()...)
	return s
}

// once wraps a lookup so that it runs under the lock, and a single time for each key: an answer must not contradict itself.
func once[K comparable, V any](c *Cache, get func(K) V) func(K) V {
	known := map[K]V{}
	return func(key K) V {
		value, found := known[key]
		if !found {
			c.mu.Lock()
			defer c.mu.Unlock()
			value = get(key)
			known[key] = value
		}
		return value
	}
}
