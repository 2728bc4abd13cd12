package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestADestinationWhoseIntentionsAreHiddenAdmitsNobody(t *testing.T) {
	t.Parallel()
	consul := asLaterConsul(t, rig.StartConsul(t, rig.ConsulOptions{ACL: true}))
	const destination = `"Destination": {"Addresses": ["10.77.0.21"], "Port": 5672}`
	consul.keep("service-defaults", "pay", destination)
	rules := documentedPolicy(t, "Consul, for Muster") + `
service "pay" { policy = "read" intentions = "deny" }
service "queue" { policy = "read" intentions = "deny" }`
	server := rig.Serve(t, "--consul", consul.relay, "--consul-token-file", rig.WriteFile(t, "token", consul.NewToken(t, "muster", rules).SecretID))
	server.AwaitProblem(t, "intentions", "never been able to read those of pay")
	consul.keep("service-defaults", "queue", destination)
	server.AwaitProblem(t, "intentions", "never been able to read those of pay, queue")
}

func TestWhatATransparentSidecarsCallsThroughAGatewayMeet(t *testing.T) {
	t.Parallel()
	if !rig.Isolate(t, "parity.") {
		return
	}
	startWebWorkload(t, 15001)
	rig.SetHosts(t, "10.77.0.22 named.test\n")
	consul := startLaterConsul(t)
	consul.write(t, "service-defaults", "web", `"Mode": "transparent"`)
	consul.write(t, "service-defaults", "named", `"Protocol": "http"`)
	consul.keep("service-defaults", "queue", `"Destination": {"Addresses": ["10.77.0.21"], "Port": 5672}`)
	consul.keep("terminating-gateway", "out", `"Services": [{"Name": "queue"}, {"Name": "named"}]`)
	rig.StartBackendAt(t, "queue", "10.77.0.21", 5672)
	rig.StartBackendAt(t, "named", "10.77.0.22", 8009)
	rig.StartTLSBackendAt(t, "claimant", "10.77.0.23", 8001, leafOf(t, consul.Consul, "claimant"))
	for _, registration := range []api.AgentServiceRegistration{
		{Kind: api.ServiceKindTerminatingGateway, Name: "out", Address: "10.77.0.6", Port: 8443},
		{Name: "named", Address: "named.test", Port: 8009},
		{
			Name: "claimant", Address: "10.77.0.23", Port: 8001, Connect: &api.AgentServiceConnect{Native: true},
			TaggedAddresses: map[string]api.ServiceAddress{"virtual": {Address: "10.77.0.21"}},
		},
		{Name: "web", Address: rig.WorkloadIP, Port: 8000, Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
			Port: 21000, Proxy: &api.AgentServiceConnectProxyConfig{Upstreams: []api.Upstream{{DestinationName: "named", LocalBindPort: 9000}}},
		}}},
	} {
		consul.Register(t, registration)
	}
	intend(t, consul.Consul, "web", "queue", "allow")
	server := rig.Serve(t, "--consul", consul.relay)

	t.Run("the map has the call that an intention names, before any traffic", func(t *testing.T) {
		calls := rig.Request{To: server.AdminAddr, Path: "/?view=map"}.AwaitStatus(t, http.StatusOK).Body
		if !strings.Contains(calls, "web calls queue") || strings.Contains(calls, "web calls claimant") {
			t.Errorf("the map is:\n%s", calls)
		}
	})
	startCuttingEnvoy(t, "out", server.XDSAddr, func(c rig.Command) rig.Command { return c })
	startCuttingEnvoy(t, "web-sidecar-proxy", rig.StartRelayAt(t, rig.Address(rig.WorkloadHostIP, rig.FreePort(t)), server.XDSAddr).Addr, rig.AsWorkloadProxy)

	t.Run("a registration that claims a Destination's IP gets only its other ports", func(t *testing.T) {
		redirected("10.77.0.21:80", "", "/").AwaitBackends(t, "claimant")
		redirected("10.77.0.21:5672", "", "/").AwaitBackends(t, "queue")
	})
	t.Run("DisableAutoHostRewrite keeps the Host", func(t *testing.T) {
		awaitHost := func(want string) {
			rig.Await(t, "the Host "+want, func() error {
				response, err := redirected("127.0.0.1:9000", "asked.test", "/").Try()
				if err != nil || response.Saw("Host") != want {
					return errors.Join(fmt.Errorf("the answer is %+v", response), err)
				}
				return nil
			})
		}
		awaitHost("named.test")
		consul.keep("terminating-gateway", "out", `"Services": [{"Name": "queue"}, {"Name": "named", "DisableAutoHostRewrite": true}]`)
		awaitHost("asked.test")
	})
}
