package routespec

import (
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

// callSections are the sections of the keys that make a [routing.CallPolicy].
var callSections = []string{"timeout", "idle_timeout", "retry", "connect_timeout", "eject"}

// IsForCalls reports whether a key of a service's route with no name also says how sidecars call that service.
func (k Key) IsForCalls() bool { return slices.Contains(callSections, k.Section) }

// CallPolicy returns what the keys say of the calls that sidecars make. It needs no key that asks for a route.
func (r *Route) CallPolicy() (routing.CallPolicy, []Mistake) {
	c := &compiler{}
	steps := &stepList{compiler: c}
	steps.addTimeoutsAndRetries(r.Steps)
	upstream := c.upstream(Upstream{ConnectTimeout: r.ConnectTimeout, Eject: r.Eject}, TCP)
	return routing.CallPolicy{Steps: steps.steps, ConnectTimeout: upstream.ConnectTimeout, Ejection: upstream.Ejection}, c.mistakes
}
