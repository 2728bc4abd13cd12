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
// Health has no vote, so that a failing check never moves a route.
func (a *assembly) agree(members []member) {
	voters := members
	if len(voters) == 0 {
		voters = []member{{Instance: &catalog.Instance{}, settings: a.settings(nil, "")}}
	}
	var protocols ballot[catalog.Protocol]
	routes := map[string]*ballot[merged.Route]{}
	tcpRoutes := map[uint16]*ballot[merged.TCPRoute]{}
	for _, m := range voters {
		a.restricted = a.restricted || m.restricted()
		if m.settings.Disabled {
			continue
		}
		a.result.Meshed = a.result.Meshed || m.hasInboundSidecar()
		if oldest := &a.result.Seniority.Sequence; m.Sequence != 0 && (*oldest == 0 || m.Sequence < *oldest) {
			*oldest = m.Sequence
		}
		if protocol := m.protocol(); protocol != "" {
			protocols.vote(string(protocol), protocol)
		}
		for _, route := range m.settings.Routes {
			ballotFor(routes, route.Name).vote(describeRoute(route), route)
		}
		for _, route := range m.settings.TCPRoutes {
			ballotFor(tcpRoutes, route.Port).vote(fmt.Sprintf("port %d%s", route.Port, on("gateway", route.Gateways)), route)
		}
	}

	a.result.Protocol = protocols.winner(a, "the protocol")
	for _, name := range slices.Sorted(maps.Keys(routes)) {
		a.result.Routes = append(a.result.Routes, routes[name].winner(a, strings.TrimSpace("the route "+name)))
	}
	for _, port := range slices.Sorted(maps.Keys(tcpRoutes)) {
		a.result.TCPRoutes = append(a.result.TCPRoutes, tcpRoutes[port].winner(a, "a TCP port"))
	}
	if a.restricted {
		a.serviceProblem(restrictedReason, "remove the tag to let every caller in")
	}
	if a.result.Meshed && !a.PlaintextMesh {
		a.serviceProblem(meshOffReason, "start Muster with --mesh plaintext, if the network between the sidecars is trusted")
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
