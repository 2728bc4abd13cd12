package marathon

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/muster/muster/catalog"
)

// checkUpdate holds what must be true of the services of any input.
func checkUpdate(t *testing.T, update catalog.Update) {
	t.Helper()
	names := map[catalog.ServiceName]bool{}
	for _, service := range update.Services {
		if name := service.Name.Name; name == "" || strings.Contains(name, "/") || names[service.Name] {
			t.Errorf("the name %q is empty, has a slash or is repeated", name)
		}
		names[service.Name] = true
		for _, instance := range service.Instances {
			isPair := func(pair *catalog.Address) bool { return pair != nil && *pair == instance.Address }
			if len(instance.Conditions) == 0 && instance.Address.Port != 0 && (instance.Address.Host == "" || !isPair(instance.Host) && !isPair(instance.Driver)) {
				t.Errorf("%+v gets traffic at none of its pairs", instance)
			}
			if instance.Unregistered && len(instance.Conditions) == 0 {
				t.Errorf("%+v gets no traffic and has no reason", instance)
			}
		}
	}
}

func FuzzApps(f *testing.F) {
	for _, c := range pairCases {
		f.Add([]byte(answerOf(appWith(c.app, c.task))), c.forced != "")
	}
	f.Add([]byte(answerOf(`null`, `{"id":"/a/b","healthChecks":[null],"tasks":[null,{"id":"t","healthCheckResults":[null]}]}`, `{"id":"/a-b"}`)), false)
	f.Fuzz(func(t *testing.T, data []byte, forceHost bool) {
		apps, err := decodeApps(data)
		if err != nil {
			if apps != nil {
				t.Errorf("apps came with the error %v", err)
			}
			return
		}
		m := tracker{forceHost: forceHost}
		checkUpdate(t, m.replace(slices.Clone(apps)))
		// The second read sees the first one's verdicts, so only the names must be equal.
		if again := m.replace(apps); len(again.Removed) > 0 {
			t.Errorf("the same answer removes %v", again.Removed)
		}
	})
}

func FuzzTree(f *testing.F) {
	f.Add("shop-web", kvApp, "shop-web/tasks/a", kvTaskAt(1, `"taskId":"a"`))
	f.Add("shop-web", kvApp, "shop-web/tasks/a", kvTaskAt(1, `"appId":"/shop-web"`))
	f.Add("web", `{`+overlay+`}`, "web/tasks/a", `null`)
	f.Add("web", `null`, "other", `{"id":"/web"}`)
	f.Fuzz(func(t *testing.T, appKey, app, taskKey, task string) {
		m := tracker{forceHost: true}
		apps, ids := decodeTree("m/", map[string][]byte{"m/" + appKey: []byte(app), "m/" + taskKey: []byte(task)}, nil)
		checkUpdate(t, m.replace(apps))
		apps, _ = decodeTree("m/", map[string][]byte{"m/" + appKey: []byte(task), "m/" + taskKey: []byte(app)}, ids)
		checkUpdate(t, m.replace(apps))
	})
}

func FuzzEvents(f *testing.F) {
	f.Add([]byte("\r\nevent: status_update_event\r\ndata: {}\r\n\r\n"))
	f.Add([]byte("data: {\"eventType\":\"api_post_event\"}\n\n: comment\nevent: x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// Whatever came before, and however the bytes arrive, a whole frame is noticed.
		before, after := 0, 0
		readEvents(bytes.NewReader(slices.Concat(data, []byte("\n\n\n"))), func() { before++ })
		readEvents(iotest.HalfReader(bytes.NewReader(slices.Concat(data, []byte("\n\n\nevent: api_post_event\ndata: {}\n\n")))), func() { after++ })
		if after != before+1 {
			t.Errorf("a further frame took the count from %d to %d", before, after)
		}
	})
}
