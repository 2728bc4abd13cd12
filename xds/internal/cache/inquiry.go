package cache

import (
	"maps"
	"slices"

	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// inquiry finds the parts of a fleet's plan for which its proxies reject one type of resource. On a
// rejection it holds back half of the suspects, and on an acceptance it lets the last half go
// again, until holding back one part alone makes the difference. The plan may change meanwhile.
type inquiry struct {
	kind resource.Type
	// accepted is what the plan was last made of when proxies accepted it.
	accepted []gateway.Part
	rounds   []round
	// deadEnd is set while proxies reject the plan whatever is held back.
	deadEnd *deadEnd
}

// round is one holding back of suspects.
type round struct {
	// held and spared are as they were in the rejected plan.
	held, spared []gateway.Part
	conviction
}

type deadEnd struct {
	// suspects have been held back in vain.
	suspects []gateway.Part
	// unholdable are the suspects that were left in the end.
	unholdable []gateway.Part
	words      string
}

// explains reports whether a rejection is the same old one, which another search would only repeat.
func (d *deadEnd) explains(suspects []gateway.Part, words string) bool {
	return d != nil && containsAll(suspects, d.unholdable) && (words == d.words || containsAll(d.suspects, suspects))
}

// rejected edits the holds after a rejection of the plan, and reports whether it has.
func (q *inquiry) rejected(plan gateway.Plan, why conviction, holds gateway.Rollbacks) (edited bool) {
	words := why.words
	suspects := plan.Suspects(q.kind, words, q.accepted)
	if len(q.rounds) == 0 && q.deadEnd.explains(suspects, words) {
		return false
	}
	candidates := slices.DeleteFunc(slices.Clone(suspects), func(p gateway.Part) bool { return !p.CanRollBack() })
	if len(candidates) == 0 {
		return q.giveUp(suspects, words, holds)
	}
	highest := candidates[0].Suspicion(q.kind, words)
	likeliest := slices.DeleteFunc(candidates, func(p gateway.Part) bool { return p.Suspicion(q.kind, words) < highest })
	r := round{held: likeliest[:(len(likeliest)+1)/2], conviction: why}
	keys := map[gateway.PartKey]bool{}
	for _, part := range r.held {
		holds[part.Key], keys[part.Key] = plan.RollBack(part, q.accepted).InDryRun(q.kind == resource.RouteTable), true
	}
	r.spared = slices.DeleteFunc(suspects, func(p gateway.Part) bool { return keys[p.Key] })
	q.rounds = append(q.rounds, r)
	return true
}

// giveUp lets all suspects go, since holding them back does not help.
func (q *inquiry) giveUp(unholdable []gateway.Part, words string, holds gateway.Rollbacks) (edited bool) {
	q.deadEnd = &deadEnd{suspects: unholdable, unholdable: unholdable, words: words}
	if len(q.rounds) > 0 {
		first := q.rounds[0]
		q.deadEnd.suspects, q.deadEnd.words = slices.Concat(first.held, first.spared), first.words
	}
	return q.abandon(holds)
}

// abandon lets go of all that is held on suspicion.
func (q *inquiry) abandon(holds gateway.Rollbacks) (edited bool) {
	edited = len(q.rounds) > 0
	for len(q.rounds) > 0 {
		q.pop().release(holds)
	}
	return edited
}

// accept edits the holds after an acceptance of the plan. It returns the last round if that has
// found its one part guilty, whose hold then stays.
func (q *inquiry) accept(plan gateway.Plan, holds gateway.Rollbacks) (guilty *round, edited bool) {
	q.accepted, q.deadEnd = plan.Parts, nil
	if len(q.rounds) == 0 {
		return nil, false
	}
	r := q.pop()
	if len(r.held) > 1 || !containsAll(plan.Parts, r.spared) {
		r.release(holds)
		return nil, true
	}
	key := r.held[0].Key
	if rollback, stands := holds[key]; stands {
		holds[key] = rollback.InDryRun(false)
	}
	// An earlier round may have held the same part less far.
	for i, earlier := range q.rounds {
		q.rounds[i].held = slices.DeleteFunc(slices.Clone(earlier.held), func(p gateway.Part) bool { return p.Key == key })
	}
	q.rounds = slices.DeleteFunc(q.rounds, func(r round) bool { return len(r.held) == 0 })
	return &r, true
}

func (q *inquiry) pop() round {
	last := q.rounds[len(q.rounds)-1]
	q.rounds = q.rounds[:len(q.rounds)-1]
	return last
}

func (r round) release(holds gateway.Rollbacks) {
	for _, part := range r.held {
		holds[part.Key] = part.Rollback
	}
	maps.DeleteFunc(holds, func(_ gateway.PartKey, rollback gateway.Rollback) bool { return rollback.IsZero() })
}

func containsAll(parts, wanted []gateway.Part) bool {
	byKey := partsByKey(parts)
	return !slices.ContainsFunc(wanted, func(p gateway.Part) bool { return !p.Same(byKey[p.Key]) })
}

func partsByKey(parts []gateway.Part) map[gateway.PartKey]gateway.Part {
	byKey := make(map[gateway.PartKey]gateway.Part, len(parts))
	for _, part := range parts {
		byKey[part.Key] = part
	}
	return byKey
}
