package translate

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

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
				match.FilterState = append(match.FilterState, peerWithin(c.Ranges, c.Not))
			}
		default:
			matches = withHeader(matches, headerMatchers(c))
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

func headerMatchers(c routing.Condition) []*routev3.HeaderMatcher {
	name := map[routing.Subject]string{routing.Host: ":authority", routing.Path: ":path", routing.Query: ":path", routing.Method: ":method", routing.Header: headerName(c.Key)}[c.Subject]
	presence := &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: !c.Not}}
	if c.Subject == routing.Header && c.Test == routing.Exists {
		return []*routev3.HeaderMatcher{presence}
	}
	value := &routev3.HeaderMatcher{Name: name, InvertMatch: c.Not, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: stringMatcher(c)}}
	if c.Subject != routing.Header || !c.Not {
		return []*routev3.HeaderMatcher{value}
	}
	// To Envoy, a header that is absent meets neither a test nor its opposite.
	if c.HoldsForEmptyHeader() {
		return []*routev3.HeaderMatcher{value, presence}
	}
	value.TreatMissingHeaderAsEmpty = true
	return []*routev3.HeaderMatcher{value}
}

// headerName is what Envoy calls a request's header.
func headerName(name string) string {
	if strings.EqualFold(name, "host") {
		return ":authority"
	}
	return name
}

func stringMatcher(c routing.Condition) *matcherv3.StringMatcher {
	switch {
	case c.Test == routing.Is && (c.Subject == routing.Header || c.Subject == routing.Method):
		return exactly(c.Value)
	case c.Test == routing.StartsWith && !c.HasEscapes():
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: c.Value}, IgnoreCase: c.IgnoreCase}
	}
	return matching(c.Pattern())
}

func exactly(text string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: text}}
}

func matching(pattern string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: pattern}}}
}

func substitution(rewrite routing.Rewrite) *matcherv3.RegexMatchAndSubstitute {
	return &matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: rewrite.Regex}, Substitution: rewrite.Substitution}
}

func replacingPrefix(cut, prefix string) routing.Rewrite {
	return routing.Rewrite{Regex: "(?i)^" + regexp.QuoteMeta(cut), Substitution: prefix}
}

// peerWithin reads the address that each connection of a gateway's HTTP listener is marked with.
func peerWithin(ranges []netip.Prefix, not bool) *matcherv3.FilterStateMatcher {
	// Envoy 1.37 cannot invert this matcher.
	if not {
		ranges = routing.Complement(ranges)
	}
	address := &matcherv3.AddressMatcher{}
	for _, r := range cidrRanges(ranges) {
		address.Ranges = append(address.Ranges, &xdscorev3.CidrRange{AddressPrefix: r.GetAddressPrefix(), PrefixLen: r.GetPrefixLen()})
	}
	return &matcherv3.FilterStateMatcher{Key: peerKey, Matcher: &matcherv3.FilterStateMatcher_AddressMatch{AddressMatch: address}}
}

func cidrRanges(ranges []netip.Prefix) []*corev3.CidrRange {
	converted := make([]*corev3.CidrRange, len(ranges))
	for i, r := range ranges {
		converted[i] = &corev3.CidrRange{AddressPrefix: r.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(r.Bits()))} //nolint:gosec // At most 128.
	}
	return converted
}
