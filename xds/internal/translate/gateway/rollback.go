package gateway

import (
	"cmp"
	"errors"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/translate"
)

// Rollbacks are the parts of one fleet's plan that are rolled back.
type Rollbacks map[PartKey]Rollback

// Rollback keeps one form of a part out of a plan, and is void once the part has another. The zero value keeps nothing out.
type Rollback struct {
	level level
	// rejected is the form that proxies reject, and accepted the one before it, or nil if they never accepted one.
	rejected, accepted *content
	// dryRun says that the part is only suspected, and that traffic must not notice the rollback.
	dryRun bool
}

// level is how far a rollback goes. Each is for when proxies reject the result of the one before it too.
type level uint8

const (
	notRolledBack level = iota
	// reverted serves the accepted form, if that admits no more than the wanted one. Otherwise it does as refused does.
	reverted
	// refused makes a route with access rules refuse its traffic, and leaves any other part out.
	refused
	// removed is for a route that is rejected even so, for its match. Its requests would fall through
	// to other routes, so those that lead to the same instances refuse theirs.
	removed
)

// IsZero reports whether nothing is rolled back.
func (r Rollback) IsZero() bool { return r.level == notRolledBack }

// InDryRun returns the rollback as one that is only tried out, or as one that takes effect.
func (r Rollback) InDryRun(dryRun bool) Rollback {
	r.dryRun = dryRun
	return r
}

var errRejected = errors.New("proxies reject its access rules")

// CanRollBack reports whether a further rollback could change what is served of a part. A patch of a listener or a cluster has no
// form that refuses traffic, so one that may be an access rule has to stay.
func (p Part) CanRollBack() bool {
	patch := p.wanted.patch
	return p.Rollback.level < removed && (p.Key.kind != patchPart || patch.Kind == fleet.RoutePatch || !mayRestrict(patch))
}

// RollBack returns the next rollback of one of the plan's parts, given those that proxies last accepted.
func (p Plan) RollBack(part Part, accepted []Part) Rollback {
	if rollback := part.Rollback; !rollback.IsZero() {
		rollback.level++
		return rollback
	}
	i := slices.IndexFunc(accepted, func(old Part) bool { return old.Key == part.Key })
	if route := part.wanted.route; i < 0 && route != nil {
		// The route may have been renamed, or have moved from another service.
		i = slices.IndexFunc(accepted, func(old Part) bool {
			return old.Key.kind == part.Key.kind && old.served != nil && translate.DeepEqual(old.served.route.rule, route.rule) &&
				!slices.ContainsFunc(p.Parts, func(now Part) bool { return now.Key == old.Key })
		})
	}
	rollback := Rollback{level: reverted, rejected: part.wanted}
	if i >= 0 {
		rollback.accepted = accepted[i].served
	}
	return rollback
}

// newPart returns a part with its ordinal and its rollback. If it has one, the caller decides what is served.
func (p *planner) newPart(key PartKey, wanted *content) Part {
	ordinal := p.ordinals[key]
	p.ordinals[key]++
	key.ordinal = ordinal
	part := Part{Key: key, wanted: wanted, served: wanted}
	if rollback := p.rollbacks[key]; wanted.same(rollback.rejected) {
		part.Rollback, part.served = rollback, nil
	}
	return part
}

// earlier returns the form that a part may go back to, if any.
func (p Part) earlier() *content {
	if p.Rollback.level != reverted {
		return nil
	}
	return p.Rollback.accepted
}

// rollBackSettings applies the rollbacks to the fleet's settings and patches, in a copy of the fleet, and indexes the patches.
func (p *planner) rollBackSettings() {
	wanted := p.fleet
	p.fleet = new(*wanted)
	setting := func(kind partKind, wanted content) content {
		if wanted == (content{}) {
			return wanted
		}
		part := p.newPart(PartKey{kind: kind}, &wanted)
		part.served = cmp.Or(part.served, part.earlier())
		p.plan.Parts = append(p.plan.Parts, part)
		return *cmp.Or(part.served, &content{})
	}
	p.fleet.AccessLog = setting(accessLogPart, content{accessLog: wanted.AccessLog}).accessLog
	p.fleet.Tracing = setting(tracingPart, content{tracing: wanted.Tracing}).tracing

	p.fleet.Patches = nil
	for _, patch := range wanted.Patches {
		part := p.newPart(PartKey{kind: patchPart, patches: patch.Kind, name: patch.Name}, &content{patch: patch})
		if earlier := part.earlier(); earlier != nil && sameRestrictions(earlier.patch, patch) {
			part.served = earlier
		}
		if patch.Kind == fleet.RoutePatch && mayRestrict(patch) {
			p.patchGuards[patch.Name] = p.patchGuards[patch.Name] || part.served == nil
		}
		if part.served != nil {
			target := patchTarget{patch.Kind, patch.Name}
			p.patches[target] = append(p.patches[target], part.served.patch)
			p.fleet.Patches = append(p.fleet.Patches, part.served.patch)
		}
		p.plan.Parts = append(p.plan.Parts, part)
	}
}

// servedRoutes returns the resolved routes of the exposures as the rollbacks leave them, and enters each as a part.
func (p *planner) servedRoutes(exposures []*Exposure) (served []*resolvedRoute) {
	var removedGuards []*resolvedRoute
	for _, e := range exposures {
		for _, r := range p.routesOf(e) {
			key := PartKey{kind: httpRoutePart, owner: e.Service, ingress: e.isIngress, name: r.Name}
			if r.isTCP {
				key.kind = tcpRoutePart
			}
			part := p.newPart(key, &content{route: r})
			if !part.Rollback.IsZero() {
				part.served = p.rolledBackRoute(part)
			}
			p.plan.Parts = append(p.plan.Parts, part)
			if part.served != nil {
				served = append(served, part.served.route)
				continue
			}
			if p.isGuarded(r) {
				removedGuards = append(removedGuards, r)
			}
			if part.Rollback.dryRun && r.Port != 0 {
				// A copy that matches nothing keeps its listener open.
				opener := *r
				opener.rule = nil
				served = append(served, &opener)
			}
		}
	}
	for i, r := range served {
		lacksPatch := len(p.rollbacks) > 0 && !r.isTCP && p.patchGuards[r.fullName()]
		if lacksPatch || slices.ContainsFunc(removedGuards, func(absent *resolvedRoute) bool { return p.bypasses(r, absent) }) {
			served[i] = r.refusing()
		} else {
			served[i] = p.refuseAroundOverBudget(r)
		}
	}
	return served
}

// rolledBackRoute returns what is served in place of a rejected route, or nil for nothing.
func (p *planner) rolledBackRoute(part Part) *content {
	wanted := part.wanted.route
	if earlier := part.earlier(); earlier != nil && p.mayRevert(earlier.route, wanted) {
		route := *earlier.route
		route.owner, route.Name = wanted.owner, wanted.Name
		return &content{route: &route}
	}
	if part.Rollback.level <= refused && p.isGuarded(wanted) {
		return &content{route: wanted.refusing()}
	}
	return nil
}

// refusing returns a copy of the route that refuses all traffic.
func (r *resolvedRoute) refusing() *resolvedRoute {
	refusing := *r
	refusing.refuse(errRejected)
	return &refusing
}
