package e2e

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"golang.org/x/sync/errgroup"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/envoyconf/nodeid"
)

func serveOneService(t *testing.T, most rig.Cap, flags ...string) *rig.Server {
	t.Helper()
	server := rig.Serve(t, append(flags, "--file", rig.WriteFile(t, "catalog.yaml", oneService), newEdge(t).flag())...)
	server.Limit(t, most)
	return server
}

func dialXDS(t *testing.T, server *rig.Server) discoveryv3.AggregatedDiscoveryServiceClient {
	t.Helper()
	connection, err := grpc.NewClient(server.XDSAddr, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(128*mib)))
	rig.Check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return discoveryv3.NewAggregatedDiscoveryServiceClient(connection)
}

func edgeNode() *corev3.Node { return nodeid.Node(catalog.ProxyIdentity{Gateway: "edge"}, "") }

// askAfter sends some requests, then asks for the clusters, and waits for those. The stream stays open.
func askAfter(ctx context.Context, client discoveryv3.AggregatedDiscoveryServiceClient, requests ...*discoveryv3.DiscoveryRequest) error {
	stream, err := client.StreamAggregatedResources(ctx)
	if err != nil {
		return err
	}
	for _, request := range append(requests, &discoveryv3.DiscoveryRequest{Node: edgeNode(), TypeUrl: resource.ClusterType}) {
		_ = stream.Send(request) // A failure shows in the status.
	}
	for {
		if response, err := stream.Recv(); err != nil || response.GetTypeUrl() == resource.ClusterType {
			return err
		}
	}
}

func expectExhausted(t *testing.T, err error, told string) {
	t.Helper()
	if status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), told) {
		t.Errorf("past the limit, the stream ended with %.300v, want %q", err, told)
	}
}

// fitted returns the message that has the size, given a way to make one with a padding.
func fitted[M proto.Message](size int, with func(padding string) M, part func(M) proto.Message) M {
	guess := size - 200
	return with(padded("", guess+size-proto.Size(part(with(padded("", guess))))))
}

func TestLimitsOfRequests(t *testing.T) {
	besideOthers(t)
	type requests = []*discoveryv3.DiscoveryRequest
	asking := func(kind string, names ...string) *discoveryv3.DiscoveryRequest {
		return &discoveryv3.DiscoveryRequest{Node: edgeNode(), TypeUrl: kind, ResourceNames: names}
	}
	from := func(node *corev3.Node) requests { return requests{{Node: node, TypeUrl: resource.RouteType}} }
	for name, test := range map[string]struct {
		limit int
		told  string
		heavy bool
		of    func(size int) requests
	}{
		"one request": {32 * mib, "larger than max", true, func(size int) requests {
			return requests{fitted(size, func(padding string) *discoveryv3.DiscoveryRequest {
				return &discoveryv3.DiscoveryRequest{Node: edgeNode(), TypeUrl: resource.RouteType, ErrorDetail: &statuspb.Status{Message: padding}}
			}, func(whole *discoveryv3.DiscoveryRequest) proto.Message { return whole })}
		}},
		"names": {100_000, "limit of 100000 names", true, func(count int) requests {
			return requests{asking(resource.RouteType, strings.Fields(numbered(100_000, "r# "))...), asking(resource.EndpointType, strings.Fields(numbered(count, "e# "))...)}
		}},
		"names in all": {32 * mib, "limit of 32 MiB", true, func(size int) requests {
			return requests{asking(resource.RouteType, padded("", 16*mib)), asking(resource.EndpointType, padded("", size-16*mib))}
		}},
		"metadata": {64 * kib, "limit of 64 KiB", false, func(size int) requests {
			return from(fitted(size, func(padding string) *corev3.Node {
				node := edgeNode()
				nodeid.SetLaunchRecord(node, padding)
				return node
			}, func(node *corev3.Node) proto.Message { return node.GetMetadata() }))
		}},
		"ID": {1024, "limit of 1024 bytes", false, func(size int) requests {
			return from(nodeid.Node(catalog.ProxyIdentity{Gateway: "edge", ID: padded("", size)}, ""))
		}},
		"a name of the identity": {1024, "limit of 1024 bytes", false, func(size int) requests {
			return from(nodeid.Node(catalog.ProxyIdentity{Gateway: "edge", Node: padded("", size)}, ""))
		}},
		"the client's version": {1024, "limit of 1024 bytes", false, func(size int) requests {
			node := edgeNode()
			node.UserAgentVersionType = &corev3.Node_UserAgentVersion{UserAgentVersion: padded("", size)}
			return from(node)
		}},
		"version_info": {1024, "limit of 1024 bytes", false, func(size int) requests {
			return requests{{Node: edgeNode(), TypeUrl: resource.RouteType, VersionInfo: padded("", size)}}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if test.heavy {
				heavy(t)
			}
			server := serveOneService(t, modest)
			client := dialXDS(t, server)
			if err := askAfter(t.Context(), client, test.of(test.limit)...); err != nil {
				t.Errorf("at the limit: %.300v", err)
			}
			expectExhausted(t, askAfter(t.Context(), client, test.of(test.limit+1)...), test.told)
			server.AwaitProblem(t, "", "the limit of")
		})
	}
}

func TestLimitOfARejectionsText(t *testing.T) {
	besideOthers(t)
	for _, size := range []int{2000, 2001, 64*kib + 1} {
		server := serveOneService(t, modest)
		stream, err := dialXDS(t, server).StreamAggregatedResources(t.Context())
		rig.Check(t, err)
		rig.Check(t, stream.Send(&discoveryv3.DiscoveryRequest{Node: edgeNode(), TypeUrl: resource.ListenerType}))
		response, err := stream.Recv()
		rig.Check(t, err)
		rig.Check(t, stream.Send(&discoveryv3.DiscoveryRequest{TypeUrl: resource.ListenerType, ResponseNonce: response.GetNonce(), ErrorDetail: &statuspb.Status{Message: padded("", size)}}))
		server.AwaitProxies(t, 1, "rejected")
		if shown := server.Ask(t, "status", "--json"); !strings.Contains(shown, padded("", 2000)) || strings.Contains(shown, padded("", 2001)) {
			t.Errorf("of %d bytes, other than 2,000 are shown:\n%s", size, shown)
		}
	}
}

// TestLimitsOfStreams fills a server with default settings, one connection after another.
func TestLimitsOfStreams(t *testing.T) {
	heavy(t)
	const inAll, onAConnection = 50_000, 1024
	server := serveOneService(t, rig.Cap{MiB: 2560, CPU: 3 * time.Minute}, "--verbosity", "warn")
	for left := inAll; left > 0; left -= onAConnection {
		client := dialXDS(t, server)
		var streams errgroup.Group
		for range min(left, onAConnection) {
			streams.Go(func() error { return askAfter(t.Context(), client) })
		}
		rig.Check(t, streams.Wait())
		if left == inAll {
			expectExhausted(t, askAfter(t.Context(), client), "limit of 1024 streams")
		}
	}
	expectExhausted(t, askAfter(t.Context(), dialXDS(t, server)), "limit of 50000 streams")
}

// TestLimitOfNewStreams lowers the rate, since no small machine opens streams faster than the default.
// A second's worth is admitted at once, and ten seconds' worth may wait.
func TestLimitOfNewStreams(t *testing.T) {
	heavy(t)
	for count, fits := range map[int]bool{11: true, 14: false} {
		client := dialXDS(t, serveOneService(t, modest, "--stream-rate", "1"))
		var streams errgroup.Group
		for range count {
			streams.Go(func() error { return askAfter(t.Context(), client) })
		}
		if err := streams.Wait(); fits {
			rig.Check(t, err)
		} else {
			expectExhausted(t, err, "limit of 1 a second")
		}
	}
}

func TestLimitOfMemoryForPollers(t *testing.T) {
	heavy(t)
	const pollers, rounds = 40, 3
	instances := numbered(30, "{id: instance-#, address: 10.0.0.1, port: 1#},")
	server := rig.Serve(t, newEdge(t).flag(), "--file", rig.WriteFile(t, "catalog.yaml", "services:\n"+numbered(1000, "- {name: s#, tags: muster.host=s#.test, instances: ["+instances+"]}\n")))
	server.Limit(t, rig.Cap{MiB: 400, CPU: 2 * time.Minute})
	for _, path := range []string{"/api/v1/endpoints", "/api/v1/routes", "/api/v1/digests", "/api/v1/render?gateway=edge", "/api/v1/explain?q=s1", "/metrics", "/?view=instances"} {
		var polling errgroup.Group
		for i := range pollers {
			// Half of them ask in a way of their own, and so share no answer.
			target := "http://" + server.AdminAddr + path
			if i%2 == 0 && !strings.Contains(path, "?") {
				target += fmt.Sprint("?poller=", i)
			}
			polling.Go(func() (err error) {
				for round := 0; round < rounds && err == nil; round++ {
					err = download(t.Context(), target)
				}
				return err
			})
		}
		rig.Check(t, polling.Wait())
	}
}

func download(ctx context.Context, target string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answers %s", target, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}
