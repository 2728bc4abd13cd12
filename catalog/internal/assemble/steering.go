package assemble

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
)

// This file has what moves traffic among a service's healthy instances: drains, the canaries' share, and locality.

// agreeOnBalancing votes on how traffic is divided. Canaries have the first say on their share, and the others on locality.
func (a *assembly) agreeOnBalancing(stable, canaries []member, frozen *merged.Service) {
	percents := func(m member) merged.Percent { return m.settings.Balancing.CanaryPercent }
	preferences := func(m member) routing.Preference { return m.settings.Balancing.Prefer }
	b := &a.result.Balancing
	b.CanaryPercent = voteOn(a, "the canaries' share", percents, canaries, stable)
	b.Prefer = voteOn(a, "locality", preferences, stable, canaries)
	hasZone := func(m member) bool { return m.Node.ZoneName() != "" || m.ID == "" }
	if b.Prefer == routing.PreferZone && !slices.ContainsFunc(slices.Concat(stable, canaries), hasZone) {
		a.report(problem.Warning(problem.Service(a.result.Name), a.Source, "it has muster.prefer=zone, and none of its instances is in a zone",
			`give their nodes the meta "zone"; until then calls go to all instances`))
	}
	if frozen != nil {
		// A share that comes with the first canaries is not held, since they would then get one by their number.
		held := merged.Balancing{CanaryPercent: cmp.Or(frozen.Balancing.CanaryPercent, b.CanaryPercent), Prefer: frozen.Balancing.Prefer}
		// One that has gone with the last canary is no change.
		a.result.BalancingWaits = held.Prefer != b.Prefer || len(canaries) > 0 && held != *b
		*b = held
	}
}

// voteOn returns what most members state, in the first group in which any does.
func voteOn[T comparable](a *assembly, what string, stated func(member) T, groups ...[]member) (none T) {
	for _, group := range groups {
		if !slices.ContainsFunc(group, func(m member) bool { return stated(m) != none }) {
			continue
		}
		var votes ballot[T]
		for _, m := range oldestFirst(group) {
			if value := stated(m); value != none {
				votes = votes.with(votesFor(value, fmt.Sprint(value), 1))
			}
		}
		return votes.winner(a, what)
	}
	return none
}

// markSteering records in an instance's endpoint what steers its traffic.
func (a *assembly) markSteering(m member, e *merged.Endpoint) {
	// Another datacenter's nodes and zones may have the names of this one's, and are for the servers there to steer.
	if a.Service.Name.Datacenter != "" {
		return
	}
	e.Zone, e.Prefer = m.Node.ZoneName(), a.result.Balancing.Prefer
	e.Drain = a.Drains.Of(m.Node.Name, m.ID, m.proxyID(), m.Allocation)
	if m.isCanary() {
		e.CanaryPercent = a.result.Balancing.CanaryPercent
	}
}

// applyDrains takes the drained endpoints of a cluster out, but for those that are not forced and have none to replace them.
func (d *draft) applyDrains(endpoints []merged.Endpoint) {
	if !slices.ContainsFunc(endpoints, func(e merged.Endpoint) bool { return e.Drain != nil }) {
		return
	}
	needed := merged.Irreplaceable(endpoints, func(e *merged.Endpoint) bool { return e.Drain != nil })
	for i, e := range pointers(endpoints) {
		switch {
		case e.Drain == nil || !e.Serving():
		case e.Drain.Force || !slices.Contains(needed, i):
			e.Dial, e.Weight, e.Fraction, e.Drained, e.Reason = nil, 0, 0, true, "it is drained"
		default:
			e.Reason = "it serves all the same, since no other instance does; " + e.Reason
			if p := d.drainedButNeeded(e); !slices.Contains(d.result.Problems, p) {
				d.result.Problems = append(d.result.Problems, p)
			}
		}
	}
}

func (d *draft) drainedButNeeded(e *merged.Endpoint) catalog.Problem {
	return problem.Warning(problem.Service(d.result.Name), e.Source,
		e.Drain.Subject()+" is drained, and gets traffic all the same, since no other instance can take it",
		"bring another instance up, or repeat muster drain with --force to let the requests fail")
}

// explainCanaryShare adds the canaries' share to their reasons, and marks the side that has none as on standby.
func explainCanaryShare(endpoints []merged.Endpoint) {
	inPool := func(e merged.Endpoint) bool { return e.Serving() && e.InMainPool() }
	i := slices.IndexFunc(endpoints, func(e merged.Endpoint) bool { return e.CanaryPercent.IsSet && inPool(e) })
	if i < 0 || !slices.ContainsFunc(endpoints, func(e merged.Endpoint) bool { return !e.CanaryPercent.IsSet && inPool(e) }) {
		return
	}
	share := endpoints[i].CanaryPercent
	for _, e := range pointers(endpoints) {
		switch {
		case !inPool(*e):
		case e.CanaryPercent.IsSet:
			e.Standby = e.Standby || share.Hundredths == 0
			e.Reason += fmt.Sprintf("; the canaries get %s", share)
		case share.Hundredths == merged.WholePercent:
			e.Standby = true
			e.Reason += "; the canaries get all traffic while one serves"
		}
	}
}
