package bootstrap

import (
	"math"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/netaddr"
)

// verifierCluster builds the cluster by which a gateway's auth.lua, which has its name too, reaches muster run.
func verifierCluster(socket string) *clusterv3.Cluster {
	const name = "~verifier"
	address, _ := envoyAddress(netaddr.Address{Socket: socket})
	// The verifier has a limit for each route. One for all would let a flood on one route shut out the others.
	unlimited := wrapperspb.UInt32(math.MaxInt32)
	return &clusterv3.Cluster{
		Name:                          name,
		ConnectTimeout:                durationpb.New(5 * time.Second),
		LoadAssignment:                envoyconf.FixedAssignment(name, address),
		TypedExtensionProtocolOptions: envoyconf.HTTP2Upstream(&corev3.Http2ProtocolOptions{}),
		CircuitBreakers: &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{
			{MaxRequests: unlimited, MaxPendingRequests: unlimited},
		}},
	}
}
