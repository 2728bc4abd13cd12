package e2e

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// explained is written apart from the product's types, so that a renamed JSON field fails a test.
type explained struct {
	Flows   bool   `json:"flows"`
	Summary string `json:"summary"`
	Request struct {
		Arrivals []struct {
			Route struct {
				Name string `json:"name"`
			} `json:"route"`
			Stop *struct {
				Status   int    `json:"status"`
				Location string `json:"location"`
			} `json:"stop"`
			Host  string          `json:"host"`
			Path  string          `json:"path"`
			Pools []explainedPool `json:"pools"`
		} `json:"arrivals"`
	} `json:"request"`
	Service explainedPool `json:"service"`
	Call    struct {
		Onward []explainedPool `json:"onward"`
	} `json:"call"`
}

type explainedPool struct {
	Cluster   string `json:"cluster"`
	Instances []struct {
		ID      string `json:"id"`
		Serving bool   `json:"serving"`
		Standby bool   `json:"standby"`
		Envoy   struct {
			Reason string `json:"reason"`
		} `json:"envoy"`
	} `json:"instances"`
}

// served names the instances that a request or a routed call may reach.
func (e explained) served() string {
	var ids []string
	pools := e.Call.Onward
	for _, arrival := range e.Request.Arrivals {
		pools = append(pools, arrival.Pools...)
	}
	for _, pool := range pools {
		for _, instance := range pool.Instances {
			if instance.Serving && !instance.Standby {
				ids = append(ids, instance.ID)
			}
		}
	}
	return strings.Join(ids, " ")
}

func askWhy(t *testing.T, server *rig.Server, question url.Values) explained {
	t.Helper()
	return rig.Decode[explained](t, rig.Request{To: server.AdminAddr, Path: "/api/v1/explain?" + question.Encode()}.Expect(t, http.StatusOK).Body)
}

func expectSummary(t *testing.T, server *rig.Server, about, words string) {
	t.Helper()
	if said := askWhy(t, server, url.Values{"q": {about}}).Summary; !strings.Contains(said, words) {
		t.Errorf("of %s, explain says %q, want %q", about, said, words)
	}
}

const judgedCatalog = `
services:
  - name: api
    tags: [muster.host=api.test, muster.check.path=/health, muster.check.interval=100ms, muster.check.timeout=5s]
    instances: [{id: api-1, address: 127.0.0.1, port: %d}, {id: api-2, address: 127.0.0.1, port: %d}]
  - name: unrouted
    instances: [{id: unrouted-1, address: 127.0.0.1, port: %[1]d}]
`

func TestExplainAddsEnvoysOwnVerdicts(t *testing.T) {
	t.Parallel()
	gateway, first, second := newEdge(t), rig.StartBackend(t, "api-1"), rig.StartBackend(t, "api-2")
	second.SetHealthy(false)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(judgedCatalog, first.Port, second.Port)), gateway.flag())
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	ask := func(args ...string) string {
		return server.Ask(t, append([]string{"explain", "--envoy-admin-addr", envoy.AdminAddr}, args...)...)
	}
	gateway.request("api.test", "/").AwaitBackends(t, "api-1")
	said := rig.Decode[explained](t, ask("api", "--json"))
	if got := fmt.Sprint(said.Service.Instances); !said.Flows || got != "[{api-1 true false {passes its check}} {api-2 true false {fails its check}}]" {
		t.Errorf("with one failing, it says %s: %s", got, said.Summary)
	}

	first.SetHealthy(false)
	gateway.request("api.test", "/").AwaitStatus(t, http.StatusServiceUnavailable)
	if text := ask("http://api.test/"); !strings.Contains(text, "But that Envoy uses none") || strings.Count(text, "fails its check") != 2 {
		t.Errorf("with both failing, it says:\n%s", text)
	}
	if text := ask("unrouted"); !strings.Contains(text, "That Envoy has no cluster unrouted") {
		t.Errorf("of a service that the proxy lacks, it says:\n%s", text)
	}
}
