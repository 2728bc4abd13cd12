package cache

import (
	"slices"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// This file finds the access rules that are narrowed while a source is stale. A stale source does not
// change, so such an edit is from another source or from the configuration, and no proxy may keep the
// rules that it came with in its place. That lasts until no source is stale.

// narrowedKey is a fleet or a sidecar.
type narrowedKey struct {
	fleet   string
	sidecar merged.SidecarKey
}

// narrowings has the earlier access rules that new ones are compared with, and the narrowings that have been found.
type narrowings struct {
	// parts are those of each fleet's last plan.
	parts map[string][]gateway.Part
	// The rest is empty while no source is stale. rules are by fleet.
	rules map[string]*gateway.AccessRules
	found map[narrowedKey]bool
}

func (c *Cache) watchesForNarrowing() bool { return len(c.staleSources) > 0 && c.IsReady() }

// noteNarrowing records a narrowing, and enters it into the graph.
func (c *Cache) noteNarrowing(key narrowedKey, whose zap.Field) {
	c.narrowings.found[key] = true
	c.tables.narrowed.Set(key, true)
	if len(c.tables.staleSources.Get(struct{}{})) > 0 {
		c.logger.Info("access rules are narrowed during an outage, so no proxy keeps the ones that it came with", whose)
	}
}

func (c *Cache) forgetNarrowings() {
	for key := range c.narrowings.found {
		c.tables.narrowed.Delete(key)
	}
	clear(c.narrowings.found)
	clear(c.narrowings.rules)
}

// reviewFleetRules looks for a narrowing in a fleet's new plan.
func (c *Cache) reviewFleetRules(name string) {
	n, key := &c.narrowings, narrowedKey{fleet: name}
	before, after := n.parts[name], c.tables.fleetPlans.Get(name).plan.Parts
	n.parts[name] = after
	if !c.watchesForNarrowing() || n.found[key] {
		return
	}
	if n.rules[name] == nil {
		n.rules[name] = gateway.AccessRulesOf(before)
	}
	narrowed := n.rules[name].Update(after)
	if narrowed {
		c.noteNarrowing(key, zap.String("gateway", name))
		c.recompute()
	}
}

// reviewCallers looks for a narrowing in a service's new value, which may be nil. It must be called before that is entered.
func (c *Cache) reviewCallers(name catalog.ServiceName, after *merged.Service) {
	if !c.watchesForNarrowing() || after == nil {
		return
	}
	before := c.tables.services.Get(name)
	if before == nil {
		return
	}
	callers := map[merged.SidecarKey]merged.Callers{}
	for i := range before.Sidecars {
		if sidecar := &before.Sidecars[i]; sidecar.Inbound != nil {
			callers[sidecar.SidecarKey] = sidecar.Inbound.Callers
		}
	}
	for i := range after.Sidecars {
		sidecar := &after.Sidecars[i]
		key := narrowedKey{sidecar: sidecar.SidecarKey}
		earlier, known := callers[key.sidecar]
		if known && sidecar.Inbound != nil && !c.narrowings.found[key] && admitsFewer(earlier, sidecar.Inbound.Callers) {
			c.noteNarrowing(key, zap.String("sidecar", sidecar.ProxyID))
		}
	}
}

// admitsFewer reports whether some caller that was let in may no longer be.
func admitsFewer(before, after merged.Callers) bool {
	lost := func(name catalog.ServiceName) bool {
		anyone := catalog.ServiceName{Namespace: name.Namespace, Name: mesh.Anyone}
		return !slices.Contains(after.List, name) && !slices.Contains(after.List, anyone)
	}
	return after.ByIntentions && !before.ByIntentions || after.Listed && (!before.Listed || slices.ContainsFunc(before.List, lost))
}

// meshRulesChanged reports whether the intentions or the default policy that decide who may call a
// sidecar may have been narrowed since the outage began.
func (t *tables) meshRulesChanged(sidecar *merged.Sidecar) bool {
	if callers := sidecar.Inbound.Callers; callers.Listed && !callers.ByIntentions {
		return false
	}
	destination := sidecar.Identity.Service.Name
	before, now := translate.IntentionsFor(destination, t.meshBeforeOutage.Get(struct{}{})), t.intentions.Get(destination)
	if now.Default != mesh.Deny {
		before.Default = now.Default
	}
	return !deepEqual(before, now)
}
