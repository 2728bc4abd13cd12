package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// expectAnswers sends one request to each host, and lists all that get another status.
func expectAnswers(t *testing.T, gateway edge, want map[string]int) {
	t.Helper()
	for host, status := range want {
		if got, err := gateway.request(host, "/").Try(); err != nil || got.Status != status {
			t.Errorf("%s: got %d and %v, want %d", host, got.Status, err, status)
		}
	}
}

func TestNoMarathonLabelThatMayBeAnAccessRuleIsPassedOver(t *testing.T) {
	t.Parallel()
	marathon, gateway, backend := marathontest.Start(t, marathontest.Options{}), newEdge(t), rig.StartBackend(t, "any")
	app := func(name, fields string) string {
		return fmt.Sprintf(`{"id":"/%s",%s,"tasks":[{"id":"%[1]s","state":"TASK_RUNNING","host":%[3]q,"ports":[%[4]d,%[4]d]}]}`, name, fields, backend.IP, backend.Port)
	}
	withFurtherPort := func(name, labels string) string {
		return app(name, fmt.Sprintf(`"labels":{%s},"portDefinitions":[{},{"labels":{"muster.host":"%s.test"}}]`, labels, name))
	}
	const office = `"muster.ip_allow":"192.0.2.0/24"`
	apps := strings.Join([]string{
		withFurtherPort("open", `"muster.host":"main.test",`+office),
		withFurtherPort("routeless", office),
		withFurtherPort("unknown", `"muster.host":"other.test","muster.oidc.issuer":"x"`),
		withFurtherPort("inner", `"muster.gatway":"inner"`),
		withFurtherPort("off", `"muster.enabel":"false"`),
		app("bridged", `"labels":{"muster.host":"bridged.test"},"networks":[{"mode":"container/bridge"}],`+
			`"container":{"portMappings":[{"containerPort":80}]},"portDefinitions":[{"labels":{`+office+`}}]`),
	}, ",")
	publish := func(edited string) { marathon.SetBody(`{"apps":[` + apps + "," + app("edited", edited) + `]}`) }
	publish(`"labels":{"muster.host":"edited.test"}`)
	server := rig.Serve(t, "--marathon", marathon.URL, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("edited.test", "/").AwaitStatus(t, http.StatusOK)
	expectAnswers(t, gateway, map[string]int{
		"open.test": http.StatusOK, "main.test": http.StatusForbidden, "routeless.test": http.StatusForbidden, "unknown.test": http.StatusForbidden,
		"inner.test": http.StatusNotFound, "off.test": http.StatusServiceUnavailable, "bridged.test": http.StatusServiceUnavailable,
	})
	if t.Failed() {
		return
	}
	server.AwaitProblem(t, "app /bridged", `"muster.ip_allow" is in a list of ports`)

	publish(`"labels":{"muster.host":"edited.test",` + office + `},"ports":"malformed"`)
	gateway.request("edited.test", "/").AwaitStatus(t, http.StatusForbidden)
}

const misplacedJob = `
job "misplaced" {
  group "main" {
    service {
      name     = "guarded"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = "%[1]d"
      tags     = ["muster.host=guarded.test"]
    }
    service {
      name     = "tuned"
      provider = "nomad"
      address  = "127.0.0.1"
      port     = "%[1]d"
      tags     = ["muster.host=tuned.test"]
    }
    task "main" {
      driver = "mock_driver"
      config { run_for = "1h" }
    }
  }
}
`

func TestAnAccessRuleInANomadServicesMetaClosesIt(t *testing.T) {
	t.Parallel()
	nomad, gateway := rig.StartNomad(t, rig.NomadOptions{}), newEdge(t)
	job, err := nomad.API.Jobs().ParseHCL(fmt.Sprintf(misplacedJob, rig.StartBackend(t, "any").Port), false)
	rig.Check(t, err)
	// A meta block in HCL cannot have a dot in a key, but a job in JSON can.
	services := job.TaskGroups[0].Services
	services[0].Meta, services[1].Meta = map[string]string{"muster.ip_allow": "192.0.2.0/24"}, map[string]string{"muster.weight": "2", "owner": "shop"}
	_, _, err = nomad.API.Jobs().Register(job, nil)
	rig.Check(t, err)
	server := rig.Serve(t, "--nomad", nomad.Addr, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("tuned.test", "/").AwaitStatus(t, http.StatusOK)
	gateway.request("guarded.test", "/").AwaitStatus(t, http.StatusServiceUnavailable)
	server.AwaitExcluded(t, "guarded", "is in its meta")
	server.AwaitProblem(t, "service guarded", `"muster.ip_allow" is in its meta`)
	server.AwaitProblem(t, "service tuned", `"muster.weight" is in its meta`)
}

const relistedCatalog = `
services:
  - {name: guarded, tags: [muster.host=guarded.test], instances: &same [{address: 127.0.0.1, port: %d}]}
  - {name: guarded, tags: [muster.ip_allow=192.0.2.0/24], instances: *same}
  - {name: plain, tags: [muster.host=plain.test], instances: *same}
  - {name: plain, tags: [v2], instances: *same}
`

func TestAnAccessRuleOnARepeatedInstanceClosesIt(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(relistedCatalog, rig.StartBackend(t, "any").Port)), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("plain.test", "/").AwaitStatus(t, http.StatusOK)
	gateway.request("guarded.test", "/").Expect(t, http.StatusServiceUnavailable)
	server.AwaitProblem(t, "service guarded", "its ID is already in use")
}
