// Package freeze makes what is served during a freeze out of two versions of a service, a fleet or Consul's traffic rules: the
// frozen one and the live one. Routes are the frozen ones, but for access rules that have been narrowed. It is pure.
package freeze

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// Outcome says how the live version differs from the frozen one.
type Outcome struct {
	// Waiting has a clause for each change that is held back.
	Waiting []string
	// Narrowed says that a narrower access rule was let through.
	Narrowed bool
	// lacking names the parts of the frozen version that the live one lacks.
	lacking []string
}

func (o *Outcome) wait(format string, args ...any) {
	o.Waiting = lists.AppendNew(o.Waiting, fmt.Sprintf(format, args...))
}

func (o *Outcome) lack(what string) {
	o.lacking = append(o.lacking, what)
	o.wait("%s is removed", what)
}

// comparison is the work on one service or fleet.
type comparison struct {
	Outcome
	// middlewares are the live ones.
	middlewares []routing.Middleware
	// admitsNew reports whether a new route with access rules is served.
	admitsNew func(routing.Rule) bool
}

func (c *comparison) middleware(name routing.Name) ([]routing.Step, bool) {
	if i := slices.IndexFunc(c.middlewares, func(m routing.Middleware) bool { return m.Name == name }); i >= 0 {
		return c.middlewares[i].Steps, true
	}
	return nil, false
}

// narrows reports whether the live steps may refuse what the frozen ones admit. A middleware that is defined elsewhere may be an access rule.
func (c *comparison) narrows(frozen, live []routing.Step) bool {
	flatten := func(steps []routing.Step) []routing.Step {
		return lists.FlatMap(steps, func(step routing.Step) []routing.Step {
			if flat, err := routing.Flatten([]routing.Step{step}, c.middleware); err == nil {
				return flat
			}
			return []routing.Step{step}
		})
	}
	return !reflect.DeepEqual(frozen, live) && routing.Narrows(flatten(frozen), flatten(live))
}

// steps returns the frozen steps, with the live access rules in place of their own if those are narrower.
func (c *comparison) steps(frozen, live []routing.Step) []routing.Step {
	if !c.narrows(frozen, live) {
		return frozen
	}
	c.Narrowed = true
	isGuard := func(step routing.Step) bool { return routing.KindOf(step).Role == routing.Guard }
	others := func(steps []routing.Step) []routing.Step { return slices.DeleteFunc(slices.Clone(steps), isGuard) }
	if reflect.DeepEqual(others(frozen), others(live)) {
		return live
	}
	return append(lists.Filter(live, isGuard), others(frozen)...)
}

// names returns the live list of gateways or listeners if it is a part of the frozen one, and otherwise that. An empty list is the default ones.
func (c *comparison) names(frozen, live []string) []string {
	if len(live) == 0 || len(live) >= len(frozen) || !lists.Every(live, func(name string) bool { return slices.Contains(frozen, name) }) {
		return frozen
	}
	c.Narrowed = true
	return live
}

// route points at what HTTP and TCP routes have in common.
type route struct {
	*routing.Placement
	rule  *routing.Rule
	steps *[]routing.Step
	udp   bool
}

func httpRoute(r *routing.Route) route   { return route{&r.Placement, &r.Rule, &r.Steps, false} }
func tcpRoute(r *routing.TCPRoute) route { return route{&r.Placement, &r.Rule, &r.Steps, r.UDP} }

// String names a route by its name, or else by its first match. Conditions other than those on the host and the path may hold secrets.
func (r route) String() string {
	if r.Name != "" {
		return "route " + r.Name
	}
	for _, match := range *r.rule {
		if shown := routing.Match(lists.Filter(match, func(c routing.Condition) bool { return c.Subject == routing.Host || c.Subject == routing.Path })); shown != nil {
			return "the route for " + shown.String()
		}
	}
	return "the route with no name"
}

// likeness says how well a live route passes for a frozen one. At 0 it is another route.
func (r route) likeness(frozen route) (score int) {
	if r.Canary != frozen.Canary || r.udp != frozen.udp {
		return 0
	}
	if r.Name == frozen.Name {
		score += 4
	}
	if r.Port == frozen.Port && reflect.DeepEqual(*r.rule, *frozen.rule) {
		score += 2
	}
	if score > 0 && slices.Equal(r.Gateways, frozen.Gateways) {
		score++
	}
	return score
}

// counterparts returns for each frozen route the index of the live one that it has become, or -1. A route that has
// kept its name is not taken for another one that had its rule.
func counterparts[R any](frozen, live []R, view func(*R) route) []int {
	byName, found := map[string][]int{}, make([]int, len(frozen))
	var renamed []int
	for i := range live {
		byName[view(&live[i]).Name] = append(byName[view(&live[i]).Name], i)
	}
	kept := map[string]bool{}
	for i := range frozen {
		kept[view(&frozen[i]).Name] = true
	}
	for i := range live {
		if !kept[view(&live[i]).Name] {
			renamed = append(renamed, i)
		}
	}
	for i := range frozen {
		best, old := 0, view(&frozen[i])
		found[i] = -1
		for _, j := range slices.Concat(byName[old.Name], renamed) {
			if score := view(&live[j]).likeness(old); score > best {
				best, found[i] = score, j
			}
		}
	}
	return found
}

// routes returns the frozen routes with what has been narrowed in them, and the new ones that have access rules.
func routes[R any](c *comparison, frozen, live []R, view func(*R) route) []R {
	if reflect.DeepEqual(frozen, live) {
		return live
	}
	served, matched := slices.Clone(frozen), map[int]bool{}
	for i, j := range counterparts(frozen, live, view) {
		r := view(&served[i])
		if j < 0 {
			c.lack(r.String())
			continue
		}
		matched[j] = true
		next := live[j]
		c.narrowRoute(r, view(&next))
		// The words that asked for it are no change.
		view(&next).Tags = r.Tags
		if !reflect.DeepEqual(served[i], next) {
			c.wait("%s is changed", r)
		}
	}
	for j := range live {
		switch r := view(&live[j]); {
		case matched[j]:
		case routing.Guards(*r.steps, c.middleware) && c.admitsNew(*r.rule):
			served, c.Narrowed = append(served, live[j]), true
		default:
			c.wait("%s is new", r)
		}
	}
	return served
}

func (c *comparison) narrowRoute(r, live route) {
	*r.steps = c.steps(*r.steps, *live.steps)
	r.Gateways, r.Listeners = c.names(r.Gateways, live.Gateways), c.names(r.Listeners, live.Listeners)
	if routing.Narrows(r.rule.ClientLimits(), live.rule.ClientLimits()) {
		*r.rule, c.Narrowed = *live.rule, true
	}
}

// middlewares returns the frozen middlewares with what has been narrowed in them. New ones are added, since a narrowed route may use them.
func middlewares[M any](c *comparison, frozen, live []M, view func(*M) (fleet string, _ *routing.Middleware)) []M {
	type key struct {
		fleet string
		name  routing.Name
	}
	liveByName := map[key]*routing.Middleware{}
	for i := range live {
		fleet, m := view(&live[i])
		liveByName[key{fleet, m.Name}] = cmp.Or(liveByName[key{fleet, m.Name}], m)
	}
	served, known := slices.Clone(frozen), map[key]bool{}
	for i := range served {
		fleet, m := view(&served[i])
		next := liveByName[key{fleet, m.Name}]
		known[key{fleet, m.Name}] = true
		if next == nil {
			c.lack("middleware " + m.Name.String())
			continue
		}
		m.Steps = c.steps(m.Steps, next.Steps)
		if !reflect.DeepEqual(m.Steps, next.Steps) {
			c.wait("middleware %s is changed", m.Name)
		}
	}
	for i := range live {
		if fleet, m := view(&live[i]); !known[key{fleet, m.Name}] {
			served = append(served, live[i])
		}
	}
	return served
}
