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

// encodable is one alternative of a route, to be encoded on its own. A fault then costs that route,
// where in the fleet's table or listener it would hold back every update.
type encodable struct {
	// Either the rule or the stream is set.
	rule   routetable.Rule
	stream listeners.TCPRoute
}

type validationKey struct{ route, match string }

// Cache remembers the routes of a fleet's last plan, so that the next tries only those that have
// changed. It has no bearing on the result. The zero value is ready for use.
type Cache struct {
	validated map[validationKey]*validated
	// plans counts them, to tell which trials are still in use.
	plans int
	hosts map[string]*routetable.HostCache
	// readings are by the text of a match.
	readings map[string]*readings
	costs    map[costKey]*knownCost
}

type validated struct {
	encodable
	plan int
}

func (c *Cache) begin() {
	if c.plans++; c.validated == nil {
		c.validated, c.hosts, c.readings = map[validationKey]*validated{}, map[string]*routetable.HostCache{}, map[string]*readings{}
		c.costs = map[costKey]*knownCost{}
	}
}

func (c *Cache) end(plan *Plan) {
	maps.DeleteFunc(c.hosts, func(name string, _ *routetable.HostCache) bool {
		return !slices.ContainsFunc(plan.Tables, func(table routetable.Table) bool { return table.Name == name })
	})
	maps.DeleteFunc(c.validated, func(_ validationKey, passed *validated) bool { return passed.plan != c.plans })
	maps.DeleteFunc(c.readings, func(_ string, known *readings) bool { return known.plan != c.plans })
	maps.DeleteFunc(c.costs, func(_ costKey, known *knownCost) bool { return known.plan != c.plans })
}

// HostCache is the memory of one of the last plan's tables.
func (c *Cache) HostCache(table string) *routetable.HostCache {
	c.hosts[table] = cmp.Or(c.hosts[table], &routetable.HostCache{})
	return c.hosts[table]
}

// validate puts the last plan's outcomes in the place of equal ones, which later comparisons then need not read.
func (c *Cache) validate(m rankedMatch, next *encodable) error {
	key := validationKey{next.rule.Name + next.stream.Name, m.rank.text}
	if last := c.validated[key]; last != nil && last.equal(next) {
		last.plan, next.rule.Outcomes = c.plans, last.rule.Outcomes
		return nil
	}
	if err := next.encode(); err != nil {
		return fmt.Errorf("it does not give valid configuration: %.300w", err)
	}
	c.validated[key] = &validated{*next, c.plans}
	return nil
}

func (v encodable) equal(other *encodable) bool {
	return v.rule.Equal(&other.rule) && (v.stream.Name+other.stream.Name == "" || translate.DeepEqual(v.stream, other.stream))
}

func (v encodable) encode() (err error) {
	// Translation takes the model's validation on trust, and panics where that has missed something.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	check := func(_ *resource.Resource, fault error) { err = errors.Join(err, fault) }
	to := v.rule.To
	if len(v.rule.Outcomes) > 0 {
		check(routetable.Table{Name: "table", Rules: []routetable.Rule{v.rule}}.Encode())
	} else {
		to = v.stream.To
		check(listeners.Spec{Listener: fleet.Listener{Name: "listener"}, TCPRoutes: []listeners.TCPRoute{v.stream}}.Encode())
	}
	for _, weighted := range to {
		check(weighted.Cluster.Encode())
	}
	for _, call := range v.rule.Calls {
		check(call.Cluster.Encode())
	}
	return err
}

// validatedOrRefused builds a route that encodes: the one that was asked for, or else one that refuses its
// traffic. It fails if not even that does, as the fault is then in what the route matches.
func (p *planner) validatedOrRefused(m rankedMatch, r *resolvedRoute, build func() encodable) (encodable, bool) {
	asked := build()
	err := p.cache.validate(m, &asked)
	if err == nil {
		return asked, true
	}
	const fix = "change its tags, and report this as a bug in Muster"
	r.refuse(err)
	if refusing := build(); p.cache.validate(m, &refusing) == nil {
		p.refuse(r, err, fix)
		return refusing, true
	}
	p.routeError(r, err, fix+"; until then it is not served")
	return encodable{}, false
}
