package routetable

import (
	"regexp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// routeMatches returns Envoy matches, one of which holds exactly when all the conditions do. It also returns the literal path
// that they all ask for.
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
		case c.Subject == routing.Draw:
			for _, match := range matches {
				match.RuntimeFraction = &corev3.RuntimeFractionalPercent{
					DefaultValue: &typev3.FractionalPercent{Numerator: c.DrawLimit(), Denominator: typev3.FractionalPercent_MILLION},
				}
			}
		case c.Subject == routing.Handshake && c.Value == "":
			for _, match := range matches {
				match.TlsContext = &routev3.RouteMatch_TlsContextMatchOptions{Presented: wrapperspb.Bool(false)}
			}
		case c.Subject == routing.Handshake:
			for _, match := range matches {
				match.FilterState = append(match.FilterState, envoyconf.HandshakeMatcher(c))
			}
		default:
			matches = withHeader(matches, envoyconf.HeaderMatchers(c))
		}
	}
	return matches, path
}

// narrowestPath returns the most specific condition that a route's own path specifier can express.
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

// withHeader returns each match once with each of the alternative tests of a header.
func withHeader(matches []*routev3.RouteMatch, alternatives []*routev3.HeaderMatcher) (product []*routev3.RouteMatch) {
	for _, match := range matches {
		for _, header := range alternatives {
			product = append(product, &routev3.RouteMatch{
				PathSpecifier:   match.GetPathSpecifier(),
				CaseSensitive:   match.GetCaseSensitive(),
				RuntimeFraction: match.GetRuntimeFraction(),
				FilterState:     slices.Clip(match.GetFilterState()),
				Headers:         append(slices.Clip(match.GetHeaders()), header),
				TlsContext:      match.GetTlsContext(),
			})
		}
	}
	return product
}

// IsWildcard reports whether a domain stands for more than one host.
func IsWildcard(domain string) bool { return strings.HasPrefix(domain, routing.AnyHost) }

// IsOnHost reports whether a condition tests the host.
func IsOnHost(c routing.Condition) bool { return c.Subject == routing.Host }

// DomainOf returns the narrowest domain of a virtual host that has all of a match's requests.
func DomainOf(match routing.Match) string {
	domain := routing.AnyHost
	for _, c := range match {
		switch {
		case c.Subject != routing.Host || c.Not:
		case c.Test == routing.Is && !strings.Contains(c.Value, ":"):
			return c.Value
		case c.Test == routing.EndsWith && len(c.Value) >= len(domain):
			domain = "*" + c.Value
		}
	}
	return domain
}

// HostRegexes tests conditions on hosts, and compiles the pattern of each only once.
type HostRegexes map[string]*regexp.Regexp

// Decide reports whether a domain settles a match's conditions on the host, and whether they can hold.
func (h HostRegexes) Decide(domain string, match routing.Match) (known, possible bool) {
	known = true
	for _, c := range match {
		if c.Subject != routing.Host {
			continue
		}
		suffix, wildcard := strings.CutPrefix(domain, "*")
		switch {
		case wildcard:
			known = known && c.Test == routing.EndsWith && !c.Not && strings.HasSuffix(suffix, c.Value)
		case h.holds(c, domain) == c.Not:
			return true, false
		}
	}
	return known, true
}

func (h HostRegexes) holds(c routing.Condition, host string) bool {
	switch c.Test {
	case routing.Is:
		return host == c.Value
	case routing.EndsWith:
		return strings.HasSuffix(host, c.Value)
	}
	regex, tried := h[c.Value]
	if !tried {
		regex, _ = regexp.Compile("^(?:" + c.Pattern() + ")$")
		h[c.Value] = regex
	}
	return regex != nil && regex.MatchString(host)
}
