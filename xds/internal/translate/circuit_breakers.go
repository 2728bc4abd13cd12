package translate

import (
	"cmp"
	"iter"
	"math"
	"math/bits"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/model/routing"
)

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
			if !c.IsFixed() && !c.Target.HTTP1 {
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
