package gateway

import (
	"cmp"
	"errors"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/translate"
)

// Rollbacks are the parts of one fleet's plan that are held back.
type Rollbacks map[PartKey]Rollback

// Rollback keeps one form of a part out of a plan, and is void once the part has another. The zero
// value holds nothing.
type Rollback struct {
	level level
	// accepted is nil for a part that proxies have never accepted.
	rejected, accepted *form
	// dryRun says that the part is only suspected, and that traffic must not notice the hold.
	dryRun bool
}

// level is how far a hold goes. The next is for when proxies reject what this one gives too.
type level uint8

const (
	notHeld level = iota
	// backedOut serves the accepted form, if that admits no more than the wanted one. Else it is as closed.
	backedOut
	// closed makes a route with access rules refuse its traffic, and leaves any other part out.
	closed
	// fenced is for a route that is rejected even so, for its match. Its requests would fall through
	// to other routes, so those that lead to the same instances refuse theirs.
	fenced
)

// IsZero reports whether nothing is held.
func (h Rollback) IsZero() bool { return h.level == notHeld }

// InDryRun returns the hold as one that is only tried out, or as one that takes effect.
func (h Rollback) InDryRun(dryRun bool) Rollback {
	h.dryRun = dryRun
	return h
}

var errHeld = errors.New("proxies reject its access rules")

// CanRollBack reports whether a further hold could change what is served of a part. A patch of a
// listener or a cluster has no closed form, so one that may be an access rule has to stay.
func (p Part) CanRollBack() bool {
	patch := p.wanted.patch
	return p.Rollback.level < fenced && (p.Key.kind != patchPart || patch.Kind == fleet.RoutePatch || !mayRestrict(patch))
}

// RollBack returns the next hold on one of the plan's parts, given those that proxies last accepted.
func (p Plan) RollBack(part Part, accepted []Part) Rollback {
	if hold := part.Rollback; !hold.IsZero() {
		hold.level++
		return hold
	}
	i := slices.IndexFunc(accepted, func(old Part) bool { return old.Key == part.Key })
	if route := part.wanted.route; i < 0 && route != nil {
		// The route may have been renamed, or have moved from another service.
		i = slices.IndexFunc(accepted, func(old Part) bool {
			return old.Key.kind == part.Key.kind && old.served != nil && translate.DeepEqual(old.served.route.rule, route.rule) &&
				!slices.ContainsFunc(p.Parts, func(now Part) bool { return now.Key == old.Key })
		})
	}
	hold := Rollback{level: backedOut, rejected: part.wanted}
	if i >= 0 {
		hold.accepted = accepted[i].served
	}
	return hold
}

// newPart gives a part its ordinal, and the hold that is on it.
func (p *planner) newPart(key PartKey, wanted *form) Part {
	ordinal := p.ordinals[key]
	p.ordinals[key]++
	key.ordinal = ordinal
	part := Part{Key: key, wanted: wanted, served: wanted}
	if hold := p.rollbacks[key]; wanted.same(hold.rejected) {
		part.Rollback, part.served = hold, nil
	}
	return part
}

// earlier is the form that a part may go back to, if any.
func (p Part) earlier() *form {
	if p.Rollback.level != backedOut {
		return nil
	}
	return p.Rollback.accepted
}

// holdSettings replaces the planner's fleet with one that has the served settings and patches.
func (p *planner) holdSettings() {
	wanted := p.fleet
	p.fleet = new(*wanted)
	setting := func(kind partKind, wanted form) form {
		if wanted == (form{}) {
			return wanted
		}
		part := p.newPart(PartKey{kind: kind}, &wanted)
		part.served = cmp.Or(part.served, part.earlier())
		p.plan.Parts = append(p.plan.Parts, part)
		return *cmp.Or(part.served, &form{})
	}
	p.fleet.AccessLog = setting(accessLogPart, form{accessLog: wanted.AccessLog}).accessLog
	p.fleet.Tracing = setting(tracingPart, form{tracing: wanted.Tracing}).tracing

	p.fleet.Patches = nil
	for _, patch := range wanted.Patches {
		part := p.newPart(PartKey{kind: patchPart, patches: patch.Kind, name: patch.Name}, &form{patch: patch})
		if earlier := part.earlier(); earlier != nil && sameRestrictions(earlier.patch, patch) {
			part.served = earlier
		}
		if patch.Kind == fleet.RoutePatch && mayRestrict(patch) {
			p.patchGuards[patch.Name] = p.patchGuards[patch.Name] || part.served == nil
		}
		if part.served != nil {
			p.fleet.Patches = append(p.fleet.Patches, part.served.patch)
		}
		p.plan.Parts = append(p.plan.Parts, part)
	}
}

// dropUnusedPatches is so that a patch does not count as accepted before it has been sent.
func (p *planner) dropUnusedPatches() {
	p.plan.Parts = slices.DeleteFunc(p.plan.Parts, func(part Part) bool {
		return part.Key.kind == patchPart && part.Rollback.IsZero() && !p.patched[part.served.patch]
	})
}

// servedClaims returns the claims of exposures as the holds leave them.
func (p *planner) servedClaims(exposures []*Exposure) (served []*resolvedRoute) {
	var fences []*resolvedRoute
	for _, e := range exposures {
		for _, c := range p.claimsOf(e) {
			key := PartKey{kind: httpRoutePart, owner: e.Service, ingress: e.isIngress, name: c.Name}
			if c.isTCP {
				key.kind = tcpRoutePart
			}
			part := p.newPart(key, &form{route: c})
			if !part.Rollback.IsZero() {
				part.served = p.heldRoute(part)
			}
			if p.plan.Parts = append(p.plan.Parts, part); part.served != nil {
				served = append(served, part.served.route)
				continue
			}
			if p.isGuarded(c) {
				fences = append(fences, c)
			}
			if part.Rollback.dryRun && c.Port != 0 {
				served = append(served, c.portOnly())
			}
		}
	}
	for i, c := range served {
		lacksPatch := len(p.rollbacks) > 0 && !c.isTCP && p.patchGuards[c.owner.routeName(c.Name)]
		if lacksPatch || slices.ContainsFunc(fences, func(absent *resolvedRoute) bool { return p.bypasses(c, absent) }) {
			served[i] = c.refusing()
		} else {
			served[i] = p.closeAroundOverBudget(c)
		}
	}
	return served
}

func (p *planner) heldRoute(part Part) *form {
	wanted := part.wanted.route
	if earlier := part.earlier(); earlier != nil && p.mayGoBack(earlier.route, wanted) {
		route := *earlier.route
		route.owner, route.Name = wanted.owner, wanted.Name
		return &form{route: &route}
	}
	if part.Rollback.level <= closed && p.isGuarded(wanted) {
		return &form{route: wanted.refusing()}
	}
	return nil
}

func (c *resolvedRoute) refusing() *resolvedRoute {
	refusing := *c
	refusing.refuse(errHeld)
	return &refusing
}
