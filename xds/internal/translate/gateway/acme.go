package gateway

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// challengeRule is the name of the rules that answer ACME's HTTP-01 challenges.
const challengeRule = "~acme"

// challengeRules returns a listener's answers to HTTP-01 challenges, which go before all its other rules.
func (p *planner) challengeRules(l *listenerPlan) (rules []routetable.Rule) {
	thumbprints := map[string]string{}
	for _, answer := range p.fleet.ChallengeAnswers {
		for _, host := range answer.Hosts {
			if slices.Contains(answer.Listeners, l.Name) {
				thumbprints[host] = cmp.Or(thumbprints[host], answer.Thumbprint)
			}
		}
	}
	// The rule for any host, "", comes last.
	for _, host := range slices.Backward(translate.SortedKeys(thumbprints)) {
		match := routing.Match{routing.PathMatches(routing.ChallengePath)}
		if host != "" {
			match = routing.Match{routing.HostIs(host), match[0]}
		}
		answer := routing.Answer{Status: http.StatusOK, Thumbprint: thumbprints[host]}
		rules = append(rules, routetable.Rule{
			Name: challengeRule, Match: match, TLS: !l.ServesPlainHTTP(), Outcomes: []routing.Outcome{{When: match, Answer: answer}},
		})
	}
	return rules
}

// findCertificateDemand notes which hosts the placed routes serve over TLS, and which certificates they ask for.
func (p *planner) findCertificateDemand() {
	demand := &p.plan.CertificateDemand
	if asked := p.fleet.DefaultCertificate; asked.Resolver != "" {
		demand.Default = asked.Certificates[0][0]
		placement := routing.Placement{Tags: "defaultGeneratedCert", ACME: asked}
		p.requestCertificates(&resolvedRoute{owner: &Exposure{Source: "config"}, Placement: placement}, asked.Resolver, nil, nil)
	}
	var patterns []routing.Match
	owners := p.ownersOnAllListeners()
	for _, l := range p.listeners {
		passedOn := passedHosts(l)
		for _, r := range l.routes {
			endsTLS := r.tls == routing.TerminateTLS || !r.isTCP && l.ServesTLS() && l.transportOf(r) != routing.PlainOnly
			if !endsTLS || len(p.fleet.Resolvers) == 0 && r.ACME.Resolver == "" {
				continue
			}
			hosts := p.hostsOf(r)
			demand.Hosts = append(demand.Hosts, hosts...)
			patterns = append(patterns, lists.Filter(r.rule, func(m routing.Match) bool { return routetable.IsWildcard(routetable.DomainOf(m)) })...)
			if r.ACME.Resolver == "" {
				hosts = lists.Filter(hosts, func(host string) bool { return !passedOn[host] })
			}
			if name := cmp.Or(r.ACME.Resolver, l.ACME); name != "" && !r.ACME.Off && !r.owner.departed && !p.fleet.Provisional {
				p.requestCertificates(r, name, hosts, owners)
			}
		}
	}
	demand.Hosts = lists.SortedSet(demand.Hosts)
	p.notePresentCertificates(patterns)
}

// ownersOnAllListeners returns whom the fleet's hosts belong to when its listeners are taken together, as they share its certificates.
func (p *planner) ownersOnAllListeners() routing.HostOwners {
	if len(p.fleet.Namespaces) == 1 || len(p.fleet.Resolvers) == 0 {
		return p.fleet.Hosts
	}
	return p.ownersOf(p.routesByHost(lists.FlatMap(p.listeners, func(l *listenerPlan) []*resolvedRoute { return l.routes })))
}

// passedHosts returns the server names whose connections a listener passes on encrypted. Their services have certificates of their own.
func passedHosts(l *listenerPlan) map[string]bool {
	hosts := map[string]bool{}
	for _, r := range l.routes {
		for _, match := range r.rule {
			if r.tls == routing.PassTLS && lists.Every(match, routetable.IsOnHost) {
				hosts[routetable.DomainOf(match)] = true
			}
		}
	}
	return hosts
}

// notePresentCertificates notes which names come from files, and which of ACME's some matches for a pattern or for any host may serve.
func (p *planner) notePresentCertificates(patterns []routing.Match) {
	demand := &p.plan.CertificateDemand
	regexes := routetable.HostRegexes{}
	mayMatch := func(name string) bool {
		return slices.ContainsFunc(patterns, func(pattern routing.Match) bool {
			_, possible := regexes.Decide(name, pattern)
			return possible && strings.HasSuffix(name, routetable.DomainOf(pattern)[1:])
		})
	}
	for _, certificate := range p.fleet.Certificates {
		if certificate.ByACME {
			demand.Matched = append(demand.Matched, lists.Filter(certificate.Hosts, mayMatch)...)
		} else if len(p.fleet.Resolvers) > 0 {
			demand.FromFiles = append(demand.FromFiles, certificate.Hosts...)
		}
	}
}

// hostsOf returns the names and wildcards that a route matches, and that are not bound to another namespace.
func (p *planner) hostsOf(r *resolvedRoute) (hosts []string) {
	for _, match := range r.rule {
		host := routetable.DomainOf(match)
		_, isOwn := p.fleet.Hosts.Of(host).Turn(r.owner.namespace())
		if isOwn && host != routing.AnyHost {
			hosts = append(hosts, host)
		}
	}
	return lists.SortedSet(hosts)
}

// requestCertificates adds a route's requests: the certificates that it lists, or else one for each host, so that a name
// which fails holds back no other. It warns of each name that may not be ordered, unless a certificate covers it anyway.
func (p *planner) requestCertificates(r *resolvedRoute, resolverName string, hosts []string, owners routing.HostOwners) {
	const meanwhile = "; until then no certificate is ordered for it"
	resolver, found := p.fleet.Resolver(resolverName)
	if !found {
		p.warn(r.owner, fmt.Sprintf("%q asks for ACME resolver %.80q, which gateway %s does not have", r.Tags, resolverName, p.fleet.Name),
			"add that resolver under the gateway's acme, or correct the name"+meanwhile)
		return
	}
	certificates := r.ACME.Certificates
	if certificates == nil {
		certificates = slices.Collect(slices.Chunk(hosts, 1))
	}
	if len(certificates) == 0 && r.ACME.Resolver != "" {
		p.warn(r.owner, fmt.Sprintf("%q asks for a certificate, and names no host", r.Tags), "give the route a host"+meanwhile)
	}
	for _, names := range certificates {
		request := fleet.CertificateRequest{Resolver: resolver.Name}
		if r.owner.namespace() != "" {
			request.Service = r.owner.Service
		}
		for _, name := range names {
			err, fix := resolver.CheckName(name), "name the hosts one by one, or use a resolver that has dns"
			if r.owner.namespace() != "" && !resolver.Allows(name) {
				err, fix = fmt.Errorf("%s is outside the domains of resolver %s", name, resolver.Name), "have the operator add its domain there"
			}
			if turn, _ := owners.Of(name).Turn(r.owner.namespace()); turn > 0 {
				err, fix = fmt.Errorf("%s belongs to %s", name, owners.Of(name)), "ask for it there, or have the operator share it under the gateway's hosts"
			}
			if err == nil {
				request.Names = append(request.Names, name)
			} else if !slices.ContainsFunc(p.fleet.Certificates, func(c fleet.CertificateUse) bool { return fleet.Covers(c.Hosts, name) }) {
				p.warn(r.owner, fmt.Sprintf("%q asks for a certificate, but %v", r.Tags, err), fix+meanwhile)
			}
		}
		if len(request.Names) > 0 {
			p.plan.CertificateDemand.Requests = append(p.plan.CertificateDemand.Requests, request)
		}
	}
}
