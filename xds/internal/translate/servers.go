package translate

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	compositev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/composite/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routing"
)

// This file has the clusters that lead to no catalog: those of the operator's servers, and those that fail over among others.

// setServers gives a cluster the operator's servers. Envoy resolves their names, so each means what it does on the
// gateway's host, and stays current while no Muster server runs.
func (c Cluster) setServers(cluster *clusterv3.Cluster) {
	servers, locality := c.Servers.List(), &endpointv3.LocalityLbEndpoints{}
	cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
	for _, server := range servers {
		if _, err := netip.ParseAddr(server.Host); err != nil {
			cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
			cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
		}
		endpoint := c.serverEndpoint(server)
		if own := c.forServer(server); own.TLS != c.TLS {
			endpoint.Metadata = addSocketMatch(cluster, own)
		}
		locality.LbEndpoints = append(locality.LbEndpoints, endpoint)
	}
	cluster.LoadAssignment = &endpointv3.ClusterLoadAssignment{
		ClusterName: c.Name, Endpoints: []*endpointv3.LocalityLbEndpoints{locality},
		// One healthy server then keeps all traffic from a fallback.
		Policy: &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: wrapperspb.UInt32(100 * 1000)},
	}
}

func (c Cluster) serverEndpoint(server routing.Server) *endpointv3.LbEndpoint {
	result := envoyconf.Endpoint(envoyconf.SocketAddress(server.Host, server.Port))
	result.LoadBalancingWeight = wrapperspb.UInt32(server.Weight)
	endpoint := result.GetEndpoint()
	endpoint.Hostname = server.Authority
	if c.Check.Type != "" {
		endpoint.HealthCheckConfig = &endpointv3.Endpoint_HealthCheckConfig{
			Hostname: cmp.Or(c.Check.Host, server.Authority), PortValue: uint32(server.CheckPort),
		}
	}
	return result
}

// forServer returns the cluster with the TLS settings of one of its servers.
func (c Cluster) forServer(server routing.Server) Cluster {
	if !server.TLS {
		c.TLS = routing.UpstreamTLS{}
	} else if c.TLS.ServerName == "" {
		c.TLS.ServerName = strings.TrimSuffix(server.Host, ".")
	}
	return c
}

// addSocketMatch adds the socket of some servers to a cluster, and returns the metadata by which an endpoint chooses it.
func addSocketMatch(cluster *clusterv3.Cluster, own Cluster) *corev3.Metadata {
	name := "plain"
	if own.TLS.Enabled {
		name = "tls:" + own.TLS.ServerName
	}
	criteria := &structpb.Struct{Fields: map[string]*structpb.Value{"socket": structpb.NewStringValue(name)}}
	if !slices.ContainsFunc(cluster.GetTransportSocketMatches(), func(m *clusterv3.Cluster_TransportSocketMatch) bool { return m.GetName() == name }) {
		match := &clusterv3.Cluster_TransportSocketMatch{Name: name, Match: criteria, TransportSocket: cmp.Or(own.socket(), plainSocket)}
		cluster.TransportSocketMatches = append(cluster.TransportSocketMatches, match)
	}
	return &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{"envoy.transport_socket_match": criteria}}
}

// FailoverCluster returns the cluster that leads to the first of some others which has a healthy instance, or else to one for
// each attempt. It stands for the first in all but its name, and each keeps its own settings.
func FailoverCluster(members []Cluster, byAttempt bool) Cluster {
	first := members[0]
	var names []string
	for _, member := range members {
		names = append(names, member.Name)
	}
	failover := Cluster{Target: first.Target, Failover: strings.Join(names, " "), Gateway: first.Gateway, TCP: first.TCP}
	failover.HostIsAddress, failover.HeaderTimeout, failover.ByAttempt = first.HostIsAddress, first.HeaderTimeout, byAttempt
	failover.Target.Variant = "or-" + hashOf(failover.Failover)
	if byAttempt {
		failover.Target.Variant = "then-" + hashOf(failover.Failover)
	}
	failover.Name = failover.Target.Name()
	return failover
}

// setFailover makes a cluster an aggregate or a composite of others. It must have no ejection or check of its own.
func (c Cluster) setFailover(cluster *clusterv3.Cluster) {
	cluster.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
	members := strings.Fields(c.Failover)
	kind, config := "aggregate", envoyconf.Message(&aggregatev3.ClusterConfig{Clusters: members})
	if c.ByAttempt {
		entry := func(name string) *compositev3.ClusterConfig_ClusterEntry {
			return &compositev3.ClusterConfig_ClusterEntry{Name: name}
		}
		kind, config = "composite", &compositev3.ClusterConfig{Clusters: lists.Map(members, entry)}
	}
	cluster.ClusterDiscoveryType = &clusterv3.Cluster_ClusterType{
		ClusterType: &clusterv3.Cluster_CustomClusterType{Name: "envoy.clusters." + kind, TypedConfig: envoyconf.MustPack(config)},
	}
}
