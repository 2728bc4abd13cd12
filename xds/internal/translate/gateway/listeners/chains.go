package listeners

import (
	"regexp"
	"slices"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

var (
	transportInput = filterchain.Input("transport", &inputsv3.TransportProtocolInput{})
	alpnInput      = filterchain.Input("alpn", &inputsv3.ApplicationProtocolInput{})
	sourceInput    = filterchain.Input("source", &inputsv3.SourceIPInput{})
)

// chainMatcher returns the matcher that picks a connection's filter chain. It stands apart from the chains, so that a new server
// name or another order drains none of them.
func (l Spec) chainMatcher() *xdsmatcherv3.Matcher {
	var choices []*filterchain.Choice
	for _, tcp := range l.TCPRoutes {
		test, chain := tcp.predicate(), filterchain.ToChain(tcp.Name)
		if tcp.Handshake.StrictSNI && len(tcp.Certificates) > 0 {
			chain = byCertificate(l.Certificates, func(string) string { return tcp.Name }, filterchain.Closed)
		}
		if test == nil {
			return filterchain.FirstOf(choices, chain)
		}
		choices = append(choices, &filterchain.Choice{Predicate: test, OnMatch: chain})
	}
	switch {
	case l.SpeaksHTTP() && len(l.TrustedProxies) > 0:
		choices = append(choices, &filterchain.Choice{Predicate: connectionTest(routing.ClientWithin(l.TrustedProxies...)), OnMatch: l.toHTTP(true)})
		return filterchain.FirstOf(choices, l.toHTTP(false))
	case l.speaksHTTPS() || l.Protocol == fleet.Auto:
		return filterchain.FirstOf(choices, l.toHTTP(false))
	case len(choices) > 0:
		return filterchain.FirstOf(choices, nil)
	}
	return nil
}

var isTLS = filterchain.ValueTest(transportInput, filterchain.Exactly("tls"))

// toHTTP picks among the filter chains that speak HTTP to trusted proxies, or to other peers.
func (l Spec) toHTTP(trusted bool) *filterchain.Outcome {
	plain := filterchain.ToChain(connections{trusted: trusted}.chainName(""))
	if !l.speaksHTTPS() {
		return plain
	}
	exact := map[string]*filterchain.Outcome{}
	var wildcards []*filterchain.Choice
	for _, host := range l.Hosts {
		outcome := l.toHTTPS(connections{trusted, &host.Handshake}, CertificatesFor(host.Domain, l.Certificates))
		if suffix, isWildcard := strings.CutPrefix(host.Domain, "*"); isWildcard {
			wildcards = append(wildcards, &filterchain.Choice{Predicate: connectionTest(routing.HostUnder(suffix[1:])), OnMatch: outcome})
		} else {
			exact[host.Domain] = outcome
		}
	}
	secure := filterchain.ByValue(filterchain.ServerName, exact, firstOf(wildcards, l.toHTTPS(connections{trusted, &l.Handshake}, l.Certificates)))
	if l.ServesPlainHTTP() {
		return firstOf([]*filterchain.Choice{{Predicate: isTLS, OnMatch: secure}}, plain)
	}
	return secure
}

// toHTTPS picks the filter chain of some connections by the certificates that they may need.
func (l Spec) toHTTPS(c connections, certificates []fleet.CertificateUse) *filterchain.Outcome {
	if c.handshake.StrictSNI {
		return byCertificate(certificates, c.chainName, filterchain.Closed)
	}
	return byCertificate(certificates, c.chainName, c.chainName(l.Certificates[0].Name))
}

// firstOf returns the outcome of the first choice that holds.
func firstOf(choices []*filterchain.Choice, otherwise *filterchain.Outcome) *filterchain.Outcome {
	if len(choices) == 0 {
		return otherwise
	}
	return filterchain.Nested(filterchain.FirstOf(choices, otherwise))
}

// byCertificate picks the filter chain of a certificate by server name. It prefers an exact name to a wildcard.
func byCertificate(certificates []fleet.CertificateUse, chainOf func(certificate string) string, otherwise string) *filterchain.Outcome {
	exact := map[string]*filterchain.Outcome{}
	var wildcards []*filterchain.Choice
	for _, certificate := range certificates {
		chain := filterchain.ToChain(chainOf(certificate.Name))
		for _, host := range certificate.Hosts {
			if domain, isWildcard := strings.CutPrefix(host, "*"); isWildcard {
				test := filterchain.ValueTest(filterchain.ServerName, filterchain.Regex(`[^.]+`+regexp.QuoteMeta(domain)))
				wildcards = append(wildcards, &filterchain.Choice{Predicate: test, OnMatch: chain})
			} else {
				exact[host] = chain
			}
		}
	}
	return filterchain.ByValue(filterchain.ServerName, exact, filterchain.Nested(filterchain.FirstOf(wildcards, filterchain.ToChain(otherwise))))
}

// Conditions returns all that the route asks of a connection, but for whether it begins TLS.
func (r TCPRoute) Conditions() routing.Match {
	conditions := slices.Clip(r.Match)
	for _, domain := range r.Except {
		conditions = append(conditions, HostIn(domain).Negated())
	}
	return conditions
}

// HostIn returns the condition for the hosts of a domain, which is an exact name or a wildcard.
func HostIn(domain string) routing.Condition {
	if suffix, isWildcard := strings.CutPrefix(domain, "*."); isWildcard {
		return routing.HostUnder(suffix)
	}
	return routing.HostIs(domain)
}

// predicate returns the test for the route's connections, or nil if it takes every one.
func (r TCPRoute) predicate() *filterchain.Predicate {
	var all []*filterchain.Predicate
	if r.TLS != routing.IgnoreTLS {
		all = append(all, isTLS)
	} else if r.PlainOnly {
		all = append(all, filterchain.Not(isTLS))
	}
	for _, c := range r.Conditions() {
		test := connectionTest(c)
		if c.Not {
			test = filterchain.Not(test)
		}
		all = append(all, test)
	}
	if len(all) == 0 {
		return nil
	}
	return filterchain.AllOf(all...)
}

// connectionTest returns the predicate for one condition of a TCP route, without its negation.
func connectionTest(c routing.Condition) *filterchain.Predicate {
	switch {
	case c.Subject == routing.ClientIP:
		return filterchain.IPWithin(sourceInput, "client", c.Ranges...)
	case c.Subject == routing.ALPN:
		// Envoy lists the protocols in quotes.
		return filterchain.ValueTest(alpnInput, &xdsmatcherv3.StringMatcher{
			MatchPattern: &xdsmatcherv3.StringMatcher_Contains{Contains: "'" + c.Value + "'"},
		})
	case c.Test == routing.Is:
		return filterchain.ValueTest(filterchain.ServerName, filterchain.Exactly(c.Value))
	}
	return filterchain.ValueTest(filterchain.ServerName, filterchain.Regex(c.Pattern()))
}
