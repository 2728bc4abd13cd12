package growth

import (
	"math"
	"testing"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/envoyconf/nodeid"
)

const (
	clusterType   = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointsType = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	listenerType  = "type.googleapis.com/envoy.config.listener.v3.Listener"
	routesType    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
)

// gateway is a simulated one, which speaks Delta and accepts all that it is sent.
type gateway struct {
	stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient
}

// connectGateway returns once the gateway has its whole configuration. The server may not listen yet.
func connectGateway(tb testing.TB, address string, clusters int) gateway {
	tb.Helper()
	connection, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 2 * time.Millisecond, Multiplier: 1, MaxDelay: 2 * time.Millisecond}, MinConnectTimeout: time.Minute}))
	rig.Check(tb, err)
	tb.Cleanup(func() { _ = connection.Close() })
	var g gateway
	g.stream, err = discoveryv3.NewAggregatedDiscoveryServiceClient(connection).DeltaAggregatedResources(tb.Context(), grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(math.MaxInt32))
	rig.Check(tb, err)

	rig.Check(tb, g.stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: clusterType, Node: nodeid.Node(catalog.ProxyIdentity{Gateway: fleet}, "")}))
	var names []string
	for _, cluster := range g.accept(tb, clusterType, clusters) {
		names = append(names, cluster.GetName())
	}
	g.subscribe(tb, endpointsType, names...)
	g.accept(tb, endpointsType, clusters)
	g.subscribe(tb, listenerType)
	var listener listenerv3.Listener
	var manager hcmv3.HttpConnectionManager
	rig.Check(tb, g.accept(tb, listenerType, 1)[0].GetResource().UnmarshalTo(&listener))
	filters := listener.GetFilterChains()[0].GetFilters()
	rig.Check(tb, filters[len(filters)-1].GetTypedConfig().UnmarshalTo(&manager))
	g.subscribe(tb, routesType, manager.GetRds().GetRouteConfigName())
	g.accept(tb, routesType, 1)
	return g
}

func (g gateway) subscribe(tb testing.TB, typeURL string, names ...string) {
	tb.Helper()
	rig.Check(tb, g.stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURL, ResourceNamesSubscribe: names}))
}

// accept ends the benchmark unless just that many resources of that type come next.
func (g gateway) accept(tb testing.TB, typeURL string, count int) (resources []*discoveryv3.Resource) {
	tb.Helper()
	for len(resources) < count {
		response, err := g.stream.Recv()
		rig.Check(tb, err)
		if resources = append(resources, response.GetResources()...); response.GetTypeUrl() != typeURL || len(resources) > count {
			tb.Fatalf("got %d of %s, want %d of %s", len(resources), response.GetTypeUrl(), count, typeURL)
		}
		rig.Check(tb, g.stream.Send(&discoveryv3.DeltaDiscoveryRequest{TypeUrl: typeURL, ResponseNonce: response.GetNonce()}))
	}
	return resources
}
