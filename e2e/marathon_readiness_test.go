package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

func TestAMarathonAppIsServedWhileItsGroupsDeploymentGoesOn(t *testing.T) {
	t.Parallel()
	marathon, gateway := marathontest.Start(t, marathontest.Options{}), newEdge(t)
	db := marathontest.App{ID: "/shop/db", Labels: map[string]string{"muster.host": "db.test"}, Deploying: true, Tasks: []marathontest.Task{taskOf(rig.StartBackend(t, "db-1"))}}
	db.Tasks[0].StartedAt, db.Tasks[0].Readiness = time.Now().Add(-time.Minute), marathontest.Failing
	marathon.SetApps(db)
	server := rig.Serve(t, "--marathon", marathon.URL, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	request := gateway.request("db.test", "/")
	request.AwaitStatus(t, http.StatusServiceUnavailable)

	// The task passes, and the next step wipes that result before it is read.
	db.Tasks[0].Readiness = 0
	marathon.SetApps(db)
	request.AwaitBackends(t, "db-1")
}
