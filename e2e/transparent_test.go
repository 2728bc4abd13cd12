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

// startCuttingEnvoy starts an Envoy that cuts the connections of a replaced filter chain at once, so that any drain shows.
func startCuttingEnvoy(t *testing.T, proxyID, xdsAddr string, wrap func(rig.Command) rig.Command) {
	t.Helper()
	host, port, _ := strings.Cut(xdsAddr, ":")
	server := fmt.Sprintf("{socket_address: {address: %s, port_value: %s}}", host, port)
	bootstrap := rig.DropIn{ProxyID: proxyID, Service: proxyID, AdminPort: rig.FreePort(t), Server: server}.String()
	wrap(rig.Command{Path: rig.Program("envoy"), Args: []string{
		"--config-yaml", bootstrap, "-l", "warn", "--concurrency", "1", "--disable-hot-restart", "--drain-time-s", "0",
	}}).Start(t)
}

func awaitNoAnswer(t *testing.T, request rig.Request) {
	t.Helper()
	rig.Await(t, request.To+" to refuse", func() error {
		if _, err := request.Try(); err == nil {
			return errors.New("it answers")
		}
		return nil
	})
}

// The calls pass a transparent sidecar and a terminating gateway, so a drain of either would cut them.
func TestATransparentSidecarAndItsGatewayDrainOnlyWhatChanges(t *testing.T) {
	t.Parallel()
	if !rig.Isolate(t, "parity.") {
		return
	}
	startWebWorkload(t, 15001)
	consul := startLaterConsul(t)
	consul.write(t, "mesh", "", `"AllowEnablingPermissiveMutualTLS": true`)
	consul.write(t, "service-defaults", "web", `"Mode": "transparent"`)
	consul.write(t, "terminating-gateway", "out", `"Services": [{"Name": "db"}, {"Name": "api"}, {"Name": "late"}]`)
	// A later Consul puts its own virtual IPs in the place of these.
	gateway := api.AgentServiceRegistration{Kind: api.ServiceKindTerminatingGateway, Name: "out", Address: "10.77.0.6", Port: 8443, TaggedAddresses: map[string]api.ServiceAddress{
		"consul-virtual:db": {Address: "240.0.0.11"}, "consul-virtual:api": {Address: "240.0.0.12"}, "consul-virtual:late": {Address: "240.0.0.13"},
	}}
	consul.Register(t, gateway)
	virtualIP := func(name string) (ip string) {
		rig.Await(t, "the virtual IP of "+name, func() error {
			registered, _, err := consul.API.Catalog().Service("out", "", nil)
			if err != nil || len(registered) == 0 {
				return errors.Join(errors.New("the gateway is not in the catalog"), err)
			}
			ip = registered[0].ServiceTaggedAddresses["consul-virtual:"+name].Address
			return nil
		})
		if ip == "" {
			t.Fatalf("the gateway has no virtual IP for %s", name)
		}
		return ip
	}
	call := func(name string) rig.Request { return redirected(virtualIP(name)+":80", name, "/") }
	db := rig.StartBackend(t, "db")
	consul.RegisterBackend(t, "db", db)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api"))
	consul.Register(t, api.AgentServiceRegistration{
		Name: "web", Address: rig.WorkloadIP, Port: 8000, Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{Port: 21000}},
	})
	server := rig.Serve(t, "--consul", consul.relay)
	startCuttingEnvoy(t, "out", server.XDSAddr, func(c rig.Command) rig.Command { return c })
	startCuttingEnvoy(t, "web-sidecar-proxy", rig.StartRelayAt(t, rig.Address(rig.WorkloadHostIP, rig.FreePort(t)), server.XDSAddr).Addr, rig.AsWorkloadProxy)
	call("db").AwaitStatus(t, http.StatusOK)
	held := call("db").Hold(t)
	held.Expect(t, "db")
	explains := func(to string, words ...string) {
		t.Helper()
		rig.Await(t, "explain to say so", func() error {
			answer := server.Ask(t, "explain", "web", to)
			for _, want := range words {
				if !strings.Contains(answer, want) {
					return fmt.Errorf("it lacks %q:\n%s", want, answer)
				}
			}
			return nil
		})
	}
	explains("db", "web may call db:", "virtual IP "+virtualIP("db"), "terminating gateway out")

	consul.RegisterBackend(t, "late", rig.StartBackend(t, "late"))
	call("late").AwaitBackends(t, "late")
	held.Expect(t, "db")

	consul.write(t, "service-defaults", "api", `"Protocol": "http"`)
	rig.Await(t, "api to be spoken to as HTTP", func() error {
		response, err := call("api").Try()
		if err == nil && !strings.Contains(response.Saw("X-Forwarded-Client-Cert"), "/svc/web") {
			err = errors.New("the gateway names no caller")
		}
		return err
	})
	held.Expect(t, "db")

	intend(t, consul.Consul, "web", "late", "deny")
	awaitNoAnswer(t, call("late"))
	held.Expect(t, "db")
	explains("late", "web may not call late", "have no address that leads there")

	consul.write(t, "service-defaults", "web", `"Mode": "transparent", "MutualTLSMode": "permissive"`)
	rig.Request{To: rig.WorkloadIP + ":8000"}.AwaitBackends(t, "web")
	outside := redirected(rig.StartBackendAt(t, "outside", "10.77.0.99", 7000).Address, "outside", "/")
	passed := outside.Hold(t)
	passed.Expect(t, "outside")
	awaitNoAnswer(t, redirected("127.0.0.1:15001", "itself", "/"))

	consul.write(t, "mesh", "", `"TransparentProxy": {"MeshDestinationsOnly": true}`)
	awaitNoAnswer(t, outside)
	passed.AwaitCut(t)
	held.Expect(t, "db")

	consul.SetHealth(t, db, api.HealthCritical)
	explains("db", "web may call db, but", "has no instance of db to dial")
}
