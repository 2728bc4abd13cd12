package gateway

import (
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Each service has a budget on each fleet. What it pays depends on its own routes and on the
// operator's settings, so no other registration can push it over.
const (
	maxServiceCost = routetable.MaxCost
	// maxVariants limits the clusters that lead to one pool, each of which has its endpoints and checks them.
	maxVariants = 32
	// maxOverruns is how many routes past the budget are measured. Further ones are refused unseen.
	maxOverruns = 8
)

var (
	errOverBudget = fmt.Errorf("with it, the service's routes would take more than the limit of %d MiB of a gateway's configuration",
		maxServiceCost>>20)
	errTooManyVariants = fmt.Errorf("with it, the service's routes would speak to one pool with more than the limit of %d different settings",
		maxVariants)
)

// spending is what some routes of one service cost together.
type spending struct {
	bytes    int
	ports    map[uint16]bool
	clusters map[string]bool
	variants map[translate.Target]int
}

func newSpending() spending {
	return spending{ports: map[uint16]bool{}, clusters: map[string]bool{}, variants: map[translate.Target]int{}}
}

// copiesOn returns how often a route with no exact host counts on a fleet: once, and once more for each group of hosts that needs
// its own copy. Those are the hosts of each namespace, and of each set of namespaces that hosts are bound to.
func copiesOn(f *fleet.Fleet) int {
	bindings := map[string]bool{}
	for _, owners := range f.Hosts {
		bindings[owners.String()] = true
	}
	return 1 + len(f.Namespaces) + len(bindings)
}

// add charges a route whose own cost is given, with its port and its clusters. If that fails, nothing is charged.
func (s *spending) add(r *resolvedRoute, bytes int) error {
	if r.Port != 0 && !s.ports[r.Port] {
		if r.isTCP {
			bytes += tcpPortCost
		} else {
			bytes += httpPortCost
		}
	}
	names, pools := map[string]bool{}, map[translate.Target]int{}
	for _, cluster := range r.clusters() {
		if s.clusters[cluster.Name] || names[cluster.Name] {
			continue
		}
		pool := cluster.Target
		pool.Variant, names[cluster.Name] = "", true
		bytes += costOfCluster(cluster)
		pools[pool]++
		if s.variants[pool]+pools[pool] > maxVariants {
			return errTooManyVariants
		}
	}
	if s.bytes+bytes > maxServiceCost {
		return errOverBudget
	}
	s.bytes, s.ports[r.Port] = s.bytes+bytes, true
	maps.Copy(s.clusters, names)
	for pool, count := range pools {
		s.variants[pool] += count
	}
	return nil
}

// needsMeasuring reports whether a route might take a quarter of a budget. A plain one with a few hosts and paths cannot.
func needsMeasuring(r *resolvedRoute) bool {
	const fewAlternatives, shortName, smallCluster = 8, 256, 8 << 10
	isPlain := func(c routing.Condition) bool {
		return c.IsLiteralPath() && !c.HasEscapes() || routetable.IsOnHost(c) && c.Test == routing.Is && !c.Not
	}
	isSimple := func(match routing.Match) bool {
		return len(match) <= 2 && !routetable.IsWildcard(routetable.DomainOf(match)) && lists.Every(match, isPlain)
	}
	return len(r.steps)+len(r.chainRoutes) > 0 || len(r.to) != 1 || costOfCluster(r.to[0].Cluster) > smallCluster ||
		len(r.Name)+len(r.owner.Service.Name) > shortName || len(r.rule) > fewAlternatives || !lists.Every(r.rule, isSimple)
}

// withinBudget returns a service's routes as its budget leaves them. A route that does not fit keeps its place and refuses its
// traffic. If there is no room even for that, none of the routes is served.
func (p *planner) withinBudget(e *Exposure, routes []*resolvedRoute) []*resolvedRoute {
	if e.namespace() == "" || len(routes) <= 4 && !slices.ContainsFunc(routes, needsMeasuring) {
		return routes
	}
	spent, fits := newSpending(), true
	asked := func(i int) int { return p.costOf(costKey{e.Service, i, false}, routes[i]) }
	for i := 0; i < len(routes) && fits; i++ {
		fits = spent.add(routes[i], asked(i)) == nil
	}
	if fits {
		return routes
	}
	spent = newSpending()
	floors := make([]int, len(routes))
	for i, r := range routes {
		refusing := r.refusing()
		floors[i] = p.costOf(costKey{e.Service, i, true}, refusing)
		if err := spent.add(refusing, floors[i]); err != nil {
			p.leaveOutAll(e, routes)
			return nil
		}
	}
	overruns := 0
	for i, r := range routes {
		err := errOverBudget
		if overruns < maxOverruns {
			err = spent.add(r, asked(i)-floors[i])
		}
		if err != nil {
			overruns++
			p.refuse(r, err, "give it fewer hosts, paths, headers, addresses or settings, or name its host")
		}
	}
	return routes
}

// leaveOutAll reports that none of a service's routes is served. It notes which of its pools thereby lose their access rules, as
// other services' routes may lead there too.
func (p *planner) leaveOutAll(e *Exposure, routes []*resolvedRoute) {
	const tooLarge = "its routes would take more than the limit of %d MiB of the configuration of gateway %s, by their matches and ports alone"
	p.problem(e, fmt.Sprintf(tooLarge, maxServiceCost>>20, p.fleet.Name), "give it fewer or simpler routes; until then none of them is served")
	pools := []translate.WeightedCluster{{Cluster: translate.Cluster{Target: translate.Target{Service: e.Service}}}}
	for _, backend := range e.Backends {
		if backend.Fleet == p.fleet.Name {
			pools = append(pools, translate.WeightedCluster{Cluster: translate.Cluster{Target: p.backendTarget(e, backend.Name)}})
		}
	}
	for _, isTCP := range []bool{false, true} {
		absent := &resolvedRoute{owner: e, isTCP: isTCP, to: pools, steps: []routing.Step{routing.Refuse{}}}
		for _, r := range routes {
			if r.isTCP == isTCP && p.isGuarded(r) {
				absent.rule = append(absent.rule, r.rule...)
			}
		}
		if len(absent.rule) > 0 {
			p.overBudget = append(p.overBudget, absent)
		}
	}
}

// refuseAroundOverBudget returns the route, or a refusing copy if it would lead past the access rules of a service that is left
// out.
func (p *planner) refuseAroundOverBudget(r *resolvedRoute) *resolvedRoute {
	i := slices.IndexFunc(p.overBudget, func(absent *resolvedRoute) bool { return r.owner.namespace() != "" && p.bypasses(r, absent) })
	if i < 0 {
		return r
	}
	refusing := *r
	err := fmt.Errorf("it may lead past the access rules of %s, whose routes are too large to be served", p.overBudget[i].owner)
	p.refuse(&refusing, err, "correct those")
	return &refusing
}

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

// costOfCluster estimates what a cluster costs a gateway.
func costOfCluster(c translate.Cluster) int {
	cost := clusterCost + 2*len(c.Name) + len(c.Check.Path) + len(c.Check.Headers) + 2*len(c.Check.Send+c.Check.Expect)
	if c.Balance == routing.ByClientIP || c.Balance == routing.RingHash || c.Balance == routing.Maglev {
		cost += hashingCost
	}
	return cost
}

// routeCost is what a route costs on one listener, without its clusters and its port, and all that this follows from.
type routeCost struct {
	// wide is for the alternatives that name no host exactly, which narrower hosts need copies of.
	exact, wide int
	of          resolvedRoute
	isProtected bool
}

// costKey identifies one route of a fleet, either as it is written or refusing its traffic.
type costKey struct {
	owner   catalog.ServiceName
	index   int
	refuses bool
}

// costOf returns the cost of a route with all its copies. It caches the measuring, which stops counting past the limit for a service.
func (p *planner) costOf(key costKey, r *resolvedRoute) int {
	known, isNew := p.cache.costs.entry(key)
	isProtected := p.isProtected(r)
	if isNew || known.isProtected != isProtected || !known.of.costsAs(r) {
		*known = p.measure(r, isProtected)
	}
	return known.exact + min(known.wide, maxServiceCost)*p.copies
}

// costsAs reports whether two routes agree in all that their cost follows from.
func (r *resolvedRoute) costsAs(other *resolvedRoute) bool {
	return r.Name == other.Name && r.isTCP == other.isTCP && r.tls == other.tls && slices.Equal(r.calls, other.calls) &&
		slices.EqualFunc(r.to, other.to, translate.SameWeightedCluster) && slices.EqualFunc(r.rule, other.rule, routetable.SameMatch) &&
		slices.EqualFunc(r.steps, other.steps, translate.DeepEqual) && slices.EqualFunc(r.chainRoutes, other.chainRoutes, translate.DeepEqual)
}

func (p *planner) measure(r *resolvedRoute, isProtected bool) routeCost {
	cost := routeCost{exact: rateLimitCost * len(routing.StepsOf[routing.RateLimit](r.steps)), of: *r, isProtected: isProtected}
	for _, match := range r.rule {
		cost.exact += alternativeCost
		own := p.measureAlternative(r.ranked(match), isProtected)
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

// measureAlternative returns the cost of one match of a route, by building what it would become.
func (p *planner) measureAlternative(m rankedMatch, isProtected bool) (cost int) {
	// Whatever panics here does so when the route is validated too, which then leaves it out.
	defer func() { _ = recover() }()
	name := m.fullName()
	if m.isTCP {
		for _, list := range routing.StepsOf[routing.AllowIPs](m.steps) {
			cost += proto.Size(filters.AddressPrincipal(list, false))
		}
		for _, weighted := range m.to {
			cost += len(weighted.Cluster.Name)
		}
		// On an HTTPS listener, the match is also that of a route which answers 421.
		return cost + 2*routetable.MatchCost(m.match, 2*len(name))
	}
	rule := routetable.Rule{Name: name, Namespace: m.owner.namespace(), Match: m.match, To: m.to, Calls: m.calls}
	rule.Outcomes, _ = routing.Unfold(m.match, m.steps)
	if len(rule.Outcomes) == 0 {
		rule.Outcomes = []routing.Outcome{routetable.Refusing(m.match)}
	}
	// These refusals count whether or not the other routes of today call for them.
	if slices.ContainsFunc(m.match, isInexact) {
		rule.Ambiguous.Before = onlyAsWritten(p.cache.readingsOf(m), anyGuard)
	}
	if isProtected {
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
