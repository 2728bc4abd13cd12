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
func (p *planner) table(s *listenerPlan, entries []rankedMatch, listener listeners.Spec) routetable.Table {
	table := routetable.Table{Name: s.Name, TLS: s.Protocol == fleet.HTTPS, TrustedHops: s.TrustedHops, Owners: s.owners, SeveralChains: len(listener.Certificates) > 1}
	rulesOf := make([][]routetable.Rule, len(entries))
	for i, e := range entries {
		rulesOf[i] = p.rules(s, e)
	}
	p.refuseAmbiguous(entries, rulesOf)
	table.Rules = slices.Concat(rulesOf...)
	table.Rules = slices.Insert(table.Rules, 0, misdirected(listener.TCPRoutes, table.Rules)...)
	if s.RedirectToHTTPS != 0 {
		// The routes stay, for the requests that a trusted proxy received over TLS.
		redirect := routing.RedirectScheme{Scheme: "https", Port: s.RedirectToHTTPS, Status: routing.RedirectStatus{Get: http.StatusMovedPermanently, Other: http.StatusPermanentRedirect}}
		outcomes, _ := routing.Unfold(nil, []routing.Step{redirect}) // One redirect is within every limit.
		table.Rules = slices.Insert(table.Rules, 0, routetable.Rule{Name: redirectRule, Outcomes: outcomes[:len(outcomes)-1]})
	}
	return table
}

func (p *planner) rule(s *listenerPlan, e rankedMatch) (_ routetable.Rule, served bool) {
	c := *e.resolvedRoute
	if err := s.checkDepths(c.steps); err != nil {
		p.refuse(&c, err, "set the listener's trusted_hops to that depth")
	}
	t, served := p.tried(e, &c, func() trial { return trial{rule: p.unfolded(&c, e.match)} })
	if !served {
		return routetable.Rule{}, false
	}
	rule, lost := p.patchRule(t.rule)
	if lost != nil {
		c.refuse(lost)
		return p.unfolded(&c, e.match), true
	}
	for _, call := range rule.Calls {
		p.use(call.Cluster)
	}
	p.useShares(rule.To)
	return rule, true
}

func (p *planner) unfolded(c *resolvedRoute, match routing.Match) routetable.Rule {
	outcomes, err := routing.Unfold(match, c.steps)
	if errors.Is(err, routing.ErrPartlyServed) {
		p.routeError(c, err, "write the rewrites as one regular expression; until then the requests that need both are answered 501")
	} else if err != nil {
		p.refuse(c, err, "simplify it")
		outcomes, _ = routing.Unfold(match, c.steps)
	}
	rule := routetable.Rule{Name: c.owner.routeName(c.Name), Namespace: c.owner.namespace(), Match: match, Outcomes: outcomes, Calls: c.calls}
	if slices.ContainsFunc(outcomes, func(o routing.Outcome) bool { return o.Answer.Status == 0 }) {
		rule.To = c.to
	}
	return rule
}

func (p *planner) useShares(shares []translate.WeightedCluster) {
	for _, share := range shares {
		p.use(share.Cluster.WithUpgrades()...)
	}
}

// checkDepths refuses what would be judged by another address than was meant.
func (s *listenerPlan) checkDepths(steps []routing.Step) error {
	for _, step := range steps {
		if list, ok := step.(routing.AllowIPs); ok && list.Depth > 0 && int64(list.Depth) != int64(s.TrustedHops) {
			return fmt.Errorf("its address list is for entry %d from the right of X-Forwarded-For, and listener %s trusts %d", list.Depth, s.Name, s.TrustedHops)
		}
	}
	return nil
}

// streams plans a listener's TCP routes.
func (p *planner) streams(entries []rankedMatch) (streams []listeners.TCPRoute) {
	byName := map[string][]listeners.TCPRoute{}
	for _, e := range entries {
		c := *e.resolvedRoute
		stream := listeners.TCPRoute{Name: "tcp:" + c.owner.routeName(c.Name), Match: e.match, TLS: c.tls}
		if c.Canary {
			stream.Name += "~canary"
		}
		if c.tls == routing.TerminateTLS {
			if stream.Certificates = certificatesFor(e.match, p.fleet.Certificates); len(stream.Certificates) == 0 {
				if p.fleet.Provisional {
					continue
				}
				p.refuse(&c, errors.New("it ends TLS, and the gateway has no certificate"), "add one under certificates")
			}
		}
		t, served := p.tried(e, &c, func() trial { return trial{stream: leading(stream, &c)} })
		if !served {
			continue
		}
		stream = t.stream
		p.useShares(stream.To)
		// Two routes of one name, from two dialects or two parts of a pool, need two filter chains.
		for slices.ContainsFunc(byName[stream.Name], func(other listeners.TCPRoute) bool { return !other.SameChain(stream) }) {
			stream.Name += "~"
		}
		streams, byName[stream.Name] = append(streams, stream), append(byName[stream.Name], stream)
	}
	return streams
}

// leading gives a stream the access rules and the destinations of its route.
func leading(s listeners.TCPRoute, c *resolvedRoute) listeners.TCPRoute {
	if s.AddressLists = routing.StepsOf[routing.AllowIPs](c.steps); len(routing.StepsOf[routing.Refuse](c.steps)) == 0 {
		s.To = c.to
	}
	return s
}
