package routetable

import (
	"slices"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/routing"
)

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
