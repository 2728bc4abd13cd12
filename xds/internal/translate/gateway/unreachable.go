package gateway

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// A route is unreachable if another covers it: that one is always tried first, and takes all that it matches.

// maxCoverTests bounds the pairs of routes that are compared on one listener.
const maxCoverTests = 200_000

// coverKey is what a match must have in common with any that it covers: a domain that is as wide, a path that is a prefix, and
// one of its other conditions if it has any.
type coverKey struct{ domain, path, other string }

// coverIndex finds the matches of a listener that may cover one, without going through them all.
type coverIndex struct {
	matches []rankedMatch
	owners  routing.HostOwners
	byKey   map[coverKey][]int
	// pathLengths are those of the keys, by domain.
	pathLengths map[string][]int
	regexes     routetable.HostRegexes
	tests       int
}

func newCoverIndex(matches []rankedMatch, owners routing.HostOwners) *coverIndex {
	x := &coverIndex{matches: matches, owners: owners, regexes: routetable.HostRegexes{}}
	x.byKey, x.pathLengths = make(map[coverKey][]int, len(matches)), make(map[string][]int, len(matches))
	for i, m := range matches {
		key := coverKey{domain: m.domain, path: longestPath(m.match)}
		if others := otherConditions(m.match); len(others) > 0 {
			key.other = others[0]
		}
		x.byKey[key] = append(x.byKey[key], i)
		x.pathLengths[key.domain] = lists.AppendNew(x.pathLengths[key.domain], len(key.path))
	}
	return x
}

func longestPath(match routing.Match) (path string) {
	for _, c := range match {
		if c.IsLiteralPath() && !c.HoldsAlways() && len(c.Value) > len(path) {
			path = c.Value
		}
	}
	return path
}

// otherConditions returns as text the conditions of a match that narrow it by anything but its host and its literal path.
func otherConditions(match routing.Match) (others []string) {
	for _, c := range match {
		if !routetable.IsOnHost(c) && !c.IsLiteralPath() && !holdsForAll(c) {
			others = append(others, c.String())
		}
	}
	return others
}

// coveredBy returns the index of the first match that covers the one at an index, or -1.
func (x *coverIndex) coveredBy(index int) int {
	m := x.matches[index]
	own, path, others := m.domain, longestPath(m.match), append(otherConditions(m.match), "")
	owners := x.owners.Of(own)
	first := index
	firstTurn, tried := owners.Turn(m.owner.namespace())
	for domain := own; tried; domain = routing.Wider(domain) {
		for _, length := range x.pathLengths[domain] {
			for _, other := range others {
				if length > len(path) {
					break
				}
				for _, i := range x.byKey[coverKey{domain, path[:length], other}] {
					turn, isTried := owners.Turn(x.matches[i].owner.namespace())
					if isTried && cmp.Or(turn-firstTurn, i-first) < 0 && x.matches[i].resolvedRoute != m.resolvedRoute && x.covers(x.matches[i], m) {
						first, firstTurn = i, turn
					}
				}
			}
		}
		tried = domain != routing.AnyHost && x.tests < maxCoverTests
	}
	if first == index {
		return -1
	}
	return first
}

// covers reports whether one match takes all that another does. It errs towards false.
func (x *coverIndex) covers(wide, narrow rankedMatch) bool {
	x.tests++
	if wide.tls != routing.IgnoreTLS && narrow.tls == routing.IgnoreTLS {
		return false
	}
	return lists.Every(wide.match, func(c routing.Condition) bool {
		if holdsForAll(c) || slices.ContainsFunc(narrow.match, func(known routing.Condition) bool {
			return c.IsLiteralPath() && known.IsLiteralPath() && c.Covers(known) || routetable.SameMatch(routing.Match{c}, routing.Match{known})
		}) {
			return true
		}
		known, possible := x.regexes.Decide(narrow.domain, routing.Match{c})
		return routetable.IsOnHost(c) && known && possible
	})
}

// holdsForAll reports whether every request meets a condition, as far as the usual ways to write that go.
func holdsForAll(c routing.Condition) bool {
	switch {
	case c.Not:
		return false
	case c.Subject == routing.ClientIP:
		return slices.Contains(c.Ranges, netip.PrefixFrom(netip.IPv4Unspecified(), 0))
	case c.Test == routing.Matches && (c.Subject == routing.Path || routetable.IsOnHost(c)) && strings.Trim(c.Value, "^/.*+?:()$") == "":
		samples := []string{"/", "/ab/cd"}
		if routetable.IsOnHost(c) {
			samples = []string{"a", "ab.cd.test"}
		}
		regex, err := regexp.Compile(c.Value)
		return err == nil && lists.Every(samples, regex.MatchString)
	}
	return c.HoldsAlways()
}

// reportUnreachable reports the routes of a listener that can never win. The matches are in ranked order.
func (p *planner) reportUnreachable(l *listenerPlan, matches []rankedMatch) {
	// Consul settles the order of a registered gateway's routes, and they have no priority to change.
	if len(matches) > 0 && matches[0].owner.registration != nil {
		return
	}
	// Where only specificity decides, the narrower of two routes comes first.
	if !slices.ContainsFunc(matches, func(m rankedMatch) bool {
		return m.Priority != 0 || m.byPriorityAlone || m.owner.namespace() != matches[0].owner.namespace() ||
			slices.ContainsFunc(m.match, func(c routing.Condition) bool { return !c.HoldsAlways() && holdsForAll(c) })
	}) {
		return
	}
	index := newCoverIndex(matches, l.owners)
	for i, loser := range matches {
		// The last of the routes that a router is made of only answers what the others leave.
		if first := index.coveredBy(i); first >= 0 && loser.precedence != 1 && !p.isHarmlessCover(l, matches[first], loser) {
			p.reportCovered(l, matches[first], loser)
		}
	}
	for i, winner := range matches {
		if routetable.IsWildcard(winner.domain) && winner.owner.namespace() != "" && !winner.owner.departed {
			p.warnOfPartialCover(l, index, i)
		}
	}
}

// warnOfPartialCover warns of a route that its priority puts before another service's on a narrower
// host, and that leaves it only the requests which miss a further condition, such as a method.
func (p *planner) warnOfPartialCover(l *listenerPlan, x *coverIndex, index int) {
	winner := x.matches[index]
	broad, domain := winner, winner.domain
	broad.match = lists.Filter(winner.match, func(c routing.Condition) bool { return routetable.IsOnHost(c) || c.Subject == routing.Path })
	if len(broad.match) == len(winner.match) {
		return
	}
	for _, loser := range x.matches[index+1:] {
		x.tests++
		if x.tests > maxCoverTests {
			return
		}
		own := loser.domain
		turn, _ := l.owners.Of(own).Turn(winner.owner.namespace())
		if loser.owner != winner.owner && own != domain && turn == 0 && x.covers(broad, loser) && !p.isHarmlessCover(l, winner, loser) {
			p.warn(winner.owner,
				fmt.Sprintf("%q takes requests for the hosts of other services on gateway %s, such as %s from %s", winner.Tags, p.fleet.Name,
					explain.Redacted(loser.match), loser.owner),
				"name its hosts or a path of its own, or lower its priority")
			return
		}
	}
}

// isHarmlessCover reports whether a covered route loses nothing, or is served on another listener by design.
func (p *planner) isHarmlessCover(l *listenerPlan, winner, loser rankedMatch) bool {
	switch {
	case slices.Equal(loser.to, winner.to) && translate.DeepEqual(loser.steps, winner.steps), winner.owner.departed:
		return true
	case winner.owner == loser.owner:
		return loser.Canary || winner.isConfined() && (!slices.Equal(winner.Listeners, loser.Listeners) || winner.transport != loser.transport)
	}
	return l.Protocol == fleet.HTTP && len(routing.StepsOf[routing.RedirectScheme](winner.steps)) > 0 &&
		slices.ContainsFunc(p.listeners, func(other *listenerPlan) bool {
			named := slices.Contains(loser.Listeners, other.Name)
			return other.ServesTLS() && (named || len(loser.Listeners) == 0) && other.admits(loser.resolvedRoute, named) == nil
		})
}

// isConfined reports whether a route is for only some of a fleet's listeners.
func (r *resolvedRoute) isConfined() bool {
	return len(r.Listeners) > 0 || r.transport != routing.AnyTransport || r.isTCP
}

// matchKey names one match of a route on one listener.
type matchKey struct{ listener, route, match string }

func (p *planner) reportCovered(l *listenerPlan, winner, loser rankedMatch) {
	place, domain := "gateway "+p.fleet.Name, loser.domain
	if winner.isConfined() {
		place = "listener " + l.Name + " of " + place
	}
	fix := "narrow that route, or change a priority"
	switch turn, _ := l.owners.Of(domain).Turn(loser.owner.namespace()); {
	case turn > 0:
		fix = fmt.Sprintf("choose another host, as %s belongs to %s, or have the operator share it under the gateway's hosts", domain,
			l.owners.Of(domain))
	case winner.isTCP != loser.isTCP:
		fix = "give one of them another host, as TCP routes come first"
	case routetable.IsWildcard(domain) && !loser.isTCP && winner.owner.namespace() != "" &&
		winner.owner.namespace() != loser.owner.namespace():
		place += ", but for the hosts of its own namespace"
	}
	p.plan.covered[matchKey{l.Name, loser.fullName(), loser.match.String()}] =
		fmt.Sprintf("it can never win on %s: route %s is tried first, and takes all of it", place, winner.fullName())
	p.routeProblem(loser.resolvedRoute,
		fmt.Sprintf("can never win %s on %s: %q of %s is tried first, and takes all of it", explain.Redacted(loser.match), place, winner.Tags,
			winner.owner),
		fmt.Sprintf("%s; until then %s gets the traffic", fix, winner.owner))
}

// reportPassedThrough reports the HTTP routes whose hosts another service's TCP routes take on an HTTPS listener.
func (p *planner) reportPassedThrough(l *listenerPlan, tcp, matches []rankedMatch) {
	if len(tcp) == 0 {
		return
	}
	// A client of HTTPS speaks TLS.
	all := slices.Concat(tcp, matches)
	for i := len(tcp); i < len(all); i++ {
		all[i].resolvedRoute = new(*all[i].resolvedRoute)
		all[i].tls = routing.PassTLS
	}
	index := newCoverIndex(tcp, nil)
	index.matches = all
	for i := len(tcp); i < len(all); i++ {
		if first := index.coveredBy(i); first >= 0 && all[first].owner != all[i].owner && !all[first].owner.departed {
			p.reportCovered(l, all[first], all[i])
		}
	}
}
