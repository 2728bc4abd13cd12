package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestTrafficFollowsInstances(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway, port := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t), rig.FreePort(t)
		tags := []string{"muster.host=api.test", "muster.protocol=http"}
		first, second := rig.StartBackend(t, "api-1"), rig.StartBackend(t, "api-2")
		consul.RegisterBackend(t, "api", first, tags...)
		consul.RegisterBackend(t, "web", rig.StartBackend(t, "web-1"), upstreamTag("api", port))
		server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		server.RunEnvoy(t, protocol, "--sidecar-for", "web")
		viaGateway, viaSidecar := gateway.request("api.test", "/"), local(port)
		expect := func(backends ...string) {
			t.Helper()
			viaGateway.AwaitBackends(t, backends...)
			viaSidecar.AwaitBackends(t, backends...)
		}
		expect("api-1")
		stopGatewayLoad, stopSidecarLoad := viaGateway.KeepSending(t), viaSidecar.KeepSending(t)

		consul.RegisterBackend(t, "api", second, tags...)
		expect("api-1", "api-2")

		consul.SetHealth(t, first, api.HealthCritical)
		expect("api-2")
		server.AwaitExcluded(t, "api", `check "alive" is critical`)

		consul.SetHealth(t, first, api.HealthPassing)
		expect("api-1", "api-2")

		moved := rig.Registration("api", second, tags...)
		moved.Port = rig.StartBackend(t, "api-2-moved").Port
		consul.Register(t, moved)
		expect("api-1", "api-2-moved")

		rig.Check(t, consul.API.Agent().ServiceDeregister(first.Name))
		expect("api-2-moved")

		stopGatewayLoad()
		stopSidecarLoad()
		for _, proxy := range server.AwaitSynced(t, 2) {
			if proxy.Protocol != string(protocol) {
				t.Errorf("%s speaks %s", proxy.ID, proxy.Protocol)
			}
		}
	})
}

func TestServiceWithNoHealthyInstanceKeepsItsRoute(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
		backend := rig.StartBackend(t, "api-1")
		consul.RegisterBackend(t, "api", backend, "muster.path=/api")
		consul.RegisterBackend(t, "site", rig.StartBackend(t, "site-1"), "muster.path=/")
		server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		request, agent := gateway.request("any.test", "/api/users"), consul.API.Agent()

		for reason, set := range map[string]func(out bool) error{
			"is critical": func(out bool) error {
				return agent.UpdateTTL("service:api-1", "", map[bool]string{true: api.HealthCritical, false: api.HealthPassing}[out])
			},
			"it is in maintenance": func(out bool) error {
				if out {
					return agent.EnableServiceMaintenance("api-1", "")
				}
				return agent.DisableServiceMaintenance("api-1")
			},
			"its node is in maintenance": func(out bool) error {
				if out {
					return agent.EnableNodeMaintenance("")
				}
				return agent.DisableNodeMaintenance()
			},
		} {
			request.AwaitBackends(t, "api-1")
			rig.Check(t, set(true))
			request.AwaitStatus(t, http.StatusServiceUnavailable)
			server.AwaitExcluded(t, "api", reason)
			rig.Check(t, set(false))
		}
		request.AwaitBackends(t, "api-1")

		// Scaled to zero, it is not in Consul at all.
		rig.Check(t, agent.ServiceDeregister("api-1"))
		server.AwaitProblem(t, "service api", "does not fall through to service site")
		server.AwaitSynced(t, 1)
		request.AwaitStatus(t, http.StatusServiceUnavailable)
		server.Ask(t, "release")
		request.AwaitBackends(t, "site-1")
	})
}

func TestWarningLowersAnInstancesWeight(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	strained := rig.StartBackend(t, "strained")
	for _, backend := range []*rig.Backend{strained, rig.StartBackend(t, "well")} {
		registration := rig.Registration("api", backend, "muster.host=api.test")
		registration.Weights = &api.AgentWeights{Passing: 9, Warning: 1}
		consul.Register(t, registration)
	}
	rig.Serve(t, "--consul", consul.Addr, gateway.flag()).RunEnvoy(t, rig.Delta, "--gateway", "edge")

	awaitShare(t, gateway.request("api.test", "/"), "strained", 50)
	consul.SetHealth(t, strained, api.HealthWarning)
	awaitShare(t, gateway.request("api.test", "/"), "strained", 10)
}

// awaitShare waits until a backend answers that many of 100 requests. Round robin is all but exact.
func awaitShare(t *testing.T, request rig.Request, backend string, percent int) {
	t.Helper()
	rig.Await(t, fmt.Sprintf("%s to get %d%%", backend, percent), func() error {
		counts, err := request.Spread(100)
		if got := counts[backend]; err == nil && (got < percent-2 || got > percent+2) {
			err = fmt.Errorf("the shares are %v", counts)
		}
		return err
	})
}

func TestAddressesAreChosenFromConsul(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	at := func(name, ip string) *rig.Backend { return rig.StartBackendAt(t, name, ip, rig.FreePort(t)) }
	own, onNode, v6, named := at("own", "127.0.3.2"), at("on-node", "127.0.3.1"), at("v6", "::1"), at("named", "127.0.0.1")
	lan, wan := at("lan", "127.0.3.3"), at("wan", "127.0.3.4")
	service := func(b *rig.Backend, address string) api.AgentService {
		return api.AgentService{Service: b.Name, ID: b.Name, Address: address, Port: b.Port, Tags: []string{"muster.path=/" + b.Name}}
	}
	tagged := service(lan, lan.IP)
	tagged.TaggedAddresses = map[string]api.ServiceAddress{"wan": {Address: wan.IP, Port: wan.Port}}
	node := api.Node{Node: "node2", Address: onNode.IP}
	consul.Put(t, node, service(own, own.IP), service(onNode, ""), service(v6, v6.IP), service(named, "localhost"))
	_, err := consul.API.Catalog().Register(&api.CatalogRegistration{Node: node.Node, SkipNodeUpdate: true, Service: &tagged}, nil)
	rig.Check(t, err)
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag(), "--tagged-address", "wan")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	for path, backend := range map[string]string{"/own": "own", "/on-node": "on-node", "/v6": "v6", "/named": "named", "/lan": "wan"} {
		gateway.request("", path).AwaitBackends(t, backend)
	}

	node.Address = rig.StartBackendAt(t, "on-moved-node", "127.0.3.9", onNode.Port).IP
	consul.Put(t, node)
	gateway.request("", "/on-node").AwaitBackends(t, "on-moved-node")
}
