package quarantine

import (
	"maps"
	"slices"

	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// bisection finds the parts of a fleet's plan for which its proxies reject one type of resource. On a
// rejection it rolls back half of the suspects, and on an acceptance it restores the last half,
// until rolling back one part alone makes the difference. The plan may change meanwhile.
type bisection struct {
	kind resource.Type
	// accepted is what the plan was made of when proxies last accepted it.
	accepted []gateway.Part
	// rounds is a stack, and is empty while no search is under way.
	rounds []round
	// deadEnd is set while proxies reject the plan whatever is rolled back.
	deadEnd *deadEnd
}

// round is one trial rollback of some of the suspects, after a rejection.
type round struct {
	// rolledBack and spared are the suspects, as they were in the rejected plan.
	rolledBack, spared []gateway.Part
	rejection[*gatewayVoter]
}

// deadEnd is a search that found nothing whose rollback helps.
type deadEnd struct {
	// suspects have been rolled back in vain.
	suspects []gateway.Part
	// irreversible are the suspects that were left in the end, which cannot be rolled back.
	irreversible []gateway.Part
	nackMessage  nack.Message
}

// explains reports whether a rejection is the same old one, which another search would only repeat. d may be nil.
func (d *deadEnd) explains(suspects []gateway.Part, nackMessage nack.Message) bool {
	return d != nil && containsAll(suspects, d.irreversible) && (nackMessage == d.nackMessage || containsAll(d.suspects, suspects))
}

func (b *bisection) isSearching() bool { return len(b.rounds) > 0 }

// onReject rolls back half of the likeliest suspects after a rejection of the plan. It reports whether it edited the rollbacks.
func (b *bisection) onReject(plan gateway.Plan, why rejection[*gatewayVoter], rollbacks gateway.Rollbacks) (edited bool) {
	message := why.nackMessage
	suspects := plan.Suspects(b.kind, message, b.accepted)
	if !b.isSearching() && b.deadEnd.explains(suspects, message) {
		return false
	}
	reversible := slices.DeleteFunc(slices.Clone(suspects), func(p gateway.Part) bool { return !p.CanRollBack() })
	if len(reversible) == 0 {
		return b.giveUp(suspects, message, rollbacks)
	}
	highest := reversible[0].Suspicion(b.kind, message)
	likeliest := slices.DeleteFunc(reversible, func(p gateway.Part) bool { return p.Suspicion(b.kind, message) < highest })
	r := round{rolledBack: likeliest[:(len(likeliest)+1)/2], rejection: why}
	chosen := map[gateway.PartKey]bool{}
	for _, part := range r.rolledBack {
		rollbacks[part.Key] = plan.RollBack(part, b.accepted).InDryRun(b.kind == resource.RouteTable)
		chosen[part.Key] = true
	}
	r.spared = slices.DeleteFunc(suspects, func(p gateway.Part) bool { return chosen[p.Key] })
	b.rounds = append(b.rounds, r)
	return true
}

// giveUp records a dead end and restores all suspects, since rolling them back does not help.
func (b *bisection) giveUp(irreversible []gateway.Part, nackMessage nack.Message, rollbacks gateway.Rollbacks) (edited bool) {
	b.deadEnd = &deadEnd{suspects: irreversible, irreversible: irreversible, nackMessage: nackMessage}
	if b.isSearching() {
		first := b.rounds[0]
		b.deadEnd.suspects, b.deadEnd.nackMessage = slices.Concat(first.rolledBack, first.spared), first.nackMessage
	}
	return b.abandon(rollbacks)
}

// abandon ends the search, and restores all that it rolled back on suspicion.
func (b *bisection) abandon(rollbacks gateway.Rollbacks) (edited bool) {
	edited = b.isSearching()
	for _, r := range slices.Backward(b.rounds) {
		r.undo(rollbacks)
	}
	b.rounds = nil
	return edited
}

// onAccept ends the last round after an acceptance of the plan. It returns that round if its one
// part is proved to be at fault, whose rollback then stays. Otherwise it restores the round's parts.
func (b *bisection) onAccept(plan gateway.Plan, rollbacks gateway.Rollbacks) (proved *round, edited bool) {
	b.accepted, b.deadEnd = plan.Parts, nil
	if !b.isSearching() {
		return nil, false
	}
	r := b.rounds[len(b.rounds)-1]
	b.rounds = b.rounds[:len(b.rounds)-1]
	// If a spared suspect has changed meanwhile, that may be why the plan is accepted now.
	if len(r.rolledBack) > 1 || !containsAll(plan.Parts, r.spared) {
		r.undo(rollbacks)
		return nil, true
	}
	key := r.rolledBack[0].Key
	if rollback, stands := rollbacks[key]; stands {
		rollbacks[key] = rollback.InDryRun(false)
	}
	// An earlier round may have rolled back the same part less far, and must not undo this.
	for i, earlier := range b.rounds {
		b.rounds[i].rolledBack = slices.DeleteFunc(slices.Clone(earlier.rolledBack), func(p gateway.Part) bool { return p.Key == key })
	}
	b.rounds = slices.DeleteFunc(b.rounds, func(r round) bool { return len(r.rolledBack) == 0 })
	return &r, true
}

// undo gives the round's parts the rollbacks that they had before it.
func (r round) undo(rollbacks gateway.Rollbacks) {
	for _, part := range r.rolledBack {
		rollbacks[part.Key] = part.Rollback
	}
	maps.DeleteFunc(rollbacks, func(_ gateway.PartKey, rollback gateway.Rollback) bool { return rollback.IsZero() })
}

// containsAll reports whether all the wanted parts are among the others, in the same form.
func containsAll(parts, wanted []gateway.Part) bool {
	byKey := make(map[gateway.PartKey]gateway.Part, len(parts))
	for _, part := range parts {
		byKey[part.Key] = part
	}
	return !slices.ContainsFunc(wanted, func(p gateway.Part) bool { return !p.Same(byKey[p.Key]) })
}
