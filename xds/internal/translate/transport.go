package translate

import (
	"cmp"
	"net/netip"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxysocketv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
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

var plainSocket = TransportSocket("raw_buffer", &rawbufferv3.RawBuffer{})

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
	return TransportSocket("upstream_proxy_protocol", &proxysocketv3.ProxyProtocolUpstreamTransport{
		Config:          &corev3.ProxyProtocolConfig{Version: corev3.ProxyProtocolConfig_Version(c.ProxyProtocol - 1)},
		TransportSocket: cmp.Or(socket, plainSocket),
	})
}

// setCheckSocket gives the cluster's check a socket of its own, where it is not encrypted as traffic is.
func (c Cluster) setCheckSocket(cluster *clusterv3.Cluster) {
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

// TransportSocket is for settings that are valid whatever text they hold.
func TransportSocket(name string, config envoyconf.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets." + name, ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}
}

func (c Cluster) Verifies() bool { return c.TLS.Enabled && !c.TLS.SkipVerify }

func (c Cluster) upstreamTLS() *corev3.TransportSocket {
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		// Towards upstreams, Envoy stops at TLS 1.2 unless told.
		TlsParams: &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
	}}
	name, kind := c.TLS.ServerName, tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	if _, err := netip.ParseAddr(name); err != nil {
		const longestServerName = 255
		context.Sni, kind = name[:min(len(name), longestServerName)], tlsv3.SubjectAltNameMatcher_DNS
	}
	if c.Verifies() {
		own := &tlsv3.CertificateValidationContext{}
		if name != "" {
			own.MatchTypedSubjectAltNames = []*tlsv3.SubjectAltNameMatcher{{SanType: kind, Matcher: envoyconf.Exactly(name)}}
		}
		context.CommonTlsContext.ValidationContextType = &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				DefaultValidationContext:         own,
				ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: UpstreamCASecret, SdsConfig: envoyconf.ADS()},
			},
		}
	}
	return TransportSocket("tls", context)
}
