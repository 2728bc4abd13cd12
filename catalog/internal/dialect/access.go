package dialect

import (
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/muster/muster/internal/model/routing"
)

// Guards says whether a route or a backend may have access rules.
func (r *Reading) Guards() bool {
	return slices.ContainsFunc(r.Routes, func(route routing.Route) bool { return r.MayGuard(route.Steps) }) ||
		slices.ContainsFunc(r.TCPRoutes, func(route routing.TCPRoute) bool { return r.MayGuard(route.Steps) }) ||
		slices.ContainsFunc(r.Memberships, func(m Membership) bool { return r.MayGuard(m.Steps) })
}

// MayGuard says whether steps may hold an access rule. A middleware that another service defines may be one.
func (r *Reading) MayGuard(steps []routing.Step) bool {
	return routing.Guards(steps, func(name routing.Name) ([]routing.Step, bool) {
		if i := slices.IndexFunc(r.Middlewares, func(m routing.Middleware) bool { return m.Name == name }); i >= 0 {
			return r.Middlewares[i].Steps, true
		}
		return nil, false
	})
}

// RefuseTraffic makes every route refuse its traffic. It also takes the instance out of its backends,
// to which the routes of other services may lead.
func (r *Reading) RefuseTraffic(reason string) {
	refusal := []routing.Step{routing.Refuse{Reason: reason}}
	for i := range r.Routes {
		r.Routes[i].Steps = refusal
	}
	for i := range r.TCPRoutes {
		r.TCPRoutes[i].Steps = refusal
	}
	for i, membership := range r.Memberships {
		if !membership.Independent {
			r.Memberships[i].Weight = new(uint32(0))
		}
	}
}

// LoseGuard records that a tag's route has access rules and is left out. The instance then gets no traffic, since any
// other route to it may take the requests that those rules were for.
func (r *Reading) LoseGuard(tag string) {
	if len(r.Routes)+len(r.TCPRoutes)+len(r.Memberships) == 0 {
		return
	}
	r.Report(tag, errors.New("its route may have access rules and is left out, so no other route may lead to the instance"), "correct or remove that route")
	r.RefuseTraffic(CannotHonour(tag))
}

// CannotHonour returns the reason for refusing traffic because of a tag.
func CannotHonour(tag string) string { return fmt.Sprintf("tag %.200q cannot be honoured", tag) }

// accessWords matches the words by which people call access rules.
var accessWords = regexp.MustCompile(`(?i)auth($|[^o]|ori)|allow|deny|(white|black|block)[_-]?list|source_?range|middleware|passw|rate[_.-]?limit|` +
	`restrict|protect|private|internal|jwt|oidc|saml|ldap|mtls|api_?key|client_?(ip|ca|cert)|(^|[^a-z])(acls?|sso|waf|access|token|login)($|[^a-z])`)

// ResemblesAccessRule reports whether a name that its tool does not know has a word by which people
// call access rules. The tool ignored it too, but its author may believe that it guards the route.
func ResemblesAccessRule(name string) bool { return accessWords.MatchString(name) }
