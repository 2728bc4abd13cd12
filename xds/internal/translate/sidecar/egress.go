package sidecar

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// This file has the upstreams that lead to a host outside the catalogs, as the operator's configuration allows.

// callerNames are the names by which an egress can allow a sidecar's service: its own, and that of any pool that it is in.
type callerNames struct{ service, pool catalog.ServiceName }

func namesOf(sidecar *merged.Sidecar) callerNames { return callerNames{sidecar.Service, sidecar.Pool} }

// egressOf returns the egress that one of a caller's upstreams leads to, or nil. For the callers that it allows, it takes the place of any
// service of its name, so that no registration can draw their requests.
func (c callerNames) egressOf(upstream merged.Upstream, authorities translate.Authorities) *mesh.Egress {
	if egress := authorities.Sidecars.EgressNamed(upstream.Service, c.service); egress.Allows(c.service) || egress.Allows(c.pool) {
		return egress
	}
	return nil
}

// LeadsToEgress reports whether an egress takes the place of the service that one of a sidecar's upstreams names.
func LeadsToEgress(sidecar *merged.Sidecar, upstream merged.Upstream, c translate.Catalog) bool {
	return namesOf(sidecar).egressOf(upstream, c.Authorities()) != nil
}

// EgressCluster returns the cluster of an egress. One that is to be verified, and has no authorities for that, leads nowhere.
func EgressCluster(egress *mesh.Egress) translate.Cluster {
	target := translate.Target{
		Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace}, Backend: routing.Name{Dialect: routing.Egress, Name: egress.Name},
	}
	cluster := translate.ServiceCluster(target, translate.Shape{Protocol: egress.Protocol})
	cluster.TCP = !translate.IsHTTP(egress.Protocol)
	server := routing.Server{Address: egress.Address, Authority: egress.Authority, TLS: egress.ServerName != "", Weight: 1}
	switch {
	case !server.TLS:
		cluster.Servers = routing.NewServers(server)
	case egress.LacksAuthorities():
		cluster.Servers = routing.NewServers()
	default:
		cluster.Servers = routing.NewServers(server)
		cluster.TLS = routing.UpstreamTLS{Enabled: true, ServerName: egress.ServerName, CA: routing.Egress + "-" + egress.Name}
	}
	return cluster
}

// addEgress adds the listener of an upstream that is an egress, with its cluster and its authorities.
func (p *planner) addEgress(u UpstreamRoute, egress *mesh.Egress) {
	cluster := EgressCluster(egress)
	if cluster.Verifies() {
		p.Add(resource.Secret, egressRoots{Name: translate.UpstreamSecret(cluster.TLS.CA), Chain: egress.CA})
	}
	listener := Listener{Name: u.name(), Bind: u.Upstream.Bind, Socket: u.Upstream.Socket, UpstreamScheme: true}
	p.addForwarding(listener, cluster, egress.Protocol, Forward{OutsideHost: egress.Authority})
}

// egressRoots is the spec of the secret with the authorities that verify an egress.
type egressRoots translate.Secret

func (r egressRoots) Encode(translate.Catalog) (*resource.Resource, error) {
	return translate.Secret(r).Encode()
}
