package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// awaitEmptyService waits for the problem of a service with nothing serving, whose cause has some words. With no words, it waits
// until there is none.
func awaitEmptyService(t *testing.T, server *rig.Server, service, words string) (found rig.Problem) {
	t.Helper()
	rig.Await(t, fmt.Sprintf("the problem of %s to say %q", service, words), func() error {
		problems := server.Status(t).RunTime
		found = rig.Problem{}
		if i := slices.IndexFunc(problems, func(p rig.Problem) bool { return p.Subject == "service "+service && p.Kind == "nothing_serving" }); i >= 0 {
			found = problems[i]
		}
		if (found.Cause == "") != (words == "") || !strings.Contains(found.Cause, words) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
	return found
}

func TestAServiceWithNothingServingIsAProblem(t *testing.T) {
	t.Parallel()
	consul, backend, gateway := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "api-1"), newEdge(t)
	registration := rig.Registration("api", backend, "muster.host=api.test")
	registration.Check = &api.AgentServiceCheck{Name: "up", HTTP: "http://" + backend.Address + "/health?key=hunter2", Interval: "1s", Status: api.HealthPassing}
	consul.Register(t, registration)
	var many []api.AgentService
	for i := range 12 {
		name := fmt.Sprint("held", i%3)
		many = append(many, api.AgentService{ID: fmt.Sprint(i), Service: name, Port: 1000 + i, Tags: []string{"muster.host=" + name + ".test"}})
	}
	consul.Put(t, api.Node{Node: "lost", Address: "127.0.0.9"}, many...)
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag(), "--hold-time", "5s")
	// This is the server's first look, so these instances are not taken to be starting.
	server.Status(t)

	backend.SetHealthy(false)
	_, err := consul.API.Catalog().Deregister(&api.CatalogDeregistration{Node: "lost"}, nil)
	rig.Check(t, err)
	problem := awaitEmptyService(t, server, "api", `check "up" is critical, with the output: HTTP GET http://`+backend.Address+"/health: 503")
	if problem.Severity != "error" || !strings.Contains(problem.Fix, "log") || strings.Contains(server.Output(), "hunter2") {
		t.Errorf("the problem is %+v, and the log:\n%s", problem, server.Output())
	}
	// A service that is down does not fail the check of a configuration.
	expectAll(t, rig.Muster("check", "--consul", consul.Addr, gateway.flag()).Output(t), "No problems.")
	awaitEmptyService(t, server, "held0", "the hold on that has run out")

	backend.SetHealthy(true)
	server.Ask(t, "release")
	awaitEmptyService(t, server, "api", "")
	awaitEmptyService(t, server, "held0", "")
}
