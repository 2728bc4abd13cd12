package translate

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxysocketv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/model/routing"
)

var balancing = map[routing.Balance]clusterv3.Cluster_LbPolicy{
	routing.RoundRobin:   clusterv3.Cluster_ROUND_ROBIN,
	routing.LeastRequest: clusterv3.Cluster_LEAST_REQUEST,
	routing.Random:       clusterv3.Cluster_RANDOM,
	routing.RingHash:     clusterv3.Cluster_RING_HASH,
	routing.Maglev:       clusterv3.Cluster_MAGLEV,
	routing.ByClientIP:   clusterv3.Cluster_RING_HASH,
}

var plainSocket = transportSocket("raw_buffer", &rawbufferv3.RawBuffer{})

// socket is nil for plain TCP.
func (c Cluster) socket() (socket *corev3.TransportSocket) {
	if c.Mesh.Peers != "" {
		socket = c.Mesh.upstreamSocket()
	} else if c.TLS.Enabled {
		socket = c.upstreamTLS()
	}
	if c.ProxyProtocol == 0 {
		return socket
	}
	return transportSocket("upstream_proxy_protocol", &proxysocketv3.ProxyProtocolUpstreamTransport{
		Config:          &corev3.ProxyProtocolConfig{Version: corev3.ProxyProtocolConfig_Version(c.ProxyProtocol - 1)},
		TransportSocket: cmp.Or(socket, plainSocket),
	})
}

// checkApart gives the cluster's check a socket of its own, where it is not encrypted as traffic is.
func (c Cluster) checkApart(cluster *clusterv3.Cluster) {
	wantsTLS := c.Check.TLS == routing.CheckOverTLS
	// A check on another port does not go through the instance's sidecar.
	bypassesMesh := c.Mesh.Peers != "" && c.Check.Elsewhere
	if !bypassesMesh && (c.Mesh.Peers != "" || c.Check.TLS == routing.CheckLikeTraffic || wantsTLS == c.TLS.Enabled) {
		return
	}
	socket := plainSocket
	if wantsTLS {
		// Such a check carries nothing that a wrong peer could use.
		socket = Cluster{Upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true, SkipVerify: true}}}.upstreamTLS()
	}
	criteria := &structpb.Struct{Fields: map[string]*structpb.Value{"check": structpb.NewBoolValue(true)}}
	cluster.TransportSocketMatches = []*clusterv3.Cluster_TransportSocketMatch{{Name: "check", Match: criteria, TransportSocket: socket}}
	cluster.HealthChecks[0].TransportSocketMatchCriteria = criteria
}
