package translate

import (
	"cmp"
	"net/netip"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

const defaultConnectTimeout = 5 * time.Second

// Cluster is the spec of a cluster: a target's, or else one with a fixed address.
type Cluster struct {
	Name   string
	Target Target
	// Fixed is a sidecar's own application, or an address that the operator gave.
	Fixed catalog.Address
	routing.Upstream
	// PassiveHealthCheck is what a Connect registration or an entry says of ejection.
	PassiveHealthCheck catalog.PassiveHealthCheck
	Tuning             Tuning
	// MaxRequests is the cluster's share of the proxy. A plan leaves it to [Plan.SizedClusters].
	MaxRequests uint32

	Mesh    MutualTLS
	Gateway bool
	// TCP says that a TCP listener leads to it.
	TCP bool
	// GRPC says that its service speaks gRPC, and so takes no upgrades.
	GRPC bool
	// ToSidecars says that its instances are sidecars, which mark the requests that they could not deliver.
	ToSidecars bool
	Patch      string
}

// IsFixed reports whether the cluster needs no endpoints.
func (c Cluster) IsFixed() bool { return c.Fixed.Port != 0 }

func ServiceCluster(target Target, shape Shape) Cluster {
	target.Mesh = shape.Meshed
	return Cluster{
		Name: target.Name(), Target: target, Upstream: routing.Upstream{Protocol: clusterProtocol(shape.Protocol), Check: shape.Check},
		GRPC: shape.Protocol == catalog.GRPC, ToSidecars: shape.Meshed,
	}
}

func AppCluster(name string, app netip.AddrPort, protocol catalog.Protocol, connectTimeout time.Duration) Cluster {
	return Cluster{
		Name: name, Fixed: catalog.Address{Host: app.Addr().String(), Port: app.Port()},
		Upstream: routing.Upstream{Protocol: clusterProtocol(protocol), ConnectTimeout: connectTimeout}, GRPC: protocol == catalog.GRPC,
	}
}

// clusterProtocol keeps of a protocol only what a cluster depends on, so that equal clusters have equal specs.
func clusterProtocol(protocol catalog.Protocol) catalog.Protocol {
	if isHTTP2(protocol) {
		return catalog.HTTP2
	}
	return ""
}

// WarmingCluster is a cluster that waits for its endpoints for ever.
func WarmingCluster(name string) (*resource.Resource, error) {
	return resource.Encode(name, &clusterv3.Cluster{
		Name:                 name,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.PatientADS()},
	}, resource.Needs{Endpoints: true})
}

// Encode builds the cluster.
func (c Cluster) Encode() (*resource.Resource, error) {
	cluster := &clusterv3.Cluster{
		Name:                          c.Name,
		ConnectTimeout:                durationpb.New(cmp.Or(c.ConnectTimeout, defaultConnectTimeout)),
		CircuitBreakers:               c.circuitBreakers(),
		LbPolicy:                      balancing[c.Balance],
		TransportSocket:               c.socket(),
		OutlierDetection:              c.outlierDetection(),
		TypedExtensionProtocolOptions: c.protocolOptions(),
	}
	if c.IsFixed() {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		if _, err := netip.ParseAddr(c.Fixed.Host); err != nil {
			cluster.ClusterDiscoveryType, cluster.DnsLookupFamily = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}, clusterv3.Cluster_V4_PREFERRED
		}
		cluster.LoadAssignment = envoyconf.FixedAssignment(c.Name, envoyconf.SocketAddress(c.Fixed.Host, c.Fixed.Port))
	} else {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.ADS()}
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{
			HealthyPanicThreshold: c.panicThreshold(),
			// Left unset, a new weight would wait for up to a second.
			UpdateMergeWindow: durationpb.New(0),
		}
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: TCPKeepalive()}
	}
	if c.Check.Type != "" {
		// The instances of a cluster for upgrades may answer checks only over HTTP/2.
		overHTTP2 := isHTTP2(c.Protocol) || c.Target.HTTP1 && c.Check.Type != routing.GRPCCheck
		cluster.HealthChecks = []*corev3.HealthCheck{healthCheck(c.Check, overHTTP2)}
		c.setCheckSocket(cluster)
		c.shortenFirstRecheck(cluster.GetHealthChecks()[0])
		// Envoy would otherwise go on using an instance that has left, for as long as it passes.
		cluster.IgnoreHealthOnHostRemoval = true
	}
	if !c.Target.Proxyless {
		cluster.PerConnectionBufferLimitBytes = wrapperspb.UInt32(ConnectionBuffer)
	}
	c.Tuning.apply(cluster)
	if c.Target.HTTP1 {
		c.Patch = withoutHTTP2Options(c.Patch)
	}
	if err := ApplyPatch(cluster, c.Patch); err != nil {
		return nil, err
	}
	return resource.EncodeCluster(cluster, resource.Needs{Endpoints: !c.IsFixed(), FirstCheck: firstCheck(cluster), Secrets: c.secrets()})
}

func firstCheck(cluster *clusterv3.Cluster) (longest time.Duration) {
	for _, check := range cluster.GetHealthChecks() {
		longest = max(longest, check.GetInitialJitter().AsDuration()+check.GetTimeout().AsDuration())
	}
	return longest
}

func (c Cluster) secrets() []string {
	switch {
	case c.Mesh.Peers == NoPeer:
		return nil
	case c.Mesh.Leaf != "":
		return []string{rootsSecret, c.Mesh.Leaf}
	case c.Mesh.Peers != "":
		return []string{rootsSecret}
	case c.Verifies():
		return []string{UpstreamCASecret}
	}
	return nil
}

// TCPKeepalive finds vanished peers, which no idle timeout does.
func TCPKeepalive() *corev3.TcpKeepalive {
	return &corev3.TcpKeepalive{KeepaliveTime: wrapperspb.UInt32(60), KeepaliveInterval: wrapperspb.UInt32(10)}
}

// WeightedCluster is a cluster that a route leads to, and its weight.
type WeightedCluster struct {
	Cluster Cluster
	Weight  uint32
	// Steps change the headers of this share alone. They are behind a pointer, so that a share is comparable.
	Steps *[]routing.Step
}

func SameWeightedCluster(a, b WeightedCluster) bool {
	return a.Cluster == b.Cluster && a.Weight == b.Weight && (a.Steps == b.Steps || DeepEqual(a.Steps, b.Steps))
}

func WeightedClusters(route mesh.Route, clusterOf func(mesh.Resolver) Cluster) (all []WeightedCluster) {
	for i, split := range route.To {
		weighted := WeightedCluster{Cluster: clusterOf(split.Resolver), Weight: split.Weight}
		if len(split.Steps) > 0 {
			weighted.Steps = &route.To[i].Steps
		}
		all = append(all, weighted)
	}
	return all
}
