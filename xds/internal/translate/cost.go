package translate

import (
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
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

// ruleCost is that of one copy of a rule's routes. It stops counting past a limit, and builds only
// one route at a time, since there may be billions.
func ruleCost(rule Rule, limit int) (cost int) {
	for _, match := range slices.Concat(rule.Ambiguous.Before, rule.Ambiguous.After) {
		if cost += matchCost(match, len(rule.Name)); cost > limit {
			return cost
		}
	}
	for _, outcome := range rule.Outcomes {
		for _, each := range rule.withUpgrades(outcome) {
			path := narrowestPath(outcome.When)
			route, _ := Table{SeveralChains: true}.route(each.rule, outcome, pathMatch(path), path) // A fault is for the route's trial to find.
			if cost += matchCost(each.outcome.When, proto.Size(route)+rewriteCost(outcome)); cost > limit {
				return cost
			}
		}
	}
	return cost
}

// matchCost is that of the routes that [routeMatches] makes of some conditions, each with so many bytes beside its match.
func matchCost(conditions routing.Match, rest int) int {
	// Either of these alone is past every limit, and their product fits in an int.
	const mostRoutes, largestRoute = 1 << 16, 1 << 30
	routes, size := 1, rest+proto.Size(&routev3.Route{Match: pathMatch(routing.PathStartsWith("/"))})
	for _, c := range conditions {
		if c.Subject == routing.ClientIP {
			size += proto.Size(peerWithin(c.Ranges, c.Not))
			continue
		}
		if c.Test == routing.Matches || c.Test == routing.MatchesWhole {
			size += routing.RegexCost(c.Value)
		}
		alternatives := headerMatchers(c)
		routes, size = min(routes*len(alternatives), mostRoutes), size+proto.Size(alternatives[0])
	}
	return int(min(int64(routes)*int64(size), largestRoute))
}

// rewriteCost is that of compiling the regular expressions of an outcome's steps.
func rewriteCost(outcome routing.Outcome) int {
	cost := routing.RegexCost(outcome.Path.Rewrite.Regex)
	for _, step := range outcome.Steps {
		switch s := step.(type) {
		case routing.RedirectRegex:
			cost += routing.RegexCost(s.Regex) + routing.RegexCost(s.Changes.Path.Rewrite.Regex)
		case routing.ForwardAuth:
			cost += routing.RegexCost(s.Changes.Path.Rewrite.Regex)
		case routing.CORS:
			for _, regex := range s.OriginRegexes {
				cost += routing.RegexCost(regex)
			}
		}
	}
	return cost
}

func (c Cluster) cost() int {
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
	of        claim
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
func (p *gatewayPlanner) costOf(key costKey, c *claim) routeCost {
	known, isBarrier := p.trials.costs[key], p.isBarrier(c)
	if known == nil || known.isBarrier != isBarrier || !known.of.costsAs(c) {
		known = &knownCost{routeCost: p.measure(c, isBarrier), of: *c, isBarrier: isBarrier}
		p.trials.costs[key] = known
	}
	known.plan = p.trials.plans
	return known.routeCost
}

func (c *claim) costsAs(other *claim) bool {
	return c.Name == other.Name && c.isTCP == other.isTCP && c.tls == other.tls && c.auth == other.auth &&
		slices.EqualFunc(c.to, other.to, sameShare) && slices.EqualFunc(c.rule, other.rule, sameMatch) &&
		slices.EqualFunc(c.steps, other.steps, deepEqual) && slices.EqualFunc(c.onward, other.onward, deepEqual)
}

func (p *gatewayPlanner) measure(c *claim, isBarrier bool) (cost routeCost) {
	cost.exact = rateLimitCost * len(routing.StepsOf[routing.RateLimit](c.steps))
	for _, match := range c.rule {
		cost.exact += alternativeCost
		own := p.measureAlternative(entry{c, match, rankOf(c, match)}, isBarrier)
		if !c.isTCP && c.Port == 0 && isWildcard(domainOf(match)) {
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

func (p *gatewayPlanner) measureAlternative(e entry, isBarrier bool) (cost int) {
	// Whatever panics here does so in the route's trial too, which then leaves it out.
	defer func() { _ = recover() }()
	name := e.by.routeName(e.Name)
	if e.isTCP {
		for _, list := range routing.StepsOf[routing.AllowIPs](e.steps) {
			cost += proto.Size(addressPrincipal(list, 0))
		}
		for _, share := range e.to {
			cost += len(share.Cluster.Name)
		}
		// On an HTTPS listener, the match is also that of a route which answers 421.
		return cost + 2*matchCost(e.match, 2*len(name))
	}
	rule := Rule{Name: name, Namespace: e.by.namespace(), Match: e.match, To: e.to, AuthCluster: e.auth.Name}
	if rule.Outcomes, _ = routing.Unfold(e.match, e.steps); len(rule.Outcomes) == 0 {
		rule.Outcomes = []routing.Outcome{refusing(e.match)}
	}
	// These refusals count whether or not the other routes of today call for them.
	if slices.ContainsFunc(e.match, isInexact) {
		rule.Ambiguous.Before = onlyAsWritten(p.trials.readingsOf(e), anyGuard)
	}
	if isBarrier {
		rule.Ambiguous.After = []routing.Match{p.trials.readingsOf(e).possibly}
	}
	cost, rule.Ambiguous = ruleCost(rule, maxServiceCost), Ambiguous{}
	for _, next := range e.onward {
		rule.To = next.to
		for _, match := range next.rule {
			if cost > maxServiceCost {
				return cost
			}
			outcomes, _ := routing.Unfold(match, next.steps)
			further := min(ruleCost(Rule{Outcomes: outcomes, To: next.to}, maxServiceCost), maxServiceCost)
			cost += min(ruleCost(rule, maxServiceCost), maxServiceCost)*max(1, len(outcomes)) + further*len(rule.Outcomes)
		}
	}
	return cost
}
