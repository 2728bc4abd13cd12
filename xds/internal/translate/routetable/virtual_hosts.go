package routetable

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math/bits"
	"slices"
	"strings"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// Envoy stays in the one virtual host that it picks for a request, so the rules of a wildcard, or of
// no host, have to be copied into each narrower one that falls through to them.

const (
	// Copies may cost so many bytes in all, and so many more for each domain. Past that, domains share virtual hosts.
	copyAllowance, copyAllowancePerDomain = 64 << 10, 128
	// maxCopies bounds the work of finding out which rules each domain falls through to.
	maxCopies = 200_000
)

// placedRule is a rule in one virtual host.
type placedRule struct {
	index int
	// hostIsKnown says that the virtual host settles all of the rule's conditions on the host.
	hostIsKnown bool
}

// hostLayout has the state of dividing a table into virtual hosts.
type hostLayout struct {
	Table
	// own has each domain's rules, as indexes. A bound domain is there even with none.
	own map[string][]int
	// costs are those of the rules that have been measured, and otherwise 0.
	costs []int
	// hasWildcards says that there is anything to fall through to.
	hasWildcards bool
}

// virtualHosts returns the rules of each virtual host, by its domains with spaces between them.
func (t Table) virtualHosts() map[string][]placedRule {
	l := hostLayout{Table: t, own: make(map[string][]int, len(t.Rules)), costs: make([]int, len(t.Rules))}
	for domain, owners := range t.Owners {
		if owners.Exclusive {
			l.own[domain] = nil
		}
	}
	for i, rule := range t.Rules {
		domain := DomainOf(rule.Match)
		l.own[domain], l.hasWildcards = append(l.own[domain], i), l.hasWildcards || IsWildcard(domain)
	}
	hosts, regexes := make(map[string][]placedRule, len(l.own)), HostRegexes{}
	var copying []string
	cost, work, allowance := 0, 0, copyAllowance+copyAllowancePerDomain*len(l.own)
	for _, domain := range translate.SortedKeys(l.own) {
		if work > maxCopies && domain != routing.AnyHost {
			copying, cost = append(copying, domain), allowance+1
			continue
		}
		rules, tested := l.rulesOf(domain, regexes)
		hosts[domain], work = rules, work+max(0, tested-len(l.own[domain]))
		before := cost
		for _, placed := range rules {
			if DomainOf(t.Rules[placed.index].Match) != domain {
				cost += l.costOf(placed.index)
			}
		}
		if cost > before {
			copying = append(copying, domain)
		}
	}
	if cost > allowance {
		l.share(hosts, copying, allowance)
	}
	return hosts
}

func (l *hostLayout) costOf(index int) int {
	if l.costs[index] == 0 {
		l.costs[index] = RuleCost(l.Rules[index], MaxCost)
	}
	return l.costs[index]
}

// widerDomains lists the domains with rules that any of some domains fall through to, and that are not among them.
func (l *hostLayout) widerDomains(domains []string) (wider []string) {
	for _, domain := range domains {
		for l.hasWildcards && domain != routing.AnyHost {
			domain = routing.Wider(domain)
			if len(l.own[domain]) > 0 {
				wider = append(wider, domain)
			}
		}
	}
	slices.Sort(wider)
	return slices.DeleteFunc(slices.Compact(wider), func(domain string) bool {
		_, among := slices.BinarySearch(domains, domain)
		return among
	})
}

// candidates lists the rules of some sorted domains with the same owners, and of the wider ones, in the order in which they are tried.
func (l *hostLayout) candidates(domains []string) (indexes []int) {
	for _, domain := range slices.Concat(domains, l.widerDomains(domains)) {
		indexes = append(indexes, l.own[domain]...)
	}
	slices.Sort(indexes)
	owners := l.Owners.Of(domains[0])
	if len(owners.First) == 0 {
		return indexes
	}
	turn := func(i int) int {
		turn, _ := owners.Turn(l.Rules[i].Namespace)
		return turn
	}
	slices.SortStableFunc(indexes, func(a, b int) int { return cmp.Compare(turn(a), turn(b)) })
	return slices.DeleteFunc(indexes, func(i int) bool {
		_, tried := owners.Turn(l.Rules[i].Namespace)
		return !tried
	})
}

// rulesOf returns a domain's own rules, with those of each wider domain that can apply to it. It also counts those that it looked
// at.
func (l *hostLayout) rulesOf(domain string, regexes HostRegexes) (rules []placedRule, tested int) {
	for _, i := range l.candidates([]string{domain}) {
		known, possible := regexes.Decide(domain, l.Rules[i].Match)
		tested++
		if possible {
			rules = append(rules, placedRule{i, known})
		}
		if possible && known && l.Rules[i].takesAll() {
			break
		}
	}
	return rules, tested
}

// share joins the virtual hosts of some sorted domains into as many as the allowance has room for. The
// rules then test the host themselves, which means the same, and costs each request a little more.
func (l *hostLayout) share(hosts map[string][]placedRule, domains []string, allowance int) {
	owners, domainCosts := make(map[string]string, len(domains)), map[string]int{}
	for _, domain := range domains {
		o := l.Owners.Of(domain)
		owners[domain] = fmt.Sprint(o.First, o.Later, o.Exclusive)
	}
	for domain, indexes := range l.own {
		for _, i := range indexes {
			if IsWildcard(domain) {
				domainCosts[domain] += l.costOf(i)
			}
		}
	}
	// Domains with the same owners are grouped by a hash, so that a new domain changes one virtual host.
	type groupKey struct {
		owners string
		slot   uint32
	}
	var groups map[groupKey][]string
	for count, cost := uint32(1)<<bits.Len(uint(len(domains))), allowance+1; count > 0 && cost > allowance; count /= 2 {
		groups, cost = map[groupKey][]string{}, 0
		for _, domain := range domains {
			key := groupKey{owners[domain], crc32.ChecksumIEEE([]byte(domain)) % count}
			groups[key] = append(groups[key], domain)
		}
		for _, group := range groups {
			for _, wider := range l.widerDomains(group) {
				cost += domainCosts[wider]
			}
		}
	}
	for _, group := range groups {
		if _, placed := hosts[group[0]]; placed && len(group) == 1 {
			continue
		}
		for _, domain := range group {
			delete(hosts, domain)
		}
		hosts[strings.Join(group, " ")] = lists.Map(l.candidates(group), func(i int) placedRule { return placedRule{index: i} })
	}
}

// takesAll reports whether nothing but its host keeps a request from the rule.
func (r Rule) takesAll() bool {
	return lists.Every(r.Outcomes[len(r.Outcomes)-1].When, func(c routing.Condition) bool { return IsOnHost(c) || c.HoldsAlways() })
}

// RuleCost estimates what one copy of a rule's routes costs Envoy, in bytes. It stops counting past a limit, and builds only one
// route at a time, since there may be billions.
func RuleCost(rule Rule, limit int) (cost int) {
	for _, match := range slices.Concat(rule.Ambiguous.Before, rule.Ambiguous.After) {
		cost += MatchCost(match, len(rule.Name))
		if cost > limit {
			return cost
		}
	}
	for rule, outcome := range rule.withUpgrades {
		path := narrowestPath(outcome.When)
		// A fault is for the validation of the route to find.
		route, _ := Table{SeveralChains: true}.route(rule, outcome, pathMatch(path), path)
		regexes := routing.RegexCost(outcome.Path.Rewrite.Regex) + filters.RegexCost(outcome.Steps)
		cost += MatchCost(outcome.When, proto.Size(route)+regexes)
		if cost > limit {
			return cost
		}
	}
	return cost
}

// MatchCost estimates the cost of the routes that [routeMatches] makes of some conditions, each with so many bytes beside its
// match.
func MatchCost(conditions routing.Match, rest int) int {
	// Either of these alone is past every limit, and their product fits in an int.
	const mostRoutes, largestRoute = 1 << 16, 1 << 30
	routes, size := 1, rest+proto.Size(&routev3.Route{Match: pathMatch(routing.PathStartsWith("/"))})
	for _, c := range conditions {
		if c.Subject == routing.ClientIP {
			size += proto.Size(envoyconf.PeerWithin(c.Ranges, c.Not))
			continue
		}
		if c.Subject == routing.Draw {
			continue
		}
		if c.Subject == routing.Handshake {
			size += proto.Size(envoyconf.HandshakeMatcher(c))
			continue
		}
		if c.Test == routing.Matches || c.Test == routing.MatchesWhole {
			size += routing.RegexCost(c.Value)
		}
		alternatives := envoyconf.HeaderMatchers(c)
		routes, size = min(routes*len(alternatives), mostRoutes), size+proto.Size(alternatives[0])
	}
	return int(min(int64(routes)*int64(size), largestRoute))
}

// MaxCost is the most that the routes of one service may cost. No rule needs to be measured beyond it.
const MaxCost = 1 << 20
