package gateway

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// rankedMatch is one alternative of a route's rule.
type rankedMatch struct {
	*resolvedRoute
	match routing.Match
	// domain is that of the virtual host which the match belongs in.
	domain string
	rank   rank
}

func (r *resolvedRoute) ranked(match routing.Match) rankedMatch {
	return rankedMatch{r, match, routetable.DomainOf(match), rankOf(r, match)}
}

// rank is a match's place in the order of a listener, where the greatest comes first. Matches of equal rank want the same
// requests.
type rank struct {
	band       int
	priority   int64
	precedence int
	host, path int
	// hostPatterns each narrow a host, as api-*.a.test does *.a.test.
	hostPatterns int
	conditions   int
	text         string
}

// The bands of a rank, lowest first. They place the routes of dialects that go by priority alone among those that go by specificity.
const (
	forAnyHost = iota
	byPriorityAlone
	forSomeHost
)

// The ranks of a regular expression and of an exact value. That of a prefix or a suffix is its length, and so is below both.
const (
	patternRank = 1 << 20
	exactRank   = 1 << 21
)

func rankOf(route *resolvedRoute, match routing.Match) rank {
	r := rank{priority: route.Priority, precedence: route.precedence, text: strconv.Itoa(int(route.tls)) + " " + match.String()}
	for _, condition := range match {
		switch {
		case condition.HoldsAlways():
		case condition.Not || condition.Subject != routing.Host && condition.Subject != routing.Path:
			r.conditions++
		case condition.Subject == routing.Host && condition.Test == routing.Matches:
			r.host, r.hostPatterns = max(r.host, 1), r.hostPatterns+1
		case condition.Subject == routing.Host:
			r.host = max(r.host, literalRank(condition))
		default:
			r.path = max(r.path, literalRank(condition))
		}
	}
	if route.tls != routing.IgnoreTLS {
		r.conditions++
	}
	switch {
	case route.byPriorityAlone:
		r.band = byPriorityAlone
	case route.Priority > 0 || route.Priority == 0 && r.host > 0:
		r.band = forSomeHost
	}
	return r
}

func literalRank(c routing.Condition) int {
	switch c.Test {
	case routing.Is:
		return exactRank
	case routing.Matches:
		return patternRank
	}
	return len(c.Value)
}

// compare orders the greater rank first.
func (r rank) compare(other rank) int {
	return cmp.Or(
		cmp.Compare(other.band, r.band), cmp.Compare(other.priority, r.priority), cmp.Compare(other.precedence, r.precedence),
		cmp.Compare(other.host, r.host), cmp.Compare(other.hostPatterns, r.hostPatterns), cmp.Compare(other.path, r.path),
		cmp.Compare(other.conditions, r.conditions), cmp.Compare(r.text, other.text))
}

// keys returns the steps of [rank.compare] in words.
func (r rank) keys() []explain.RankKey {
	band := "it names no host"
	switch {
	case r.band == byPriorityAlone:
		band = "routes of its dialect come after native ones that have a host or a positive priority"
	case r.priority < 0:
		band = "its priority is negative"
	}
	return []explain.RankKey{
		{Score: int64(r.band), IfLower: band},
		{Score: r.priority, IfLower: fmt.Sprintf("its priority, %d, is lower", r.priority)},
		{Score: int64(r.precedence), IfLower: "it comes later among the children of a router, or in Consul's order of rules"},
		{Score: int64(r.host), IfLower: "its host is less specific"},
		{Score: int64(r.hostPatterns), IfLower: "its host is less specific"},
		{Score: int64(r.path), IfLower: "its path is less specific"},
		{Score: int64(r.conditions), IfLower: "it has fewer conditions"},
	}
}

// ranked returns a listener's TCP or HTTP matches in the order in which they are tried, with conflicts settled.
func (p *planner) ranked(l *listenerPlan, tcp bool) (winners []rankedMatch) {
	all := make([]rankedMatch, 0, len(l.routes))
	for _, r := range l.routes {
		for _, match := range r.rule {
			if r.isTCP == tcp {
				all = append(all, r.ranked(match))
			}
		}
	}
	slices.SortStableFunc(all, func(a, b rankedMatch) int { return a.rank.compare(b.rank) })
	all = p.dropDeparted(p.dropBoundHosts(all))
	winners = make([]rankedMatch, 0, len(all))
	for rivals := range translate.Runs(all, func(a, b *rankedMatch) bool { return a.rank == b.rank }) {
		winners = p.appendWinners(winners, l, rivals)
	}
	return winners
}
