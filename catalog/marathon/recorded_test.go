package marathon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
)

// recordings are other projects' files, and so are kept outside the repository.
var recordings = os.Getenv("MARATHON_RECORDINGS")

const (
	green    = "nginx-green=[10.0.6.25:16916 10.0.6.25:23336 10.0.6.25:31184]"
	taskList = "frontend-foosball=[srv4.example.com:31292] tools-docker-registry=[srv2.example.com:31721]"
)

var recordedAnswers = map[string]string{
	"apps-legacy-no-tasks.json":           "myapp=[] myapp-1=[]",
	"app-legacy-host-partial-health.json": "myapp=[] myapp-1=[] myapp-2=[] myapp-3=[]",
	"apps-legacy-bridge-short-ports.json": "bridged-webapp=[192.168.2.114:31315]",
	"apps-legacy-bridge-blue-green.json":  "nginx-blue=[10.0.1.147:25724] " + green,
	"apps-legacy-bridge-named-ports.json": "products-api=[10.121.48.204:10135 10.121.48.204:29479] products-api-pekkomgmthttp=[10.121.48.204:10136 10.121.48.204:29480]",
	"groups-legacy-host-deploying.json":   "confluent-kafka=[] confluent-kafka-api=[] no-healthcheck=[10.0.2.121:29557]",
	"definition-all-legacy-fields.json":   "foo=[]",
	"apps-readiness-result.json":          "fake-app=[]",
	"app-tasks-without-host.json":         "no-health-check-results-app=[]",
	"apps-bridge.json":                    "pywebserver=[10.0.2.148:1565]",
	"apps-bridge-mesos-health.json":       green,
	"apps-host-and-bridge.json": "my-interactive-app=[192.168.65.111:14041] my-interactive-app-1=[192.168.65.111:14042] my-interactive-app-2=[192.168.65.111:14043] " +
		"my-interactive-app2=[192.168.65.111:6850] my-interactive-app2-1=[192.168.65.111:6851] my-interactive-app2-2=[192.168.65.111:6852] " +
		"nginx=[192.168.65.60:6356] nginx2=[192.168.65.60:31242] test-test2-nginx=[192.168.65.60:23236]",
	"app-bridge-one-unhealthy.json":    "fake-app-broken=[10.141.141.10:31045]",
	"apps-container.json":              "net=[9.0.2.130:10]",
	"groups-pod-and-portless-app.json": "limit-group-alpine-single=[]",
	"tasks-no-state.json":              taskList,
	"tasks-running.json":               taskList,
	"tasks-staging.json":               "minecraft-survival-world=[]",
}

// answersOnceChecked hold after every health and readiness check has passed.
var answersOnceChecked = map[string]string{
	"app-legacy-host-partial-health.json": "myapp=[10.141.141.10:31307 10.141.141.10:31678] myapp-1=[10.141.141.10:31308 10.141.141.10:31679] " +
		"myapp-2=[10.141.141.10:31309 10.141.141.10:31680] myapp-3=[10.141.141.10:31310 10.141.141.10:31681]",
	"groups-legacy-host-deploying.json": "confluent-kafka=[10.0.2.121:24348] confluent-kafka-api=[10.0.2.121:24349] no-healthcheck=[10.0.2.121:29557]",
}

func TestRecordedResponses(t *testing.T) {
	if recordings == "" {
		t.Skip("MARATHON_RECORDINGS names no folder of recorded responses")
	}
	if files, _ := filepath.Glob(filepath.Join(recordings, "*.json")); len(files) != len(recordedAnswers) {
		t.Errorf("there are %d recordings and %d answers", len(files), len(recordedAnswers))
	}
	for file, want := range recordedAnswers {
		t.Run(file, func(t *testing.T) { read(t, recordedApps(t, file)...).check(t, want, "") })
	}
	for file, want := range answersOnceChecked {
		t.Run(file+" once checked", func(t *testing.T) {
			apps := recordedApps(t, file)
			for i, app := range apps {
				apps[i] = strings.TrimSuffix(app, "}") + `,"healthChecks":[],"deployments":[]}`
			}
			read(t, apps...).check(t, want, "")
		})
	}

	forced := (&reader{tracker: tracker{forceHost: true}}).read(t, recordedApps(t, "apps-container.json")...)
	if got := forced.serving(catalog.AddressHost); got != "net=[]" {
		t.Errorf("with the host forced, serving %s", got)
	}
	var definition wireApp
	if err := json.Unmarshal(recording(t, "definition-all-legacy-fields.json"), &definition); err != nil || definition.networkMode() != bridgeNetwork {
		t.Errorf("the definition has mode %d, want a bridge: %v", definition.networkMode(), err)
	}
	reads := 0
	if readEvents(bytes.NewReader(recording(t, "events.txt")), func() { reads++ }); reads != 2 {
		t.Errorf("the events call for %d reads, want 2", reads)
	}
}

func recording(t *testing.T, file string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(recordings, file))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// recordedApps takes the apps out of whichever envelope the file's name gives.
func recordedApps(t *testing.T, file string) []string {
	t.Helper()
	if strings.HasPrefix(file, "definition-") {
		return []string{string(recording(t, file))}
	}
	return unwrap(t, recording(t, file))
}

func unwrap(t *testing.T, data []byte) (apps []string) {
	t.Helper()
	var envelope struct {
		App                 json.RawMessage
		Apps, Groups, Tasks []json.RawMessage
	}
	if err := json.Unmarshal(data, &envelope); err != nil {
		t.Fatal(err)
	}
	if envelope.App != nil {
		return []string{string(envelope.App)}
	}
	for _, app := range envelope.Apps {
		apps = append(apps, string(app))
	}
	for _, group := range envelope.Groups {
		apps = append(apps, unwrap(t, group)...)
	}
	for _, task := range envelope.Tasks {
		var owner struct{ AppID string }
		if err := json.Unmarshal(task, &owner); err != nil {
			t.Fatal(err)
		}
		apps = append(apps, fmt.Sprintf(`{"id":%q,"tasks":[%s]}`, owner.AppID, task))
	}
	return apps
}
