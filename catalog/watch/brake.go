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
	// sizeableInstances and sizeableServices are the least size of a source that the brake acts on.
	// A smaller one loses most of itself in ordinary use.
	sizeableInstances = 10
	sizeableServices  = 3
)

// nodeLeft is the condition of a member whose node has left, during its lossWindow.
var nodeLeft = catalog.Condition{Health: catalog.Critical, Reason: "its node has left the catalog", Unseen: true}

type serviceMap = map[catalog.ServiceName]*catalog.Service

// revision is what one update does to one service. Either side may be nil.
type revision struct {
	name          catalog.ServiceName
	before, after *catalog.Service
}

// missing returns the registered part of the service that the revision takes away.
func (r revision) missing() catalog.Service {
	present := keysOf(r.after)
	service := without(*r.before, func(m *catalog.Instance) bool { return m.Unregistered || present[keyOf(m)] })
	service.Problems = nil
	return service
}

// loss counts the instances in rotation that the revision takes away, less those that it adds.
func (r revision) loss() int {
	had, has := keysOf(r.before), keysOf(r.after)
	return countInstances(r.before, func(m *catalog.Instance) bool { return inRotation(m) && !has[keyOf(m)] }) -
		countInstances(r.after, func(m *catalog.Instance) bool { return !had[keyOf(m)] })
}

// lossTally adds up a loss over the services of a source.
type lossTally struct {
	registered, inRotation, lost int
	// services counts those with an instance in rotation, and halved those that lose more than half of them.
	services, halved int
}

// add counts one service, given as it was before it lost so many instances.
func (t *lossTally) add(service *catalog.Service, lost int) {
	had := countInstances(service, inRotation)
	t.registered += countInstances(service, func(m *catalog.Instance) bool { return !m.Unregistered })
	t.inRotation += had
	t.lost += lost
	t.services += min(had, 1)
	if had > 0 && 2*lost > had {
		t.halved++
	}
}

// isMassive reports whether most services lose most of their instances. One service's scale-down is
// never that, however large, and nor is a replacement.
func (t *lossTally) isMassive() bool {
	return t.registered >= sizeableInstances && t.services >= sizeableServices && 2*t.lost > t.inRotation && 2*t.halved > t.services
}

// massLoss describes the loss in one update's revisions if that is massive, and otherwise returns "".
func massLoss(revisions []revision, before serviceMap) string {
	// This spares an ordinary update the look at every service.
	if !slices.ContainsFunc(revisions, func(r revision) bool {
		return 2*countInstances(r.after, inRotation) < countInstances(r.before, inRotation)
	}) {
		return ""
	}
	var total lossTally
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

// brake holds back the removals that a source may have reported by mistake.
type brake struct {
	// holdTime is negative if the brake is off.
	holdTime time.Duration
	holds    map[catalog.ServiceName][]saved.Hold
}

// review updates a service's holds for one revision. It holds all that the revision takes away if there is
// a cause, and otherwise only what went with its node, for the lossWindow. It drops what the revision brings back.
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

// reviewWindow extends to the whole hold time the holds on what has left with its nodes, if that has
// come to be a massive loss. It returns the services whose holds it changed.
func (b *brake) reviewWindow(reported serviceMap, now time.Time) (changed []catalog.ServiceName) {
	var total lossTally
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
			if holds[i].IsProvisional() {
				holds[i].Cause, holds[i].Until = "most of its instances vanished with their nodes", now.Add(b.holdTime)
				changed = append(changed, name)
			}
		}
	}
	return changed
}

// dropHolds removes those of a service's holds that match, and reports whether there were any.
func (b *brake) dropHolds(name catalog.ServiceName, matches func(saved.Hold) bool) bool {
	had, kept := len(b.holds[name]), slices.DeleteFunc(b.holds[name], matches)
	b.holds[name] = kept
	if len(kept) == 0 {
		delete(b.holds, name)
	}
	return len(kept) < had
}

// dropMembers removes the members that match from a service's holds, and the holds that this leaves empty.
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
		if hold.IsProvisional() {
			mark = nodeLeft
		}
		return edited(hold.Service, func(m *catalog.Instance) {
			if !slices.Contains(m.Conditions, mark) {
				m.Conditions = append(slices.Clip(m.Conditions), mark)
			}
		})
	})
}

// joined returns a reported service, which may be nil, with a part of each hold added. It has the
// reported service's own tags, or else those of the newest hold.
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

// endHolds ends the holds that are due, and returns the names of their services.
func (b *brake) endHolds(due func(until time.Time) bool) (names []catalog.ServiceName) {
	for name := range b.holds {
		ended := b.dropHolds(name, func(hold saved.Hold) bool { return due(hold.Until) })
		if ended {
			names = append(names, name)
		}
	}
	return names
}

// addTo adds the held instances and proxies to a summary. A service that has none counts as one.
func (b *brake) addTo(summary *holdSummary) {
	for _, holds := range b.holds {
		for _, hold := range holds {
			summary.add(max(count(&hold.Service), 1), catalog.ProblemRemovalsHeld, hold.Cause, hold.Until)
		}
	}
}
