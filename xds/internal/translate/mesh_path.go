package translate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// This file has what Consul's gateways need of their callers' clusters. A gateway routes by the SNI alone, so each target that
// is behind one needs a cluster of its own: Envoy takes an address only once in a cluster, and one gateway may lead to several.

// Selection says which instances a cluster has, of a target and its failover targets.
type Selection uint8

// The selections.
const (
	// WithFailovers is all of them, each target's behind those of the one before.
	WithFailovers Selection = iota
	// OwnInstances leaves out those of the failover targets.
	OwnInstances
	// UnlessAllUnseen is the target's own while its catalog sees one of them, and IfAllUnseen while it does not. They are the
	// first and the last cluster of an aggregate, so that a last resort stays behind every failover target.
	UnlessAllUnseen
	IfAllUnseen
)

// relayedConnectionLifetime is how long an HTTP connection through a local mesh gateway is used for new requests. The caller does
// not see the remote gateway, which cannot tell it to close. It is less than the time for which muster run drains by default.
const relayedConnectionLifetime = 15 * time.Second

// PathPart is one target of a cluster, and the mesh gateways through which it is dialled, if any.
type PathPart struct {
	mesh.Target
	Via catalog.MeshGatewayMode
}

// Path lists a target and then its failover targets, as a caller dials them. Its own mode, unless that is empty, wins over those
// of the targets' defaults.
func (c Catalog) Path(target mesh.Target, own catalog.MeshGatewayMode) []PathPart {
	return lists.Map(slices.Concat([]mesh.Target{target}, c.Failovers(target)), func(target mesh.Target) PathPart {
		part := PathPart{Target: target}
		if target.Service.Datacenter == "" {
			return part
		}
		if mode := cmp.Or(own, c.GatewayMode(strings.ToLower(target.Service.Name)), c.GatewayMode(mesh.Anyone)); mode.UsesGateway() {
			part.Via = mode
		}
		return part
	})
}

// needsOwnCluster reports whether a target is dialled through a gateway, which has to be sent that target's SNI.
func (c Catalog) needsOwnCluster(part PathPart) bool {
	shape := c.Shape(part.Service)
	return part.Via != "" || shape.Terminated != nil || shape.NeedsSNI
}

// routeThroughGateways has a cluster of the mesh lead through the gateways that its targets are behind, if there are any.
func (c Catalog) routeThroughGateways(cluster *Cluster, resolver mesh.Resolver) {
	path := c.Path(resolver.Target, resolver.GatewayMode)
	switch {
	case !slices.ContainsFunc(path, c.needsOwnCluster):
		return
	case len(path) > 1:
		// Other parts make another cluster, so that no route leads to it before all of them are ready.
		var text strings.Builder
		for _, part := range path {
			fmt.Fprintf(&text, "%q %q %s;", part.Service, part.Subset, part.Via)
		}
		cluster.Target.Aggregate, cluster.GatewayMode = hashOf(text.String()), resolver.GatewayMode
	case path[0].Via != "":
		cluster.Target.Via, cluster.Target.Selection, cluster.Check = path[0].Via, OwnInstances, routing.Check{}
	}
	cluster.Name = cluster.Target.Name()
}

// Complete returns a plan's clusters as they are sent: each aggregate with its parts, and those of Consul's mesh with their SNI.
func (c Catalog) Complete(planned []Cluster) []Cluster {
	all := make([]Cluster, 0, len(planned))
	for _, cluster := range planned {
		if cluster.Target.Aggregate == "" {
			all = append(all, c.withSNI(cluster))
			continue
		}
		parts := c.Parts(cluster)
		whole := FailoverCluster(parts, false)
		whole.Name, whole.Target = cluster.Name, cluster.Target
		all = append(append(all, parts...), whole)
	}
	return all
}

// Parts returns the clusters that an aggregate tries, in order.
func (c Catalog) Parts(whole Cluster) (parts []Cluster) {
	for i, part := range c.Path(mesh.Target{Service: whole.Target.Service, Subset: whole.Target.Subset}, whole.GatewayMode) {
		cluster := whole
		target := &cluster.Target
		target.Service, target.Subset, target.Via, target.Selection = part.Service, part.Subset, part.Via, OwnInstances
		target.Aggregate, target.Variant, cluster.GatewayMode = "", "in-"+hashOf(whole.Name), ""
		switch {
		case part.Via != "":
			cluster.Check = routing.Check{}
		case i > 0:
			cluster.Check = c.Shape(part.Service).Check
		default:
			target.Selection = UnlessAllUnseen
		}
		parts = append(parts, cluster)
	}
	if lastResort := parts[0]; lastResort.Target.Selection == UnlessAllUnseen {
		lastResort.Target.Selection = IfAllUnseen
		parts = append(parts, lastResort)
	}
	var distinct []Cluster
	for _, part := range parts {
		part.Name = part.Target.Name()
		distinct = lists.AppendNew(distinct, c.withSNI(part))
	}
	return distinct
}

// withSNI gives a cluster the SNI that Consul's proxies send, if its peers may be in Consul's mesh.
func (c Catalog) withSNI(cluster Cluster) Cluster {
	if cluster.Mesh.Peers == "" || cluster.Target.IsBackend() || cluster.Target.Service.Name == "" {
		return cluster
	}
	trust := c.Authorities().Consul
	name := trust.SNI(mesh.Target{Service: cluster.Target.Service, Subset: cluster.Target.Subset})
	if trust.Domain != "" && strings.Contains(cluster.Mesh.Peers, "spiffe://"+trust.Domain+"/") && IsSNI(name) {
		cluster.Mesh.SNI = cmp.Or(cluster.Mesh.SNI, name)
	}
	return cluster
}

// IsSNI reports whether Envoy takes a text as a server name.
func IsSNI(name string) bool { return len(name) <= 255 && !strings.ContainsRune(name, 0) }
