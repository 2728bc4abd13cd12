package gateway

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// appendWinners appends those of some matches of equal rank that are served. HTTP keeps one for each namespace, oldest first: a
// host's requests try those of its owner first, and must meet their access rules.
func (p *planner) appendWinners(winners []rankedMatch, l *listenerPlan, rivals []rankedMatch) []rankedMatch {
	if len(rivals) == 1 || rivals[0].isTCP || slices.ContainsFunc(rivals, func(m rankedMatch) bool { return m.owner.namespace() == "" }) {
		return append(winners, p.pickWinner(l, rivals))
	}
	first := len(winners)
	for _, ofNamespace := range translate.GroupBy(rivals, func(m rankedMatch) string { return m.owner.namespace() }) {
		winners = append(winners, p.pickWinner(l, ofNamespace))
	}
	slices.SortStableFunc(winners[first:], func(a, b rankedMatch) int { return p.compareAge(a.owner, b.owner) })
	return winners
}

// pickWinner returns the oldest of some equal matches, so that a newcomer cannot take a route away, and reports the others. Only
// among routes to the same instances does one with access rules come first.
func (p *planner) pickWinner(l *listenerPlan, rivals []rankedMatch) rankedMatch {
	if len(rivals) == 1 {
		return rivals[0]
	}
	slices.SortStableFunc(rivals, func(a, b rankedMatch) int { return p.compareAge(a.owner, b.owner) })
	winner := rivals[0]
	for _, other := range rivals[1:] {
		sameInstances := other.owner == winner.owner || len(other.to) > 0 && slices.Equal(other.to, winner.to)
		if sameInstances && !other.Canary && guards(other.steps) && !guards(winner.steps) {
			winner = other
		}
	}
	for _, loser := range rivals {
		same := slices.Equal(loser.to, winner.to) || loser.owner == winner.owner && loser.Canary
		if loser.resolvedRoute == winner.resolvedRoute || same && translate.DeepEqual(loser.steps, winner.steps) {
			continue
		}
		place := explain.Redacted(winner.match).String()
		if winner.isTCP && len(winner.match) == 0 {
			place = fmt.Sprint(strings.ToUpper(winner.protocol()), " port ", l.Address.Port())
		}
		p.routeProblem(loser.resolvedRoute,
			fmt.Sprintf("conflicts with %q of %s: both mean %s on gateway %s", winner.Tags, winner.owner, place, p.fleet.Name),
			fmt.Sprintf("change one of them (hosts ignore case); until then %s gets the traffic", winner.owner))
	}
	return winner
}

// dropDeparted drops the matches of services that have left the catalog. It keeps, to answer 503, those whose requests would
// otherwise reach another service, unless that has taken over the very same match.
func (p *planner) dropDeparted(ranked []rankedMatch) (kept []rankedMatch) {
	if !slices.ContainsFunc(ranked, func(m rankedMatch) bool { return m.owner.departed }) {
		return ranked
	}
	taken, byDomain := map[string]bool{}, map[string][]int{}
	for i, m := range ranked {
		if !m.owner.departed {
			taken[m.rank.text] = true
			byDomain[m.domain] = append(byDomain[m.domain], i)
		}
	}
	regexes := routetable.HostRegexes{}
	nextOf := func(i int) int {
		own := ranked[i].domain
		for domain := own; ; domain = routing.Wider(domain) {
			for _, j := range byDomain[domain] {
				// Another namespace's route may be tried later despite its higher rank.
				isLater := j > i || ranked[j].owner.namespace() != "" && ranked[j].owner.namespace() != ranked[i].owner.namespace()
				_, possible := regexes.Decide(own, ranked[j].match)
				if isLater && possible && pathsMayMeet(ranked[i].match, ranked[j].match) {
					return j
				}
			}
			if domain == routing.AnyHost {
				return -1
			}
		}
	}
	for i, m := range ranked {
		if !m.owner.departed {
			kept = append(kept, m)
		} else if next := nextOf(i); next >= 0 && !taken[m.rank.text] {
			kept = append(kept, m)
			p.report(problem.Error(m.owner.subject(p.fleet.Name), m.owner.Source,
				fmt.Sprintf("it has no registration left, so %s answers 503 on gateway %s, and does not fall through to %s",
					explain.Redacted(m.match), p.fleet.Name, ranked[next].owner),
				"start it again, or run muster release if it is meant to go; otherwise the route goes 15 minutes after the service did"))
		}
	}
	return kept
}

// pathsMayMeet reports whether one path could meet both matches. It errs towards true.
func pathsMayMeet(a, b routing.Match) bool {
	for _, x := range a {
		for _, y := range b {
			if x.IsLiteralPath() && y.IsLiteralPath() && !x.IgnoreCase && !y.IgnoreCase && !x.Covers(y) && !y.Covers(x) {
				return false
			}
		}
	}
	return true
}
