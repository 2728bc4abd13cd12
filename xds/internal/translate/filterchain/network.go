package filterchain

import (
	"errors"
	"slices"
	"strings"
	"time"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	filterstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/translate"
)

// NetworkFilters collects the filters of one chain, and their errors.
type NetworkFilters struct {
	Filters []*listenerv3.Filter
	Err     error
}

// Add appends one of Envoy's network filters, by its short name.
func (n *NetworkFilters) Add(name string, config envoyconf.Message) {
	packed, err := envoyconf.Pack(config)
	n.Err = errors.Join(n.Err, err)
	n.Filters = append(n.Filters, &listenerv3.Filter{
		Name: "envoy.filters.network." + name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: packed},
	})
}

// ChainsOf lists the filter chains of a listener, its default one last.
func ChainsOf(listener *listenerv3.Listener) []*listenerv3.FilterChain {
	if listener.GetDefaultFilterChain() == nil {
		return listener.GetFilterChains()
	}
	return append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain())
}

// RetryingTCPProxy returns a TCP proxy that tries further instances when it cannot connect.
func RetryingTCPProxy(listener, cluster string) *tcpproxyv3.TcpProxy {
	return &tcpproxyv3.TcpProxy{
		StatPrefix:         StatPrefix(listener),
		ClusterSpecifier:   &tcpproxyv3.TcpProxy_Cluster{Cluster: cluster},
		MaxConnectAttempts: wrapperspb.UInt32(1 + translate.ConnectRetries),
		// The pause gives the ejection of a dead instance time to take effect.
		BackoffOptions: &corev3.BackoffStrategy{
			BaseInterval: durationpb.New(25 * time.Millisecond), MaxInterval: durationpb.New(250 * time.Millisecond),
		},
	}
}

var statSeparators = strings.NewReplacer(".", "_", ":", "_", "[", "", "]", "")

// StatPrefix returns a listener's name as a prefix of statistics.
func StatPrefix(listener string) string { return statSeparators.Replace(listener) }

// FilterState returns the setting that keeps the value of a format string under a key, as an object of Envoy's named factory.
func FilterState(key, factory, format string) []*filterstatev3.FilterStateValue {
	return []*filterstatev3.FilterStateValue{{
		Key:        &filterstatev3.FilterStateValue_ObjectKey{ObjectKey: key},
		FactoryKey: factory,
		Value: &filterstatev3.FilterStateValue_FormatString{FormatString: &corev3.SubstitutionFormatString{
			Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: envoyconf.Inline(format)},
		}},
	}}
}

type (
	// Predicate is a condition of Envoy's generic matcher, which may combine others.
	Predicate = xdsmatcherv3.Matcher_MatcherList_Predicate
	// OnePredicate is a condition on one input.
	OnePredicate = xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate
	// Choice is a predicate with its outcome.
	Choice = xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	// Outcome is the action, or the further matcher, that a match leads to.
	Outcome = xdsmatcherv3.Matcher_OnMatch
)

// Input returns a named extension of the matcher, such as one of its inputs.
func Input(name string, config envoyconf.Message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: envoyconf.MustPack(config)}
}

// FirstOf returns a matcher that takes the first of some choices that holds. otherwise may be nil.
func FirstOf(choices []*Choice, otherwise *Outcome) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(choices) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{MatcherList: &xdsmatcherv3.Matcher_MatcherList{Matchers: choices}}
	}
	return matcher
}

// ValueTest returns a predicate on the value of an input.
func ValueTest(input *xdscorev3.TypedExtensionConfig, value *xdsmatcherv3.StringMatcher) *Predicate {
	return Single(&OnePredicate{
		Input: input, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{ValueMatch: value},
	})
}

// Single returns a predicate that is just one test.
func Single(test *OnePredicate) *Predicate {
	return &Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{SinglePredicate: test}}
}

// Exactly matches one text.
func Exactly(text string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Exact{Exact: text}}
}

// Regex matches the texts that a regular expression matches whole.
func Regex(pattern string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{SafeRegex: &xdsmatcherv3.RegexMatcher{
		Regex: pattern, EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
	}}}
}

// Not returns the opposite of a predicate.
func Not(p *Predicate) *Predicate {
	return &Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_NotMatcher{NotMatcher: p}}
}
