package marathon

import (
	"strings"
	"testing"
)

func TestWhichTasksGetTraffic(t *testing.T) {
	const (
		newVersion, oldVersion = `"version":"2020-02-01T00:00:00.000Z"`, `"version":"2020-01-01T00:00:00.000Z"`

		checked   = `"healthChecks":[{},{}],"versionInfo":{"lastConfigChangeAt":"2020-02-01T00:00:00.000Z"}`
		deploying = `"readinessChecks":[{}],"deployments":[{"id":"d"}],` + newVersion
		ready     = deploying + `,"readinessCheckResults":[{"taskId":"other","ready":false},{"taskId":"t1","ready":true}]`
		unready   = deploying + `,"readinessCheckResults":[{"taskId":"other","ready":true},{"taskId":"t1","ready":false}]`
		alive     = `"healthCheckResults":[{"alive":true},{"alive":true}]`
		partial   = `"healthCheckResults":[{"alive":true}]`
		dead      = `"healthCheckResults":[{"alive":true},{"alive":false}]`

		failing, waiting = "own: a health check is failing", "own: a health check has no result yet"
		notReady         = "the task has not passed its readiness check"
	)
	type step struct{ app, task, want string }
	for name, steps := range map[string][]step{
		"states": {
			{"", "", ""},
			{"", `"state":"TASK_KILLING"`, "the task is TASK_KILLING"},
			{"", `"state":"TASK_UNREACHABLE"`, "the task is TASK_UNREACHABLE"},
			{"", `"state":"TASK_UNREACHABLE","startedAt":"2020"`, "unseen: the task is TASK_UNREACHABLE"},
			{"", `"state":"TASK_LOST","startedAt":"2020"`, "unseen: the task is TASK_LOST"},
			{"", `"state":"TASK_STAGING","startedAt":"2020"`, "the task is TASK_STAGING"},
			{"", `"state":""`, "the task has not started"},
			{"", `"state":"","startedAt":"2020"`, ""},
		},
		"a new task waits for every check": {{checked, "", waiting}, {checked, partial, waiting}, {checked, alive, ""}},
		"a null result is no result":       {{checked, `"healthCheckResults":[null,{"alive":true}]`, waiting}},
		"blank results keep the verdict":   {{checked, alive, ""}, {checked, "", ""}, {checked, partial, ""}, {checked, dead, failing}, {checked, "", failing}},
		"an old task ran other checks":     {{checked, oldVersion, ""}, {checked, oldVersion + "," + dead, failing}, {checked, oldVersion, failing}, {checked, oldVersion + "," + partial, ""}},
		"a deployment heals no task":       {{checked, newVersion, waiting}, {checked, oldVersion, waiting}},
		"a new task waits to be ready":     {{deploying, newVersion, notReady}, {unready, newVersion, notReady}, {ready, newVersion, ""}},
		"blank results keep a task ready":  {{ready, newVersion, ""}, {deploying, newVersion, ""}, {unready, newVersion, notReady}, {deploying, newVersion, notReady}},
		"an old task serves":               {{deploying, oldVersion, ""}},
		"readiness needs a deployment":     {{unready + `,"deployments":[]`, newVersion, ""}},
	} {
		t.Run(name, func(t *testing.T) {
			var r reader
			for i, s := range steps {
				var reasons []string
				for _, condition := range r.read(t, appWith(s.app, s.task)).services["web"].Instances[0].Conditions {
					reasons = append(reasons, map[bool]string{true: "own: "}[condition.OwnCheck]+map[bool]string{true: "unseen: "}[condition.Unseen]+condition.Reason)
				}
				if got := strings.Join(reasons, "; "); got != s.want {
					t.Errorf("step %d: the conditions are %q, want %q", i, got, s.want)
				}
			}
		})
	}
}

func TestAVerdictEndsWithItsTask(t *testing.T) {
	var r reader
	const app = onePort + `,"healthChecks":[{}]`
	r.read(t, appWith(app, `"healthCheckResults":[{"alive":true}]`)).check(t, "web=[agent:31000]", "")
	r.read(t, `{"id":"/web"}`)
	r.read(t, appWith(app, "")).check(t, "web=[]", "")
}

func TestAChangeOfOutputAloneIsNotReported(t *testing.T) {
	failing := func(cause string) string {
		return appWith(onePort+`,"healthChecks":[{}]`, `"healthCheckResults":[{"alive":false,"lastFailureCause":"`+cause+`"}]`)
	}
	var r reader
	if got := r.read(t, failing("no answer in 5 s")).services["web"].Instances[0].Conditions[0].Output; got != "no answer in 5 s" {
		t.Errorf("the output is %q", got)
	}
	apps, err := decodeApps([]byte(answerOf(failing("no answer in 6 s"))))
	if err != nil {
		t.Fatal(err)
	}
	if update := r.replace(apps); len(update.Services) > 0 {
		t.Errorf("the update is %+v", update)
	}
}
