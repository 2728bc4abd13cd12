package translate

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// keepShields drops the entries of departed services, but for those whose requests would otherwise
// reach another service. One whose very match another has taken over has moved, and goes too.
func (p *gatewayPlanner) keepShields(ranked []entry) (kept []entry) {
	if !slices.ContainsFunc(ranked, func(e entry) bool { return e.by.departed }) {
		return ranked
	}
	taken, byDomain := map[string]bool{}, map[string][]int{}
	for i, e := range ranked {
		if !e.by.departed {
			taken[e.rank.text], byDomain[domainOf(e.match)] = true, append(byDomain[domainOf(e.match)], i)
		}
	}
	regexes := hostRegexes{}
	heirOf := func(i int) int {
		own := domainOf(ranked[i].match)
		for domain := own; ; domain = routing.Wider(domain) {
			for _, j := range byDomain[domain] {
				// Another namespace's route may have been tried later for all its rank.
				isLater := j > i || ranked[j].by.namespace() != "" && ranked[j].by.namespace() != ranked[i].by.namespace()
				if _, possible := regexes.judge(own, ranked[j].match); isLater && possible && pathsMayMeet(ranked[i].match, ranked[j].match) {
					return j
				}
			}
			if domain == anyHost {
				return -1
			}
		}
	}
	for i, e := range ranked {
		if !e.by.departed {
			kept = append(kept, e)
		} else if heir := heirOf(i); heir >= 0 && !taken[e.rank.text] {
			kept = append(kept, e)
			p.report(problem.Error(e.by.subject(p.fleet.Name), e.by.Source,
				fmt.Sprintf("it has no registration left, so %s answers 503 on gateway %s, and does not fall through to %s", e.match, p.fleet.Name, ranked[heir].by),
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
