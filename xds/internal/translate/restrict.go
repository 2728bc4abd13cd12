package translate

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// This file says what counts as an access rule, which no rejection may back out.

// mayGoBack reports whether an earlier form of a route keeps to all that the wanted one restricts.
func (p *gatewayPlanner) mayGoBack(earlier, wanted *claim) bool {
	samePlace := slices.Equal(earlier.Listeners, wanted.Listeners) && earlier.Port == wanted.Port && earlier.Bind == wanted.Bind &&
		earlier.transport == wanted.transport && earlier.tls == wanted.tls
	if !samePlace || slices.ContainsFunc(earlier.clusters(), func(c Cluster) bool { return !p.mayStillDial(c, earlier, wanted) }) {
		return false
	}
	if !p.isGuarded(wanted) && !wanted.tests(func(c routing.Condition) bool { return c.Not || c.Subject == routing.ClientIP }) {
		return true
	}
	return deepEqual(restrictions(earlier), restrictions(wanted)) && deepEqual(earlier.rule, wanted.rule) &&
		earlier.Priority == wanted.Priority && earlier.byPriorityAlone == wanted.byPriorityAlone
}

// mayStillDial reports whether a cluster of an earlier route is as well protected as it would be now.
func (p *gatewayPlanner) mayStillDial(cluster Cluster, earlier, wanted *claim) bool {
	for _, now := range wanted.clusters() {
		if samePool(cluster, now) {
			return cluster.Target.Mesh == now.Target.Mesh && cluster.Mesh == now.Mesh && cluster.TLS == now.TLS
		}
	}
	service := cluster.Target.Service
	if cluster.Target.IsBackend() || !p.mayRouteTo(earlier.by, service) {
		return false
	}
	shape := p.Shape(service)
	return cluster.Target.Mesh == shape.Meshed && (cluster.Mesh == MutualTLS{} || cluster.Mesh == p.enterMesh(shape.Identities))
}

func samePool(a, b Cluster) bool {
	return a.Target.Service == b.Target.Service && a.Target.Backend == b.Target.Backend
}

func (p *gatewayPlanner) isGuarded(c *claim) bool {
	_, byPatch := p.patchGuards[c.by.routeName(c.Name)]
	return byPatch || len(restrictions(c)) > 0
}

func restrictions(c *claim) []routing.Step {
	return slices.DeleteFunc(slices.Clone(c.steps), func(step routing.Step) bool {
		_, redirectsToTLS := step.(routing.RedirectScheme)
		return !redirectsToTLS && !guards([]routing.Step{step})
	})
}

// bypasses reports whether a route could lead around the access rules of one that is left out.
func (p *gatewayPlanner) bypasses(c, absent *claim) bool {
	// A refused route no longer says where it leads.
	samePlace := c.by == absent.by
	if len(absent.to) > 0 {
		samePlace = slices.ContainsFunc(c.clusters(), func(cluster Cluster) bool {
			return slices.ContainsFunc(absent.to, func(share Share) bool { return samePool(cluster, share.Cluster) })
		})
	}
	if !samePlace || c.isTCP != absent.isTCP || !shareHosts(c.rule, absent.rule) {
		return false
	}
	_, byPatch := p.patchGuards[absent.by.routeName(absent.Name)]
	return byPatch || !deepEqual(restrictions(c), restrictions(absent))
}

// shareHosts reports false only where it is sure.
func shareHosts(a, b routing.Rule) bool {
	domains, anyWildcard := map[string]bool{}, false
	for _, match := range a {
		domain := domainOf(match)
		domains[domain], anyWildcard = true, anyWildcard || isWildcard(domain)
	}
	return len(a) > 0 && slices.ContainsFunc(b, func(match routing.Match) bool {
		domain := domainOf(match)
		return anyWildcard || isWildcard(domain) || domains[domain]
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

// MayStandIn reports whether an earlier form of a cluster protects its connections as the wanted one does.
func MayStandIn(earlier, wanted *resource.Resource) bool {
	var a, b clusterv3.Cluster
	return proto.Unmarshal(earlier.Body, &a) == nil && proto.Unmarshal(wanted.Body, &b) == nil && proto.Equal(a.GetTransportSocket(), b.GetTransportSocket())
}
