package assemble

import (
	"cmp"
	"math"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// agree settles what holds for the whole service, though each instance states it for itself.
// A failing instance votes on routes like any other, so that a check never moves one.
func (a *assembly) agree(parts []*assembly) {
	var members, defaults []member
	for _, part := range parts {
		members = append(members, part.instances...)
		defaults = append(defaults, part.membersOrDefault()...)
	}
	a.agreeOnCallers(parts)
	if len(members) == 0 {
		members = defaults
	}
	a.meshedByTags = slices.ContainsFunc(members, member.inMesh) && !slices.ContainsFunc(members, member.inConnect)
	stable, canaries := voters(members, false), voters(members, true)
	if len(stable) > 0 {
		a.agreeOnCluster(stable)
	} else {
		a.agreeOnCluster(canaries)
	}
	// Each part keeps its own routes, so that scaling one never outvotes another's.
	for _, canary := range []bool{false, true} {
		for _, part := range parts {
			part.agreeOnRoutes(voters(part.membersOrDefault(), canary), canary)
		}
	}
	if !a.result.Meshed && slices.ContainsFunc(parts, func(part *assembly) bool { return part.LostProxies }) {
		a.result.Meshed = true
		a.serviceProblem("its Connect proxies have gone, and its instances are not dialled in plain text in their place",
			"register the proxies again, or run muster release to let it leave the mesh")
	}
	if a.restricted && (a.PlaintextMesh || !a.result.Meshed) {
		a.serviceProblem(merged.Unenforceable, "give it inbound sidecars and leave mTLS on, or remove the tag")
	}
}

// membersOrDefault returns the service's members. While it has none, it returns a blank one that has only the service's
// own tags, so that those still give routes.
func (a *assembly) membersOrDefault() []member {
	if len(a.instances) == 0 {
		return []member{{Instance: &catalog.Instance{}, settings: a.settings(nil, "")}}
	}
	return a.instances
}

// voters returns the enabled members that are canaries, or those that are not. Unregistered ones are left out unless
// there are no others.
func voters(members []member, canary bool) []member {
	pool := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.settings.Disabled || m.isCanary() != canary })
	if slices.ContainsFunc(pool, func(m member) bool { return !m.Unregistered }) {
		return slices.DeleteFunc(pool, func(m member) bool { return m.Unregistered })
	}
	return pool
}

// oldestFirst returns members by age. A tie in a vote goes to the first, so that a rollout changes a route once.
func oldestFirst(members []member) []member {
	return slices.SortedStableFunc(slices.Values(members), func(a, b member) int { return cmp.Compare(a.Sequence, b.Sequence) })
}

// agreeOnCluster votes on the service's protocol and health check, and decides whether it is in the mesh.
func (a *assembly) agreeOnCluster(voters []member) {
	var protocols ballot[catalog.Protocol]
	var checks ballot[routing.Check]
	// It is the instances that get traffic which have to be spoken to in their own protocol.
	anyPasses, votes := slices.ContainsFunc(voters, member.passes), votesByTier(voters)
	for _, m := range oldestFirst(voters) {
		if protocol := m.protocol(); m.passes() || !anyPasses {
			protocols = protocols.with(votesFor(protocol, cmp.Or(string(protocol), "none given"), votes(m)))
		}
		if check := m.settings.Check.Check; check.Type != "" {
			checks = checks.with(votesFor(check, describeCheck(check), votes(m)))
		}
	}
	a.result.Protocol, a.result.Check = protocols.winner(a, "the protocol"), a.limitCheck(checks.winner(a, "the check"))
	a.result.Meshed = slices.ContainsFunc(voters, member.inMesh)
	a.result.Connect = slices.ContainsFunc(voters, func(m member) bool { return m.proxy != nil })
	if a.result.Meshed && slices.ContainsFunc(voters, func(m member) bool { return !m.inMesh() }) {
		a.serviceProblem("only some of its instances have an inbound sidecar, and the others get no traffic", "give all instances a sidecar, or none")
	}
}

// votesByTier returns how many votes a member has. One instance of the tier that gets a pool's traffic outvotes all
// that are on standby.
func votesByTier(voters []member) func(member) int {
	lead, standby := uint16(math.MaxUint16), 0
	for _, m := range voters {
		if m.passes() {
			lead = min(lead, m.tier)
		}
	}
	for _, m := range voters {
		if m.tier != lead {
			standby++
		}
	}
	return func(m member) int {
		if m.tier == lead {
			return standby + 1
		}
		return 1
	}
}

func (m member) passes() bool {
	health := m.worstCondition(m.settings.Check.IgnoreCatalog).Health
	return (health == catalog.Passing || health == catalog.Warning) && m.unseen().Reason == ""
}

func (m member) protocol() catalog.Protocol {
	if m.settings.Protocol == "" && m.proxy != nil {
		return m.proxy.Protocol
	}
	return m.settings.Protocol
}
