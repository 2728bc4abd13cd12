package gateway

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// encodable is one match of a route, in a form that can be encoded on its own. A fault found then costs only that route, where in
// the fleet's table or listener it would block every update.
type encodable struct {
	// Either the rule or the TCP route is set.
	rule routetable.Rule
	tcp  listeners.TCPRoute
}

// validationKey identifies one match of a route, by the route's name and the text of the match.
type validationKey struct{ route, match string }

// Cache keeps the slow results of a fleet's last plan, so that the next one works only on the routes that have changed.
// The plan is the same without it. The zero value is ready for use.
type Cache struct {
	validated planCache[validationKey, encodable]
	// readings are by the text of a match.
	readings planCache[string, readings]
	costs    planCache[costKey, routeCost]
	hosts    map[string]*routetable.HostCache
}

// planCache is a map whose entries last for as long as each plan uses them.
type planCache[K comparable, V any] map[K]*cached[V]

// cached is one entry of a [planCache].
type cached[V any] struct {
	value V
	used  bool
}

// entry returns the value of a key, to read or to replace, and keeps it for the next plan. A new one is zero.
func (c *planCache[K, V]) entry(key K) (value *V, isNew bool) {
	if *c == nil {
		*c = planCache[K, V]{}
	}
	e := (*c)[key]
	if e == nil {
		e, isNew = &cached[V]{}, true
		(*c)[key] = e
	}
	e.used = true
	return &e.value, isNew
}

// sweep drops the entries that have not been used since the last sweep.
func (c planCache[K, V]) sweep() {
	for key, e := range c {
		if !e.used {
			delete(c, key)
		}
		e.used = false
	}
}

// sweep drops what a finished plan has not used.
func (c *Cache) sweep(plan *Plan) {
	c.validated.sweep()
	c.readings.sweep()
	c.costs.sweep()
	hosts := make(map[string]*routetable.HostCache, len(plan.Tables))
	for _, table := range plan.Tables {
		hosts[table.Name] = c.HostCache(table.Name)
	}
	c.hosts = hosts
}

// HostCache returns the cache of virtual hosts for one of the last plan's tables.
func (c *Cache) HostCache(table string) *routetable.HostCache {
	return cmp.Or(c.hosts[table], &routetable.HostCache{})
}

// validate encodes one match of a route to see whether that fails, unless it has passed before. match is its text.
func (c *Cache) validate(match string, next *encodable) error {
	last, isNew := c.validated.entry(validationKey{next.rule.Name + next.tcp.Name, match})
	if !isNew && last.rule.Equal(&next.rule) && (last.tcp.Name+next.tcp.Name == "" || translate.DeepEqual(last.tcp, next.tcp)) {
		// Later comparisons need not read outcomes that are the very same.
		next.rule.Outcomes = last.rule.Outcomes
		return nil
	}
	if err := next.encode(); err != nil {
		return fmt.Errorf("it does not give valid configuration: %.300w", err)
	}
	*last = *next
	return nil
}

// encode builds the route and its clusters, only to return their faults.
func (v encodable) encode() (err error) {
	// Translation takes the model's validation on trust, and panics where that has missed something.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	check := func(_ *resource.Resource, fault error) { err = errors.Join(err, fault) }
	if len(v.rule.Outcomes) > 0 {
		check(routetable.Table{Name: "table", Rules: []routetable.Rule{v.rule}}.Encode())
	} else {
		check(listeners.Spec{Listener: fleet.Listener{Name: "listener"}, TCPRoutes: []listeners.TCPRoute{v.tcp}}.Encode())
	}
	for _, weighted := range slices.Concat(v.rule.To, v.tcp.To) {
		check(weighted.Cluster.Encode())
	}
	for _, call := range v.rule.Calls {
		check(call.Cluster.Encode())
	}
	return err
}

// validatedOrRefused returns a route that encodes: the one that was asked for, or else one that refuses its traffic. It fails if
// not even that does, as the fault is then in what the route matches.
func (p *planner) validatedOrRefused(m rankedMatch, r *resolvedRoute, build func() encodable) (encodable, bool) {
	asked := build()
	err := p.cache.validate(m.rank.text, &asked)
	if err == nil {
		return asked, true
	}
	const fix = "change its tags, and report this as a bug in Muster"
	r.refuse(err)
	refusing := build()
	if p.cache.validate(m.rank.text, &refusing) == nil {
		p.refuse(r, err, fix)
		return refusing, true
	}
	p.routeError(r, err, fix+"; until then it is not served")
	return encodable{}, false
}
