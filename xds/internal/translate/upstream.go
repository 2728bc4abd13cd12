package translate

import (
	"cmp"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxysocketv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/routing"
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

func (c Cluster) protocolOptions() map[string]*anypb.Any {
	namedByRequest := c.TLS.Enabled && c.TLS.ServerName == ""
	if !namedByRequest && !isHTTP2(c.Protocol) {
		return nil
	}
	explicit := &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{
		ProtocolConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions{HttpProtocolOptions: &corev3.Http1ProtocolOptions{}},
	}
	if isHTTP2(c.Protocol) {
		explicit.ProtocolConfig = &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: &corev3.Http2ProtocolOptions{}}
	}
	options := &upstreamhttpv3.HttpProtocolOptions{UpstreamProtocolOptions: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: explicit}}
	if namedByRequest {
		options.UpstreamHttpProtocolOptions = &corev3.UpstreamHttpProtocolOptions{AutoSni: true, AutoSanValidation: c.verifies()}
	}
	return map[string]*anypb.Any{string(proto.MessageName(options)): envoyconf.MustPack(options)}
}

func (c Cluster) outlierDetection() *clusterv3.OutlierDetection {
	switch {
	case c.Ejection.Consecutive+c.Ejection.Percent > 0:
		return ejecting(c.Ejection, 10*time.Second)
	case c.TCP:
		// This is how a TCP proxy's next attempt gets another instance, since it cannot skip those it
		// has tried. The ejection is brief, so that it does not outlast a restart.
		return ejecting(routing.Ejection{Consecutive: 2, NetworkOnly: true, For: time.Second}, time.Second)
	}
	return nil
}

func ejecting(ejection routing.Ejection, longestInterval time.Duration) *clusterv3.OutlierDetection {
	enforcedIf := func(condition bool) *wrapperspb.UInt32Value {
		if condition {
			return wrapperspb.UInt32(100)
		}
		return wrapperspb.UInt32(0)
	}
	period := cmp.Or(ejection.For, 30*time.Second)
	detection := &clusterv3.OutlierDetection{
		SplitExternalLocalOriginErrors:         ejection.NetworkOnly,
		EnforcingConsecutive_5Xx:               enforcedIf(ejection.Consecutive > 0 && !ejection.NetworkOnly),
		EnforcingConsecutiveLocalOriginFailure: enforcedIf(ejection.Consecutive > 0),
		EnforcingSuccessRate:                   enforcedIf(false),
		EnforcingLocalOriginSuccessRate:        enforcedIf(false),
		Interval:                               durationpb.New(min(period, longestInterval)),
		BaseEjectionTime:                       durationpb.New(period),
		MaxEjectionTime:                        durationpb.New(period),
		// Envoy then always leaves one instance.
		MaxEjectionPercent: wrapperspb.UInt32(99),
	}
	if ejection.Consecutive > 0 {
		detection.Consecutive_5Xx, detection.ConsecutiveLocalOriginFailure = wrapperspb.UInt32(ejection.Consecutive), wrapperspb.UInt32(ejection.Consecutive)
	}
	if ejection.Percent > 0 {
		detection.FailurePercentageThreshold = wrapperspb.UInt32(ejection.Percent)
		detection.FailurePercentageMinimumHosts, detection.FailurePercentageRequestVolume = wrapperspb.UInt32(1), wrapperspb.UInt32(10)
		detection.EnforcingFailurePercentage, detection.EnforcingFailurePercentageLocalOrigin = enforcedIf(!ejection.NetworkOnly), enforcedIf(true)
	}
	return detection
}
