package gateway

import (
	"fmt"
	"slices"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// mayRevert reports whether an earlier form of a route keeps to all that the wanted one restricts.
func (p *planner) mayRevert(earlier, wanted *resolvedRoute) bool {
	samePlace := slices.Equal(earlier.Listeners, wanted.Listeners) && earlier.Port == wanted.Port && earlier.Bind == wanted.Bind &&
		earlier.transport == wanted.transport && earlier.tls == wanted.tls
	if !samePlace || slices.ContainsFunc(earlier.clusters(), func(c translate.Cluster) bool { return !p.mayStillDial(c, earlier, wanted) }) {
		return false
	}
	if !p.isGuarded(wanted) && !wanted.tests(func(c routing.Condition) bool { return c.Not || c.Subject == routing.ClientIP }) {
		return true
	}
	return translate.DeepEqual(restrictions(earlier), restrictions(wanted)) && translate.DeepEqual(earlier.rule, wanted.rule) &&
		earlier.Priority == wanted.Priority && earlier.precedence == wanted.precedence && earlier.byPriorityAlone == wanted.byPriorityAlone
}

// mayStillDial reports whether a cluster of an earlier route is as well protected as it would be now.
func (p *planner) mayStillDial(cluster translate.Cluster, earlier, wanted *resolvedRoute) bool {
	for _, now := range wanted.clusters() {
		if samePool(cluster, now) {
			return cluster.Target.Mesh == now.Target.Mesh && cluster.Mesh == now.Mesh && cluster.TLS == now.TLS
		}
	}
	service := cluster.Target.Service
	if cluster.Target.IsBackend() || !p.mayRouteTo(earlier.owner, service) {
		return false
	}
	shape := p.Shape(service)
	return cluster.Target.Mesh == shape.Meshed && (cluster.Mesh == translate.MutualTLS{} || cluster.Mesh == p.mutualTLS(shape.Identities))
}

func samePool(a, b translate.Cluster) bool {
	return a.Target.Service == b.Target.Service && a.Target.Backend == b.Target.Backend
}

// isGuarded reports whether a route has an access rule, as a step or as a patch.
func (p *planner) isGuarded(r *resolvedRoute) bool {
	_, byPatch := p.patchGuards[r.fullName()]
	return byPatch || len(restrictions(r)) > 0
}

// restrictions lists the steps of a route that limit who gets through: its access rules, and a redirect to HTTPS.
func restrictions(r *resolvedRoute) []routing.Step {
	return slices.DeleteFunc(slices.Clone(r.steps), func(step routing.Step) bool {
		_, redirectsToTLS := step.(routing.RedirectScheme)
		return !redirectsToTLS && routing.KindOf(step).Role != routing.Guard
	})
}

// bypasses reports whether a route could lead around the access rules of one that is left out.
func (p *planner) bypasses(r, absent *resolvedRoute) bool {
	// A refused route no longer says where it leads.
	samePlace := r.owner == absent.owner
	if len(absent.to) > 0 {
		samePlace = slices.ContainsFunc(r.clusters(), func(cluster translate.Cluster) bool {
			return slices.ContainsFunc(absent.to, func(weighted translate.WeightedCluster) bool { return samePool(cluster, weighted.Cluster) })
		})
	}
	if !samePlace || r.isTCP != absent.isTCP || !shareHosts(r.rule, absent.rule) {
		return false
	}
	_, byPatch := p.patchGuards[absent.fullName()]
	return byPatch || !translate.DeepEqual(restrictions(r), restrictions(absent))
}

// shareHosts reports whether two rules may match the same host. It errs towards true.
func shareHosts(a, b routing.Rule) bool {
	domains, anyWildcard := map[string]bool{}, false
	for _, match := range a {
		domain := routetable.DomainOf(match)
		domains[domain], anyWildcard = true, anyWildcard || routetable.IsWildcard(domain)
	}
	return len(a) > 0 && slices.ContainsFunc(b, func(match routing.Match) bool {
		domain := routetable.DomainOf(match)
		return anyWildcard || routetable.IsWildcard(domain) || domains[domain]
	})
}

// isMisplaced reports whether a route may be meant for this fleet, but names only gateways or
// listeners that do not exist. It is then served nowhere, and its requests would fall through to its service's other routes.
func (p *planner) isMisplaced(r *resolvedRoute) bool {
	if r.owner.isFromConfig() || p.fleet.Provisional {
		return false
	}
	isNamed := func(f *fleet.Fleet) bool { return slices.Contains(r.Gateways, f.Name) }
	hasListener := func(f *fleet.Fleet) bool {
		return slices.ContainsFunc(f.Listeners, func(l fleet.Listener) bool { return slices.Contains(r.Listeners, l.Name) })
	}
	noGateway := len(r.Gateways) > 0 && !slices.ContainsFunc(p.Fleets(), isNamed)
	noListener := len(r.Listeners) > 0 && asksFor(p.fleet, r.Placement) && !slices.ContainsFunc(p.Fleets(), hasListener)
	return noGateway || noListener
}

// refuseAroundMisplaced refuses those of a service's routes that may take the requests of a misplaced one with access rules.
func (p *planner) refuseAroundMisplaced(absent *resolvedRoute, routes []*resolvedRoute) {
	if len(routes) == 0 || !routing.Guards(absent.steps, p.middlewaresOf(absent.owner)) {
		return
	}
	if flat, err := routing.Flatten(absent.steps, p.middlewaresOf(absent.owner)); err == nil {
		absent.steps = flat
	}
	for _, r := range routes {
		// Two routes with one rule are meant for two places, so neither stands in for the other.
		if len(r.to) > 0 && r.Port == absent.Port && p.bypasses(r, absent) && !translate.DeepEqual(r.rule, absent.rule) {
			err := fmt.Errorf("it may lead past the access rules of %.200q, which names no gateway or listener that exists", absent.Tags)
			p.refuse(r, err, "correct that name")
		}
	}
}

// guards reports whether some steps include an access rule. A middleware that is not resolved counts as one.
func guards(steps []routing.Step) bool { return routing.Guards(steps, nil) }
