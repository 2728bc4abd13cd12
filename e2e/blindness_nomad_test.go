package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// quickHeartbeats has a silent client declared down in about eight seconds.
const quickHeartbeats = `
server {
  min_heartbeat_ttl = "2s"
  heartbeat_grace   = "5s"
}`

// standInJob registers a backend of the test's own, which stays up whatever becomes of the allocation.
// Its arguments are the name, further HCL for the group, the client and the backend's port.
const standInJob = `
job %[1]q {
  group "g" {
    %[2]s
    constraint {
      attribute = "${node.unique.name}"
      value     = %[3]q
    }
    service {
      name     = %[1]q
      provider = "nomad"
      port     = "%[4]d"
      address  = "127.0.0.1"
      tags     = ["muster.host=%[1]s.test"]
    }
    task "idle" {
      driver = "raw_exec"
      config {
        command = "sleep"
        args    = ["600"]
      }
      resources {
        memory = 16
      }
    }
  }
}`

func TestNomadsLostClientsAreToldFromStoppedJobsAndDrains(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{Clients: 2, Config: quickHeartbeats})
	gateway := newEdge(t)
	server := rig.Serve(t, "--nomad", nomad.Addr, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	to := func(job string) rig.Request { return gateway.request(job+".test", "/") }
	jobs := []struct{ name, client, group string }{
		{"lost", "client1", ""},
		{"stopped", "client1", ""},
		{"waiting", "client1", `disconnect { lost_after = "1h" }`},
		{"drained-a", "client2", "count = 4"},
		{"drained-b", "client2", "count = 4"},
		{"drained-c", "client2", "count = 4"},
	}
	for _, job := range jobs {
		nomad.Run(t, fmt.Sprintf(standInJob, job.name, job.group, job.client, rig.StartBackend(t, job.name).Port), "")
	}
	for _, job := range jobs {
		to(job.name).AwaitBackends(t, job.name)
	}

	drained := nomad.AwaitAllocation(t, "drained-a", rig.Running).NodeID
	_, err := nomad.API.Nodes().UpdateDrain(drained, &api.DrainSpec{Deadline: -1}, false, nil)
	rig.Check(t, err)
	for _, job := range jobs[3:] {
		to(job.name).AwaitStatus(t, http.StatusNotFound)
	}
	expectNoHolds(t, server)

	stopLost, stopWaiting := to("lost").KeepSending(t), to("waiting").KeepSending(t)
	resume := nomad.Clients[0].Pause(t)
	for job, reason := range map[string]string{"lost": "lost with its node", "stopped": "lost with its node", "waiting": "disconnected"} {
		server.AwaitEndpoint(t, job, lastResort(reason))
	}
	server.AwaitProblem(t, "source nomad", "lost sight of most of its instances")
	_, _, err = nomad.API.Jobs().Deregister("stopped", false, nil)
	rig.Check(t, err)
	to("stopped").AwaitStatus(t, http.StatusNotFound)

	// A server that has never seen the registrations finds the same.
	fresh := rig.Serve(t, "--nomad", nomad.Addr)
	fresh.AwaitEndpoint(t, "lost", lastResort("lost with its node"))
	fresh.AwaitEndpoint(t, "waiting", lastResort("disconnected"))
	if services := fresh.Status(t).Sources[0].Services; services != 2 {
		t.Errorf("it has %d services, want lost and waiting", services)
	}

	// The client that comes back stops the lost allocation, and goes on with the other.
	stopLost()
	resume()
	rig.Await(t, "the allocation to be reconnected", func() error {
		all, _, err := nomad.API.Jobs().Allocations("waiting", false, nil)
		if !slices.ContainsFunc(all, rig.Running) {
			return errors.Join(err, errors.New("none runs"))
		}
		return nil
	})
	server.AwaitNoProblems(t)
	stopWaiting()
}
