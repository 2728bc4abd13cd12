package assemble

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/nativetags"
	"github.com/muster/muster/internal/merged"
)

// agree settles what holds for the whole service, though each instance states it for itself.
// A failing instance votes on routes like any other, so that a check never moves one.
func (a *assembly) agree(parts []*assembly) {
	var members, standIns []member
	for _, part := range parts {
		members, standIns = append(members, part.instances...), append(standIns, part.electorate()...)
	}
	a.restricted = slices.ContainsFunc(standIns, member.restricted)
	if len(members) == 0 {
		members = standIns
	}
	stable, canaries := voters(members, false), voters(members, true)
	if len(stable) > 0 {
		a.agreeOnCluster(stable)
	} else {
		a.agreeOnCluster(canaries)
	}
	// Each part keeps its own routes, so that scaling one never outvotes another's.
	for _, canary := range []bool{false, true} {
		for _, part := range parts {
			part.agreeOnRoutes(voters(part.electorate(), canary), canary)
		}
	}
	if a.restricted {
		a.serviceProblem(restrictedReason, "remove the tag to let every caller in")
	}
	if !a.PlaintextMesh && slices.ContainsFunc(slices.Concat(stable, canaries), member.hasInboundSidecar) {
		a.serviceProblem(meshOffReason, "start Muster with --mesh plaintext, if the network between the sidecars is trusted")
	}
}

// electorate is the instances or, while there is none, one that stands for the service's own tags.
func (a *assembly) electorate() []member {
	if len(a.instances) == 0 {
		return []member{{Instance: &catalog.Instance{}, settings: a.settings(nil, "")}}
	}
	return a.instances
}

// voters are a pool's registered instances or, while it has none, those that are expected.
func voters(members []member, canary bool) []member {
	pool := slices.DeleteFunc(slices.Clone(members), func(m member) bool { return m.settings.Disabled || m.isCanary() != canary })
	if slices.ContainsFunc(pool, func(m member) bool { return !m.Unregistered }) {
		return slices.DeleteFunc(pool, func(m member) bool { return m.Unregistered })
	}
	return pool
}

func (a *assembly) agreeOnCluster(voters []member) {
	var protocols ballot[catalog.Protocol]
	var checks ballot[merged.Check]
	// It is the instances that get traffic which have to be spoken to in their own protocol.
	anyPasses := slices.ContainsFunc(voters, member.passes)
	for _, m := range slices.SortedStableFunc(slices.Values(voters), func(a, b member) int { return cmp.Compare(a.Sequence, b.Sequence) }) {
		if protocol := m.protocol(); m.passes() || !anyPasses {
			protocols.vote(cmp.Or(string(protocol), "none given"), protocol)
		}
		if check := m.settings.Check.Check; check.Type != "" {
			checks.vote(describeCheck(check), check)
		}
	}
	a.result.Protocol, a.result.Check = protocols.winner(a, "the protocol"), checks.winner(a, "the check")
	a.result.Meshed = slices.ContainsFunc(voters, member.hasInboundSidecar)
	if a.result.Meshed && slices.ContainsFunc(voters, func(m member) bool { return !m.hasInboundSidecar() }) {
		a.serviceProblem("only some of its instances have an inbound sidecar, and the others get no traffic", "give all instances a sidecar, or none")
	}
}

func (m member) passes() bool {
	health := m.worstCondition(m.settings.Check.IgnoreCatalog).Health
	return health == catalog.Passing || health == catalog.Warning
}

func (a *assembly) agreeOnRoutes(voters []member, canary bool) {
	routes := map[string]*ballot[merged.Route]{}
	tcpRoutes := map[uint16]*ballot[merged.TCPRoute]{}
	for _, m := range voters {
		for _, route := range m.settings.Routes {
			route.Canary = canary
			ballotFor(routes, route.Name).vote(describeRoute(route), route)
		}
		for _, route := range m.settings.TCPRoutes {
			route.Canary = canary
			ballotFor(tcpRoutes, route.Port).vote(fmt.Sprintf("port %d%s", route.Port, on("gateway", route.Gateways)), route)
		}
	}
	earlier := a.result.Routes
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		route := routes[name].winner(a, strings.TrimSpace("the route "+name))
		if !slices.ContainsFunc(earlier, func(other merged.Route) bool {
			return other.Canary == canary && other.Name == name && describeRoute(other) == describeRoute(route)
		}) {
			a.result.Routes = append(a.result.Routes, route)
		}
	}
	for _, port := range slices.Sorted(maps.Keys(tcpRoutes)) {
		route := tcpRoutes[port].winner(a, "a TCP port")
		if !slices.ContainsFunc(a.result.TCPRoutes, func(other merged.TCPRoute) bool {
			return other.Canary == canary && other.Port == port && slices.Equal(other.Gateways, route.Gateways)
		}) {
			a.result.TCPRoutes = append(a.result.TCPRoutes, route)
		}
	}
}

// restricted heeds the proxy's own tags too, which otherwise mean nothing beside its instance's.
func (m member) restricted() bool {
	return m.settings.Restricted || m.proxy != nil && nativetags.Parse(m.proxy.Tags, "").Restricted
}

func (m member) protocol() catalog.Protocol {
	if m.settings.Protocol == "" && m.proxy != nil {
		return m.proxy.Protocol
	}
	return m.settings.Protocol
}

func describeRoute(route merged.Route) string {
	text := cmp.Or(strings.Join(route.Hosts, ","), "*") + route.Path
	if route.StripPrefix {
		text += " stripped"
	}
	return text + on("gateway", route.Gateways) + on("listener", route.Listeners)
}

func on(noun string, names []string) string {
	if len(names) == 0 {
		return ""
	}
	return " on " + noun + " " + strings.Join(names, ",")
}

// ballot counts the definitions of one thing by their description.
type ballot[T any] struct {
	candidates []candidate[T]
}

type candidate[T any] struct {
	description string
	value       T
	votes       int
}

func ballotFor[K comparable, T any](ballots map[K]*ballot[T], key K) *ballot[T] {
	if ballots[key] == nil {
		ballots[key] = &ballot[T]{}
	}
	return ballots[key]
}

func (b *ballot[T]) vote(description string, value T) {
	for i := range b.candidates {
		if b.candidates[i].description == description {
			b.candidates[i].votes++
			return
		}
	}
	b.candidates = append(b.candidates, candidate[T]{description, value, 1})
}

// winner is the definition of most instances, or of the first among equals.
func (b *ballot[T]) winner(a *assembly, what string) (value T) {
	if len(b.candidates) == 0 {
		return value
	}
	slices.SortStableFunc(b.candidates, func(x, y candidate[T]) int { return y.votes - x.votes })
	if len(b.candidates) > 1 {
		a.serviceProblem(
			fmt.Sprintf("its instances disagree on %s: %q is used, %q is not", what, b.candidates[0].description, b.candidates[1].description),
			"give all instances the same tags; during a rollout this ends by itself")
	}
	return b.candidates[0].value
}
