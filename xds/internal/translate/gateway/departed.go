package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// dropDeparted drops the entries of departed services, but for those whose requests would otherwise
// reach another service. One whose very match another has taken over has moved, and goes too.
func (p *planner) dropDeparted(ranked []rankedMatch) (kept []rankedMatch) {
	if !slices.ContainsFunc(ranked, func(m rankedMatch) bool { return m.owner.departed }) {
		return ranked
	}
	taken, byDomain := map[string]bool{}, map[string][]int{}
	for i, m := range ranked {
		if !m.owner.departed {
			taken[m.rank.text], byDomain[routetable.DomainOf(m.match)] = true, append(byDomain[routetable.DomainOf(m.match)], i)
		}
	}
	regexes := routetable.HostRegexes{}
	heirOf := func(i int) int {
		own := routetable.DomainOf(ranked[i].match)
		for domain := own; ; domain = routing.Wider(domain) {
			for _, j := range byDomain[domain] {
				// Another namespace's route may have been tried later for all its rank.
				isLater := j > i || ranked[j].owner.namespace() != "" && ranked[j].owner.namespace() != ranked[i].owner.namespace()
				if _, possible := regexes.Decide(own, ranked[j].match); isLater && possible && pathsMayMeet(ranked[i].match, ranked[j].match) {
					return j
				}
			}
			if domain == routetable.AnyHost {
				return -1
			}
		}
	}
	for i, m := range ranked {
		if !m.owner.departed {
			kept = append(kept, m)
		} else if heir := heirOf(i); heir >= 0 && !taken[m.rank.text] {
			kept = append(kept, m)
			p.report(problem.Error(m.owner.subject(p.fleet.Name), m.owner.Source,
				fmt.Sprintf("it has no registration left, so %s answers 503 on gateway %s, and does not fall through to %s", m.match, p.fleet.Name, ranked[heir].owner),
				"start it again, or run muster release if it is meant to go; otherwise the route goes 15 minutes after the service did"))
		}
	}
	return kept
}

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
