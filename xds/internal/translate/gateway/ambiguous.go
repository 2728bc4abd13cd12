package gateway

import (
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// maxGuardsNamed is how many later guarded routes a route's refusals name. With more, it refuses every ambiguous request.
const maxGuardsNamed = 8

// namingAllowance is what naming them may cost in one table. Further routes refuse every ambiguous request too.
const namingAllowance = 128 << 10

// anyGuard stands for guarded routes that are not named.
var anyGuard = []routing.Match{nil}

// readings is what a match comes to over the ways in which a request can be read.
type readings struct {
	of, possibly, surely routing.Match
	plan                 int
}

// readingsOf remembers its results from one plan to the next, as they are slow to make.
func (c *Cache) readingsOf(m rankedMatch) *readings {
	known := c.readings[m.rank.text]
	if known == nil || !routetable.SameMatch(known.of, m.match) {
		known = &readings{of: m.match, possibly: m.match.Possibly(), surely: m.match.Surely()}
		c.readings[m.rank.text] = known
	}
	known.plan = c.plans
	return known
}

// laterRoutes is what is known of the routes that are tried after one, by their domains.
type laterRoutes struct {
	forwarding map[string]bool
	guards     map[string][]routing.Match
	// All wildcards are entered under anyHost. everyGuard is for a route that has one.
	everyGuard []routing.Match
	// spare is what is left of [namingAllowance].
	spare int
}

func broadDomain(match routing.Match) string {
	if domain := routetable.DomainOf(match); domain[0] != '*' {
		return domain
	}
	return routetable.AnyHost
}

func (l *laterRoutes) mayForward(domain string) bool {
	return l.forwarding[domain] || l.forwarding[routetable.AnyHost] || domain == routetable.AnyHost && len(l.forwarding) > 0
}

// guardsFor has one empty match in place of too many.
func (l *laterRoutes) guardsFor(domain string) []routing.Match {
	own, wide := l.guards[domain], l.guards[routetable.AnyHost]
	if domain == routetable.AnyHost {
		own, wide = nil, l.everyGuard
	}
	if len(own)+len(wide) > maxGuardsNamed {
		return anyGuard
	}
	return slices.Concat(own, wide)
}

// refusalsOf is [onlyAsWritten] for the later guarded routes, named for as long as the allowance lasts.
func (l *laterRoutes) refusalsOf(r *readings, name, domain string) []routing.Match {
	guards := l.guardsFor(domain)
	if len(guards) == 0 {
		return onlyAsWritten(r, nil)
	}
	if l.spare > 0 {
		named := onlyAsWritten(r, guards)
		if l.spare -= routetable.RuleCost(routetable.Rule{Name: name, Ambiguous: routetable.Ambiguous{Before: named}}, l.spare); l.spare >= 0 {
			return named
		}
	}
	return onlyAsWritten(r, anyGuard)
}

// refuseAmbiguous completes the rules of a listener's entries, which are in the order in which they are tried.
func (p *planner) refuseAmbiguous(matches []rankedMatch, rulesOf [][]routetable.Rule) {
	if !slices.ContainsFunc(matches, func(m rankedMatch) bool {
		return p.needsExactMatch(m.resolvedRoute) || slices.ContainsFunc(m.match, isNegated)
	}) {
		return
	}
	later := laterRoutes{forwarding: map[string]bool{}, guards: map[string][]routing.Match{}, spare: namingAllowance}
	for i, m := range slices.Backward(matches) {
		rules, domain := rulesOf[i], broadDomain(m.match)
		if len(rules) == 0 {
			continue
		}
		forwards := slices.ContainsFunc(rules, func(r routetable.Rule) bool { return len(r.To) > 0 })
		if forwards && slices.ContainsFunc(m.match, isInexact) {
			rules[0].Ambiguous.Before = later.refusalsOf(p.cache.readingsOf(m), rules[0].Name, domain)
		}
		// A route that forwards nothing may have been refused for this listener alone.
		if p.needsExactMatch(m.resolvedRoute) || !forwards && rules[0].Refuses() {
			last, possibly := &rules[len(rules)-1], p.cache.readingsOf(m).possibly
			last.Guarded = true
			if later.mayForward(domain) && !routetable.SameMatch(possibly, m.match) {
				last.Ambiguous.After = []routing.Match{possibly}
			}
			guard := slices.DeleteFunc(slices.Clone(possibly), routetable.IsOnHost)
			later.guards[domain], later.everyGuard = append(later.guards[domain], guard), append(later.everyGuard, guard)
		}
		if forwards {
			later.forwarding[domain] = true
		}
	}
}

// onlyAsWritten lists the requests that meet a match, and that may be read as ones that it negates
// or that fall through to a guarded route.
func onlyAsWritten(r *readings, guards []routing.Match) (refused []routing.Match) {
	for _, sure := range r.surely {
		unsure := append(slices.Clip(r.of), sure.Negated())
		if sure.Not {
			refused = append(refused, unsure)
			continue
		}
		for _, guard := range guards {
			refused = append(refused, slices.Concat(unsure, guard))
		}
	}
	return refused
}

// needsExactMatch reports whether a client could gain by getting around a route.
func (p *planner) needsExactMatch(r *resolvedRoute) bool {
	if len(r.steps) == 0 && len(p.patchGuards) == 0 {
		return false
	}
	return p.isGuarded(r) || routing.HasRole(r.steps, routing.Limit)
}

func isNegated(c routing.Condition) bool { return c.Not }

func isInexact(c routing.Condition) bool {
	return c.Not || c.Subject == routing.Path && c.Test == routing.Matches
}
