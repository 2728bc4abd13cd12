package translate

import (
	"cmp"
	"iter"
	"math"
	"math/bits"
	"net/netip"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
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
	// Socket is the path of an application's Unix socket, which takes the place of Fixed.
	Socket string
	// OriginalDestination makes it connect to the address that its client dialled before it was redirected.
	OriginalDestination bool
	// Servers are the operator's. Failover has the names of the clusters that this one tries in order, with spaces between.
	Servers  routing.Servers
	Failover string
	// ByAttempt gives each of those one attempt at a request, whatever the health of the others.
	ByAttempt bool
	routing.Upstream
	// PassiveHealthCheck is what a Connect registration or an entry says of ejection.
	PassiveHealthCheck catalog.PassiveHealthCheck
	// ZeroLimits, BalanceOptions and Keepalive can only come from Consul too.
	ZeroLimits     catalog.ZeroLimits
	BalanceOptions mesh.BalanceOptions
	Keepalive      catalog.Keepalive
	// GatewayMode is the caller's own, where the target is an aggregate.
	GatewayMode catalog.MeshGatewayMode
	// MaxRequests is the cluster's share of the proxy. A plan leaves it to [Plan.SizedClusters].
	MaxRequests uint32

	Mesh MutualTLS
	// Link is the TLS of a terminating gateway's cluster.
	Link catalog.LinkTLS
	// Gateway says that the cluster is a gateway's, and so is shared by clients that nobody vouches for.
	Gateway bool
	// TCP says that a TCP listener leads to it.
	TCP bool
	// GRPC says that its service speaks gRPC, and so takes no upgrades.
	GRPC bool
	// ToSidecars says that its instances are sidecars, which mark the requests that they could not deliver.
	ToSidecars bool
	// Patch is the operator's JSON merge patches, one after the other.
	Patch string
	// JSON is a registration's own configuration, which replaces all but the name and Mesh.
	JSON string
}

// IsFixed reports whether the cluster needs no endpoints.
func (c Cluster) IsFixed() bool {
	return c.Fixed.Port != 0 || c.Socket != "" || c.OriginalDestination || c.Servers != "" || c.Failover != ""
}

// ServiceCluster returns the cluster that leads to a service of some shape.
func ServiceCluster(target Target, shape Shape) Cluster {
	target.Mesh = shape.Meshed
	return Cluster{
		Name: target.Name(), Target: target, Upstream: routing.Upstream{Protocol: clusterProtocol(shape.Protocol), Check: shape.Check},
		GRPC: shape.Protocol == catalog.GRPC, ToSidecars: shape.Meshed,
	}
}

// AppCluster returns the cluster that leads to a sidecar's own application.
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

// WarmingCluster builds a cluster that waits for its endpoints for ever.
func WarmingCluster(name string) (*resource.Resource, error) {
	return resource.Encode(name, &clusterv3.Cluster{
		Name:                 name,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.PatientADS()},
	}, resource.Needs{Endpoints: true})
}

// Encode builds the cluster.
func (c Cluster) Encode() (*resource.Resource, error) {
	if c.JSON != "" {
		return c.encodeJSON()
	}
	cluster := &clusterv3.Cluster{
		Name:                          c.Name,
		ConnectTimeout:                durationpb.New(cmp.Or(c.ConnectTimeout, defaultConnectTimeout)),
		CircuitBreakers:               c.circuitBreakers(),
		LbPolicy:                      balancing[c.Balance],
		TransportSocket:               c.socket(),
		OutlierDetection:              c.outlierDetection(),
		TypedExtensionProtocolOptions: c.protocolOptions(),
	}
	switch {
	case c.Failover != "":
		c.setFailover(cluster)
	case c.OriginalDestination:
		cluster.ClusterDiscoveryType, cluster.LbPolicy = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_ORIGINAL_DST}, clusterv3.Cluster_CLUSTER_PROVIDED
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: TCPKeepalive()}
	case c.Socket != "":
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		cluster.LoadAssignment = envoyconf.FixedAssignment(c.Name, envoyconf.PipeAddress(c.Socket, 0))
	case c.Fixed.Port != 0:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		if _, err := netip.ParseAddr(c.Fixed.Host); err != nil {
			cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
			cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
		}
		cluster.LoadAssignment = envoyconf.FixedAssignment(c.Name, envoyconf.SocketAddress(c.Fixed.Host, c.Fixed.Port))
	default:
		if c.Servers != "" {
			c.setServers(cluster)
		} else {
			cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
			cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: envoyconf.ADS()}
		}
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{
			HealthyPanicThreshold: c.panicThreshold(),
			// Left unset, a new weight would wait for up to a second.
			UpdateMergeWindow: durationpb.New(0),
		}
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: c.keepalive()}
	}
	if c.Check.Type != "" {
		c.setHealthCheck(cluster)
	}
	if !c.Target.Proxyless {
		cluster.PerConnectionBufferLimitBytes = wrapperspb.UInt32(ConnectionBuffer)
	}
	c.setBalanceOptions(cluster)
	if c.Target.HTTP1 {
		c.Patch = withoutHTTP2Options(c.Patch)
	}
	if err := ApplyPatch(cluster, c.Patch); err != nil {
		return nil, err
	}
	needs := resource.Needs{Endpoints: !c.IsFixed(), Servers: c.Servers != "", FirstCheck: firstCheck(cluster), Secrets: c.secrets()}
	return resource.EncodeCluster(cluster, needs)
}

// firstCheck returns how long Envoy may wait for a cluster's first health checks, before it uses the cluster.
func firstCheck(cluster *clusterv3.Cluster) (longest time.Duration) {
	for _, check := range cluster.GetHealthChecks() {
		longest = max(longest, check.GetInitialJitter().AsDuration()+check.GetTimeout().AsDuration())
	}
	return longest
}

// secrets lists the secrets that the cluster waits for.
func (c Cluster) secrets() []string {
	switch {
	case c.Mesh.Peers == NoPeer:
		return nil
	case c.Mesh.Leaf != "":
		return []string{rootsSecret, c.Mesh.Leaf}
	case c.Mesh.Peers != "":
		return []string{rootsSecret}
	}
	return c.UpstreamSecrets()
}

// WeightedCluster is a cluster that a route leads to, and its weight.
type WeightedCluster struct {
	Cluster Cluster
	Weight  uint32
	// Steps change the headers of this cluster's requests alone. They are behind a pointer, so that the struct is comparable.
	Steps *[]routing.Step
}

// SameWeightedCluster reports whether two are equal, by what their Steps point to.
func SameWeightedCluster(a, b WeightedCluster) bool {
	return a.Cluster == b.Cluster && a.Weight == b.Weight && (a.Steps == b.Steps || DeepEqual(a.Steps, b.Steps))
}

// WeightedClusters returns the destinations of a chain's route.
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

// maxRingSize is the default limit on a hash ring. A few very unequal weights would reach Envoy's own 8 million entries, and it
// builds the ring anew on its main thread at each change of the endpoints.
const maxRingSize = 1 << 16

// setBalanceOptions sets the options of the method of balancing that the cluster has been given.
func (c Cluster) setBalanceOptions(cluster *clusterv3.Cluster) {
	switch options, policy := c.BalanceOptions, cluster.GetLbPolicy(); {
	case policy == clusterv3.Cluster_LEAST_REQUEST && options.ChoiceCount > 0:
		cluster.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
			LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{ChoiceCount: wrapperspb.UInt32(options.ChoiceCount)},
		}
	case policy == clusterv3.Cluster_RING_HASH:
		ring := &clusterv3.Cluster_RingHashLbConfig{MaximumRingSize: wrapperspb.UInt64(cmp.Or(options.MaxRingSize, maxRingSize))}
		if options.MaxRingSize > 0 {
			ring.MinimumRingSize = wrapperspb.UInt64(options.MinRingSize)
		}
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{RingHashLbConfig: ring}
	}
}

var balancing = map[routing.Balance]clusterv3.Cluster_LbPolicy{
	routing.RoundRobin:   clusterv3.Cluster_ROUND_ROBIN,
	routing.LeastRequest: clusterv3.Cluster_LEAST_REQUEST,
	routing.Random:       clusterv3.Cluster_RANDOM,
	routing.RingHash:     clusterv3.Cluster_RING_HASH,
	routing.Maglev:       clusterv3.Cluster_MAGLEV,
	routing.ByClientIP:   clusterv3.Cluster_RING_HASH,
}

// SizedClusters yields the plan's clusters for a proxy that allows each service so many requests.
// Envoy counts by cluster, so the clusters of a service that has more than two divide two such
// shares. They do so in powers of two, so that one more cluster seldom changes the others.
func (p Plan) SizedClusters(requests uint32) iter.Seq[Cluster] {
	type owner struct {
		service catalog.ServiceName
		backend routing.Name
	}
	return func(yield func(Cluster) bool) {
		counts := make(map[owner]uint, len(p.Clusters))
		for _, c := range p.Clusters {
			if !c.IsFixed() && !c.Target.HTTP1 && c.Target.Selection != IfAllUnseen {
				counts[owner{c.Target.Service, c.Target.Backend}]++
			}
		}
		for _, c := range p.Clusters {
			count := max(counts[owner{c.Target.Service, c.Target.Backend}], 2)
			c.MaxRequests = max(cmp.Or(requests, capacity.DefaultRequests)>>(bits.Len(count-1)-1), capacity.MinRequests)
			if !yield(c) {
				return
			}
		}
	}
}

// circuitBreakers returns the limits that keep the cluster to its share of the proxy.
func (c Cluster) circuitBreakers() *clusterv3.CircuitBreakers {
	share := cmp.Or(c.MaxRequests, capacity.DefaultRequests)
	// With a few more connections than requests, a request over the limit is refused at once. With
	// none to spare it would wait for one, behind requests that may never end.
	connections := share + share/8
	if c.Target.Proxyless {
		// A gRPC client is no shared proxy. grpc-java up to 1.69 reads a larger number as negative, and fails every call.
		share, connections = math.MaxInt32, math.MaxInt32
	}
	limit := func(stated, share uint32, isZero bool) *wrapperspb.UInt32Value {
		if isZero {
			return wrapperspb.UInt32(0)
		}
		// A sidecar's limits are its own service's choice. A gateway's come from the service that
		// is called, which must not take the others' share.
		if stated == 0 || c.Gateway && stated > share {
			return wrapperspb.UInt32(share)
		}
		return wrapperspb.UInt32(stated)
	}
	if !c.Gateway {
		connections = max(connections, uint32(min(uint64(c.Limits.Requests)*9/8, math.MaxInt32))) //nolint:gosec // It is clamped.
	}
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections: limit(c.Limits.Connections, connections, c.ZeroLimits.Connections),
		MaxRequests:    limit(c.Limits.Requests, share, c.ZeroLimits.Requests),
		// All of a burst may wait for connections together, and all may be retried when an instance dies.
		MaxPendingRequests: limit(c.Limits.PendingRequests, share, c.ZeroLimits.PendingRequests),
		MaxRetries:         wrapperspb.UInt32(share),
	}}}
}
