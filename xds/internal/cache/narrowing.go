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

// This file finds the access rules that are narrowed while a source is in doubt. A doubted source
// does not change, so such an edit is from a sound one or from the configuration, and no proxy may
// keep what it came with in its place. That holds until all doubts have ended.

// narrowedKey is a fleet or a sidecar.
type narrowedKey struct {
	fleet   string
	sidecar merged.SidecarKey
}

// narrowings is what the cache compares access rules with.
type narrowings struct {
	// parts are those of each fleet's last plan.
	parts map[string][]gateway.Part
	// The rest is empty while there are no doubts. rules are by fleet.
	rules map[string]*gateway.AccessRules
	found map[narrowedKey]bool
}

func (c *Cache) seeksNarrowings() bool { return len(c.doubts) > 0 && c.IsReady() }

func (c *Cache) noteNarrowing(key narrowedKey, whose zap.Field) {
	c.narrowings.found[key] = true
	c.tables.narrowed.Set(key, true)
	if len(c.tables.doubts.Get(struct{}{})) > 0 {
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

// reviewFleetRules takes in a fleet's new plan.
func (c *Cache) reviewFleetRules(name string) {
	n, key := &c.narrowings, narrowedKey{fleet: name}
	before, after := n.parts[name], c.tables.fleetPlans.Get(name).plan.Parts
	if n.parts[name] = after; !c.seeksNarrowings() || n.found[key] {
		return
	}
	if n.rules[name] == nil {
		n.rules[name] = gateway.AccessRulesOf(before)
	}
	if n.rules[name].Update(after) {
		c.noteNarrowing(key, zap.String("gateway", name))
		c.recompute()
	}
}

// reviewCallers comes before a service's new value, which may be nil, is entered.
func (c *Cache) reviewCallers(name catalog.ServiceName, after *merged.Service) {
	if !c.seeksNarrowings() || after == nil {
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
		if earlier, known := callers[key.sidecar]; known && sidecar.Inbound != nil && !c.narrowings.found[key] && admitsFewer(earlier, sidecar.Inbound.Callers) {
			c.noteNarrowing(key, zap.String("sidecar", sidecar.ProxyID))
		}
	}
}

func admitsFewer(before, after merged.Callers) bool {
	lost := func(name catalog.ServiceName) bool {
		return !slices.Contains(after.List, name) && !slices.Contains(after.List, catalog.ServiceName{Namespace: name.Namespace, Name: mesh.Anyone})
	}
	return after.ByIntentions && !before.ByIntentions || after.Listed && (!before.Listed || slices.ContainsFunc(before.List, lost))
}

// meshRulesChanged reports whether the intentions or the default policy that decide who may call a
// sidecar may have been narrowed since the doubts began.
func (t *tables) meshRulesChanged(sidecar *merged.Sidecar) bool {
	if callers := sidecar.Inbound.Callers; callers.Listed && !callers.ByIntentions {
		return false
	}
	destination := sidecar.Identity.Service.Name
	before, now := translate.IntentionsFor(destination, t.meshBeforeDoubts.Get(struct{}{})), t.intentions.Get(destination)
	if now.Default != mesh.Deny {
		before.Default = now.Default
	}
	return !deepEqual(before, now)
}
