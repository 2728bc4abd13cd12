package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// The names of the rules that a listener has without any route asking for them.
const (
	redirectRule    = "~redirect"
	misdirectedRule = "~misdirected"
)

// table plans a listener's HTTP routes.
func (p *planner) table(l *listenerPlan, matches []rankedMatch, listener listeners.Spec) routetable.Table {
	table := routetable.Table{
		Name: l.Name, TLS: l.Protocol == fleet.HTTPS, TrustedHops: l.TrustedHops, Owners: l.owners, SeveralChains: len(listener.Certificates) > 1,
	}
	rulesOf := lists.Map(matches, func(m rankedMatch) []routetable.Rule { return p.rules(l, m) })
	p.refuseAmbiguous(matches, rulesOf)
	table.Rules = slices.Concat(rulesOf...)
	table.Rules = slices.Insert(table.Rules, 0, misdirected(listener.TCPRoutes, table.Rules)...)
	if l.Redirect.Port != 0 {
		// The routes stay, for the requests that a trusted proxy received over TLS.
		redirect := l.Redirect.RedirectScheme
		outcomes, _ := routing.Unfold(nil, []routing.Step{redirect}) // One redirect is within every limit.
		table.Rules = slices.Insert(table.Rules, 0, routetable.Rule{Name: redirectRule, Outcomes: outcomes[:len(outcomes)-1]})
	}
	table.Rules = slices.Insert(table.Rules, 0, p.challengeRules(l)...)
	return table
}

// rule returns the validated and patched rule for one match, and adds its clusters to the plan.
func (p *planner) rule(l *listenerPlan, m rankedMatch) (_ routetable.Rule, served bool) {
	r := *m.resolvedRoute
	if err := l.checkDepths(r.steps); err != nil {
		p.refuse(&r, err, "set the listener's trusted_hops to that depth")
	}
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

// checkDepths fails for an address list that is meant for another entry of X-Forwarded-For than the listener trusts.
func (l *listenerPlan) checkDepths(steps []routing.Step) error {
	for _, list := range routing.StepsOf[routing.AllowIPs](steps) {
		if list.Depth > 0 && int64(list.Depth) != int64(l.TrustedHops) {
			return fmt.Errorf("its address list is for entry %d from the right of X-Forwarded-For, and listener %s trusts %d", list.Depth, l.Name,
				l.TrustedHops)
		}
	}
	return nil
}

// tcpRoutes plans a listener's TCP routes.
func (p *planner) tcpRoutes(matches []rankedMatch) (tcpRoutes []listeners.TCPRoute) {
	byName := map[string][]listeners.TCPRoute{}
	for _, m := range matches {
		r := *m.resolvedRoute
		tcp := listeners.TCPRoute{Name: "tcp:" + r.fullName(), Match: m.match, TLS: r.tls}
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
		// A new connection of the same client might not offer that protocol.
		if slices.ContainsFunc(tcp.Match, func(c routing.Condition) bool { return c.Subject == routing.ALPN }) {
			continue
		}
		outcome := routing.Outcome{When: tcp.Match, Answer: routing.Answer{Status: http.StatusMisdirectedRequest}}
		answers = append(answers, routetable.Rule{Name: misdirectedRule, Match: tcp.Match, Outcomes: []routing.Outcome{outcome}})
	}
	return answers
}

// certificatesFor lists the certificates that a TCP route for a domain could need, or else the default. It lists no more, since
// Envoy picks among them by name alone, whether or not they are valid.
func certificatesFor(domain string, certificates []fleet.CertificateUse) (names []string) {
	isPattern := routetable.IsWildcard(domain)
	for _, use := range certificates {
		if !isPattern && slices.Contains(use.Hosts, domain) {
			return []string{use.Name}
		}
		if slices.ContainsFunc(use.Hosts, func(host string) bool {
			return host == routing.Wider(domain) || isPattern && strings.HasSuffix(host, domain[1:])
		}) {
			names = append(names, use.Name)
		}
	}
	if len(names) == 0 && len(certificates) > 0 {
		return []string{certificates[0].Name}
	}
	return names
}
