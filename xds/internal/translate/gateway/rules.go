package gateway

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

const redirectRule = "~redirect"

// table plans a listener's HTTP routes.
func (p *planner) table(l *listenerPlan, matches []rankedMatch, listener listeners.Spec) routetable.Table {
	table := routetable.Table{Name: l.Name, TLS: l.Protocol == fleet.HTTPS, TrustedHops: l.TrustedHops, Owners: l.owners, SeveralChains: len(listener.Certificates) > 1}
	rulesOf := make([][]routetable.Rule, len(matches))
	for i, m := range matches {
		rulesOf[i] = p.rules(l, m)
	}
	p.refuseAmbiguous(matches, rulesOf)
	table.Rules = slices.Concat(rulesOf...)
	table.Rules = slices.Insert(table.Rules, 0, misdirected(listener.TCPRoutes, table.Rules)...)
	if l.RedirectToHTTPS != 0 {
		// The routes stay, for the requests that a trusted proxy received over TLS.
		redirect := routing.RedirectScheme{Scheme: "https", Port: l.RedirectToHTTPS, Status: routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect}}
		outcomes, _ := routing.Unfold(nil, []routing.Step{redirect}) // One redirect is within every limit.
		table.Rules = slices.Insert(table.Rules, 0, routetable.Rule{Name: redirectRule, Outcomes: outcomes[:len(outcomes)-1]})
	}
	return table
}

func (p *planner) rule(l *listenerPlan, m rankedMatch) (_ routetable.Rule, served bool) {
	r := *m.resolvedRoute
	if err := l.checkDepths(r.steps); err != nil {
		p.refuse(&r, err, "set the listener's trusted_hops to that depth")
	}
	v, served := p.validatedOrRefused(m, &r, func() encodable { return encodable{rule: p.unfolded(&r, m.match)} })
	if !served {
		return routetable.Rule{}, false
	}
	rule, lost := p.patchRule(v.rule)
	if lost != nil {
		r.refuse(lost)
		return p.unfolded(&r, m.match), true
	}
	for _, call := range rule.Calls {
		p.use(call.Cluster)
	}
	p.useAll(rule.To)
	return rule, true
}

func (p *planner) unfolded(r *resolvedRoute, match routing.Match) routetable.Rule {
	outcomes, err := routing.Unfold(match, r.steps)
	if errors.Is(err, routing.ErrPartlyServed) {
		p.routeError(r, err, "write the rewrites as one regular expression; until then the requests that need both are answered 501")
	} else if err != nil {
		p.refuse(r, err, "simplify it")
		outcomes, _ = routing.Unfold(match, r.steps)
	}
	rule := routetable.Rule{Name: r.owner.routeName(r.Name), Namespace: r.owner.namespace(), Match: match, Outcomes: outcomes, Calls: r.calls}
	if slices.ContainsFunc(outcomes, func(o routing.Outcome) bool { return o.Answer.Status == 0 }) {
		rule.To = r.to
	}
	return rule
}

func (p *planner) useAll(split []translate.WeightedCluster) {
	for _, weighted := range split {
		p.use(weighted.Cluster.WithUpgrades()...)
	}
}

// checkDepths refuses what would be judged by another address than was meant.
func (l *listenerPlan) checkDepths(steps []routing.Step) error {
	for _, step := range steps {
		if list, ok := step.(routing.AllowIPs); ok && list.Depth > 0 && int64(list.Depth) != int64(l.TrustedHops) {
			return fmt.Errorf("its address list is for entry %d from the right of X-Forwarded-For, and listener %s trusts %d", list.Depth, l.Name, l.TrustedHops)
		}
	}
	return nil
}

// tcpRoutes plans a listener's TCP routes.
func (p *planner) tcpRoutes(matches []rankedMatch) (tcpRoutes []listeners.TCPRoute) {
	byName := map[string][]listeners.TCPRoute{}
	for _, m := range matches {
		r := *m.resolvedRoute
		tcp := listeners.TCPRoute{Name: "tcp:" + r.owner.routeName(r.Name), Match: m.match, TLS: r.tls}
		if r.Canary {
			tcp.Name += "~canary"
		}
		if r.tls == routing.TerminateTLS {
			if tcp.Certificates = certificatesFor(m.match, p.fleet.Certificates); len(tcp.Certificates) == 0 {
				if p.fleet.Provisional {
					continue
				}
				p.refuse(&r, errors.New("it ends TLS, and the gateway has no certificate"), "add one under certificates")
			}
		}
		v, served := p.validatedOrRefused(m, &r, func() encodable { return encodable{stream: withDestinations(tcp, &r)} })
		if !served {
			continue
		}
		tcp = v.stream
		p.useAll(tcp.To)
		// Two routes of one name, from two dialects or two parts of a pool, need two filter chains.
		for slices.ContainsFunc(byName[tcp.Name], func(other listeners.TCPRoute) bool { return !other.SameChain(tcp) }) {
			tcp.Name += "~"
		}
		tcpRoutes, byName[tcp.Name] = append(tcpRoutes, tcp), append(byName[tcp.Name], tcp)
	}
	return tcpRoutes
}

// withDestinations gives a stream the access rules and the destinations of its route.
func withDestinations(tcp listeners.TCPRoute, r *resolvedRoute) listeners.TCPRoute {
	tcp.AddressLists = routing.StepsOf[routing.AllowIPs](r.steps)
	if len(routing.StepsOf[routing.Refuse](r.steps)) == 0 {
		tcp.To = r.to
	}
	return tcp
}
