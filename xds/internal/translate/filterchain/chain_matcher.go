package filterchain

import (
	"net/netip"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	ipmatcherv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/ip/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
)

// This file has the parts of the matcher by which a listener picks a filter chain by name.

// Closed is the name of a filter chain with no filters, which closes its connections.
const Closed = "closed"

// ServerName is the input with the server name of a TLS handshake.
var ServerName = Input("server_name", &inputsv3.ServerNameInput{})

// TLSInspector returns the listener filter that finds the [ServerName].
func TLSInspector() *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{
		Name:       "envoy.filters.listener.tls_inspector",
		ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&tlsinspectorv3.TlsInspector{})},
	}
}

// AllOf returns the predicate that some others all hold. There must be one.
func AllOf(all ...*Predicate) *Predicate {
	if len(all) == 1 {
		return all[0]
	}
	list := &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: all}
	return &Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_AndMatcher{AndMatcher: list}}
}

// ToChain returns the outcome that picks the named filter chain.
func ToChain(name string) *Outcome {
	action, _ := anypb.New(wrapperspb.String(strings.ToValidUTF8(name, ""))) // Only invalid UTF-8 fails.
	return &Outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: action}}}
}

// Nested returns the outcome that asks a further matcher.
func Nested(matcher *xdsmatcherv3.Matcher) *Outcome {
	return &Outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
}

// ByValue returns the outcome that looks the value of an input up. With no values it is the other outcome itself.
func ByValue(input *xdscorev3.TypedExtensionConfig, exact map[string]*Outcome, otherwise *Outcome) *Outcome {
	if len(exact) == 0 {
		return otherwise
	}
	tree := &xdsmatcherv3.Matcher_MatcherTree{
		Input: input, TreeType: &xdsmatcherv3.Matcher_MatcherTree_ExactMatchMap{ExactMatchMap: &xdsmatcherv3.Matcher_MatcherTree_MatchMap{Map: exact}},
	}
	return Nested(&xdsmatcherv3.Matcher{OnNoMatch: otherwise, MatcherType: &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: tree}})
}

// IPWithin returns the predicate that an input is an IP in some ranges. Envoy counts its failures under the prefix.
func IPWithin(input *xdscorev3.TypedExtensionConfig, statPrefix string, ranges ...netip.Prefix) *Predicate {
	test := Input("ip", &ipmatcherv3.Ip{StatPrefix: statPrefix, CidrRanges: envoyconf.CIDRRanges(ranges)})
	return Single(&OnePredicate{Input: input, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_CustomMatch{CustomMatch: test}})
}
