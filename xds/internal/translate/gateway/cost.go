package gateway

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// A cost is in bytes of encoded configuration, all of which Envoy builds anew at each change of a
// route table. What costs Envoy far more than its size counts as the bytes that would cost as much.
const (
	// alternativeCost is for a virtual host or a filter chain.
	alternativeCost = 256
	clusterCost     = 2 << 10
	// hashingCost is for a cluster's ring or Maglev table.
	hashingCost   = 32 << 10
	rateLimitCost = 4 << 10
	tcpPortCost   = 1 << 10
	// httpPortCost is for a listener with all of a gateway's filters.
	httpPortCost = 16 << 10
)

func cost(c translate.Cluster) int {
	cost := clusterCost + 2*len(c.Name) + len(c.Check.Path) + len(c.Check.Headers)
	if c.Balance == routing.ByClientIP || c.Balance == routing.RingHash || c.Balance == routing.Maglev {
		cost += hashingCost
	}
	return cost
}

// routeCost is what a route costs on one listener, without its clusters and its port.
type routeCost struct {
	// wide is for the alternatives that name no host exactly, which narrower hosts need copies of.
	exact, wide int
}

// knownCost is a route's cost, and all that it follows from.
type knownCost struct {
	routeCost
	of              resolvedRoute
	needsExactMatch bool
	plan            int
}

// costKey tells apart the routes of a fleet, and the forms of each.
type costKey struct {
	owner   catalog.ServiceName
	index   int
	refuses bool
}

// costOf remembers its results from one plan to the next. Past the limit for a service, it stops counting.
func (p *planner) costOf(key costKey, r *resolvedRoute) routeCost {
	known, isBarrier := p.cache.costs[key], p.needsExactMatch(r)
	if known == nil || known.needsExactMatch != isBarrier || !known.of.costsAs(r) {
		known = &knownCost{routeCost: p.measure(r, isBarrier), of: *r, needsExactMatch: isBarrier}
		p.cache.costs[key] = known
	}
	known.plan = p.cache.plans
	return known.routeCost
}

func (r *resolvedRoute) costsAs(other *resolvedRoute) bool {
	return r.Name == other.Name && r.isTCP == other.isTCP && r.tls == other.tls && slices.Equal(r.calls, other.calls) &&
		slices.EqualFunc(r.to, other.to, translate.SameWeightedCluster) && slices.EqualFunc(r.rule, other.rule, routetable.SameMatch) &&
		slices.EqualFunc(r.steps, other.steps, translate.DeepEqual) && slices.EqualFunc(r.chainRoutes, other.chainRoutes, translate.DeepEqual)
}

func (p *planner) measure(r *resolvedRoute, isBarrier bool) (cost routeCost) {
	cost.exact = rateLimitCost * len(routing.StepsOf[routing.RateLimit](r.steps))
	for _, match := range r.rule {
		cost.exact += alternativeCost
		own := p.measureAlternative(rankedMatch{r, match, rankOf(r, match)}, isBarrier)
		if !r.isTCP && r.Port == 0 && routetable.IsWildcard(routetable.DomainOf(match)) {
			cost.wide += own
		} else {
			cost.exact += own
		}
		if cost.exact+cost.wide > maxServiceCost {
			break
		}
	}
	return cost
}

func (p *planner) measureAlternative(m rankedMatch, isBarrier bool) (cost int) {
	// Whatever panics here does so in the route's trial too, which then leaves it out.
	defer func() { _ = recover() }()
	name := m.owner.routeName(m.Name)
	if m.isTCP {
		for _, list := range routing.StepsOf[routing.AllowIPs](m.steps) {
			cost += proto.Size(filters.AddressPrincipal(list, 0))
		}
		for _, weighted := range m.to {
			cost += len(weighted.Cluster.Name)
		}
		// On an HTTPS listener, the match is also that of a route which answers 421.
		return cost + 2*routetable.MatchCost(m.match, 2*len(name))
	}
	rule := routetable.Rule{Name: name, Namespace: m.owner.namespace(), Match: m.match, To: m.to, Calls: m.calls}
	if rule.Outcomes, _ = routing.Unfold(m.match, m.steps); len(rule.Outcomes) == 0 {
		rule.Outcomes = []routing.Outcome{routetable.Refusing(m.match)}
	}
	// These refusals count whether or not the other routes of today call for them.
	if slices.ContainsFunc(m.match, isInexact) {
		rule.Ambiguous.Before = onlyAsWritten(p.cache.readingsOf(m), anyGuard)
	}
	if isBarrier {
		rule.Ambiguous.After = []routing.Match{p.cache.readingsOf(m).possibly}
	}
	cost, rule.Ambiguous = routetable.RuleCost(rule, maxServiceCost), routetable.Ambiguous{}
	for _, next := range m.chainRoutes {
		rule.To = next.to
		for _, match := range next.rule {
			if cost > maxServiceCost {
				return cost
			}
			outcomes, _ := routing.Unfold(match, next.steps)
			further := min(routetable.RuleCost(routetable.Rule{Outcomes: outcomes, To: next.to}, maxServiceCost), maxServiceCost)
			cost += min(routetable.RuleCost(rule, maxServiceCost), maxServiceCost)*max(1, len(outcomes)) + further*len(rule.Outcomes)
		}
	}
	return cost
}
