package assemble

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/model/routing"
)

// routeVote is the vote of one pool's instances on their routes, under each route's name.
type routeVote struct {
	*assembly
	http ballots[routing.Route]
	tcp  ballots[routing.TCPRoute]
	// middlewares are those that the service defines itself.
	middlewares map[routing.Name][]routing.Step
}

func mayGuard(steps []routing.Step) bool { return routing.Guards(steps, nil) }

func (a *assembly) agreeOnRoutes(voters []member, canary bool) {
	vote := routeVote{assembly: a, http: ballots[routing.Route]{}, tcp: ballots[routing.TCPRoute]{}}
	distinct, votes := tally(voters, func(m member) *nativetags.Settings { return m.settings })
	for _, settings := range distinct {
		vote.add(settings.Routes, settings.TCPRoutes, votes[settings], func(p *routing.Placement) { p.Canary = canary })
		a.addDropped(settings.Dropped...)
		a.result.RoutedBy = append(a.result.RoutedBy, settings.RoutedBy...)
	}
	slices.Sort(a.result.RoutedBy)
	a.result.RoutedBy = slices.Compact(a.result.RoutedBy)
	vote.count()
}

// tally returns the distinct keys in order, and the number of voters that have each. Nobody can change the tags of
// an unseen instance, so it has no vote while a known one is in its pool, though its key is still listed.
func tally[K comparable](voters []member, key func(member) K) (keys []K, counts map[K]int) {
	counts, hasKnown := map[K]int{}, map[bool]bool{}
	for _, m := range voters {
		if m.unseen().Reason == "" {
			hasKnown[m.isCanary()] = true
		}
	}
	for _, m := range voters {
		k := key(m)
		if _, seen := counts[k]; !seen {
			keys, counts[k] = append(keys, k), 0
		}
		if m.unseen().Reason == "" || !hasKnown[m.isCanary()] {
			counts[k]++
		}
	}
	return keys, counts
}

func (v *routeVote) guards(steps []routing.Step) bool {
	return routing.Guards(steps, func(name routing.Name) ([]routing.Step, bool) {
		steps, found := v.middlewares[name]
		return steps, found
	})
}

func (v *routeVote) add(routes []routing.Route, tcpRoutes []routing.TCPRoute, votes int, place func(*routing.Placement)) {
	for _, route := range routes {
		place(&route.Placement)
		route.Steps, route.To = v.validStepsAndDestinations(route.Tags, route.Steps, route.To)
		if err := cmp.Or(route.Rule.Validate(), routing.ValidateDestinations(route.To)); err != nil {
			v.dropInvalid(routing.DroppedRoute{Name: route.Name, Tags: route.Tags, Hosts: route.Rule.Hosts()}, err)
		} else {
			meaning := route
			meaning.Tags = ""
			v.http.add(routing.Name{Name: route.Name}, candidate[routing.Route]{route.Tags, route, meaning, v.guards(route.Steps), votes})
		}
	}
	for _, route := range tcpRoutes {
		place(&route.Placement)
		route.Steps, route.To = v.validStepsAndDestinations(route.Tags, route.Steps, route.To)
		if err := cmp.Or(route.Rule.ValidateTCP(), routing.ValidateDestinations(route.To)); err != nil {
			v.dropInvalid(routing.DroppedRoute{Name: route.Name, Tags: route.Tags, TCP: true, Hosts: route.Rule.Hosts()}, err)
		} else {
			meaning := route
			meaning.Tags = ""
			// One name may have a TCP route and a UDP route.
			name := routing.Name{Name: route.Name}
			if route.UDP {
				name.Dialect = "udp"
			}
			v.tcp.add(name, candidate[routing.TCPRoute]{route.Tags, route, meaning, v.guards(route.Steps), votes})
		}
	}
}

// validStepsAndDestinations returns a route's steps and destinations if they are valid. A guarded route that cannot
// lead where it says is refused: were it left out, its requests would fall through to an open one.
func (a *assembly) validStepsAndDestinations(owner string, steps []routing.Step, to []routing.Destination) ([]routing.Step, []routing.Destination) {
	if err := routing.ValidateDestinations(to); err != nil && mayGuard(steps) {
		return a.refusal(owner, err), nil
	}
	return a.validSteps(owner, steps), to
}

func (a *assembly) validSteps(owner string, steps []routing.Step) []routing.Step {
	if err := routing.ValidateSteps(steps...); err != nil {
		return a.refusal(owner, err)
	}
	return steps
}

func (a *assembly) refusal(owner string, err error) []routing.Step {
	a.serviceProblem(invalidCause(owner, err), "correct its tags; until then its requests are refused")
	return []routing.Step{routing.Refuse{Reason: err.Error()}}
}

const notServedFix = "correct its tags; until then it is not served"

func invalidCause(owner string, err error) string { return fmt.Sprintf("%.200q: %v", owner, err) }

// validate reports whether there is no error, and otherwise records the first as a problem.
func (a *assembly) validate(owner string, errs ...error) bool {
	err := cmp.Or(errs...)
	if err != nil {
		a.serviceProblem(invalidCause(owner, err), notServedFix)
	}
	return err == nil
}

// count adds the winning routes to the service, except those that another part of its pool has added.
func (v *routeVote) count() {
	routes, tcpRoutes := v.http.winners(v.assembly, "the route"), v.tcp.winners(v.assembly, "the TCP route")
	v.result.Routes = appendAllNew(v.result.Routes, routes, func(r routing.Route) string { return r.Name })
	v.result.TCPRoutes = appendAllNew(v.result.TCPRoutes, tcpRoutes, func(r routing.TCPRoute) string { return r.Name })
}

// appendAllNew appends the items that the list lacks. No two of the items may have the same name.
func appendAllNew[T any, N comparable](list, items []T, name func(T) N) []T {
	if len(items) == 0 {
		return list
	}
	byName := map[N][]T{}
	for _, old := range list {
		byName[name(old)] = append(byName[name(old)], old)
	}
	for _, item := range items {
		if !slices.ContainsFunc(byName[name(item)], func(old T) bool { return reflect.DeepEqual(old, item) }) {
			list = append(list, item)
		}
	}
	return list
}

func appendNew[T any](list []T, item T) []T {
	if slices.ContainsFunc(list, func(other T) bool { return reflect.DeepEqual(other, item) }) {
		return list
	}
	return append(list, item)
}

const idleCanaryReason = "it is a canary with no route of its own; muster.canary.percent or muster.weight among its tags would give it a share"

func (m member) isCanary() bool { return m.Canary || m.settings.Canary }

// joinsMainPool reports whether a canary asks for a share of the service's own traffic: by stating
// a weight or a percentage, or by claiming a route that the other instances have. It gets none while their form of
// such a route lacks the access rules that it wants.
func (a *assembly) joinsMainPool(m member) bool {
	claims, unguarded := false, false
	claim := func(own, stable []routing.Step) {
		claims, unguarded = true, unguarded || mayGuard(own) && !mayGuard(stable)
	}
	for _, own := range m.settings.Routes {
		for _, route := range a.result.Routes {
			if overlap(own.Placement, route.Placement, own.Rule, route.Rule) {
				claim(own.Steps, route.Steps)
			}
		}
	}
	for _, own := range m.settings.TCPRoutes {
		for _, route := range a.result.TCPRoutes {
			if overlap(own.Placement, route.Placement, own.Rule, route.Rule) {
				claim(own.Steps, route.Steps)
			}
		}
	}
	return (claims || m.settings.Weight != nil || a.result.Balancing.CanaryPercent.IsSet) && !unguarded
}

// overlap reports whether a canary's route and a stable one have the same place and share a match.
func overlap(canary, stable routing.Placement, a, b routing.Rule) bool {
	samePlace := canary.Port == stable.Port && slices.Equal(canary.Gateways, stable.Gateways) && slices.Equal(canary.Listeners, stable.Listeners)
	return !stable.Canary && samePlace && slices.ContainsFunc(a, func(match routing.Match) bool {
		return slices.ContainsFunc(b, func(other routing.Match) bool { return match.String() == other.String() })
	})
}

func (m member) hasRoutes() bool { return len(m.settings.Routes)+len(m.settings.TCPRoutes) > 0 }
