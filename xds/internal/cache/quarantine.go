package cache

import (
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// fleetJury counts the verdicts of one fleet's gateways, and enters the holds that follow from them
// into the graph. It outlasts its jurors, so that a gateway that restarts is not sent what it rejected.
type fleetJury struct {
	cache  *Cache
	name   string
	jurors map[*Juror]*votes
	// ballots are on the sets of resources that some juror last gave a verdict on.
	ballots     map[ballotKey]*ballot
	inquiries   [3]inquiry
	convictions map[gateway.PartKey]conviction
	// reported says that it has problems on record.
	reported bool
}

type ballotKey struct {
	kind resource.Type
	hash uint64
}

type ballot struct {
	key              ballotKey
	accepts, rejects int
}

// vote is a gateway's part in a ballot. Its words are empty if it accepts.
type vote struct {
	ballot *ballot
	words  string
}

type votes [resource.RouteTable + 1]vote

func (c *Cache) fleetJury(name string) *fleetJury {
	if c.fleetJuries[name] == nil {
		c.fleetJuries[name] = &fleetJury{
			cache: c, name: name, jurors: map[*Juror]*votes{}, ballots: map[ballotKey]*ballot{}, convictions: map[gateway.PartKey]conviction{},
			inquiries: [...]inquiry{{kind: resource.Cluster}, {kind: resource.Listener}, {kind: resource.RouteTable}},
		}
	}
	return c.fleetJuries[name]
}

func (j *Juror) voteAsGateway(view *View, kind resource.Type, verdict Verdict) {
	j.cache.mu.Lock()
	defer j.cache.mu.Unlock()
	f, key := j.fleet, ballotKey{kind, view.hashes[kind]}
	cast := &f.jurors[j][kind]
	accepted, rejected := f.accepts(f.ballots[key]), f.rejects(f.ballots[key])
	f.count(*cast, -1)
	if f.ballots[key] == nil {
		f.ballots[key] = &ballot{key: key}
	}
	*cast = vote{f.ballots[key], verdict.Words}
	f.count(*cast, 1)
	// Under steady change, most have accepted a view only once it is no longer the latest.
	for i := range f.inquiries {
		if q := &f.inquiries[i]; q.kind == kind && len(q.rounds) == 0 && f.accepts(f.ballots[key]) {
			q.accepted = view.parts
		}
	}
	if accepted != f.accepts(cast.ballot) || rejected != f.rejects(cast.ballot) || len(f.convictions) > 0 {
		f.review()
	}
}

func (f *fleetJury) count(v vote, by int) {
	switch {
	case v.ballot == nil:
		return
	case v.words == "":
		v.ballot.accepts += by
	default:
		v.ballot.rejects += by
	}
	if v.ballot.accepts+v.ballot.rejects == 0 {
		delete(f.ballots, v.ballot.key)
	}
}

func (f *fleetJury) dismiss(j *Juror) {
	for _, v := range f.jurors[j] {
		f.count(v, -1)
	}
	delete(f.jurors, j)
	for _, c := range f.convictions {
		delete(c.witnesses, j)
	}
	f.review()
}

// A ballot that is nil has no votes. One that most can no longer reject is accepted.
func (f *fleetJury) rejects(b *ballot) bool { return b != nil && most(b.rejects, len(f.jurors)) }
func (f *fleetJury) accepts(b *ballot) bool {
	return b != nil && !most(len(f.jurors)-b.accepts, len(f.jurors))
}

// latestBallot is the one on what gateways are sent now.
func (f *fleetJury) latestBallot(kind resource.Type) *ballot {
	// Gateways of different sizes have different views, with the same hashes.
	for j := range f.jurors {
		if topic := f.cache.views.open[j.client]; topic != nil && topic.value.Load().Err == nil {
			return f.ballots[ballotKey{kind, topic.value.Load().hashes[kind]}]
		}
	}
	return nil
}

func (f *fleetJury) isAtPeace() bool {
	return !f.reported && len(f.cache.tables.holds.Get(f.name)) == 0 && !slices.ContainsFunc(f.inquiries[:], func(q inquiry) bool {
		return len(q.rounds) > 0 || q.deadEnd != nil || f.rejects(f.latestBallot(q.kind))
	})
}

// review takes the steps that the votes so far allow. One that leaves the bytes as they are needs
// no new vote.
func (f *fleetJury) review() {
	if f.isAtPeace() {
		return
	}
	t := f.cache.tables
	for {
		plan, holds := t.fleetPlans.Get(f.name).plan, gateway.Rollbacks{}
		// The plan has only the holds whose parts have not changed since.
		for _, part := range plan.Parts {
			if !part.Rollback.IsZero() {
				holds[part.Key] = part.Rollback
			}
		}
		maps.DeleteFunc(f.convictions, func(key gateway.PartKey, _ conviction) bool { return holds[key].IsZero() })
		if !f.step(plan, holds) && len(holds) == len(t.holds.Get(f.name)) {
			f.report(plan)
			return
		}
		t.holds.Set(f.name, holds)
		f.cache.recompute()
	}
}

func (f *fleetJury) step(plan gateway.Plan, holds gateway.Rollbacks) (edited bool) {
	searching := slices.IndexFunc(f.inquiries[:], func(q inquiry) bool { return len(q.rounds) > 0 })
	for i := range f.inquiries {
		q := &f.inquiries[i]
		switch b := f.latestBallot(q.kind); {
		case searching >= 0 && searching != i:
			// One search at a time, as what one holds back would mislead another.
		case len(f.jurors) == 0:
			edited = q.abandon(holds)
		case f.rejects(b):
			edited = q.rejected(plan, f.testimony(b), holds)
		case f.accepts(b):
			var guilty *round
			if guilty, edited = q.accept(plan, holds); guilty != nil {
				maps.DeleteFunc(guilty.witnesses, func(j *Juror, _ struct{}) bool { return f.jurors[j] == nil })
				f.convictions[guilty.held[0].Key] = guilty.conviction
			}
		}
		if edited {
			return true
		}
	}
	for key, c := range f.convictions {
		if c.isDue(len(f.jurors), f.contented) {
			delete(holds, key)
			edited = true
		}
	}
	return edited
}

func (f *fleetJury) testimony(b *ballot) conviction {
	witnesses, said := jurors{}, []string{}
	for j, votes := range f.jurors {
		if v := votes[b.key.kind]; v.ballot == b && v.words != "" {
			witnesses[j], said = struct{}{}, append(said, v.words)
		}
	}
	return conviction{commonest(slices.Values(said)), witnesses}
}

// contented yields the jurors who came with a configuration, or accept all that they are sent now.
func (f *fleetJury) contented(yield func(*Juror) bool) {
	for j, votes := range f.jurors {
		accepts := !slices.ContainsFunc(f.inquiries[:], func(q inquiry) bool {
			v := votes[q.kind]
			return v.ballot == nil || v.words != "" || v.ballot != f.latestBallot(q.kind)
		})
		if (accepts || j.resumed) && !yield(j) {
			return
		}
	}
}

func (f *fleetJury) report(plan gateway.Plan) {
	var problems []catalog.Problem
	for _, part := range plan.Parts {
		if c, convicted := f.convictions[part.Key]; convicted {
			problems = append(problems, part.Problem(f.name, c.words))
		}
	}
	quarantined := len(problems)
	for _, q := range f.inquiries {
		if q.deadEnd == nil {
			continue
		}
		for _, part := range q.deadEnd.unholdable {
			if slices.ContainsFunc(plan.Parts, part.Same) {
				problems = append(problems, part.Problem(f.name, q.deadEnd.words))
			}
		}
	}
	f.reported = len(problems) > 0
	f.cache.reportQuarantine(problemOwner{fleet: f.name}, problems, quarantined)
}
