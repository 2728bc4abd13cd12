package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// trial is one alternative of a route, to be encoded on its own. A fault then costs that route,
// where in the fleet's table or listener it would hold back every update.
type trial struct {
	// Either the rule or the stream is set.
	rule   routetable.Rule
	stream listeners.TCPRoute
}

type trialKey struct{ route, match string }

// Cache remembers the routes of a fleet's last plan, so that the next tries only those that have
// changed. It has no bearing on the result. The zero value is ready for use.
type Cache struct {
	passed map[trialKey]*passedTrial
	// plans counts them, to tell which trials are still in use.
	plans int
	hosts map[string]*routetable.HostCache
	// readings are by the text of a match.
	readings map[string]*readings
	costs    map[costKey]*knownCost
}

type passedTrial struct {
	trial
	plan int
}

func (t *Cache) begin() {
	if t.plans++; t.passed == nil {
		t.passed, t.hosts, t.readings = map[trialKey]*passedTrial{}, map[string]*routetable.HostCache{}, map[string]*readings{}
		t.costs = map[costKey]*knownCost{}
	}
}

func (t *Cache) end(plan *Plan) {
	maps.DeleteFunc(t.hosts, func(name string, _ *routetable.HostCache) bool {
		return !slices.ContainsFunc(plan.Tables, func(table routetable.Table) bool { return table.Name == name })
	})
	maps.DeleteFunc(t.passed, func(_ trialKey, passed *passedTrial) bool { return passed.plan != t.plans })
	maps.DeleteFunc(t.readings, func(_ string, known *readings) bool { return known.plan != t.plans })
	maps.DeleteFunc(t.costs, func(_ costKey, known *knownCost) bool { return known.plan != t.plans })
}

// HostsOf is the memory of one of the last plan's tables.
func (t *Cache) HostsOf(table string) *routetable.HostCache {
	t.hosts[table] = cmp.Or(t.hosts[table], &routetable.HostCache{})
	return t.hosts[table]
}

// run puts the last plan's outcomes in the place of equal ones, which later comparisons then need not read.
func (t *Cache) run(e rankedMatch, next *trial) error {
	key := trialKey{next.rule.Name + next.stream.Name, e.rank.text}
	if last := t.passed[key]; last != nil && last.equal(next) {
		last.plan, next.rule.Outcomes = t.plans, last.rule.Outcomes
		return nil
	}
	if err := next.encode(); err != nil {
		return fmt.Errorf("it does not give valid configuration: %.300w", err)
	}
	t.passed[key] = &passedTrial{*next, t.plans}
	return nil
}

func (t trial) equal(other *trial) bool {
	return t.rule.Equal(&other.rule) && (t.stream.Name+other.stream.Name == "" || translate.DeepEqual(t.stream, other.stream))
}

func (t trial) encode() (err error) {
	// Translation takes the model's validation on trust, and panics where that has missed something.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	check := func(_ *resource.Resource, fault error) { err = errors.Join(err, fault) }
	to := t.rule.To
	if len(t.rule.Outcomes) > 0 {
		check(routetable.Table{Name: "table", Rules: []routetable.Rule{t.rule}}.Encode())
	} else {
		to = t.stream.To
		check(listeners.Spec{Listener: fleet.Listener{Name: "listener"}, TCPRoutes: []listeners.TCPRoute{t.stream}}.Encode())
	}
	for _, share := range to {
		check(share.Cluster.Encode())
	}
	for _, call := range t.rule.Calls {
		check(call.Cluster.Encode())
	}
	return err
}

// tried builds a route that encodes: the one that was asked for, or else one that refuses its
// traffic. It fails if not even that does, as the fault is then in what the route matches.
func (p *planner) tried(e rankedMatch, c *resolvedRoute, build func() trial) (trial, bool) {
	asked := build()
	err := p.trials.run(e, &asked)
	if err == nil {
		return asked, true
	}
	const fix = "change its tags, and report this as a bug in Muster"
	c.refuse(err)
	if refusing := build(); p.trials.run(e, &refusing) == nil {
		p.refuse(c, err, fix)
		return refusing, true
	}
	p.routeError(c, err, fix+"; until then it is not served")
	return trial{}, false
}
