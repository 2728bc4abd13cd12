package gateway

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// This file says what counts as an access rule, which no rejection may back out.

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
		earlier.Priority == wanted.Priority && earlier.byPriorityAlone == wanted.byPriorityAlone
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

func (p *planner) isGuarded(r *resolvedRoute) bool {
	_, byPatch := p.patchGuards[r.owner.routeName(r.Name)]
	return byPatch || len(restrictions(r)) > 0
}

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
	_, byPatch := p.patchGuards[absent.owner.routeName(absent.Name)]
	return byPatch || !translate.DeepEqual(restrictions(r), restrictions(absent))
}

// shareHosts reports false only where it is sure.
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

// restrictingFields are those by which a patch can limit who gets through, or who may listen in.
// They are in lower case and without underscores, as a patch may spell them in two ways.
var restrictingFields = map[fleet.PatchKind][]string{
	fleet.RoutePatch:    {"match", "typedperfilterconfig", "directresponse", "redirect", "metadata"},
	fleet.ClusterPatch:  {"transportsocket", "transportsocketmatches", "transportsocketmatcher", "filters"},
	fleet.ListenerPatch: {"address", "filterchains", "defaultfilterchain", "filterchainmatcher", "listenerfilters"},
	fleet.HTTPPatch: {
		"httpfilters", "routeconfig", "scopedroutes", "useremoteaddress", "xffnumtrustedhops", "originalipdetectionextensions",
		"internaladdressconfig", "earlyheadermutationextensions", "forwardclientcertdetails",
	},
}

func restrictingPart(patch fleet.Patch) map[string]json.RawMessage {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal([]byte(patch.Merge), &fields) // CheckPatch has passed it.
	maps.DeleteFunc(fields, func(name string, _ json.RawMessage) bool {
		return !slices.Contains(restrictingFields[patch.Kind], strings.ToLower(strings.ReplaceAll(name, "_", "")))
	})
	return fields
}

func mayRestrict(patch fleet.Patch) bool { return len(restrictingPart(patch)) > 0 }

func sameRestrictions(a, b fleet.Patch) bool {
	return maps.EqualFunc(restrictingPart(a), restrictingPart(b), slices.Equal)
}
