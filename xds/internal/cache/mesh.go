package cache

import (
	"cmp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/memo"
	"github.com/muster/muster/xds/internal/translate"
)

// SetLeaf enters an identity's leaf, nil if it has none, and wakes the proxies that use it.
func (c *Cache) SetLeaf(id mesh.Identity, leaf *mesh.Leaf) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if leaf == nil {
		c.tables.leaves.Delete(id)
	} else {
		c.tables.leaves.Set(id, leaf)
	}
	c.settle()
}

// Inputs returns the state of the mesh, and the certificates of all fleets.
func (c *Cache) Inputs() (state mesh.State, certificates []fleet.Certificate) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, f := range c.tables.fleets.Get(struct{}{}) {
		certificates = append(certificates, c.tables.fleetSecrets.Get(f.Name).Certificates...)
	}
	return c.tables.mesh.Get(struct{}{}), certificates
}

// meshSecrets lists the roots and leaves that a plan needs, without the leaves that have not been issued yet.
func (t *tables) meshSecrets(plan translate.Plan) (secrets []translate.Secret) {
	if plan.InMesh {
		// Envoy rejects an empty list of roots.
		if roots := t.authorities.Get(struct{}{}).Roots(); strings.TrimSpace(roots.Chain.Content) != "" {
			secrets = append(secrets, roots)
		}
	}
	for _, ref := range plan.Leaves {
		if leaf := t.leaves.Get(ref.Identity); leaf != nil {
			secrets = append(secrets, ref.WithLeaf(*leaf))
		}
	}
	if plan.InboundSecrets {
		for _, secret := range secrets {
			secrets = append(secrets, secret.ForInbound())
		}
	}
	return secrets
}

// putMesh enters the state of the mesh. Its traffic rules also go in key by key, so that an edit reaches only the
// readers of what it changes.
func (t *tables) putMesh(state mesh.State) {
	none := &mesh.Traffic{}
	before, after := cmp.Or(t.mesh.Get(struct{}{}).Traffic, none), cmp.Or(state.Traffic, none)
	t.mesh.Set(struct{}{}, state)
	if before != after {
		putChanged(t.chains, before.Chains, after.Chains, deepEqual)
		t.putAddressedChains(before, after)
		putChanged(t.gatewayModes, before.GatewayModes, after.GatewayModes, equal)
		putChanged(t.subsets, before.Subsets, after.Subsets, slices.Equal)
		putChanged(t.failovers, before.Failovers, after.Failovers, slices.Equal)
		putChanged(t.ingress.entries, before.Gateways, after.Gateways, deepEqual)
		putChanged(t.ingresses, before.Ingresses, after.Ingresses, deepEqual)
	}
}

// putChanged enters the differences between two maps into an input.
func putChanged[K comparable, V any](input *memo.Input[K, V], before, after map[K]V, same func(a, b V) bool) {
	for key := range before {
		if _, kept := after[key]; !kept {
			input.Delete(key)
		}
	}
	for key, value := range after {
		if !same(before[key], value) {
			input.Set(key, value)
		}
	}
}
