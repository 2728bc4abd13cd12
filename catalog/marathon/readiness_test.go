package marathon

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/muster/muster/internal/testutil/marathontest"
)

// deploying is an app of one task in a deployment, with a check of the default timeout.
func deploying(age time.Duration, result marathontest.Result) marathontest.App {
	app := web(1)
	app.Deploying, app.Tasks[0].StartedAt, app.Tasks[0].Readiness = true, time.Now().Add(-age), result
	return app
}

func TestATaskIsReadyOnceTheNextStepHasWipedItsResults(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		app := deploying(0, marathontest.Failing)
		server := c.start("m:1", app)
		o := c.follow(urls(server))
		pass(time.Minute)
		o.expect("web=[]", "", "")

		// The result that passed was there only between two reads.
		app.Tasks[0].Readiness = 0
		server.SetAppsSilently(app)
		pass(readinessPoll)
		o.expect("web=[agent:1]", "", "")

		app.Tasks[0].Readiness = marathontest.Failing
		server.SetAppsSilently(app)
		pass(readinessPoll)
		o.expect("web=[]", "", "")
	})
}

func TestAnElectionMakesNoTaskReady(t *testing.T) {
	inCluster(t, func(_ *testing.T, c *cluster) {
		server := c.start("m:1", deploying(time.Hour, marathontest.Failing))
		o := c.follow(urls(server))
		server.SetFault(marathontest.NoLeader)
		pass(time.Minute)
		server.SetFault(marathontest.BlankResults)
		pass(retried)
		o.expect("web=[]", "", "")
		server.SetFault(marathontest.NoFault)
		pass(time.Minute)
		o.expectHistory("web=[]")
	})
}

func TestATaskWithNoResultWaitsForItsChecksTime(t *testing.T) {
	for name, test := range map[string]struct {
		check string
		// age is that of the task at the first read.
		age, wait time.Duration
	}{
		"a new task":                  {`{}`, 0, 15 * time.Second},
		"a check with a long timeout": {`{"timeoutSeconds":40}`, 10 * time.Second, 35 * time.Second},
		"a task of an earlier step":   {`{}`, time.Minute, 0},
		"a clock that is ahead":       {`{}`, -time.Hour, 15 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				const version = `"version":"2000-01-01T00:00:00.000Z"`
				app := appWith(fmt.Sprintf(`%s,%s,"readinessChecks":[%s],"deployments":[{}]`, onePort, version, test.check),
					fmt.Sprintf(`%s,"startedAt":%q`, version, time.Now().Add(-test.age).Format(time.RFC3339)))
				var r reader
				for range test.wait / time.Second {
					r.read(t, app).check(t, "web=[]", "")
					time.Sleep(time.Second)
				}
				r.read(t, app).check(t, "web=[agent:31000]", "")
			})
		})
	}
}
