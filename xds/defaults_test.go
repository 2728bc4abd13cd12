package xds

import (
	"math"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// defaultResources are those of each kind of client, where HTTP and TCP services have no settings.
func defaultResources(t *testing.T, kind resource.Type) map[string][]*resource.Resource {
	t.Helper()
	server, _ := serveFile(t, "testdata/defaults/catalog.yaml")
	all := map[string][]*resource.Resource{}
	for name, client := range map[string]cache.Client{
		"sidecar": cache.Proxy(catalog.ProxyIdentity{SidecarFor: "web"}),
		"gateway": cache.Proxy(catalog.ProxyIdentity{Gateway: "edge"}),
		"grpc":    cache.NewClient(catalog.ProxyIdentity{}, "gRPC").WithListeners([]string{"api"}),
	} {
		sets, err := server.cache.Snapshot(client)
		must(t, err)
		for _, r := range sets[kind] {
			all[name] = append(all[name], r)
		}
	}
	return all
}

func TestNoTimeoutEndsAQuietStream(t *testing.T) {
	listeners := defaultResources(t, resource.Listener)
	for _, proxy := range []string{"sidecar", "gateway"} {
		// Unset, these are 5 minutes and an hour. A port that a tag opens has no keepalive, and waits a week.
		wantOfTCP := map[string]time.Duration{"gateway": 7 * 24 * time.Hour}[proxy]
		var ofHTTP, ofTCP []*durationpb.Duration
		for _, r := range listeners[proxy] {
			listener := &listenerv3.Listener{}
			must(t, proto.Unmarshal(r.Body, listener))
			for _, filter := range listener.GetFilterChains()[0].GetFilters() {
				config, err := filter.GetTypedConfig().UnmarshalNew()
				must(t, err)
				switch config := config.(type) {
				case *hcmv3.HttpConnectionManager:
					ofHTTP = append(ofHTTP, config.GetStreamIdleTimeout())
				case *tcpproxyv3.TcpProxy:
					ofTCP = append(ofTCP, config.GetIdleTimeout())
				}
			}
		}
		if len(ofHTTP) == 0 || len(ofTCP) == 0 {
			t.Errorf("%s has %d HTTP listeners and %d TCP ones", proxy, len(ofHTTP), len(ofTCP))
		}
		for i, timeout := range append(ofHTTP, ofTCP...) {
			want := wantOfTCP
			if i < len(ofHTTP) {
				want = 0
			}
			if timeout == nil || timeout.AsDuration() != want {
				t.Errorf("%s has the idle timeouts %v for HTTP and %v for TCP", proxy, ofHTTP, ofTCP)
			}
		}
	}
}

// grpc-java up to 1.69 reads a larger limit as negative, and then fails every call.
func TestCircuitBreakersOfAGRPCClientAreOffAndFitASignedInteger(t *testing.T) {
	cluster := &clusterv3.Cluster{}
	must(t, proto.Unmarshal(defaultResources(t, resource.Cluster)["grpc"][0].Body, cluster))
	limits := cluster.GetCircuitBreakers().GetThresholds()[0]
	for _, limit := range []*wrapperspb.UInt32Value{limits.GetMaxConnections(), limits.GetMaxPendingRequests(), limits.GetMaxRequests(), limits.GetMaxRetries()} {
		if limit.GetValue() != math.MaxInt32 {
			t.Errorf("the limits are %v", limits)
		}
	}
}
