package options

import "github.com/muster/muster/internal/model/override"

// Overrides are the drains and the freeze of Muster's own command. The zero value is none.
type Overrides struct {
	state  override.State
	frozen []Gateway
}

// OverridesOf returns overrides. During a freeze, frozen are the gateways as they were when it began, and
// the state lists what waits of the configuration's other keys.
func OverridesOf(state override.State, frozen []Gateway) Overrides { return Overrides{state, frozen} }

// PartsOfOverrides returns what [OverridesOf] was given.
func PartsOfOverrides(o Overrides) (state override.State, frozen []Gateway) { return o.state, o.frozen }
