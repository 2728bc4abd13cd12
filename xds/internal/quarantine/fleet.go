package quarantine

import (
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// fleetGroup counts the votes of one fleet's gateways, and decides on its rollbacks. It outlasts its
// voters, so that a gateway that restarts is not sent what it rejected.
type fleetGroup struct {
	*Quarantine
	name   string
	voters map[*gatewayVoter]bool
	// tallies has one for each set of resources that is the subject of some voter's last vote.
	tallies    map[ballot]tally
	bisections []*bisection
	// quarantined has the parts that are proved to be at fault.
	quarantined map[gateway.PartKey]rejection[*gatewayVoter]
	// rollbacks is how many the planner was last given: those of the quarantined parts, and of suspects.
	rollbacks int
	// reported is how many problems are on record, and counted how many parts the gauge includes.
	reported, counted int
}

// ballot is what gateways vote on: all resources of one type, known by their common hash.
type ballot struct {
	kind resource.Type
	hash uint64
}

type tally struct{ accepts, rejects int }

// gatewayVoter is the [Voter] of a gateway.
type gatewayVoter struct {
	group   *fleetGroup
	current func() *Candidate
	resumed bool
	// votes are by type. The stream writes them under the lock, and so may read them without it.
	votes [resource.RouteTable + 1]gatewayVote
}

// gatewayVote is a vote on a ballot, whose message is empty if it accepts.
type gatewayVote struct {
	cast        bool
	ballot      ballot
	nackMessage nack.Message
}

// JoinFleet adds a gateway to its fleet's group. current is called with the lock held, and returns
// what the gateway is being sent, or nil. resumed says that it came with a configuration from an
// earlier stream. Such a gateway may be running what is quarantined here, so its coming can lift a quarantine.
func (q *Quarantine) JoinFleet(name string, current func() *Candidate, resumed bool) Voter {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.fleets[name] == nil {
		q.fleets[name] = &fleetGroup{
			Quarantine: q, name: name, voters: map[*gatewayVoter]bool{}, tallies: map[ballot]tally{},
			bisections:  []*bisection{{kind: resource.Cluster}, {kind: resource.Listener}, {kind: resource.RouteTable}},
			quarantined: map[gateway.PartKey]rejection[*gatewayVoter]{},
		}
	}
	v := &gatewayVoter{group: q.fleets[name], current: current, resumed: resumed}
	v.group.voters[v] = true
	v.group.review()
	return v
}

// Replanned tells the quarantine that a fleet has a new plan. The caller holds the lock.
func (q *Quarantine) Replanned(fleet string) {
	if g := q.fleets[fleet]; g != nil {
		g.review()
	}
}

func (v *gatewayVoter) Cast(candidate *Candidate, kind resource.Type, vote Vote) {
	g, on := v.group, ballot{kind, candidate.Hashes[kind]}
	cast := gatewayVote{true, on, vote.NACKMessage}
	if cast == v.votes[kind] {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	wasAccepted, wasRejected := g.accepts(on), g.rejects(on)
	g.count(v.votes[kind], -1)
	g.count(cast, 1)
	v.votes[kind] = cast
	// Under steady change, most have accepted a candidate only once it is no longer the latest.
	for _, b := range g.bisections {
		if b.kind == kind && !b.isSearching() && g.accepts(on) {
			b.accepted = candidate.Parts
		}
	}
	if wasAccepted != g.accepts(on) || wasRejected != g.rejects(on) || len(g.quarantined) > 0 {
		g.review()
	}
}

func (v *gatewayVoter) Leave() {
	g := v.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, vote := range v.votes {
		g.count(vote, -1)
	}
	delete(g.voters, v)
	for _, r := range g.quarantined {
		delete(r.rejectedBy, v)
	}
	g.review()
}

// count adds a vote to its ballot's tally, or with -1 takes it away.
func (g *fleetGroup) count(vote gatewayVote, by int) {
	t := g.tallies[vote.ballot]
	switch {
	case !vote.cast:
		return
	case vote.nackMessage == "":
		t.accepts += by
	default:
		t.rejects += by
	}
	g.tallies[vote.ballot] = t
	if t == (tally{}) {
		delete(g.tallies, vote.ballot)
	}
}

func (g *fleetGroup) rejects(b ballot) bool { return isMajority(g.tallies[b].rejects, len(g.voters)) }

// accepts reports whether a ballot has votes, and so many in favour that a majority can no longer reject it.
func (g *fleetGroup) accepts(b ballot) bool {
	t, voted := g.tallies[b]
	return voted && !isMajority(len(g.voters)-t.accepts, len(g.voters))
}

// currentBallot is the one on what gateways are being sent. If that is nothing, it is one that has no votes.
func (g *fleetGroup) currentBallot(kind resource.Type) ballot {
	// Gateways of different sizes have different candidates, with the same hashes.
	for v := range g.voters {
		if candidate := v.current(); candidate != nil {
			return ballot{kind, candidate.Hashes[kind]}
		}
	}
	return ballot{kind: resource.TypeCount}
}

// isIdle reports whether nothing is rejected, rolled back or reported, as is usual.
func (g *fleetGroup) isIdle() bool {
	return g.reported == 0 && g.rollbacks == 0 && !slices.ContainsFunc(g.bisections, func(b *bisection) bool {
		return b.isSearching() || b.deadEnd != nil || g.rejects(g.currentBallot(b.kind))
	})
}

// review takes all the steps that the votes so far allow. A step that leaves the bytes as they are needs no new vote.
func (g *fleetGroup) review() {
	if g.isIdle() {
		return
	}
	for {
		plan, rollbacks := g.planner.Plan(g.name), gateway.Rollbacks{}
		// The plan has only the rollbacks whose parts have not changed since.
		for _, part := range plan.Parts {
			if !part.Rollback.IsZero() {
				rollbacks[part.Key] = part.Rollback
			}
		}
		maps.DeleteFunc(g.quarantined, func(key gateway.PartKey, _ rejection[*gatewayVoter]) bool { return rollbacks[key].IsZero() })
		edited := g.step(plan, rollbacks)
		if !edited && len(rollbacks) == g.rollbacks {
			g.report(plan)
			return
		}
		g.rollbacks = len(rollbacks)
		g.planner.RollBack(g.name, rollbacks)
	}
}

// step advances one bisection, or else lifts the quarantines that deserve a retry. It reports whether it edited the rollbacks.
func (g *fleetGroup) step(plan gateway.Plan, rollbacks gateway.Rollbacks) (edited bool) {
	searching := slices.ContainsFunc(g.bisections, (*bisection).isSearching)
	for _, b := range g.bisections {
		switch current := g.currentBallot(b.kind); {
		case searching && !b.isSearching():
			// One search runs at a time, as what one rolls back would mislead another.
		case len(g.voters) == 0:
			edited = b.abandon(rollbacks)
		case g.rejects(current):
			edited = b.onReject(plan, g.rejectionOf(current), rollbacks)
		case g.accepts(current):
			var proved *round
			proved, edited = b.onAccept(plan, rollbacks)
			if proved != nil {
				maps.DeleteFunc(proved.rejectedBy, func(v *gatewayVoter, _ bool) bool { return !g.voters[v] })
				g.quarantined[proved.rolledBack[0].Key] = proved.rejection
			}
		}
		if edited {
			return true
		}
	}
	for key, r := range g.quarantined {
		if r.deservesRetry(len(g.voters), g.withGoodForm) {
			delete(rollbacks, key)
			edited = true
		}
	}
	return edited
}

// rejectionOf sums up the votes against a ballot.
func (g *fleetGroup) rejectionOf(b ballot) rejection[*gatewayVoter] {
	rejectedBy := map[*gatewayVoter]bool{}
	var messages []nack.Message
	for v := range g.voters {
		if vote := v.votes[b.kind]; vote.ballot == b && vote.nackMessage != "" {
			rejectedBy[v] = true
			messages = append(messages, vote.nackMessage)
		}
	}
	return rejection[*gatewayVoter]{mostCommon(messages), rejectedBy}
}

// withGoodForm yields the voters that came with a configuration, or accept all that they are being sent.
func (g *fleetGroup) withGoodForm(yield func(*gatewayVoter) bool) {
	for v := range g.voters {
		acceptsAll := !slices.ContainsFunc(g.bisections, func(b *bisection) bool {
			return v.votes[b.kind] != gatewayVote{cast: true, ballot: g.currentBallot(b.kind)}
		})
		if (acceptsAll || v.resumed) && !yield(v) {
			return
		}
	}
}

// report records a problem for each quarantined part, and for each that is rejected but cannot be rolled back.
func (g *fleetGroup) report(plan gateway.Plan) {
	var problems []catalog.Problem
	for _, part := range plan.Parts {
		if r, found := g.quarantined[part.Key]; found {
			problems = append(problems, part.Problem(g.name, r.nackMessage))
		}
	}
	g.gauge.Add(float64(len(problems) - g.counted))
	g.counted = len(problems)
	for _, b := range g.bisections {
		if b.deadEnd == nil {
			continue
		}
		for _, part := range b.deadEnd.irreversible {
			if slices.ContainsFunc(plan.Parts, part.Same) {
				problems = append(problems, part.Problem(g.name, b.deadEnd.nackMessage))
			}
		}
	}
	g.reported = len(problems)
	g.planner.Report(Group{Fleet: g.name}, problems)
}
