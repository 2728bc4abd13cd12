package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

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
				// Another namespace's route may have been tried later for all its rank.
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
