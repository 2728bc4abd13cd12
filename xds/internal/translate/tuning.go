package translate

import (
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// maxRingSize replaces Envoy's 8 million entries, which a few very unequal weights would reach.
// Envoy builds the ring anew on its main thread at each change of the endpoints.
const maxRingSize = 1 << 16

// Tuning is what only Consul's registrations and entries can say of a cluster.
type Tuning struct {
	ZeroLimits catalog.ZeroLimits
	Balance    mesh.BalanceOptions
}

// apply comes after the cluster has its circuit breakers and its method of balancing.
func (t Tuning) apply(cluster *clusterv3.Cluster) {
	for _, thresholds := range cluster.GetCircuitBreakers().GetThresholds() {
		if t.ZeroLimits.Connections {
			thresholds.MaxConnections = wrapperspb.UInt32(0)
		}
		if t.ZeroLimits.PendingRequests {
			thresholds.MaxPendingRequests = wrapperspb.UInt32(0)
		}
		if t.ZeroLimits.Requests {
			thresholds.MaxRequests = wrapperspb.UInt32(0)
		}
	}
	switch options, policy := t.Balance, cluster.GetLbPolicy(); {
	case policy == clusterv3.Cluster_LEAST_REQUEST && options.ChoiceCount > 0:
		cluster.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
			LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{ChoiceCount: wrapperspb.UInt32(options.ChoiceCount)},
		}
	case policy == clusterv3.Cluster_RING_HASH && options.MaxRingSize > 0:
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{
			MinimumRingSize: wrapperspb.UInt64(options.MinRingSize), MaximumRingSize: wrapperspb.UInt64(options.MaxRingSize),
		}}
	case policy == clusterv3.Cluster_RING_HASH:
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{MaximumRingSize: wrapperspb.UInt64(maxRingSize)}}
	}
}
