package filters

import (
	"maps"
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

// authFilter is the script that takes a route's tokens, passwords and forward auths in their order.
const authFilter = "auth"

func init() {
	install(routing.ForwardAuthStage, "", script(authFilter))
}

// configureAuth sets up a route for all of its steps of authentication, whichever kind it is called for.
func configureAuth[S routing.Step](r *route, _ []S) {
	if r.envoy.GetTypedPerFilterConfig()[authFilter] != nil {
		return
	}
	settings, listed := table{}, []any{}
	ordered := routing.InEffectOrder(r.steps)
	own := checkedByEnvoy(ordered)
	for i, step := range ordered {
		var next table
		switch s := step.(type) {
		case routing.JWT:
			next = r.tokenStep(s)
		case routing.ForwardAuth:
			next = r.forwardStep(s, i, settings)
		case routing.BasicAuth:
			next = r.passwordStep(s, i, i == own, settings)
		}
		if next != nil {
			listed = append(listed, withoutEmpty(next))
		}
	}
	settings["steps"] = listed
	r.enableScript(authFilter, settings)
}

// withoutEmpty deletes the empty texts and tables, which are true in Lua.
func withoutEmpty(settings table) table {
	maps.DeleteFunc(settings, func(_ string, value any) bool {
		inner, isTable := value.(table)
		return value == "" || isTable && len(inner) == 0
	})
	return settings
}

func asWritten(text string) string { return text }

// NeedsVerifier reports whether a route with these steps works only on a gateway that muster run has started.
func NeedsVerifier(steps []routing.Step) bool {
	ordered := routing.InEffectOrder(steps)
	passwords := len(routing.StepsOf[routing.BasicAuth](ordered))
	if checkedByEnvoy(ordered) >= 0 {
		passwords--
	}
	hasRegex := func(s routing.ForwardAuth) bool { return s.ResponseHeadersRegex != "" }
	return passwords > 0 || slices.ContainsFunc(routing.StepsOf[routing.ForwardAuth](steps), hasRegex)
}
