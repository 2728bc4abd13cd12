package translate

import (
	"cmp"
	"math"
	"net/netip"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/xds/internal/resource"
)

const defaultConnectTimeout = 5 * time.Second

// Cluster is the spec of a cluster: a target's, or else a sidecar's own application.
type Cluster struct {
	Name   string
	Target Target
	App    netip.AddrPort
	HTTP2  bool
	Edge   bool
	// TCP says that a TCP listener leads to it.
	TCP            bool
	ConnectTimeout time.Duration
	Limits         catalog.Limits
	Check          merged.Check
}

func serviceCluster(target Target, shape Shape) Cluster {
	target.Mesh = shape.Meshed
	return Cluster{Name: target.Name(), Target: target, HTTP2: isHTTP2(shape.Protocol), Check: shape.Check}
}

// Placeholder is a cluster that waits for its endpoints for ever.
func Placeholder(name string) (*resource.Resource, error) {
	source := envoyconf.ADS()
	source.InitialFetchTimeout = durationpb.New(0)
	return resource.Encode(name, &clusterv3.Cluster{
		Name:                 name,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: source},
	}, resource.Needs{Endpoints: true})
}

// Encode builds the cluster.
func (c Cluster) Encode() (*resource.Resource, error) {
	cluster := &clusterv3.Cluster{
		Name:            c.Name,
		ConnectTimeout:  durationpb.New(cmp.Or(c.ConnectTimeout, defaultConnectTimeout)),
		CircuitBreakers: circuitBreakers(c.Limits),
	}
	if c.App.IsValid() {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		cluster.LoadAssignment = envoyconf.FixedAssignment(c.Name, envoyconf.IPAddress(c.App))
	} else {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.ADS()}
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{
			// Left unset, Envoy would turn to dead instances once half of them are.
			HealthyPanicThreshold: &typev3.Percent{},
			// Left unset, a new weight would wait for up to a second.
			UpdateMergeWindow: durationpb.New(0),
		}
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: tcpKeepalive()}
	}
	if c.HTTP2 {
		cluster.TypedExtensionProtocolOptions = envoyconf.HTTP2Upstream(&corev3.Http2ProtocolOptions{})
	}
	if c.TCP {
		cluster.OutlierDetection = avoidFailedConnects()
	}
	if c.Check.Type != "" {
		cluster.HealthChecks = []*corev3.HealthCheck{healthCheck(c.Check, c.HTTP2)}
		// Envoy would otherwise go on using an instance that has left, for as long as it passes.
		cluster.IgnoreHealthOnHostRemoval = true
	}
	if c.Edge {
		cluster.PerConnectionBufferLimitBytes = wrapperspb.UInt32(edgeConnectionBuffer)
	}
	return resource.Encode(c.Name, cluster, resource.Needs{Endpoints: !c.App.IsValid(), FirstCheck: c.Check.Type != ""})
}

// circuitBreakers lifts Envoy's own limits, which fail requests past 1,024 at a time and allow
// only three retries at a time, just when an instance has died under load.
func circuitBreakers(limits catalog.Limits) *clusterv3.CircuitBreakers {
	const unlimited = math.MaxUint32
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections:     wrapperspb.UInt32(cmp.Or(limits.Connections, unlimited)),
		MaxPendingRequests: wrapperspb.UInt32(cmp.Or(limits.PendingRequests, unlimited)),
		MaxRequests:        wrapperspb.UInt32(cmp.Or(limits.Requests, unlimited)),
		MaxRetries:         wrapperspb.UInt32(unlimited),
	}}}
}

// avoidFailedConnects is how a TCP proxy's next attempt gets another instance, since it cannot skip
// those it has tried. The ejection is brief, so that it does not outlast a restart.
func avoidFailedConnects() *clusterv3.OutlierDetection {
	never, second := wrapperspb.UInt32(0), durationpb.New(time.Second)
	return &clusterv3.OutlierDetection{
		SplitExternalLocalOriginErrors:  true,
		ConsecutiveLocalOriginFailure:   wrapperspb.UInt32(2),
		EnforcingConsecutive_5Xx:        never,
		EnforcingSuccessRate:            never,
		EnforcingLocalOriginSuccessRate: never,
		Interval:                        second,
		BaseEjectionTime:                second,
		MaxEjectionTime:                 second,
		// Envoy then always leaves one instance.
		MaxEjectionPercent: wrapperspb.UInt32(99),
	}
}

// tcpKeepalive finds vanished peers, which sidecars have no idle timeout for.
func tcpKeepalive() *corev3.TcpKeepalive {
	return &corev3.TcpKeepalive{KeepaliveTime: wrapperspb.UInt32(60), KeepaliveInterval: wrapperspb.UInt32(10)}
}
