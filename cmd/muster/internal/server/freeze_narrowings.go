package server

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/override"
	"github.com/muster/muster/internal/options"
)

// This file saves the versions of the configuration that narrowed access during a freeze. Without them, a route that was
// narrowed and then removed would be open again after a restart.

// configVersion is the configuration file and Traefik's files at one time, without private keys. Its fields are matched by name.
type configVersion struct {
	Number  int
	Text    []byte
	Traefik map[string]fleet.TraefikFiles
}

// liveVersion returns the number of what the files have now, which is a new one if they have changed.
func (r *liveRules) liveVersion() int {
	live, traefik := &r.frozen.live, eachWithoutPrivateKeys(r.traefikByFleet())
	if !bytes.Equal(live.Text, r.settings.text) || !reflect.DeepEqual(live.Traefik, traefik) {
		*live = configVersion{live.Number + 1, r.settings.text, traefik}
	}
	return live.Number
}

// keepVersions saves the versions with some numbers, and drops the others.
func (r *liveRules) keepVersions(numbers []int) {
	f := r.frozen
	sameNumber := func(a, b configVersion) bool { return a.Number == b.Number }
	known := slices.CompactFunc(append(slices.Clone(f.Narrowed), f.live), sameNumber)
	kept := lists.Filter(known, func(v configVersion) bool { return slices.Contains(numbers, v.Number) })
	if r.stateDir != "" && !slices.EqualFunc(kept, f.Narrowed, sameNumber) {
		f.Narrowed = kept
		r.reportOnFreeze(r.saveFrozen())
	}
}

// replayNarrowings gives the watcher the saved versions in their order. Only a start finds any, so none is served by itself.
func (r *liveRules) replayNarrowings() (failure error) {
	for _, version := range r.frozen.Narrowed {
		r.frozen.live.Number = version.Number
		if err := r.replay(version); err != nil {
			failure = fmt.Errorf("a route that was narrowed and then removed may have its earlier access rules again: %w", err)
		}
	}
	return failure
}

func (r *liveRules) replay(version configVersion) error {
	then, err := r.settingsOfSaved(version.Text)
	if err != nil {
		return err
	}
	rules := then.rules
	rules.Gateways = r.gatewaysOf(then, new(fileReader).readEarlier(then, version.Traefik).Fleets)
	rules.Overrides = options.OverridesOf(override.State{Active: r.overrides}, options.Frozen{Gateways: r.frozenGateways(), Version: version.Number})
	return r.watcher.SetRules(rules)
}
