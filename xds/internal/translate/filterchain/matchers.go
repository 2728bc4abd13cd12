package filterchain

import (
	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"

	"github.com/muster/muster/internal/envoyconf"
)

type (
	Predicate    = xdsmatcherv3.Matcher_MatcherList_Predicate
	OnePredicate = xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate
	Choice       = xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	Outcome      = xdsmatcherv3.Matcher_OnMatch
)

func Input(name string, config envoyconf.Message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: envoyconf.MustPack(config)}
}

func FirstOf(choices []*Choice, otherwise *Outcome) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(choices) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{MatcherList: &xdsmatcherv3.Matcher_MatcherList{Matchers: choices}}
	}
	return matcher
}

func ValueTest(input *xdscorev3.TypedExtensionConfig, value *xdsmatcherv3.StringMatcher) *Predicate {
	return Single(&OnePredicate{Input: input, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{ValueMatch: value}})
}

func Single(test *OnePredicate) *Predicate {
	return &Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{SinglePredicate: test}}
}

func Exactly(text string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Exact{Exact: text}}
}

func Regex(pattern string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{SafeRegex: &xdsmatcherv3.RegexMatcher{
		Regex: pattern, EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
	}}}
}
