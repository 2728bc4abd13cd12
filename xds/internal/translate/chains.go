package translate

import (
	"regexp"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	ipmatcherv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/input_matchers/ip/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

type (
	predicate    = xdsmatcherv3.Matcher_MatcherList_Predicate
	onePredicate = xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate
	chainChoice  = xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	chainOutcome = xdsmatcherv3.Matcher_OnMatch
)

var (
	serverNameInput = extension("server_name", &inputsv3.ServerNameInput{})
	transportInput  = extension("transport", &inputsv3.TransportProtocolInput{})
	alpnInput       = extension("alpn", &inputsv3.ApplicationProtocolInput{})
	sourceInput     = extension("source", &inputsv3.SourceIPInput{})
)

func extension(name string, config envoyconf.Message) *xdscorev3.TypedExtensionConfig {
	return &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: envoyconf.MustPack(config)}
}

// chainMatcher picks a connection's filter chain. It stands apart from the chains, so that a new
// server name or another order drains none of them.
func (l GatewayListener) chainMatcher() *xdsmatcherv3.Matcher {
	var choices []*chainChoice
	for _, stream := range l.Streams {
		test := stream.predicate()
		if test == nil {
			return firstOf(choices, toChain(stream.Name))
		}
		choices = append(choices, &chainChoice{Predicate: test, OnMatch: toChain(stream.Name)})
	}
	if len(l.Certificates) > 0 {
		return firstOf(choices, nested(certificateMatcher(l.Certificates)))
	}
	if len(choices) > 0 {
		return firstOf(choices, nil)
	}
	return nil
}

func firstOf(choices []*chainChoice, otherwise *chainOutcome) *xdsmatcherv3.Matcher {
	matcher := &xdsmatcherv3.Matcher{OnNoMatch: otherwise}
	if len(choices) > 0 {
		matcher.MatcherType = &xdsmatcherv3.Matcher_MatcherList_{MatcherList: &xdsmatcherv3.Matcher_MatcherList{Matchers: choices}}
	}
	return matcher
}

func nested(matcher *xdsmatcherv3.Matcher) *chainOutcome {
	return &chainOutcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
}

func toChain(name string) *chainOutcome {
	action, _ := anypb.New(wrapperspb.String(strings.ToValidUTF8(name, ""))) // Only invalid UTF-8 fails.
	return &chainOutcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: action}}}
}

// certificateMatcher prefers an exact name to a wildcard, and falls back on the first certificate.
func certificateMatcher(certificates []CertificateUse) *xdsmatcherv3.Matcher {
	exact := map[string]*chainOutcome{}
	var wildcards []*chainChoice
	for _, certificate := range certificates {
		chain := toChain(httpsChain(certificate.Name))
		for _, host := range certificate.Hosts {
			if domain, isWildcard := strings.CutPrefix(host, "*"); isWildcard {
				wildcards = append(wildcards, &chainChoice{Predicate: valueTest(serverNameInput, xdsRegex(`[^.]+`+regexp.QuoteMeta(domain))), OnMatch: chain})
			} else {
				exact[host] = chain
			}
		}
	}
	others := firstOf(wildcards, toChain(httpsChain(certificates[0].Name)))
	if len(exact) == 0 {
		return others
	}
	return &xdsmatcherv3.Matcher{OnNoMatch: nested(others), MatcherType: &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: &xdsmatcherv3.Matcher_MatcherTree{
		Input:    serverNameInput,
		TreeType: &xdsmatcherv3.Matcher_MatcherTree_ExactMatchMap{ExactMatchMap: &xdsmatcherv3.Matcher_MatcherTree_MatchMap{Map: exact}},
	}}}
}

// predicate is nil for a stream that takes every connection.
func (s Stream) predicate() *predicate {
	var all []*predicate
	if s.TLS != routing.IgnoreTLS {
		all = append(all, valueTest(transportInput, xdsExactly("tls")))
	}
	for _, c := range s.Match {
		test := connectionTest(c)
		if c.Not {
			test = &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_NotMatcher{NotMatcher: test}}
		}
		all = append(all, test)
	}
	if len(all) > 1 {
		return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_AndMatcher{AndMatcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: all}}}
	}
	if len(all) == 0 {
		return nil
	}
	return all[0]
}

func connectionTest(c routing.Condition) *predicate {
	switch {
	case c.Subject == routing.ClientIP:
		return single(&onePredicate{Input: sourceInput, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_CustomMatch{
			CustomMatch: extension("ip", &ipmatcherv3.Ip{StatPrefix: "client", CidrRanges: cidrRanges(c.Ranges)}),
		}})
	case c.Subject == routing.ALPN:
		// Envoy lists the protocols in quotes.
		return valueTest(alpnInput, &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Contains{Contains: "'" + c.Value + "'"}})
	case c.Test == routing.Is:
		return valueTest(serverNameInput, xdsExactly(c.Value))
	}
	return valueTest(serverNameInput, xdsRegex(c.Pattern()))
}

func valueTest(input *xdscorev3.TypedExtensionConfig, value *xdsmatcherv3.StringMatcher) *predicate {
	return single(&onePredicate{Input: input, Matcher: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_ValueMatch{ValueMatch: value}})
}

func single(test *onePredicate) *predicate {
	return &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_{SinglePredicate: test}}
}

func xdsExactly(text string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Exact{Exact: text}}
}

func xdsRegex(pattern string) *xdsmatcherv3.StringMatcher {
	return &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{SafeRegex: &xdsmatcherv3.RegexMatcher{
		Regex: pattern, EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
	}}}
}
