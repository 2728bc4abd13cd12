package gateway

import (
	"slices"

	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// This file refuses the requests that Envoy and a service could read differently, where that would get a client around an
// access rule. See [routetable.Ambiguous].

// maxGuardsNamed is the most guarded routes that the refusals of an earlier route test for. With more, it refuses every ambiguous
// request.
const maxGuardsNamed = 8

// namingAllowance is what such tests may cost in one table. Past that, routes refuse every ambiguous request too.
const namingAllowance = 128 << 10

// anyGuard is a match for every request. It stands for guarded routes that are too many to test for.
var anyGuard = []routing.Match{nil}

// readings is a match, with its forms for a request that can be read in several ways: possibly holds if any reading meets the
// match, and surely lists what else must hold for all of them to.
type readings struct {
	of, possibly, surely routing.Match
}

// readingsOf returns the readings of a match. It caches them, as they are slow to make.
func (c *Cache) readingsOf(m rankedMatch) *readings {
	known, isNew := c.readings.entry(m.rank.text)
	if isNew || !routetable.SameMatch(known.of, m.match) {
		*known = readings{of: m.match, possibly: m.match.Possibly(), surely: m.match.Surely()}
	}
	return known
}

// laterRoutes sums up, by domain, the routes that are tried after the one at hand.
type laterRoutes struct {
	forwarding map[string]bool
	guards     map[string][]routing.Match
	// All wildcards are entered under AnyHost. everyGuard is for a route that has one.
	everyGuard []routing.Match
	// spare is what is left of [namingAllowance].
	spare int
}

// mayForward reports whether a later route may forward a request for a domain.
func (l *laterRoutes) mayForward(domain string) bool {
	return l.forwarding[domain] || l.forwarding[routing.AnyHost] || domain == routing.AnyHost && len(l.forwarding) > 0
}

// guardsFor returns the matches of the later guarded routes for a domain, or [anyGuard] if there are too many.
func (l *laterRoutes) guardsFor(domain string) []routing.Match {
	own, wide := l.guards[domain], l.guards[routing.AnyHost]
	if domain == routing.AnyHost {
		own, wide = nil, l.everyGuard
	}
	if len(own)+len(wide) > maxGuardsNamed {
		return anyGuard
	}
	return slices.Concat(own, wide)
}

// refusalsOf returns the requests that a route must refuse before it forwards any. See [onlyAsWritten].
func (l *laterRoutes) refusalsOf(r *readings, name, domain string) []routing.Match {
	guards := l.guardsFor(domain)
	if len(guards) == 0 {
		return onlyAsWritten(r, nil)
	}
	if l.spare > 0 {
		named := onlyAsWritten(r, guards)
		l.spare -= routetable.RuleCost(routetable.Rule{Name: name, Ambiguous: routetable.Ambiguous{Before: named}}, l.spare)
		if l.spare >= 0 {
			return named
		}
	}
	return onlyAsWritten(r, anyGuard)
}

// refuseAmbiguous adds the refusals of ambiguous requests to the rules of a listener's matches, which are in ranked order.
func (p *planner) refuseAmbiguous(matches []rankedMatch, rulesOf [][]routetable.Rule) {
	if !slices.ContainsFunc(matches, func(m rankedMatch) bool {
		return p.isProtected(m.resolvedRoute) || m.owner.registration == nil && slices.ContainsFunc(m.match, isNegated)
	}) {
		return
	}
	later := laterRoutes{forwarding: map[string]bool{}, guards: map[string][]routing.Match{}, spare: namingAllowance}
	for i, m := range slices.Backward(matches) {
		rules, domain := rulesOf[i], m.domain
		if routetable.IsWildcard(domain) {
			domain = routing.AnyHost
		}
		if len(rules) == 0 {
			continue
		}
		forwards := slices.ContainsFunc(rules, func(r routetable.Rule) bool { return len(r.To) > 0 })
		if forwards && slices.ContainsFunc(m.match, isInexact) {
			rules[0].Ambiguous.Before = later.refusalsOf(p.cache.readingsOf(m), rules[0].Name, domain)
		}
		// A route that forwards nothing may have been refused for this listener alone.
		if p.isProtected(m.resolvedRoute) || !forwards && rules[0].Refuses() {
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

// isProtected reports whether a client could gain by getting around a route: it has an access rule or a limit.
func (p *planner) isProtected(r *resolvedRoute) bool {
	if len(r.steps) == 0 && len(p.patchGuards) == 0 {
		return false
	}
	return p.isGuarded(r) || routing.HasRole(r.steps, routing.Limit)
}

func isNegated(c routing.Condition) bool { return c.Not }

// isInexact reports whether a request may meet a condition as it is written, and miss it as a service reads it.
func isInexact(c routing.Condition) bool {
	return c.Not || c.Subject == routing.Path && c.Test == routing.Matches
}
