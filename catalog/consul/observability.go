package consul

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
)

// statsNamesKey is Muster's own key in a proxy's config. Consul passes over it.
const statsNamesKey = "muster_stats_names"

// mapObservability maps the logs, traces and statistics of any kind of proxy, after its bootstrap keys.
func (r *registration) mapObservability(proxy *catalog.Proxy, config looseConfig, own api.AccessLogsConfig) {
	overrides := catalog.EnvoyOverrides{ListenerTracingJSON: config.json("envoy_listener_tracing_json")}
	central, registered := config.accessLogs(r.entries.global().AccessLogs), config.accessLogs(own)
	proxy.AccessLogs = central
	switch {
	case registered == nil || central != nil && *registered == *central:
	case registered.Path+registered.JSONFormat+registered.TextFormat == "":
		proxy.AccessLogs = registered
	default:
		// It takes mesh:write to name a file or a format in proxy-defaults, but anyone may register a service.
		overrides.AccessLogs = registered
	}
	if overrides != (catalog.EnvoyOverrides{}) {
		proxy.Overrides = &overrides
	}
	switch names := config.text(statsNamesKey); names {
	case catalog.ConsulStatsNames:
		service, _ := owner(&r.entry.Service) // A registration with no owner is not mapped.
		proxy.BootstrapKeys.StatsNames = names
		proxy.BootstrapKeys.StatsTags = withSourceTags(proxy.BootstrapKeys.StatsTags, service, r.entry.Node.Datacenter)
	case "", "muster":
	default:
		config.warning(fmt.Sprintf("%s: %s is %.60q: want consul or muster", config.where, statsNamesKey, names), "correct the value; it is ignored")
	}
}

// accessLogs maps the settings, and returns nil if they are off.
func (r reporter) accessLogs(wire api.AccessLogsConfig) *catalog.AccessLogs {
	if !wire.Enabled {
		return nil
	}
	logs := &catalog.AccessLogs{JSONFormat: wire.JSONFormat, TextFormat: wire.TextFormat, NoListenerLogs: wire.DisableListenerLogs}
	switch wire.Type {
	case api.DefaultLogSinkType, api.StdOutLogSinkType:
	case api.StdErrLogSinkType:
		logs.Stderr = true
	case api.FileLogSinkType:
		logs.Path = wire.Path
	default:
		r.warning(fmt.Sprintf("access logs of type %.60q are not supported", wire.Type), "choose another; until then they go to standard output")
	}
	var fields map[string]json.RawMessage
	if logs.JSONFormat != "" && (json.Unmarshal([]byte(logs.JSONFormat), &fields) != nil || len(fields) == 0) {
		r.warning("the JSONFormat of the access logs is not a JSON object with fields", "correct it; until then the default format applies")
		logs.JSONFormat = ""
	}
	return logs
}

// withSourceTags adds the fixed tags by which Consul says whose statistics they are, but for those that are set already.
func withSourceTags(tags []string, service, datacenter string) []string {
	for _, tag := range [][2]string{
		{"local_cluster", service}, {"consul.source.service", service}, {"consul.source.namespace", "default"},
		{"consul.source.partition", "default"}, {"consul.source.datacenter", datacenter},
	} {
		isSet := slices.ContainsFunc(tags, func(own string) bool {
			name, _, _ := strings.Cut(own, "=")
			return strings.EqualFold(name, tag[0])
		})
		if !isSet && tag[1] != "" {
			tags = append(tags, tag[0]+"="+tag[1])
		}
	}
	return tags
}
