package marathon

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
)

// KV is a key-value store that can be followed, such as the one that consul.NewKV returns.
type KV interface {
	// WatchPrefix reports all values under the prefix, by their full keys: at once, and then after
	// each change until ctx ends. It retries by itself, and reports an error, never an empty map,
	// while it cannot tell what is there. It makes one call to report at a time, and may
	// repeat the values to say that they still hold. The one of package consul also says, by an error
	// of its own, when missing keys may not be gone; another store need not.
	WatchPrefix(ctx context.Context, prefix string, report func(values map[string][]byte, err error))
}

// kvSource follows the apps in marathon-consul's tree.
type kvSource struct {
	store  KV
	prefix string
}

// NewKV returns the source that reads the tree that CiscoCloud's marathon-consul keeps under the
// prefix, which is usually "marathon".
func NewKV(store KV, prefix string) (catalog.Source, error) {
	prefix = strings.Trim(prefix, "/")
	if prefix == "" {
		return nil, errors.New(`marathon-kv: the prefix is empty: want the folder that marathon-consul writes, such as "marathon"`)
	}
	return kvSource{store, prefix + "/"}, nil
}

func (kvSource) Name() string { return "marathon-kv" }

func (s kvSource) Location() catalog.Location {
	location := catalog.LocationOf(s.store)
	location.Scope = strings.TrimPrefix(location.Scope+", prefix "+s.prefix, ", ")
	return location
}

func (s kvSource) Watch(ctx context.Context, sink catalog.Sink) {
	// The tree has no task IPs.
	seen, ids := tracker{forceHost: true}, appIDs{}
	var suspect remote.SuspectError
	var last map[string][]byte
	var problems []catalog.Problem
	s.store.WatchPrefix(ctx, s.prefix, func(values map[string][]byte, err error) {
		if errors.As(err, &suspect) {
			return
		}
		if err != nil {
			sink.Fail(err)
			return
		}
		if seen.reported != nil && maps.EqualFunc(values, last, bytes.Equal) {
			sink.Update(catalog.Update{Problems: slices.Clone(problems)})
			return
		}
		var apps []wireApp
		apps, ids = decodeTree(s.prefix, values, ids)
		update := seen.replace(apps)
		update.Suspect, suspect = string(suspect), ""
		last, problems = maps.Clone(values), slices.Clone(update.Problems)
		sink.Update(update)
	})
}

// appIDs maps the name in an app's key to the app's ID.
type appIDs map[string]string

// kvTask is a task as marathon-consul stores it. Its release 0.2 renamed taskId to id.
type kvTask struct {
	ID     string `json:"id"`
	TaskID string `json:"taskId"`
	AppID  string `json:"appId"`
	Host   string `json:"host"`
	Ports  []int  `json:"ports"`
	Status string `json:"taskStatus"`
}

// decodeTree joins the keys NAME and NAME/tasks/ID into apps. The IDs of the last read say whose a malformed value is.
func decodeTree(prefix string, values map[string][]byte, last appIDs) ([]wireApp, appIDs) {
	apps, ids := map[string]*wireApp{}, appIDs{}
	// In this order an app comes before its tasks.
	for _, key := range slices.Sorted(maps.Keys(values)) {
		name, rest, nested := strings.Cut(strings.TrimPrefix(key, prefix), "/")
		keyID, isTask := strings.CutPrefix(rest, "tasks/")
		switch {
		case name != "" && !nested:
			app := decodeKVApp(values[key], cmp.Or(last[name], "/"+name))
			apps[app.ID], ids[name] = app, app.ID
		// Deleting an app leaves the keys of its tasks behind.
		case isTask && keyID != "" && ids[name] != "":
			task, appID := decodeKVTask(values[key], keyID)
			appID = cmp.Or(appID, ids[name])
			if appID != ids[name] {
				task.invalid = fmt.Sprintf("it belongs to app %s, but key %s%s defines app %s", appID, prefix, name, ids[name])
			}
			// Two apps that share a key overwrite each other there. Both stay known, so that their
			// name does not go back and forth with the last write.
			if flatten(appID) != flatten(ids[name]) {
				appID = ids[name]
			} else if apps[appID] == nil {
				apps[appID] = &wireApp{ID: appID}
			}
			apps[appID].Tasks = append(apps[appID].Tasks, task)
		}
	}
	var all []wireApp
	for _, id := range slices.Sorted(maps.Keys(apps)) {
		all = append(all, *apps[id])
	}
	return all, ids
}

func decodeKVApp(value []byte, fallbackID string) *wireApp {
	app := &wireApp{}
	if err := json.Unmarshal(value, app); err != nil {
		app.invalid = describeJSONError(err)
	}
	app.ID = cmp.Or(absoluteID(app.ID), fallbackID)
	// The tree has no results, so checks would keep every task waiting.
	app.silentChecks = app.HealthChecks
	app.HealthChecks, app.ReadinessChecks, app.Tasks = nil, nil, []wireTask{}
	return app
}

func decodeKVTask(value []byte, keyID string) (task wireTask, appID string) {
	var stored kvTask
	invalid := describeJSONError(json.Unmarshal(value, &stored))
	return wireTask{
		ID: cmp.Or(stored.ID, stored.TaskID, keyID), Host: stored.Host, Ports: stored.Ports, invalid: invalid,
		// The sync at marathon-consul's start writes no status.
		State: cmp.Or(stored.Status, taskRunning),
	}, absoluteID(stored.AppID)
}

// absoluteID gives an app's ID its leading slash. An empty one stays empty.
func absoluteID(appID string) string {
	appID = strings.Trim(appID, "/")
	if appID == "" {
		return ""
	}
	return "/" + appID
}
