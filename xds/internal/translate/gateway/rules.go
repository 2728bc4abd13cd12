package gateway

import (
	"errors"
	"net/http"
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// The names of the rules that a listener has without any route asking for them.
const (
	redirectRule       = "~redirect"
	misdirectedRule    = "~misdirected"
	otherHandshakeRule = "~tls_options"
)

// table plans a listener's HTTP routes.
func (p *planner) table(l *listenerPlan, sides []side, listener listeners.Spec) routetable.Table {
	table := routetable.Table{
		Name: l.Name, Owners: l.owners,
		BehindProxies: l.TrustsProxies(), ProxiesByRange: len(l.TrustedProxies) > 0, SeveralChains: listener.SeveralChains(),
	}
	for _, s := range sides {
		if !s.ServesTLS() || len(listener.Certificates) > 0 {
			table.Rules = append(table.Rules, p.rulesOfSide(s, listener)...)
		}
	}
	table.Rules = slices.Insert(table.Rules, 0, p.challengeRules(l)...)
	return table
}

// rulesOfSide plans the rules for a listener's requests in plain text, or for those over TLS.
func (p *planner) rulesOfSide(s side, listener listeners.Spec) []routetable.Rule {
	rulesOf := lists.Map(s.matches, func(m rankedMatch) []routetable.Rule { return p.rules(s.listenerPlan, m) })
	p.refuseAmbiguous(s.matches, rulesOf)
	for i, m := range s.matches {
		s.confine(rulesOf[i], listener, s.handshakeTest(m, listener))
	}
	var own []routetable.Rule
	at := 0
	if s.ServesTLS() {
		own = slices.Concat(misdirected(listener.TCPRoutes, slices.Concat(rulesOf...)), s.otherHandshakes(listener))
	} else if s.Redirect.Port != 0 {
		own, at = p.redirect(s)
	}
	s.confine(own, listener, handshakeTest{})
	return slices.Concat(slices.Insert(rulesOf, at, own)...)
}

// redirect returns the rule of a listener's redirect, and the index of the match that it comes before. The routes after it stay,
// for the requests that a trusted proxy received over TLS.
func (p *planner) redirect(s side) (_ []routetable.Rule, at int) {
	r := *builtInRoutes[redirectRule]
	r.steps, r.Priority, r.byPriorityAlone = []routing.Step{s.Redirect.RedirectScheme}, s.Redirect.Priority, true
	m := p.onListener(s.listenerPlan, r.ranked(nil))
	if r.Priority != 0 {
		at, _ = slices.BinarySearchFunc(s.matches, m.rank, func(other rankedMatch, own rank) int { return other.rank.compare(own) })
	}
	rule := p.unfolded(m.resolvedRoute, nil)
	rule.Outcomes = slices.DeleteFunc(rule.Outcomes, func(o routing.Outcome) bool { return o.Answer.Status == 0 })
	for _, call := range rule.Calls {
		p.clusters[call.Cluster.Name] = call.Cluster
	}
	return []routetable.Rule{rule}, at
}

// rule returns the validated and patched rule for one match, and adds its clusters to the plan.
func (p *planner) rule(m rankedMatch) (_ routetable.Rule, served bool) {
	r := *m.resolvedRoute
	v, served := p.validatedOrRefused(m, &r, func() encodable { return encodable{rule: p.unfolded(&r, m.match)} })
	if !served {
		return routetable.Rule{}, false
	}
	rule := v.rule
	routes := func() ([]*routev3.Route, error) { return routetable.Table{}.Routes(rule, false) }
	lost := applyPatches(p, patchTarget{fleet.RoutePatch, rule.Name}, &rule.Patch, routes)
	if lost != nil {
		r.refuse(lost)
		return p.unfolded(&r, m.match), true
	}
	for _, call := range rule.Calls {
		p.clusters[call.Cluster.Name] = call.Cluster
	}
	p.use(rule.To)
	return rule, true
}

// unfolded returns the rule for one match, with the route's steps unfolded into outcomes that are one Envoy route each.
func (p *planner) unfolded(r *resolvedRoute, match routing.Match) routetable.Rule {
	outcomes, err := routing.Unfold(match, r.steps)
	if errors.Is(err, routing.ErrPartlyServed) {
		p.routeError(r, err, "write the rewrites as one regular expression; until then the requests that need both are answered 501")
	} else if err != nil {
		p.refuse(r, err, "simplify it")
		outcomes, _ = routing.Unfold(match, r.steps)
	}
	rule := routetable.Rule{Name: r.fullName(), Namespace: r.owner.namespace(), Match: match, Outcomes: outcomes, Calls: r.calls}
	rule.Service = r.owner.Service.Name
	if slices.ContainsFunc(outcomes, func(o routing.Outcome) bool { return o.Answer.Status == 0 }) {
		rule.To = r.to
	}
	return rule
}

// tcpRoutes plans a listener's TCP routes, or its UDP routes.
func (p *planner) tcpRoutes(l *listenerPlan, matches []rankedMatch) (tcpRoutes []listeners.TCPRoute) {
	byName := map[string][]listeners.TCPRoute{}
	for _, m := range matches {
		r := *m.resolvedRoute
		p.guardTCP(l, &r)
		tcp := listeners.TCPRoute{Name: "tcp:" + r.fullName(), Match: m.match, TLS: r.tls, Handshake: p.tcpHandshake(l, &r)}
		if r.Canary {
			tcp.Name += "~canary"
		}
		if r.tls == routing.TerminateTLS {
			tcp.Certificates = certificatesFor(m.domain, p.fleet.Certificates)
			if len(tcp.Certificates) == 0 {
				if p.fleet.Provisional {
					continue
				}
				p.refuse(&r, errors.New("it ends TLS, and the gateway has no certificate"), "add one under certificates")
			}
		}
		_, served := p.validatedOrRefused(m, &r, func() encodable {
			tcp.AddressLists, tcp.To = routing.StepsOf[routing.AllowIPs](r.steps), r.to
			if len(routing.StepsOf[routing.Refuse](r.steps)) > 0 {
				tcp.To = nil
			}
			return encodable{tcp: tcp}
		})
		if !served {
			continue
		}
		p.use(tcp.To)
		// Two routes of one name, from two dialects or two parts of a pool, need two filter chains.
		for slices.ContainsFunc(byName[tcp.Name], func(other listeners.TCPRoute) bool { return !other.SameChain(tcp) }) {
			tcp.Name += "~"
		}
		tcpRoutes, byName[tcp.Name] = append(tcpRoutes, tcp), append(byName[tcp.Name], tcp)
	}
	return tcpRoutes
}

// misdirected returns rules that answer 421 for the hosts that TCP routes take on an HTTPS listener. A browser asks for such a
// host on the HTTP/2 connection of another that shares a certificate with it, and after a 421 opens a connection of its own.
func misdirected(tcpRoutes []listeners.TCPRoute, rules []routetable.Rule) (answers []routetable.Rule) {
	if len(tcpRoutes) == 0 {
		return nil
	}
	routed := map[string]bool{}
	for _, rule := range rules {
		routed[routetable.DomainOf(rule.Match)] = true
	}
	for _, tcp := range tcpRoutes {
		// A host with HTTP routes of its own has clients that send no server name, as load balancers do.
		if domain := routetable.DomainOf(tcp.Match); domain != routing.AnyHost && routed[domain] {
			continue
		}
		// A new connection of the same client might not offer that protocol, and a route for any name leaves the hosts of HTTP alone.
		if !slices.ContainsFunc(tcp.Match, routetable.IsOnHost) || slices.ContainsFunc(tcp.Match, func(c routing.Condition) bool { return c.Subject == routing.ALPN }) {
			continue
		}
		outcome := routing.Outcome{When: tcp.Match, Answer: routing.Answer{Status: http.StatusMisdirectedRequest}}
		answers = append(answers, routetable.Rule{Name: misdirectedRule, Match: tcp.Match, Outcomes: []routing.Outcome{outcome}})
	}
	return answers
}

// certificatesFor names the certificates that a TCP route for a domain could need, or else the default.
func certificatesFor(domain string, certificates []fleet.CertificateUse) (names []string) {
	for _, use := range listeners.CertificatesFor(domain, certificates) {
		names = append(names, use.Name)
	}
	if len(names) == 0 && len(certificates) > 0 {
		return []string{certificates[0].Name}
	}
	return names
}
