package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/muster/muster/e2e/internal/rig"
)

const grpcBootstrap = `{
  "xds_servers": [{"server_uri": %q, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]}],
  "node": {"id": "client-1"}
}`

func TestGRPCClientNeedsNoProxy(t *testing.T) {
	t.Parallel()
	consul, first := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "greeter-1")
	consul.RegisterBackend(t, "greeter", first, "muster.protocol=grpc")
	consul.RegisterBackend(t, "untagged", rig.StartBackend(t, "untagged-1"))
	server := rig.Serve(t, "--consul", consul.Addr)
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, grpcBootstrap, server.XDSAddr))
	rig.Check(t, err)
	greeter := dialGRPC(t, "xds:///greeter", grpc.WithResolvers(resolver))

	awaitGRPCBackends(t, greeter, "greeter-1")
	awaitGRPCBackends(t, dialGRPC(t, "xds:///untagged:80", grpc.WithResolvers(resolver)), "untagged-1")

	consul.RegisterBackend(t, "greeter", rig.StartBackend(t, "greeter-2"), "muster.protocol=grpc")
	awaitGRPCBackends(t, greeter, "greeter-1", "greeter-2")

	server.Kill()
	consul.SetHealth(t, first, api.HealthCritical)
	server.Start(t)
	awaitGRPCBackends(t, greeter, "greeter-2")

	for _, proxy := range server.AwaitSynced(t, 2) {
		if proxy.Kind != "grpc" {
			t.Errorf("the client is shown as a %s", proxy.Kind)
		}
	}
}

func awaitGRPCBackends(t *testing.T, connection *grpc.ClientConn, names ...string) {
	t.Helper()
	rig.Await(t, fmt.Sprintf("calls to reach %v", names), func() error {
		reached := map[string]int{}
		for range 12 {
			name, err := callBackend(t.Context(), connection)
			rig.Check(t, err)
			reached[name]++
		}
		if !slices.Equal(slices.Sorted(maps.Keys(reached)), names) {
			return fmt.Errorf("they reach %v", reached)
		}
		return nil
	})
}
