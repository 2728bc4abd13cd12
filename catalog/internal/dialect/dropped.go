package dialect

import (
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// Drop records a route that is left out because of the error that was reported last.
func (r *Reading) Drop(route routing.DroppedRoute) {
	for _, mistake := range slices.Backward(r.Mistakes) {
		if mistake.Severity == catalog.SeverityError {
			route.Cause, route.Fix = mistake.Cause, mistake.Fix
			r.Dropped = append(r.Dropped, route)
			return
		}
	}
}

// Disable records a route that is left out because the tag with a key is false.
func (r *Reading) Disable(route routing.DroppedRoute, key string) {
	route.Disabled, route.Cause, route.Fix = true, "its service has the tag "+key+"=false", "set that tag to true"
	r.Dropped = append(r.Dropped, route)
}

// hostMatcher matches Host or HostSNI, even with its letters mixed up, and then its arguments in the syntax of any Traefik.
var hostMatcher = regexp.MustCompile(`(?i)(?:^|[^!\w])h[ost]{2,4}(?:sni)?\s*[(:]([^)&|;]*)`)

// HostsInRule returns the hosts that a Traefik rule names. The rule need not parse.
func HostsInRule(rule string) []string {
	var arguments []string
	for _, match := range hostMatcher.FindAllStringSubmatch(rule, routing.MaxMatches) {
		arguments = append(arguments, match[1])
	}
	return routing.HostsIn(strings.Join(arguments, ","))
}
