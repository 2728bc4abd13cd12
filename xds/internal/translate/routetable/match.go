package routetable

import (
	"slices"
	"strings"

	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// routeMatches returns the matches of which one holds just if all conditions do, and the literal
// path that they all ask for.
func routeMatches(conditions routing.Match) (matches []*routev3.RouteMatch, path routing.Condition) {
	path = narrowestPath(conditions)
	matches = []*routev3.RouteMatch{pathMatch(path)}
	for _, c := range conditions {
		switch {
		case c.IsLiteralPath() && c.Covers(path):
		case c.Subject == routing.ClientIP:
			for _, match := range matches {
				match.FilterState = append(match.FilterState, envoyconf.PeerWithin(c.Ranges, c.Not))
			}
		default:
			matches = withHeader(matches, envoyconf.HeaderMatchers(c))
		}
	}
	return matches, path
}

func narrowestPath(conditions routing.Match) routing.Condition {
	path := routing.PathStartsWith("/")
	for _, c := range conditions {
		if c.IsLiteralPath() && !c.HasEscapes() && (path.HoldsAlways() || path.Covers(c)) {
			path = c
		}
	}
	return path
}

func pathMatch(c routing.Condition) *routev3.RouteMatch {
	match := &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{Prefix: c.Value}}
	switch c.Test {
	case routing.Is:
		match.PathSpecifier = &routev3.RouteMatch_Path{Path: c.Value}
	case routing.Under:
		match.PathSpecifier = &routev3.RouteMatch_PathSeparatedPrefix{PathSeparatedPrefix: c.Value}
	}
	if c.IgnoreCase {
		match.CaseSensitive = wrapperspb.Bool(false)
	}
	return match
}

// withHeader multiplies the matches by the alternatives.
func withHeader(matches []*routev3.RouteMatch, alternatives []*routev3.HeaderMatcher) (product []*routev3.RouteMatch) {
	for _, match := range matches {
		for _, header := range alternatives {
			product = append(product, &routev3.RouteMatch{
				PathSpecifier: match.GetPathSpecifier(),
				CaseSensitive: match.GetCaseSensitive(),
				FilterState:   slices.Clip(match.GetFilterState()),
				Headers:       append(slices.Clip(match.GetHeaders()), header),
			})
		}
	}
	return product
}

func IsWildcard(domain string) bool { return strings.HasPrefix(domain, AnyHost) }

// This file turns the HTTP permissions of intentions into RBAC, in a form that no other spelling of a request gets around.

var AnyRequest = &rbacv3.Permission{Rule: &rbacv3.Permission_Any{Any: true}}

func RequestMeets(match routing.Match) *rbacv3.Permission {
	var all []*rbacv3.Permission
	for _, condition := range match {
		either := &rbacv3.Permission_Set{}
		for _, header := range envoyconf.HeaderMatchers(condition) {
			either.Rules = append(either.Rules, &rbacv3.Permission{Rule: &rbacv3.Permission_Header{Header: header}})
		}
		all = append(all, &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: either}})
	}
	return AllPermissions(all)
}

func AllPermissions(all []*rbacv3.Permission) *rbacv3.Permission {
	switch len(all) {
	case 0:
		return AnyRequest
	case 1:
		return all[0]
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_AndRules{AndRules: &rbacv3.Permission_Set{Rules: all}}}
}

func IsOnHost(c routing.Condition) bool { return c.Subject == routing.Host }
