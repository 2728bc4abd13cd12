package gateway

import (
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/internal/model/routing"
)

func TestADepartedServicesRouteStaysOnlyWhereRequestsWouldGoAstray(t *testing.T) {
	host, api := routing.HostIs("a.test"), routing.PathUnder("/api")
	fallback := on(host, api)
	fallback.Priority = -1
	for name, c := range map[string]struct {
		other routing.Route
		stays bool
	}{
		"the host's root":      {on(host), true},
		"a wildcard":           {on(routing.HostUnder("test")), true},
		"any host":             {on(routing.PathUnder("/")), true},
		"another host":         {on(routing.HostIs("b.test")), false},
		"another host's form":  {on(routing.HostMatches("^b")), false},
		"another path":         {on(host, routing.PathUnder("/apiary")), false},
		"a path that is first": {on(host, routing.PathUnder("/api/v2")), false},
		"the same route":       {on(host, api), false},
		"its stand-in":         {fallback, false},
	} {
		gone := exposing("gone", with(on(host, api), routing.Vacant{}))
		gone.departed = true
		problem, rules := "", 1
		if c.stays {
			problem, rules = "does not fall through to service other", 2
		}
		table := planned(t, problem, gone, exposing("other", c.other))
		if first := table.Rules[0]; len(table.Rules) != rules || c.stays != (first.Outcomes[0].Answer.Status == http.StatusServiceUnavailable && len(first.To) == 0) {
			t.Errorf("beside %s, the rules are %+v", name, table.Rules)
		}
	}
}

func TestADepartedServicesProblemShowsNoCredential(t *testing.T) {
	host := routing.HostIs("a.test")
	match := routing.Match{host, routing.HeaderIs("X-Api-Key", "hunter2")}
	gone := exposing("gone", with(on(match...), routing.Vacant{}))
	gone.departed = true
	redacted := strings.ReplaceAll(match.String(), "hunter2", "…")
	planned(t, "so "+redacted+" answers 503", gone, exposing("other", on(host)))
}
