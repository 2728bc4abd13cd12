package watch

import (
	"maps"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/freeze"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/problem"
)

// Overrides are the drains and the freeze that the muster command keeps. The type is opaque, and its zero value is none.
type Overrides = options.Overrides

// compiledOverrides is the part of [compiledRules] that follows from overrides.
type compiledOverrides struct {
	// overrides has what waits of the rules.
	overrides override.State
	drains    override.Drains
	// liveGateways are the fleets as they are configured, and frozenGateways as they were when the freeze began.
	liveGateways, frozenGateways fleet.Set
	// narrowedFleets has, oldest first, the versions of each fleet that have narrowed access during the freeze.
	narrowedFleets map[string][]fleetVersion
}

// fleetVersion is a fleet as one version of the configuration had it.
type fleetVersion struct {
	fleet   *fleet.Fleet
	version int
}

// compileGateways sets the fleets that are to be served, and the overrides. Earlier are the rules in use.
func (c *compiledRules) compileGateways(r Rules, earlier *compiledRules) (err error) {
	state, frozen := options.PartsOfOverrides(r.Overrides)
	c.overrides, c.drains = state, override.DrainsOf(state.Active)
	c.liveGateways, err = compileFleets(r.Gateways, earlier.liveGateways)
	c.gateways = c.liveGateways
	if err != nil || state.Frozen() == nil {
		return err
	}
	before := earlier.liveGateways
	c.narrowedFleets = map[string][]fleetVersion{}
	if last := earlier.overrides.Frozen(); last != nil && last.ID == state.Frozen().ID {
		before, c.narrowedFleets = earlier.frozenGateways, maps.Clone(earlier.narrowedFleets)
	}
	if c.frozenGateways, err = compileFleets(frozen.Gateways, before); err != nil {
		return err
	}
	c.freezeFleets(frozen.Version)
	if frozen.Keep != nil {
		frozen.Keep(lists.Map(slices.Concat(slices.Collect(maps.Values(c.narrowedFleets))...), func(v fleetVersion) int { return v.version }))
	}
	return nil
}

// freezeFleets replaces the fleets that are to be served by the frozen ones.
func (c *compiledRules) freezeFleets(liveVersion int) {
	c.overrides.Waiting = slices.Clone(c.overrides.Waiting)
	wait := func(name string, changes ...string) {
		for _, change := range changes {
			c.overrides.Waiting = append(c.overrides.Waiting, override.Waiting{Subject: problem.Gateway(name).String(), Change: change})
		}
	}
	c.gateways = fleet.Set{Secrets: maps.Clone(c.frozenGateways.Secrets)}
	for _, frozen := range c.frozenGateways.Fleets {
		name, versions := frozen.Name, c.narrowedFleets[frozen.Name]
		earlier := lists.Map(versions, func(v fleetVersion) *fleet.Fleet { return v.fleet })
		live := lists.Find(c.liveGateways.Fleets, func(f *fleet.Fleet) bool { return f.Name == name })
		if live == nil {
			for _, version := range earlier {
				frozen, _ = freeze.Fleet(frozen, version)
			}
			c.gateways.Fleets = append(c.gateways.Fleets, frozen.WithSecrets(c.frozenGateways.Secrets[name]))
			wait(name, "it is removed")
			continue
		}
		served, outcome, kept := freeze.WithNarrowings(frozen, earlier, live, freeze.Fleet)
		c.narrowedFleets[name] = lists.Map(kept, func(i int) fleetVersion { return versions[i] })
		if outcome.Narrowed {
			c.narrowedFleets[name] = append(c.narrowedFleets[name], fleetVersion{live, liveVersion})
		}
		secrets := freeze.Secrets(c.frozenGateways.Secrets[name], c.liveGateways.Secrets[name])
		if len(kept) > 0 {
			// An earlier version may have users who have since been removed.
			served = served.WithSecrets(secrets)
		}
		c.gateways.Fleets, c.gateways.Secrets[name] = append(c.gateways.Fleets, served), secrets
		wait(name, outcome.Waiting...)
	}
	for _, live := range c.liveGateways.Fleets {
		if _, known := c.gateways.Secrets[live.Name]; !known {
			wait(live.Name, "it is new")
		}
	}
}

// touchDrained marks the services with an instance whose drain differs between two rules.
func (s *store) touchDrained(before, after override.Drains) {
	changed := override.Drains{}
	for _, drains := range []override.Drains{before, after} {
		for target, drain := range drains {
			if !reflect.DeepEqual(before[target], after[target]) {
				changed[target] = drain
			}
		}
	}
	if len(changed) == 0 {
		return
	}
	isChanged := func(i catalog.Instance) bool { return changed.Of(i.Node.Name, i.ID, i.Allocation) != nil }
	for rank, services := range s.registered {
		for name, service := range services {
			if slices.ContainsFunc(service.Instances, isChanged) || slices.ContainsFunc(service.Proxies, func(p catalog.Proxy) bool { return isChanged(p.Instance) }) {
				s.touch(registration{rank, name})
			}
		}
	}
}

// takeOverrides returns the overrides with all that waits, or nil if that is as it was last published.
func (s *store) takeOverrides() *override.State {
	state := s.rules.overrides
	if s.frozen != nil {
		state.Waiting = slices.Concat(state.Waiting, s.frozen.allWaiting())
		slices.SortFunc(state.Waiting, override.Waiting.Compare)
	}
	if slices.Equal(state.Active, s.overrides.Active) && slices.Equal(state.Waiting, s.overrides.Waiting) {
		return nil
	}
	s.overrides = state
	return &state
}
