package e2e

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const servicesPerNode = 50

func numberedService(number, port int) api.AgentService {
	name := fmt.Sprintf("svc-%d", number)
	return api.AgentService{Service: name, ID: name, Port: port, Tags: []string{"muster.host=" + name + ".test"}}
}

func nodeOf(number int) api.Node {
	return api.Node{Node: fmt.Sprintf("host-%d", number/servicesPerNode), Address: "127.0.0.1"}
}

// fill registers that many services, all on one port.
func fill(t *testing.T, consul *rig.Consul, count, port int) {
	t.Helper()
	for first := 0; first < count; first += servicesPerNode {
		services := make([]api.AgentService, servicesPerNode)
		for i := range services {
			services[i] = numberedService(first+i, port)
		}
		consul.Put(t, nodeOf(first), services...)
	}
}

// work is what the server has counted.
type work struct {
	Encoded, Wakeups                       float64
	Clusters, Endpoints, Listeners, Routes float64
}

func workOf(t *testing.T, server *rig.Server) work {
	t.Helper()
	responses := func(kind string) float64 {
		return server.Metric(t, fmt.Sprintf("muster_xds_responses_total{type=%q}", kind))
	}
	return work{
		server.Metric(t, "muster_xds_encoded_resources_total"), server.Metric(t, "muster_xds_wakeups_total"),
		responses("clusters"), responses("endpoints"), responses("listeners"), responses("routes"),
	}
}

func TestWorkFollowsTheChangeAmongAThousandServices(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
		fill(t, consul, 1000, rig.StartBackend(t, "before").Port)
		callerPort, bystanderPort := rig.FreePort(t), rig.FreePort(t)
		consul.RegisterBackend(t, "caller", rig.StartBackend(t, "caller"), upstreamTag("svc-7", callerPort))
		consul.RegisterBackend(t, "bystander", rig.StartBackend(t, "bystander"), upstreamTag("svc-8", bystanderPort))
		server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
		envoys := []*rig.Envoy{
			server.RunEnvoy(t, protocol, "--gateway", "edge"),
			server.RunEnvoy(t, protocol, "--sidecar-for", "caller"),
			server.RunEnvoy(t, protocol, "--sidecar-for", "bystander"),
		}
		server.AwaitSynced(t, len(envoys))
		want := workOf(t, server)

		consul.Put(t, nodeOf(7), numberedService(7, rig.StartBackend(t, "after").Port))
		gateway.request("svc-7.test", "/").AwaitBackends(t, "after")
		local(callerPort).AwaitBackends(t, "after")
		proxies := server.AwaitSynced(t, len(envoys))

		// The gateway and the caller subscribe to the service; the bystander does not.
		want.Encoded, want.Wakeups, want.Endpoints = want.Encoded+1, want.Wakeups+2, want.Endpoints+2
		if diff := cmp.Diff(want, workOf(t, server)); diff != "" {
			t.Errorf("the work for one endpoint change (-want +got):\n%s", diff)
		}

		held := func() (stats []map[string]uint64) {
			for _, envoy := range envoys {
				stats = append(stats, envoy.Stats(t, `(cds|lds|rds\..*)\.version$|config_reload$|_manager\.(cluster|listener)_(added|modified|removed)$|membership_change$`))
			}
			return stats
		}
		before := held()
		if code := server.Stop(); code != 0 {
			t.Errorf("the server stopped with exit code %d", code)
		}
		server.Start(t)
		if diff := cmp.Diff(proxies, server.AwaitSynced(t, len(envoys))); diff != "" {
			t.Errorf("a restart changed the versions (-before +after):\n%s", diff)
		}
		if diff := cmp.Diff(before, held()); diff != "" {
			t.Errorf("a restart changed something in Envoy (-before +after):\n%s", diff)
		}
	})
}

func TestFiveThousandServicesFitTheConnectionBudget(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	fill(t, consul, 5000, 1)
	relay := rig.StartRelay(t, consul.Addr)
	server := rig.Serve(t, "--consul", relay.Addr)
	// Consul lists itself too.
	if got := server.Status(t).Sources[0].Services; got != 5001 {
		t.Errorf("the server knows %d services, want 5001", got)
	}

	for _, number := range []int{0, 2500, 4999} {
		edited := numberedService(number, 2)
		consul.Put(t, nodeOf(number), edited)
		server.AwaitEndpoint(t, edited.Service, func(e rig.Endpoint) bool { return e.Port == edited.Port })
	}
	if peak := relay.Peak(); peak > 39 {
		t.Errorf("the server held %d connections at once, want at most the documented 39", peak)
	}
}
