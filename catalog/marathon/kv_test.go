package marathon

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
)

// tree has the keys under marathon/. A nil tree stands for a failed read.
type tree map[string]string

// trees is a store that goes through these states and ends.
type trees []tree

func (states trees) WatchPrefix(_ context.Context, prefix string, report func(map[string][]byte, error)) {
	for _, state := range states {
		if state == nil {
			report(nil, errors.New("no leader"))
			continue
		}
		values := map[string][]byte{}
		for key, value := range state {
			if key = "marathon/" + key; strings.HasPrefix(key, prefix) {
				values[key] = []byte(value)
			}
		}
		report(values, nil)
	}
}

func readTrees(t *testing.T, states ...tree) *observer {
	t.Helper()
	source, err := NewKV(trees(states), "/marathon/")
	if err != nil || source.Name() != "marathon-kv" {
		t.Fatalf("got %v, %v", source, err)
	}
	o := &observer{t: t}
	source.Watch(t.Context(), o)
	return o
}

const kvApp = `{"id":"/shop/web","ports":[10000],"labels":{"muster.host":"shop.test"},"healthChecks":[{}],"container":null,"env":{"KEY":"secret"}}`

func kvTaskAt(port int, fields string) string {
	return fmt.Sprintf(`{"appId":"/shop/web","host":"agent","taskStatus":"TASK_RUNNING",%s"ports":[%d]}`, comma(fields), port)
}

func TestKVTaskIDsInEverySpelling(t *testing.T) {
	got := readTrees(t, tree{
		"shop-web":          kvApp,
		"shop-web/tasks/k1": kvTaskAt(1, `"id":"a","taskId":"ignored"`),
		"shop-web/tasks/k2": kvTaskAt(2, `"taskId":"b"`),
		"shop-web/tasks/c":  kvTaskAt(3, ""),
	})
	got.check(t, "shop-web=[agent:1 agent:2 agent:3]", "")
	service, ids := got.services["shop-web"], ""
	for _, instance := range service.Instances {
		ids += instance.ID
	}
	if ids != "abc" || len(service.Tags) != 1 || strings.Contains(fmt.Sprint(service), "secret") {
		t.Errorf("the service is %+v, want the IDs a, b and c, one tag and no env", service)
	}
}

func TestKVValueCostsOnlyItsTask(t *testing.T) {
	for name, c := range map[string]struct{ value, cause string }{
		"staging":        {kvTaskAt(2, `"taskStatus":"TASK_STAGING"`), ""},
		"not JSON":       {`<no value>`, `task "odd" cannot be used: it is not valid JSON`},
		"empty":          {``, `task "odd" cannot be used: it is not valid JSON`},
		"list":           {`[]`, `task "odd" cannot be used: it is not a JSON object`},
		"wrong type":     {kvTaskAt(2, `"host":7`), `task "odd" cannot be used: field "host" has the wrong type`},
		"no host":        {`{"ports":[2]}`, `task "odd" gets no traffic: field "host" is missing`},
		"no ports":       {`{"host":"agent","ports":null}`, `field "ports" has 0 entries`},
		"of another app": {kvTaskAt(2, `"appId":"/db"`), "it belongs to app /db"},
	} {
		t.Run(name, func(t *testing.T) {
			got := readTrees(t, tree{"shop-web": kvApp, "shop-web/tasks/synced": kvTaskAt(1, `"taskStatus":""`), "shop-web/tasks/odd": c.value})
			got.check(t, "shop-web=[agent:1]", c.cause)
		})
	}
}

func TestKVIgnoresFoldersAndOrphans(t *testing.T) {
	readTrees(t, tree{"": "", "shop-web": kvApp, "shop-web/": "", "shop-web/tasks/": "", "shop-web/notes": "x", "gone/tasks/t": kvTaskAt(1, "")}).
		check(t, "shop-web=[]", "")
}

func TestKVUsesHostPortsInEveryMode(t *testing.T) {
	readTrees(t, tree{"web": `{"id":"/web",` + overlay + `}`, "web/tasks/t": `{"host":"agent","ports":[31000,31001]}`}).check(t, onAgent, "")
}

func TestKVKeepsWhatItCannotRead(t *testing.T) {
	good := tree{"shop-web": kvApp, "shop-web/tasks/a": kvTaskAt(1, "")}
	failed := readTrees(t, good, nil)
	if failed.check(t, "shop-web=[agent:1]", ""); failed.failure == nil {
		t.Error("the failure was not passed on")
	}
	for _, value := range []string{"{", "null", `{"labels":[]}`} {
		broken := tree{"shop-web": value, "shop-web/tasks/b": kvTaskAt(2, "")}
		readTrees(t, good, broken, broken).check(t, "shop-web=[agent:2]", "app /shop/web: its definition cannot be read")
	}
	readTrees(t, good, tree{}).check(t, "", "")
}

func TestKVNameStaysWhenTwoAppsShareAKey(t *testing.T) {
	for id, want := range map[string]string{"/a-b": "a-b=[agent:1] a-b-8d7da7=[]", "/a/b": "a-b=[] a-b-8d7da7=[agent:2]"} {
		readTrees(t, tree{
			"a-b":         fmt.Sprintf(`{"id":%q}`, id),
			"a-b/tasks/1": kvTaskAt(1, `"appId":"/a-b"`),
			"a-b/tasks/2": kvTaskAt(2, `"appId":"/a/b"`),
		}).check(t, want, "but key marathon/a-b defines app "+id)
	}
}

func TestKVNeedsAPrefix(t *testing.T) {
	if _, err := NewKV(trees{}, "/"); err == nil {
		t.Error("the whole store was accepted as the tree")
	}
}
