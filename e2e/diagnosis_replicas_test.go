package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const halfDeadCatalog = `
services:
  - name: api
    tags: [muster.host=api.test, muster.eject.consecutive=2, muster.eject.for=5m]
    instances: [{id: live, address: 127.0.0.1, port: %d}, {id: dead, address: 127.0.0.1, port: %d}]
`

func TestTwoReplicasAddUpTheirTrafficAndSeeAnEjection(t *testing.T) {
	t.Parallel()
	catalog := rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(halfDeadCatalog, rig.StartBackend(t, "live").Port, rig.FreePort(t)))
	var servers []*rig.Server
	var envoys []*rig.Envoy
	for _, requests := range []int{20, 30} {
		gateway := newEdge(t)
		server := rig.Serve(t, "--file", catalog, gateway.flag())
		servers, envoys = append(servers, server), append(envoys, server.RunEnvoy(t, rig.Delta, "--gateway", "edge"))
		for range requests {
			gateway.request("api.test", "/").Expect(t, http.StatusOK)
		}
	}
	both := &rig.Server{AdminAddr: servers[0].AdminAddr + "," + servers[1].AdminAddr}
	type row struct {
		Requests int `json:"requests"`
		Errors   int `json:"errors"`
	}
	rig.Await(t, "top to have the requests of both", func() error {
		top := rig.Decode[struct {
			Reporting int   `json:"reporting"`
			Services  []row `json:"services"`
		}](t, both.Ask(t, "top", "--json"))
		if top.Reporting != 2 || !slices.Equal(top.Services, []row{{50, 0}}) {
			return fmt.Errorf("it has %+v", top)
		}
		return nil
	})
	rig.Await(t, "each replica to warn of the ejection", func() error {
		for _, server := range servers {
			if problems := server.Status(t).RunTime; len(problems) != 1 || problems[0].Kind != "instance_ejected" || problems[0].Severity != "warning" {
				return fmt.Errorf("the problems are %+v", problems)
			}
		}
		return nil
	})
	if status := both.Ask(t, "status"); strings.Count(status, "service api, instance dead") != 1 {
		t.Errorf("status should have the problem once:\n%s", status)
	}

	// What a gateway served before it stopped does not keep its routes green.
	envoys[0].Stop()
	servers[0].AwaitSynced(t, 0)
	expectAll(t, servers[0].Ask(t, "explain", "http://api.test/"), "No proxy of gateway edge is connected")
	if said := rig.Decode[diagnosed](t, servers[0].Ask(t, "explain", "http://api.test/", "--json")); said.State == "ok" {
		t.Errorf("with no proxy, explain says %+v", said)
	}
}
