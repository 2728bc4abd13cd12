package envoyconf

import (
	"net/netip"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
)

// PeerKey is where a connection's peer is kept as an address, for routes to match on.
const PeerKey = "muster.peer"

// HandshakeKey is where a filter chain keeps its label, for conditions on [routing.Handshake].
const HandshakeKey = "muster.handshake"

// HandshakeMatcher returns the matcher for such a condition. It holds for no connection without a label.
func HandshakeMatcher(c routing.Condition) *matcherv3.FilterStateMatcher {
	label := Exactly(c.Value)
	if c.Test == routing.StartsWith {
		label = &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Prefix{Prefix: c.Value}}
	}
	return &matcherv3.FilterStateMatcher{Key: HandshakeKey, Matcher: &matcherv3.FilterStateMatcher_StringMatch{StringMatch: label}}
}

var pseudoHeaders = map[routing.Subject]string{
	routing.Host: ":authority", routing.Path: ":path", routing.Query: ":path", routing.Method: ":method",
}

// HeaderMatchers returns the matchers that together test a condition on a request's host, path, query, method or headers.
func HeaderMatchers(c routing.Condition) []*routev3.HeaderMatcher {
	name := pseudoHeaders[c.Subject]
	if c.Subject == routing.Header {
		name = HeaderName(c.Key)
	}
	presence := &routev3.HeaderMatcher{Name: name, HeaderMatchSpecifier: &routev3.HeaderMatcher_PresentMatch{PresentMatch: !c.Not}}
	if c.Subject == routing.Header && c.Test == routing.Exists {
		return []*routev3.HeaderMatcher{presence}
	}
	test := &routev3.HeaderMatcher_StringMatch{StringMatch: stringMatcher(c)}
	value := &routev3.HeaderMatcher{Name: name, InvertMatch: c.Not, HeaderMatchSpecifier: test}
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

// Exactly matches one text.
func Exactly(text string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_Exact{Exact: text}}
}

// Matching matches the texts that an RE2 pattern matches whole.
func Matching(pattern string) *matcherv3.StringMatcher {
	return &matcherv3.StringMatcher{MatchPattern: &matcherv3.StringMatcher_SafeRegex{SafeRegex: &matcherv3.RegexMatcher{Regex: pattern}}}
}

// Substitution is a rewrite as Envoy's message.
func Substitution(rewrite routing.Rewrite) *matcherv3.RegexMatchAndSubstitute {
	return &matcherv3.RegexMatchAndSubstitute{Pattern: &matcherv3.RegexMatcher{Regex: rewrite.Regex}, Substitution: rewrite.Substitution}
}

// PeerWithin matches the connections whose address under [PeerKey] is in some ranges, or with not is outside them.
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

// CIDRRanges converts ranges to Envoy's messages.
func CIDRRanges(ranges []netip.Prefix) []*corev3.CidrRange {
	converted := make([]*corev3.CidrRange, len(ranges))
	for i, r := range ranges {
		bits := uint32(r.Bits()) //nolint:gosec // At most 128.
		converted[i] = &corev3.CidrRange{AddressPrefix: r.Addr().String(), PrefixLen: wrapperspb.UInt32(bits)}
	}
	return converted
}

// Overwriting sets a header to the value of a format string, in place of any that it has.
func Overwriting(name, format string) *corev3.HeaderValueOption {
	return Adding(name, format, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD).GetAppend()
}

// Appending adds the value of a format string to those that a header has.
func Appending(name, format string) *corev3.HeaderValueOption {
	return &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: format}}
}

// Facts are the format strings of the facts of a request.
var Facts = map[routing.Fact]string{
	routing.RequestHost:          "%REQ(:authority)%",
	routing.RequestPath:          "%PATH(NQ:PATH)%",
	routing.RequestTarget:        "%REQ(:path)%",
	routing.RequestScheme:        "%REQ(x-forwarded-proto)%",
	routing.ClientAddress:        "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
	routing.ClientAddressAndPort: "%DOWNSTREAM_REMOTE_ADDRESS%",
	routing.ListenerPort:         "%DOWNSTREAM_LOCAL_PORT%",
}

// Format writes a template in Envoy's format language, in which users' text stays text.
func Format(template routing.Template) string {
	var text strings.Builder
	for _, fragment := range template {
		text.WriteString(strings.ReplaceAll(fragment.Text, "%", "%%") + Facts[fragment.Fact])
	}
	return text.String()
}

// Adding is the mutation that gives a header the value of a format string.
func Adding(name, format string, how corev3.HeaderValueOption_HeaderAppendAction) *mutationrulesv3.HeaderMutation {
	option := &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: name, Value: format}, AppendAction: how}
	return &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Append{Append: option}}
}

// RequestMutations is the configuration of a filter that changes the headers of requests.
func RequestMutations(mutations ...*mutationrulesv3.HeaderMutation) *mutationv3.HeaderMutation {
	return &mutationv3.HeaderMutation{Mutations: &mutationv3.Mutations{RequestMutations: mutations}}
}

// CEL is the format string of a CEL expression. Envoy adds no header whose value comes out empty.
func CEL(expression string) string { return "%CEL(" + expression + ")%" }
