package gateway

import (
	"fmt"
	"slices"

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
	errOverBudget      = fmt.Errorf("with it, the service's routes would take more than the limit of %d MiB of a gateway's configuration", maxServiceCost>>20)
	errTooManyVariants = fmt.Errorf("with it, the service's routes would speak to one pool with more than the limit of %d different settings", maxVariants)
)

// spending is what some routes of one service cost together.
type spending struct {
	// copies is how often a route with no exact host counts: once, and once more for each group of hosts that needs its own copy.
	copies   int
	bytes    int
	ports    map[uint16]bool
	clusters map[string]bool
	variants map[translate.Target]int
}

func (p *planner) newSpending() spending {
	return spending{
		copies: 1 + len(p.fleet.Namespaces) + p.bindings,
		ports:  map[uint16]bool{}, clusters: map[string]bool{}, variants: map[translate.Target]int{},
	}
}

// countBindings counts the different sets of namespaces that hosts are bound to.
func countBindings(hosts routing.HostOwners) int {
	distinct := map[string]bool{}
	for _, owners := range hosts {
		distinct[owners.String()] = true
	}
	return len(distinct)
}

func (s *spending) bytesOf(cost routeCost) int {
	return cost.exact + min(cost.wide, maxServiceCost)*s.copies
}

// add pays for a route whose own cost is given, with its port and its clusters. If that fails, nothing is paid.
func (s *spending) add(r *resolvedRoute, bytes int) error {
	if r.Port != 0 && !s.ports[r.Port] {
		bytes += map[bool]int{true: tcpPortCost, false: httpPortCost}[r.isTCP]
	}
	names, pools := map[string]bool{}, map[translate.Target]int{}
	for _, cluster := range r.clusters() {
		if s.clusters[cluster.Name] || names[cluster.Name] {
			continue
		}
		pool := cluster.Target
		pool.Variant, names[cluster.Name], bytes = "", true, bytes+cost(cluster)
		if pools[pool]++; s.variants[pool]+pools[pool] > maxVariants {
			return errTooManyVariants
		}
	}
	if s.bytes+bytes > maxServiceCost {
		return errOverBudget
	}
	s.bytes, s.ports[r.Port] = s.bytes+bytes, true
	for name := range names {
		s.clusters[name] = true
	}
	for pool, count := range pools {
		s.variants[pool] += count
	}
	return nil
}

// needsMeasuring is false for a plain route with a few hosts and paths, which cannot take a quarter of a budget.
func needsMeasuring(r *resolvedRoute) bool {
	const fewAlternatives, shortName, smallCluster = 8, 256, 8 << 10
	isPlain := func(condition routing.Condition) bool {
		return condition.IsLiteralPath() && !condition.HasEscapes() || routetable.IsOnHost(condition) && condition.Test == routing.Is && !condition.Not
	}
	return len(r.steps)+len(r.chainRoutes) > 0 || len(r.to) != 1 || cost(r.to[0].Cluster) > smallCluster || len(r.Name)+len(r.owner.Service.Name) > shortName ||
		len(r.rule) > fewAlternatives ||
		slices.ContainsFunc(r.rule, func(match routing.Match) bool {
			return len(match) > 2 || routetable.IsWildcard(routetable.DomainOf(match)) || slices.ContainsFunc(match, func(each routing.Condition) bool { return !isPlain(each) })
		})
}

// withinBudget returns a service's claims as its budget leaves them. A route that does not fit keeps
// its place and refuses its traffic. If there is no room even for that, none of the routes is served.
func (p *planner) withinBudget(e *Exposure, routes []*resolvedRoute) []*resolvedRoute {
	if e.namespace() == "" || len(routes) <= 4 && !slices.ContainsFunc(routes, needsMeasuring) {
		return routes
	}
	spent, fits := p.newSpending(), true
	asked := func(i int) int { return spent.bytesOf(p.costOf(costKey{e.Service, i, false}, routes[i])) }
	for i := 0; i < len(routes) && fits; i++ {
		fits = spent.add(routes[i], asked(i)) == nil
	}
	if fits {
		return routes
	}
	spent = p.newSpending()
	floors := make([]int, len(routes))
	for i, r := range routes {
		closed := r.refusing()
		if floors[i] = spent.bytesOf(p.costOf(costKey{e.Service, i, true}, closed)); spent.add(closed, floors[i]) != nil {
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

// leaveOutAll notes which of the service's pools lose their access rules, as other services' routes may lead there too.
func (p *planner) leaveOutAll(e *Exposure, routes []*resolvedRoute) {
	p.problem(e, fmt.Sprintf("its routes would take more than the limit of %d MiB of the configuration of gateway %s, by their matches and ports alone", maxServiceCost>>20, p.fleet.Name),
		"give it fewer or simpler routes; until then none of them is served")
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

// refuseAroundOverBudget refuses a route that would lead past the access rules of a service that is left out.
func (p *planner) refuseAroundOverBudget(r *resolvedRoute) *resolvedRoute {
	i := slices.IndexFunc(p.overBudget, func(absent *resolvedRoute) bool { return r.owner.namespace() != "" && p.bypasses(r, absent) })
	if i < 0 {
		return r
	}
	closed := *r
	p.refuse(&closed, fmt.Errorf("it may lead past the access rules of %s, whose routes are too large to be served", p.overBudget[i].owner), "correct those")
	return &closed
}
