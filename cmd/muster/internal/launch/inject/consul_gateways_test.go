package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
)

var baseProxy = launcher.NomadProxy{Muster: "muster:1", ServerService: "muster-xds", Audience: "muster", EnvoyVersion: "1.40.0", MemoryMiB: 256}

func jobWith(service, tasks string) []byte {
	return fmt.Appendf(nil, `{"ID": "j", "TaskGroups": [{"Name": "g", "Networks": [{"Mode": "bridge"}], "Services": [{%s}], "Tasks": [%s]}]}`, service, tasks)
}

func tasksOf(t *testing.T, result Result) []launcher.Task {
	t.Helper()
	var wrapper struct {
		Job struct {
			TaskGroups []struct{ Tasks []launcher.Task }
		}
	}
	if err := json.Unmarshal(result.JSON, &wrapper); err != nil {
		t.Fatal(err)
	}
	return wrapper.Job.TaskGroups[0].Tasks
}

func TestConsulsGatewaysGetMustersTask(t *testing.T) {
	for service, want := range map[string]struct{ kind, taskKind string }{
		`"Connect": {"Gateway": {"Mesh": {}, "Ingress": null}}`: {"mesh-gateway", "connect-mesh:gw"},
		`"Connect": {"Gateway": {"Terminating": {}}}`:           {"terminating-gateway", "connect-terminating:gw"},
		`"Connect": {"Gateway": {"Ingress": {}}}`:               {"ingress-gateway", "connect-ingress:gw"},
		`"Kind": "api-gateway"`:                                 {"api-gateway", ""},
	} {
		first, err := Job(jobWith(`"Name": "gw", `+service, ""), baseProxy)
		if err != nil || len(first.Warnings) > 0 {
			t.Fatalf("%s: error %v, warnings %q", service, err, first.Warnings)
		}
		tasks := tasksOf(t, first)
		if len(tasks) != 2 || tasks[0].Kind != "" {
			t.Fatalf("%s: the tasks are %+v", service, tasks)
		}
		run := tasks[1]
		if run.Kind != want.taskKind || run.Lifecycle != nil || run.User != launcher.ConsulGatewayUser || len(run.Identities) > 0 ||
			!strings.Contains(run.Templates[0].EmbeddedTmpl, "meta.connect.gateway_image") {
			t.Errorf("%s: the task is %+v", service, run)
		}
		for _, arg := range []string{"--sidecar-for=gw", "--gateway-kind=" + want.kind, "--token-variable=nomad/jobs/j"} {
			if !slices.Contains(run.Config.Args, arg) {
				t.Errorf("%s: the arguments %q lack %s", service, run.Config.Args, arg)
			}
		}
		if second, err := Job(first.JSON, baseProxy); err != nil || string(second.JSON) != string(first.JSON) {
			t.Errorf("%s: a second run has the error %v, and gives %s", service, err, second.JSON)
		}
	}
}

func TestGatewaysThatCannotBeInjected(t *testing.T) {
	const block = `"Connect": {"Gateway": {"Mesh": {}}}`
	if _, err := Job(jobWith(`"Name": "${NOMAD_JOB_NAME}", `+block, ""), baseProxy); err == nil || !strings.Contains(err.Error(), "no variable") {
		t.Errorf("for a name with a variable, the error is %v", err)
	}
	// This is how nomad job inspect shows a job that runs.
	result, err := Job(jobWith(`"Name": "gw", `+block, `{"Name": "connect-mesh-gw", "Kind": "connect-mesh:gw"}`), baseProxy)
	if err != nil || len(tasksOf(t, result)) != 1 || len(result.Warnings) != 1 || !strings.Contains(result.Warnings[0], "remove that task") {
		t.Errorf("beside Nomad's own task: error %v, warnings %q", err, result.Warnings)
	}
}
