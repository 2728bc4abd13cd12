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
	of        resolvedRoute
	isBarrier bool
	plan      int
}

// costKey tells apart the routes of a fleet, and the forms of each.
type costKey struct {
	owner   catalog.ServiceName
	index   int
	refuses bool
}

// costOf remembers its results from one plan to the next. Past the limit for a service, it stops counting.
func (p *planner) costOf(key costKey, c *resolvedRoute) routeCost {
	known, isBarrier := p.trials.costs[key], p.isBarrier(c)
	if known == nil || known.isBarrier != isBarrier || !known.of.costsAs(c) {
		known = &knownCost{routeCost: p.measure(c, isBarrier), of: *c, isBarrier: isBarrier}
		p.trials.costs[key] = known
	}
	known.plan = p.trials.plans
	return known.routeCost
}

func (c *resolvedRoute) costsAs(other *resolvedRoute) bool {
	return c.Name == other.Name && c.isTCP == other.isTCP && c.tls == other.tls && slices.Equal(c.calls, other.calls) &&
		slices.EqualFunc(c.to, other.to, translate.SameWeightedCluster) && slices.EqualFunc(c.rule, other.rule, routetable.SameMatch) &&
		slices.EqualFunc(c.steps, other.steps, translate.DeepEqual) && slices.EqualFunc(c.chainRoutes, other.chainRoutes, translate.DeepEqual)
}

func (p *planner) measure(c *resolvedRoute, isBarrier bool) (cost routeCost) {
	cost.exact = rateLimitCost * len(routing.StepsOf[routing.RateLimit](c.steps))
	for _, match := range c.rule {
		cost.exact += alternativeCost
		own := p.measureAlternative(rankedMatch{c, match, rankOf(c, match)}, isBarrier)
		if !c.isTCP && c.Port == 0 && routetable.IsWildcard(routetable.DomainOf(match)) {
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

func (p *planner) measureAlternative(e rankedMatch, isBarrier bool) (cost int) {
	// Whatever panics here does so in the route's trial too, which then leaves it out.
	defer func() { _ = recover() }()
	name := e.owner.routeName(e.Name)
	if e.isTCP {
		for _, list := range routing.StepsOf[routing.AllowIPs](e.steps) {
			cost += proto.Size(filters.AddressPrincipal(list, 0))
		}
		for _, share := range e.to {
			cost += len(share.Cluster.Name)
		}
		// On an HTTPS listener, the match is also that of a route which answers 421.
		return cost + 2*routetable.MatchCost(e.match, 2*len(name))
	}
	rule := routetable.Rule{Name: name, Namespace: e.owner.namespace(), Match: e.match, To: e.to, Calls: e.calls}
	if rule.Outcomes, _ = routing.Unfold(e.match, e.steps); len(rule.Outcomes) == 0 {
		rule.Outcomes = []routing.Outcome{routetable.Refusing(e.match)}
	}
	// These refusals count whether or not the other routes of today call for them.
	if slices.ContainsFunc(e.match, isInexact) {
		rule.Ambiguous.Before = onlyAsWritten(p.trials.readingsOf(e), anyGuard)
	}
	if isBarrier {
		rule.Ambiguous.After = []routing.Match{p.trials.readingsOf(e).possibly}
	}
	cost, rule.Ambiguous = routetable.RuleCost(rule, maxServiceCost), routetable.Ambiguous{}
	for _, next := range e.chainRoutes {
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
