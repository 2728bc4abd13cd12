package rbac

import (
	"fmt"
	"slices"
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// This file turns the HTTP permissions of intentions into RBAC, in a form that no other spelling of a request gets around.

// requests returns the requests that one of all a destination's intentions allows. Permissions and tokens allow nothing where there is no HTTP.
func (r Inbound) requests(intention mesh.Intention, all translate.Intentions) []*rbacv3.Permission {
	switch {
	case len(intention.Permissions)+len(intention.Tokens) > 0 && !r.HTTP:
		return nil
	case len(intention.Permissions) == 0 && intention.Allows:
		return []*rbacv3.Permission{hasToken(intention.Tokens, all.Providers)}
	case len(intention.Permissions) == 0:
		return nil
	case len(intention.Tokens) == 0:
		return permitted(intention, all)
	}
	return lists.Map(permitted(intention, all), func(p *rbacv3.Permission) *rbacv3.Permission {
		return allPermissions([]*rbacv3.Permission{p, hasToken(intention.Tokens, all.Providers)})
	})
}

// permitted returns the requests that an intention's permissions allow.
func permitted(intention mesh.Intention, all translate.Intentions) (allowed []*rbacv3.Permission) {
	var undenied []*rbacv3.Permission
	for _, m := range permissionMatches(intention) {
		if m.allows {
			conditions := []*rbacv3.Permission{RequestMeets(m.when)}
			if len(m.tokens) > 0 {
				conditions = append(conditions, hasToken(m.tokens, all.Providers))
			}
			allowed = append(allowed, allPermissions(slices.Concat(conditions, undenied)))
		}
		// A request that lacks the token must not pass by a later permission, in any of its readings.
		if !m.allows || len(m.tokens) > 0 {
			undenied = append(undenied, &rbacv3.Permission{Rule: &rbacv3.Permission_NotRule{NotRule: RequestMeets(m.possibly())}})
		}
	}
	if all.Default == mesh.Allow {
		allowed = append(allowed, allPermissions(undenied))
	}
	return allowed
}

// permissionMatch is one alternative of a permission, as it is enforced.
type permissionMatch struct {
	when   routing.Match
	allows bool
	// number counts the permissions from 1, and written is the alternative as the intention has it.
	// Neither is set for the denial of hidden dot segments.
	number  int
	written routing.Match
	tokens  []mesh.TokenRule
}

// possibly returns the match for the requests of which any reading meets the alternative.
func (m permissionMatch) possibly() routing.Match {
	if m.allows {
		return m.written.Possibly()
	}
	return m.when
}

// permissionMatches lists the alternatives of an intention's permissions in order. They deny a request if any reading of it is
// denied, and allow it only if every reading is allowed.
func permissionMatches(intention mesh.Intention) (matches []permissionMatch) {
	testsPath := false
	for i, permission := range intention.Permissions {
		for _, match := range permission.Rule {
			testsPath = testsPath || slices.ContainsFunc(match, isOnPath)
			when := match.Possibly()
			if permission.Allows {
				when = surelyUnmerged(match)
			}
			matches = append(matches, permissionMatch{when: when, allows: permission.Allows, number: i + 1, written: match, tokens: permission.Tokens})
		}
	}
	if testsPath {
		matches = slices.Insert(matches, 0, permissionMatch{when: routing.Match{routing.HiddenDotSegment()}})
	}
	return matches
}

// surelyUnmerged returns a match that holds if every reading of a request meets the given one, where slashes are not merged.
func surelyUnmerged(match routing.Match) routing.Match {
	further := match.Surely()
	if slices.ContainsFunc(further, isOnPath) {
		further = append(further, routing.PathMatches("//").Negated())
	}
	return slices.Concat(match, further)
}

func isOnPath(c routing.Condition) bool { return c.Subject == routing.Path }

// TestedHeaders is the spec of the filter before an HTTP listener's RBAC filter. It makes the headers that permissions
// test read alike to Envoy and the application: look-alikes are removed, and repeats are joined.
type TestedHeaders struct{ Destination, Scope string }

// Encode builds the filter's configuration.
func (t TestedHeaders) Encode(c translate.Catalog) (*resource.Resource, error) {
	var names []string
	for _, intention := range c.Intentions(t.Destination).Rules {
		for _, permission := range intention.Permissions {
			names = append(names, filters.TestedHeaders(slices.Concat(permission.Rule...))...)
		}
	}
	names = slices.DeleteFunc(lists.SortedSet(names), func(name string) bool { return name == "host" || strings.HasPrefix(name, ":") })
	var mutations []*mutationrulesv3.HeaderMutation
	if removal := filters.RemovingLookalikes(names); removal != nil {
		mutations = append(mutations, removal)
	}
	for _, name := range names {
		// Cookies are joined in another way, and a percent sign would end the format string.
		if name != "cookie" && !strings.Contains(name, "%") {
			joined := envoyconf.CEL(fmt.Sprintf("%[1]q in request.headers ? request.headers[%[1]q] : ''", name))
			mutations = append(mutations, envoyconf.Adding(name, joined, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS))
		}
	}
	return translate.EncodeFilter(Scoped(TestedHeadersName, t.Scope), envoyconf.RequestMutations(mutations...))
}

var anyRequest = &rbacv3.Permission{Rule: &rbacv3.Permission_Any{Any: true}}

// RequestMeets returns the RBAC permission for the requests that meet a match.
func RequestMeets(match routing.Match) *rbacv3.Permission {
	var all []*rbacv3.Permission
	for _, condition := range match {
		either := &rbacv3.Permission_Set{}
		for _, header := range envoyconf.HeaderMatchers(condition) {
			either.Rules = append(either.Rules, &rbacv3.Permission{Rule: &rbacv3.Permission_Header{Header: header}})
		}
		all = append(all, &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: either}})
	}
	return allPermissions(all)
}

func allPermissions(all []*rbacv3.Permission) *rbacv3.Permission {
	switch len(all) {
	case 0:
		return anyRequest
	case 1:
		return all[0]
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_AndRules{AndRules: &rbacv3.Permission_Set{Rules: all}}}
}
