package filterchain

import (
	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"

	"github.com/muster/muster/internal/envoyconf"
)

// Short names for the parts of Envoy's generic matcher.
type (
	Predicate    = xdsmatcherv3.Matcher_MatcherList_Predicate
	OnePredicate = xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate
	Choice       = xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	Outcome      = xdsmatcherv3.Matcher_OnMatch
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
