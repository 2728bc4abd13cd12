package watch

import (
	"slices"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/saved"
)

// lastResortOver is the condition of an unseen member whose time as a last resort is over.
var lastResortOver = catalog.Condition{
	Kind: catalog.ConditionExpired, Health: catalog.Critical, Reason: "it is no longer kept as a last resort",
}

// unseenMembers bounds the time for which the members that a source lists and cannot see are a last resort.
type unseenMembers struct {
	// deadlines has the time until which each is a last resort. It is zero once that has passed.
	deadlines map[catalog.ServiceName]map[memberKey]time.Time
	// inRotation counts the source's instances that are in rotation.
	inRotation int
	// blind says that more of them are a last resort than are in rotation.
	blind bool
}

// review starts the time of the members that a revision puts out of sight, and forgets those that
// are back or gone. The hold time is negative if there is no last resort.
func (u *unseenMembers) review(r revision, holdTime time.Duration, now time.Time) {
	u.inRotation += countInstances(r.after, inRotation) - countInstances(r.before, inRotation)
	earlier := u.deadlines[r.name]
	delete(u.deadlines, r.name)
	for member := range members(r.after) {
		if !isUnseen(member) {
			continue
		}
		deadline, known := earlier[keyOf(member)]
		if holdTime < 0 {
			deadline = time.Time{}
		} else if !known {
			deadline = now.Add(holdTime)
		}
		u.set(r.name, keyOf(member), deadline)
	}
}

func (u *unseenMembers) set(name catalog.ServiceName, key memberKey, deadline time.Time) {
	if u.deadlines[name] == nil {
		u.deadlines[name] = map[memberKey]time.Time{}
	}
	u.deadlines[name][key] = deadline
}

// apply returns a service, which may be nil, with the members whose time is over as plainly critical.
func (u *unseenMembers) apply(service *catalog.Service) *catalog.Service {
	if service == nil || len(u.deadlines[service.Name]) == 0 {
		return service
	}
	return new(edited(*service, func(member *catalog.Instance) {
		if isUnseen(member) && u.deadlines[service.Name][keyOf(member)].IsZero() {
			member.Conditions = slices.Clone(member.Conditions)
			for i := range member.Conditions {
				member.Conditions[i].Unseen = false
			}
			member.Conditions = append(member.Conditions, lastResortOver)
		}
	}))
}

// expire ends the time of the members that are due, and names the service of each.
func (u *unseenMembers) expire(due func(until time.Time) bool) (names []catalog.ServiceName) {
	for name, deadlines := range u.deadlines {
		for key, deadline := range deadlines {
			if !deadline.IsZero() && due(deadline) {
				deadlines[key] = time.Time{}
				names = append(names, name)
			}
		}
	}
	return names
}

// updateBlindness decides anew whether the source is blind, and reports whether that has changed.
func (u *unseenMembers) updateBlindness(reported serviceMap) (changed bool) {
	unseen := 0
	for name, deadlines := range u.deadlines {
		unseen += countInstances(reported[name], func(m *catalog.Instance) bool { return !deadlines[keyOf(m)].IsZero() })
	}
	was := u.blind
	u.blind = unseen > u.inRotation
	return u.blind != was
}

// addTo adds the members to a summary. They are reported as held only while the source is blind,
// since otherwise most of them are dead.
func (u *unseenMembers) addTo(summary *holdSummary) {
	cause := ""
	if u.blind {
		cause = causeBlind
	}
	for _, deadlines := range u.deadlines {
		for _, deadline := range deadlines {
			if !deadline.IsZero() {
				summary.add(1, catalog.ProblemInstancesUnseen, cause, deadline)
			}
		}
	}
}

func (u *unseenMembers) snapshot() (all []saved.Unseen) {
	for name, deadlines := range u.deadlines {
		for key, deadline := range deadlines {
			all = append(all, saved.Unseen{Service: name, Node: key.node, ID: key.id, Until: deadline})
		}
	}
	return all
}
