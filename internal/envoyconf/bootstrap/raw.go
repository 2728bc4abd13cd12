package bootstrap

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
)

const (
	tracingKey        = "envoy_tracing_json"
	statsConfigKey    = "envoy_stats_config_json"
	extraSinksKey     = "envoy_extra_stats_sinks_json"
	extraClustersKey  = "envoy_extra_static_clusters_json"
	extraListenersKey = "envoy_extra_static_listeners_json"
)

// rawKey is Envoy configuration as JSON text. It may name extensions that Muster does not link,
// so it is spliced into the document and never decoded as a message.
type rawKey struct {
	name, text string
	path       []string
	// appends is set for objects, separated by commas, that join a list. Other keys replace one object.
	appends bool
}

// rawKeys returns the raw JSON keys that are set.
func rawKeys(keys catalog.BootstrapKeys) []rawKey {
	return slices.DeleteFunc([]rawKey{
		{tracingKey, keys.TracingJSON, []string{"tracing"}, false},
		{statsConfigKey, keys.StatsConfigJSON, []string{"stats_config"}, false},
		{extraSinksKey, keys.ExtraSinksJSON, []string{"stats_sinks"}, true},
		{extraClustersKey, keys.ExtraClustersJSON, []string{"static_resources", "clusters"}, true},
		{extraListenersKey, keys.ExtraListenersJSON, []string{"static_resources", "listeners"}, true},
	}, func(key rawKey) bool { return key.text == "" })
}

// splice puts each key's objects into a bootstrap.
func splice(document json.RawMessage, keys []rawKey) (json.RawMessage, error) {
	for _, key := range keys {
		objects, err := key.objects()
		if err == nil {
			document, err = key.insert(document, key.path, objects)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key.name, err)
		}
	}
	return envoyconf.Indent(document)
}

// objects splits the key's text. Its errors leave the text out, since that may hold a credential.
func (k rawKey) objects() (objects []json.RawMessage, err error) {
	if err := json.Unmarshal([]byte("["+k.text+"]"), &objects); err != nil {
		return nil, fmt.Errorf("it is not valid JSON: %w", err)
	}
	allObjects := !slices.ContainsFunc(objects, func(value json.RawMessage) bool { return value[0] != '{' })
	switch {
	case k.appends && (!allObjects || len(objects) == 0):
		return nil, errors.New("want JSON objects, separated by commas")
	case !k.appends && (!allObjects || len(objects) != 1):
		return nil, errors.New("want one JSON object")
	}
	return objects, nil
}

// insert returns the value with the objects put in at the path.
func (k rawKey) insert(value json.RawMessage, path []string, objects []json.RawMessage) (_ json.RawMessage, err error) {
	if len(path) > 0 {
		var fields map[string]json.RawMessage
		if err := json.Unmarshal(value, &fields); err != nil {
			return nil, err
		}
		if fields[path[0]], err = k.insert(fields[path[0]], path[1:], objects); err != nil {
			return nil, err
		}
		return json.Marshal(fields)
	}
	if !k.appends {
		return objects[0], nil
	}
	var list []json.RawMessage
	if value != nil {
		if err := json.Unmarshal(value, &list); err != nil {
			return nil, err
		}
	}
	return json.Marshal(append(list, objects...))
}
