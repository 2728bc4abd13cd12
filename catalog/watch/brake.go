package watch

import (
	"fmt"
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/assemble"
	"github.com/muster/muster/catalog/internal/saved"
)

const (
	defaultHoldTime = 15 * time.Minute
	// lossWindow is how long the instances of a node that has left count towards a mass loss.
	lossWindow = 5 * time.Second
	// A smaller source loses most of itself in ordinary use.
	sizeableInstances = 10
	sizeableServices  = 3
)

// nodeLeft marks a member during its lossWindow.
var nodeLeft = catalog.Condition{Health: catalog.Critical, Reason: "its node has left the catalog", Unseen: true}

type serviceMap = map[catalog.ServiceName]*catalog.Service

// revision is what one update does to one service. Either side may be nil.
type revision struct {
	name          catalog.ServiceName
	before, after *catalog.Service
}

// missing is the registered part of the service that the revision takes away.
func (r revision) missing() catalog.Service {
	present := keysOf(r.after)
	service := without(*r.before, func(m *catalog.Instance) bool { return m.Unregistered || present[keyOf(m)] })
	service.Problems = nil
	return service
}

// loss is how many instances in rotation the revision takes away, less those that it adds.
func (r revision) loss() int {
	had, has := keysOf(r.before), keysOf(r.after)
	return countInstances(r.before, func(m *catalog.Instance) bool { return inRotation(m) && !has[keyOf(m)] }) -
		countInstances(r.after, func(m *catalog.Instance) bool { return !had[keyOf(m)] })
}

// extent adds up a loss over the services of a source.
type extent struct {
	registered, inRotation, lost int
	services, stricken           int
}

// add takes a service as it was before the loss.
func (e *extent) add(service *catalog.Service, lost int) {
	had := countInstances(service, inRotation)
	e.registered, e.inRotation, e.lost = e.registered+countInstances(service, func(m *catalog.Instance) bool { return !m.Unregistered }), e.inRotation+had, e.lost+lost
	if e.services += min(had, 1); had > 0 && 2*lost > had {
		e.stricken++
	}
}

// isMassive reports whether most services lose most of their instances. One service's scale-down is
// never that, however large, and nor is a replacement.
func (e *extent) isMassive() bool {
	return e.registered >= sizeableInstances && e.services >= sizeableServices && 2*e.lost > e.inRotation && 2*e.stricken > e.services
}

// massLoss describes revisions that are a massive loss by themselves, and is otherwise empty.
func massLoss(revisions []revision, before serviceMap) string {
	// This spares an ordinary update the look at every service.
	if !slices.ContainsFunc(revisions, func(r revision) bool {
		return 2*countInstances(r.after, inRotation) < countInstances(r.before, inRotation)
	}) {
		return ""
	}
	var total extent
	revised := make(nameSet, len(revisions))
	for _, r := range revisions {
		revised[r.name] = true
		total.add(r.before, r.loss())
	}
	for name, service := range before {
		if !revised[name] {
			total.add(service, 0)
		}
	}
	if !total.isMassive() {
		return ""
	}
	return fmt.Sprintf("%d of its %d instances vanished in one step", total.lost, total.inRotation)
}

// brake keeps what a source may have dropped by mistake.
type brake struct {
	// holdTime is negative if the brake is off.
	holdTime time.Duration
	holds    map[catalog.ServiceName][]saved.Hold
}

// review lets go of what a revision brings back, and holds what it takes away: all of it if there is
// a cause, and else what went with its node, for the lossWindow.
func (b *brake) review(r revision, cause string, lostNodes map[string]bool, now time.Time) {
	if b.holdTime >= 0 && r.before != nil && (cause != "" || len(lostNodes) > 0) {
		whole := without(*b.complete(r.name, r.before), isUnregistered)
		hold := saved.Hold{
			Service: r.missing(), Until: now.Add(b.holdTime), Cause: cause,
			Instances: len(whole.Instances), Proxies: len(whole.Proxies),
		}
		if cause == "" {
			hold.Service = without(hold.Service, func(m *catalog.Instance) bool { return !lostNodes[m.Node.Name] || !inRotation(m) })
			hold.Until = now.Add(min(lossWindow, b.holdTime))
		}
		// A service with no instances can still have routes.
		if count(&hold.Service) > 0 || cause != "" && r.after == nil {
			b.holds[r.name] = append(b.holds[r.name], hold)
		}
	}
	if r.after == nil || len(b.holds[r.name]) == 0 {
		return
	}
	registered := without(*r.after, isUnregistered)
	b.dropHolds(r.name, func(hold saved.Hold) bool {
		return len(registered.Instances) >= hold.Instances && len(registered.Proxies) >= hold.Proxies
	})
	present := keysOf(r.after)
	b.dropMembers(r.name, func(m *catalog.Instance) bool { return present[keyOf(m)] })
}

// reviewWindow holds for the whole hold time what has left with its nodes, if that has come to be a
// massive loss. It returns the services whose holds that changes.
func (b *brake) reviewWindow(reported serviceMap, now time.Time) (changed []catalog.ServiceName) {
	var total extent
	for name, service := range reported {
		if len(b.holds[name]) == 0 {
			total.add(service, 0)
		}
	}
	for name, holds := range b.holds {
		whole := joined(reported[name], holds, func(hold saved.Hold) catalog.Service { return hold.Service })
		total.add(whole, countInstances(whole, inRotation)-countInstances(reported[name], inRotation))
	}
	if !total.isMassive() {
		return nil
	}
	for name, holds := range b.holds {
		for i := range holds {
			if holds[i].Cause == "" {
				holds[i].Cause, holds[i].Until, changed = "most of its instances vanished with their nodes", now.Add(b.holdTime), append(changed, name)
			}
		}
	}
	return changed
}

// dropHolds reports whether the service had a hold that matches.
func (b *brake) dropHolds(name catalog.ServiceName, matches func(saved.Hold) bool) bool {
	had, kept := len(b.holds[name]), slices.DeleteFunc(b.holds[name], matches)
	if b.holds[name] = kept; len(kept) == 0 {
		delete(b.holds, name)
	}
	return len(kept) < had
}

func (b *brake) dropMembers(name catalog.ServiceName, matches func(*catalog.Instance) bool) {
	for i := range b.holds[name] {
		hold := &b.holds[name][i]
		hold.Service = without(hold.Service, matches)
	}
	b.dropHolds(name, func(hold saved.Hold) bool { return count(&hold.Service) == 0 })
}

// complete adds what is held to a service as it was reported, which may be nil.
func (b *brake) complete(name catalog.ServiceName, reported *catalog.Service) *catalog.Service {
	return joined(reported, b.holds[name], func(hold saved.Hold) catalog.Service {
		mark := assemble.Held
		if hold.Cause == "" {
			mark = nodeLeft
		}
		return edited(hold.Service, func(m *catalog.Instance) {
			if !slices.Contains(m.Conditions, mark) {
				m.Conditions = append(slices.Clip(m.Conditions), mark)
			}
		})
	})
}

// joined has the reported service's own tags or, if that is nil, the newest hold's.
func joined(reported *catalog.Service, holds []saved.Hold, part func(saved.Hold) catalog.Service) *catalog.Service {
	for _, hold := range slices.Backward(holds) {
		held := part(hold)
		if reported != nil {
			whole := *reported
			whole.Instances, whole.Proxies = slices.Concat(whole.Instances, held.Instances), slices.Concat(whole.Proxies, held.Proxies)
			held = whole
		}
		reported = &held
	}
	return reported
}

// lift ends the holds that are due, and names their services.
func (b *brake) lift(due func(until time.Time) bool) (names []catalog.ServiceName) {
	for name := range b.holds {
		if b.dropHolds(name, func(hold saved.Hold) bool { return due(hold.Until) }) {
			names = append(names, name)
		}
	}
	return names
}

// addTo counts instances and their proxies, and at least one for a service.
func (b *brake) addTo(summary *holdSummary) {
	for _, holds := range b.holds {
		for _, hold := range holds {
			summary.add(max(count(&hold.Service), 1), catalog.ProblemRemovalsHeld, hold.Cause, hold.Until)
		}
	}
}
