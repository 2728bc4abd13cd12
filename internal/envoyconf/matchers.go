package envoyconf

import (
	"net/netip"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
)

// PeerKey is where a connection's peer is kept as an address, for routes to match on.
const PeerKey = "muster.peer"

func HeaderMatchers(c routing.Condition) []*routev3.HeaderMatcher {
	name := map[routing.Subject]string{routing.Host: ":authority", routing.Path: ":path", routing.Query: ":path", routing.Method: ":method", routing.Header: HeaderName(c.Key)}[c.Subject]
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

// HeaderName is what Envoy calls a request's header.
func HeaderName(name string) string {
	if strings.EqualFold(name, "host") {
		return ":authority"
	}
	return name
}

func stringMatcher(c routing.Condition) *matcherv3.StringMatcher {
	switch {
	case c.Test == routing.Is && (c.Subject == routing.Header || c.Subject == routing.Method):
		return Exactly(c.Value)
	case c.Test == routing.StartsWith && !c.HasEscapes():
		return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: c.Value}, IgnoreCase: c.IgnoreCase}
	}
	return Matching(c.Pattern())
}

func Exactly(text string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: text}}
}

func Matching(pattern string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: pattern}}}
}

func Substitution(rewrite routing.Rewrite) *matcherv3.RegexMatchAndSubstitute {
	return &matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: rewrite.Regex}, Substitution: rewrite.Substitution}
}

// PeerWithin reads the address that each connection of a gateway's HTTP listener is marked with.
func PeerWithin(ranges []netip.Prefix, not bool) *matcherv3.FilterStateMatcher {
	// Envoy 1.37 cannot invert this matcher.
	if not {
		ranges = routing.Complement(ranges)
	}
	address := &matcherv3.AddressMatcher{}
	for _, r := range CIDRRanges(ranges) {
		address.Ranges = append(address.Ranges, &xdscorev3.CidrRange{AddressPrefix: r.GetAddressPrefix(), PrefixLen: r.GetPrefixLen()})
	}
	return &matcherv3.FilterStateMatcher{Key: PeerKey, Matcher: &matcherv3.FilterStateMatcher_AddressMatch{AddressMatch: address}}
}

func CIDRRanges(ranges []netip.Prefix) []*corev3.CidrRange {
	converted := make([]*corev3.CidrRange, len(ranges))
	for i, r := range ranges {
		converted[i] = &corev3.CidrRange{AddressPrefix: r.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(r.Bits()))} //nolint:gosec // At most 128.
	}
	return converted
}
