package options

import "github.com/muster/muster/internal/model/override"

// Overrides are the drains and the freeze of Muster's own command. The zero value is none.
type Overrides struct {
	state  override.State
	frozen Frozen
}

// Frozen is what a freeze needs to know of the configuration.
type Frozen struct {
	// Gateways are as they were when the freeze began.
	Gateways []Gateway
	// Version numbers the live configuration. Keep, if set, is told the versions whose narrower access rules are served. To
	// serve the same after a restart, set those as the rules again, oldest first.
	Version int
	Keep    func(versions []int)
}

// OverridesOf returns overrides. During a freeze, the state lists what waits of the configuration's keys other than the gateways.
func OverridesOf(state override.State, frozen Frozen) Overrides { return Overrides{state, frozen} }

// PartsOfOverrides returns what [OverridesOf] was given.
func PartsOfOverrides(o Overrides) (state override.State, frozen Frozen) { return o.state, o.frozen }
