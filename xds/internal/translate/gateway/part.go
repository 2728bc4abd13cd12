package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/nack"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
)

// Part is one input of a fleet's plan that can be rolled back alone: a route, a patch or a setting.
type Part struct {
	Key PartKey
	// Rollback says how far it is rolled back, if at all.
	Rollback Rollback
	// wanted is what was asked for, and served what is in the plan: nil for a part that is left out.
	wanted, served *content
}

// PartKey identifies a part from one plan to the next, whatever its content.
type PartKey struct {
	kind  partKind
	owner catalog.ServiceName
	// The owner of an ingress-gateway entry's routes is named after the fleet, as a service may be too.
	ingress bool
	patches fleet.PatchKind
	name    string
	// ordinal tells apart those that agree in all of the above.
	ordinal int
}

// partKind says what sort of input a part is.
type partKind uint8

const (
	httpRoutePart partKind = iota
	tcpRoutePart
	patchPart
	accessLogPart
	tracingPart
	// listenerPart is the middlewares of a listener, in the form of a route that matches nothing.
	listenerPart
)

// content is one form of a part. The part's kind says which field is set.
type content struct {
	route     *resolvedRoute
	patch     fleet.Patch
	accessLog fleet.AccessLog
	tracing   fleet.Tracing
}

// same reports whether two forms are equal. It disregards what else a route's service registers, and the line that a patch is on.
func (c *content) same(other *content) bool {
	if c == nil || other == nil || c == other {
		return c == other
	}
	a, b := *c, *other
	a.patch.Origin = b.patch.Origin
	if a.route != nil && b.route != nil {
		a.route = new(*a.route)
		a.route.owner = b.route.owner
	}
	return translate.DeepEqual(a, b)
}

// Same reports whether two parts put the same into their plans.
func (p Part) Same(other Part) bool { return p.Key == other.Key && p.served.same(other.served) }

// Suspects lists the parts that may be the cause of a NACK of one type of resource, given the parts that proxies last accepted.
// The likeliest come first.
func (p Plan) Suspects(kind resource.Type, message nack.Message, accepted []Part) (suspects []Part) {
	before := make(map[PartKey]*content, len(accepted))
	for _, part := range accepted {
		before[part.Key] = part.served
	}
	// A NACK that names no cluster or listener blames them all.
	namesSome := kind == resource.Cluster && slices.ContainsFunc(p.Clusters, func(c translate.Cluster) bool { return message.Blames(c.Name) }) ||
		kind == resource.Listener && slices.ContainsFunc(p.Listeners, func(l listeners.Spec) bool { return message.Blames(l.Name) })
	blamed := func(name string) bool { return !namesSome || message.Blames(name) }
	for _, part := range p.Parts {
		if part.served != nil && p.reaches(part, kind, blamed) && !part.served.same(before[part.Key]) {
			suspects = append(suspects, part)
		}
	}
	slices.SortStableFunc(suspects, func(a, b Part) int { return b.Suspicion(kind, message) - a.Suspicion(kind, message) })
	return suspects
}

// reaches reports whether a part has a share in one of the blamed resources of a type.
func (p Plan) reaches(part Part, kind resource.Type, blamed func(name string) bool) bool {
	route, patch := part.served.route, part.served.patch
	switch {
	case kind == resource.RouteTable:
		return part.Key.kind == httpRoutePart || part.Key.kind == listenerPart || patch.Kind == fleet.RoutePatch
	case kind == resource.Listener && route != nil:
		return slices.ContainsFunc(p.Listeners, func(l listeners.Spec) bool {
			return blamed(l.Name) && (route.Port == l.Address.Port() || route.Port == 0 && route.isTCP && len(l.TCPRoutes) > 0)
		})
	case kind == resource.Listener:
		return part.Key.kind != patchPart || (patch.Kind == fleet.ListenerPatch || patch.Kind == fleet.HTTPPatch) && blamed(patch.Name)
	case route != nil:
		return slices.ContainsFunc(route.clusters(), func(c translate.Cluster) bool { return blamed(c.Name) })
	case patch.Kind == fleet.ClusterPatch:
		return slices.ContainsFunc(p.Clusters, func(c translate.Cluster) bool { return patchName(c) == patch.Name && blamed(c.Name) })
	}
	return part.Key.kind == tracingPart && blamed(listeners.CollectorName)
}

// Suspicion ranks a suspect, the likeliest highest. Only route tables have dry runs. For other types, rolling back an innocent
// route shows in traffic for a moment, so routes come last.
func (p Part) Suspicion(kind resource.Type, message nack.Message) int {
	const plain, unusual, unchecked, quoted = 0, 1, 2, 3
	route := p.served.route
	switch {
	case route == nil && message.Cites(p.served.patch.Merge),
		route != nil && kind == resource.RouteTable && message.Cites(fmt.Sprint(route.rule, route.steps)):
		return quoted
	case route == nil:
		return unchecked
	case len(route.steps)+len(route.chainRoutes) > 0, route.tests(func(c routing.Condition) bool { return c.Test == routing.Matches }),
		slices.ContainsFunc(route.to, func(s translate.WeightedCluster) bool {
			return s.Cluster.Upstream != routing.Upstream{Protocol: s.Cluster.Protocol}
		}):
		return unusual
	}
	return plain
}

// Problem says that the gateways of a fleet reject the part, and what is served in its place.
func (p Part) Problem(fleetName string, message nack.Message) catalog.Problem {
	about, found := problem.Gateway(fleetName), catalog.Problem{Source: "config"}
	var what string
	switch route, patch := p.wanted.route, p.wanted.patch; p.Key.kind {
	case accessLogPart:
		what, found.Severity = "its access_log", catalog.SeverityWarning
	case tracingPart:
		what, found.Severity = "its tracing", catalog.SeverityWarning
	case patchPart:
		what = fmt.Sprintf("%s: the patch of %s %s", patch.Origin, patch.Kind, patch.Name)
	case listenerPart:
		what = "what is in " + route.Tags
	default:
		what, about, found.Source = fmt.Sprintf("the route %q", route.Tags), route.owner.subject(fleetName), route.owner.Source
	}
	verdict := "is quarantined"
	if p.Rollback.level == notRolledBack {
		verdict = "cannot be backed out"
	}
	found.Cause = fmt.Sprintf("%s %s, as the proxies of gateway %s reject it: %s", what, verdict, fleetName, message.Quote())
	found.Fix = "correct it; until then " + p.consequence()
	return problem.With(about, found)
}

// consequence says in words what is served in place of a rejected part.
func (p Part) consequence() string {
	switch {
	case p.Rollback.level == notRolledBack:
		return "proxies keep what they had and new ones go without, since it may be an access rule"
	case p.Rollback.level == removed && p.wanted.route != nil:
		return "it is left out, and the routes that could lead around its access rules refuse all traffic"
	case p.served == nil && p.Key.patches == fleet.RoutePatch && mayRestrict(p.wanted.patch):
		return "the route refuses all traffic, since the patch may be an access rule"
	case p.served == nil:
		return "it is left out"
	case p.served.route != nil && len(routing.StepsOf[routing.Refuse](p.served.route.steps)) > 0:
		return "the route refuses all traffic, since access rules are never backed out"
	}
	return "its last accepted form is served"
}
