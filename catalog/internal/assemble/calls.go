package assemble

import (
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// agreeOnCalls votes on how sidecars call the service. It needs the protocol to have been settled.
func (a *assembly) agreeOnCalls(voters []member) {
	if !slices.ContainsFunc(voters, func(m member) bool { return !m.settings.Calls.IsZero() }) {
		return
	}
	var policies ballot[routing.CallPolicy]
	routed := false
	for _, m := range oldestFirst(voters) {
		policies = policies.with(candidate[routing.CallPolicy]{value: m.settings.Calls, meaning: m.settings.Calls, votes: 1})
		routed = routed || slices.ContainsFunc(m.settings.Routes, func(route routing.Route) bool { return route.Name == "" })
	}
	for i := range policies {
		policies[i].description = policies[i].value.String()
	}
	if routed {
		// The same tags are in the vote on the route, which reports any disagreement.
		policies = ballot[routing.CallPolicy]{slices.MaxFunc(policies, func(x, y candidate[routing.CallPolicy]) int { return x.votes - y.votes })}
	}
	a.result.Calls = policies.winner(a, "how it is called")
	if speaksTCP := a.result.Protocol == "" || a.result.Protocol == catalog.TCP; speaksTCP && !routed && len(a.result.Calls.Steps) > 0 {
		a.report(problem.Warning(problem.Service(a.Service.Name), a.Source,
			"its timeout, idle_timeout and retry tags apply to nothing: it has no HTTP route beside them, and sidecars call it by TCP",
			"add muster.protocol=http, or a host or a path"))
	}
}
