package assemble

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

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
	a.agreeOnBalancing(stable, canaries, parts[0].Frozen)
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
	a.agreeOnCalls(voters)
	a.result.Meshed = slices.ContainsFunc(voters, member.inMesh)
	a.result.Connect = slices.ContainsFunc(voters, func(m member) bool { return m.proxy != nil })
	if a.result.Meshed && a.Service.Terminated == nil && slices.ContainsFunc(voters, func(m member) bool { return !m.inMesh() }) {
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

// ballot has the instances' votes on the definition of one thing, such as a route.
type ballot[T any] []candidate[T]

// candidate is one definition in a ballot.
type candidate[T any] struct {
	// description is for people, and meaning is the value without whatever only says how it was written.
	description    string
	value, meaning T
	// guards says that the definition has access rules.
	guards bool
	votes  int
}

func votesFor[T any](value T, description string, votes int) candidate[T] {
	return candidate[T]{description: description, value: value, meaning: value, votes: votes}
}

// with returns the ballot with a candidate's votes added.
func (b ballot[T]) with(c candidate[T]) ballot[T] {
	i := slices.IndexFunc(b, func(other candidate[T]) bool { return reflect.DeepEqual(other.meaning, c.meaning) })
	if i < 0 {
		return append(b, c)
	}
	b[i].votes += c.votes
	return b
}

// winner returns the definition with most votes, or the first among equals, and reports any disagreement. One with
// access rules beats any without, so that a route is closed from the first instance that asks for it.
func (b ballot[T]) winner(a *assembly, what string) (value T) {
	if len(b) == 0 {
		return value
	}
	slices.SortStableFunc(b, func(x, y candidate[T]) int {
		switch {
		case x.guards == y.guards:
			return y.votes - x.votes
		case x.guards:
			return -1
		}
		return 1
	})
	if len(b) > 1 {
		a.serviceProblem("its instances disagree on "+what+": "+describeWin(b[0], b[1]),
			"give all instances the same tags; during a rollout this ends by itself")
	}
	return b[0].value
}

func describeWin[T any](winner, loser candidate[T]) string {
	switch {
	case winner.description != loser.description:
		return fmt.Sprintf("%q is used, %q is not", winner.description, loser.description)
	case winner.guards != loser.guards:
		return "the definition with access rules is used"
	}
	return fmt.Sprintf("the definition of %d is used, that of %d is not", winner.votes, loser.votes)
}

// ballots are the ballots on several things of one kind, by name.
type ballots[T any] map[routing.Name]ballot[T]

func (b ballots[T]) add(name routing.Name, c candidate[T]) { b[name] = b[name].with(c) }

// winners returns the winner of each ballot, sorted by name. Messages call each thing by its kind, such as "the route".
func (b ballots[T]) winners(a *assembly, kind string) (values []T) {
	for _, name := range slices.SortedFunc(maps.Keys(b), compareNames) {
		values = append(values, b[name].winner(a, strings.TrimSpace(kind+" "+name.Name)))
	}
	return values
}

func compareNames(a, b routing.Name) int {
	return cmp.Or(cmp.Compare(a.Dialect, b.Dialect), cmp.Compare(a.Name, b.Name))
}
