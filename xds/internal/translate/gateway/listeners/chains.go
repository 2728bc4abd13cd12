package listeners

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
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

var (
	serverNameInput = filterchain.Input("server_name", &inputsv3.ServerNameInput{})
	transportInput  = filterchain.Input("transport", &inputsv3.TransportProtocolInput{})
	alpnInput       = filterchain.Input("alpn", &inputsv3.ApplicationProtocolInput{})
	sourceInput     = filterchain.Input("source", &inputsv3.SourceIPInput{})
)

// chainMatcher returns the matcher that picks a connection's filter chain. It stands apart from the chains, so that a new server
// name or another order drains none of them.
func (l Spec) chainMatcher() *xdsmatcherv3.Matcher {
	var choices []*filterchain.Choice
	for _, tcp := range l.TCPRoutes {
		test := tcp.predicate()
		if test == nil {
			return filterchain.FirstOf(choices, toChain(tcp.Name))
		}
		choices = append(choices, &filterchain.Choice{Predicate: test, OnMatch: toChain(tcp.Name)})
	}
	if len(l.Certificates) > 0 {
		return filterchain.FirstOf(choices, nested(certificateMatcher(l.Certificates)))
	}
	if len(choices) > 0 {
		return filterchain.FirstOf(choices, nil)
	}
	return nil
}

func nested(matcher *xdsmatcherv3.Matcher) *filterchain.Outcome {
	return &filterchain.Outcome{OnMatch: &xdsmatcherv3.Matcher_OnMatch_Matcher{Matcher: matcher}}
}

func toChain(name string) *filterchain.Outcome {
	action, _ := anypb.New(wrapperspb.String(strings.ToValidUTF8(name, ""))) // Only invalid UTF-8 fails.
	return &filterchain.Outcome{
		OnMatch: &xdsmatcherv3.Matcher_OnMatch_Action{Action: &xdscorev3.TypedExtensionConfig{Name: name, TypedConfig: action}},
	}
}

// certificateMatcher picks the filter chain of a certificate by server name. It prefers an exact name to a wildcard, and falls
// back on the first certificate.
func certificateMatcher(certificates []fleet.CertificateUse) *xdsmatcherv3.Matcher {
	exact := map[string]*filterchain.Outcome{}
	var wildcards []*filterchain.Choice
	for _, certificate := range certificates {
		chain := toChain(httpsChain(certificate.Name))
		for _, host := range certificate.Hosts {
			if domain, isWildcard := strings.CutPrefix(host, "*"); isWildcard {
				test := filterchain.ValueTest(serverNameInput, filterchain.Regex(`[^.]+`+regexp.QuoteMeta(domain)))
				wildcards = append(wildcards, &filterchain.Choice{Predicate: test, OnMatch: chain})
			} else {
				exact[host] = chain
			}
		}
	}
	others := filterchain.FirstOf(wildcards, toChain(httpsChain(certificates[0].Name)))
	if len(exact) == 0 {
		return others
	}
	byName := &xdsmatcherv3.Matcher_MatcherTree{
		Input:    serverNameInput,
		TreeType: &xdsmatcherv3.Matcher_MatcherTree_ExactMatchMap{ExactMatchMap: &xdsmatcherv3.Matcher_MatcherTree_MatchMap{Map: exact}},
	}
	return &xdsmatcherv3.Matcher{OnNoMatch: nested(others), MatcherType: &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: byName}}
}

// predicate returns the test for the route's connections, or nil if it takes every one.
func (r TCPRoute) predicate() *filterchain.Predicate {
	var all []*filterchain.Predicate
	if r.TLS != routing.IgnoreTLS {
		all = append(all, filterchain.ValueTest(transportInput, filterchain.Exactly("tls")))
	}
	for _, c := range r.Match {
		test := connectionTest(c)
		if c.Not {
			test = filterchain.Not(test)
		}
		all = append(all, test)
	}
	switch len(all) {
	case 0:
		return nil
	case 1:
		return all[0]
	}
	list := &xdsmatcherv3.Matcher_MatcherList_Predicate_PredicateList{Predicate: all}
	return &filterchain.Predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_AndMatcher{AndMatcher: list}}
}

// connectionTest returns the predicate for one condition of a TCP route, without its negation.
func connectionTest(c routing.Condition) *filterchain.Predicate {
	switch {
	case c.Subject == routing.ClientIP:
		ranges := filterchain.Input("ip", &ipmatcherv3.Ip{StatPrefix: "client", CidrRanges: envoyconf.CIDRRanges(c.Ranges)})
		within := &xdsmatcherv3.Matcher_MatcherList_Predicate_SinglePredicate_CustomMatch{CustomMatch: ranges}
		return filterchain.Single(&filterchain.OnePredicate{Input: sourceInput, Matcher: within})
	case c.Subject == routing.ALPN:
		// Envoy lists the protocols in quotes.
		return filterchain.ValueTest(alpnInput, &xdsmatcherv3.StringMatcher{
			MatchPattern: &xdsmatcherv3.StringMatcher_Contains{Contains: "'" + c.Value + "'"},
		})
	case c.Test == routing.Is:
		return filterchain.ValueTest(serverNameInput, filterchain.Exactly(c.Value))
	}
	return filterchain.ValueTest(serverNameInput, filterchain.Regex(c.Pattern()))
}
