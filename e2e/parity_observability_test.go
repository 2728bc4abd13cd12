package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// loggedBy sends a request that only this mesh sends, and returns the lines about it in a log that some proxies share.
func loggedBy(w *parity.World, file string, port int, proxies ...string) (lines []string) {
	mark := w.T.Name() + "."
	_, _ = rig.Request{To: rig.Local(port), Host: "api", Path: "/logged", Header: http.Header{"User-Agent": {mark}}}.Try() // The log tells.
	for _, id := range proxies {
		// That has Envoy write at once what it has buffered.
		rig.Request{To: w.Envoy(id).AdminAddr, Method: http.MethodPost, Path: "/reopen_logs"}.Expect(w.T, http.StatusOK)
	}
	log, _ := os.ReadFile(file) // It may not be there yet.
	for line := range strings.Lines(string(log)) {
		if strings.Contains(line, mark) {
			lines = append(lines, strings.TrimSpace(strings.ReplaceAll(line, mark, "MARK")))
		}
	}
	return lines
}

func distinct(texts []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(texts))), " | ")
}

// labelsOf returns the labels of the series of a metric that have some text. It leaves out those with no value.
func labelsOf(proxy, metric, having string) func(*parity.World) string {
	label := regexp.MustCompile(`\w+="[^"]+"`)
	return func(w *parity.World) string {
		var series []string
		for line := range strings.Lines(w.Envoy(proxy).Admin(w.T, "/stats/prometheus?usedonly")) {
			if strings.HasPrefix(line, metric+"{") && strings.Contains(line, having) {
				labels := slices.Sorted(slices.Values(label.FindAllString(line, -1)))
				series = append(series, strings.ReplaceAll(strings.Join(labels, " "), `"`, ""))
			}
		}
		return distinct(series)
	}
}

func TestParityLogsAndStatistics(t *testing.T) {
	const web, api = "web-sidecar-proxy", "api-sidecar-proxy"
	defaultFormat := func(w *parity.World) string {
		var seen []string
		for _, line := range loggedBy(w, parity.Folder+"/access.log", 9001, web, api) {
			var fields map[string]any
			if json.Unmarshal([]byte(line), &fields) == nil && fields["response_code"] == 200.0 {
				seen = append(seen, fmt.Sprint(fields["upstream_cluster"], " ", fields["method"], " ", fields["authority"], fields["path"]),
					"~keys "+strings.Join(slices.Sorted(maps.Keys(fields)), ","))
			}
		}
		return distinct(seen)
	}
	parity.Run(t, parity.Case{
		Services: `
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [{DestinationName: api, LocalBindPort: 9001}, {DestinationName: db, LocalBindPort: 9002}]}}}
- {Name: api, Port: 8001, Meta: {version: v1}, Connect: {SidecarService: {Port: 21001}}}
- {Name: db, Port: 8002, Connect: {SidecarService: {Port: 21002}}}`,
		Entries: `
- Kind: proxy-defaults
  Name: global
  Config: {muster_stats_names: consul, envoy_stats_tags: [team=shop]}
  AccessLogs: {Enabled: true, Type: file, Path: /run/parity/access.log}
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: service-resolver, Name: api, DefaultSubset: v1, Subsets: {v1: {Filter: Service.Meta.version == v1}}}`,
		Proxies: []parity.Proxy{{ID: web, ReadsCatalog: true}, {ID: api, Far: true, ReadsCatalog: true}, {ID: "db-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "HTTP", Request: local(9001), Want: "200 api /"},
			{Name: "TCP", Request: local(9002), Want: "200 db /"},
			{Name: "the default format of both proxies", Observe: defaultFormat, Want: "local_app GET api/logged | v1.api.default.dc1"},
			{Name: "a cluster with a subset", Observe: labelsOf(web, "envoy_cluster_upstream_rq_total", `service="api"`), Want: "consul_datacenter=dc1"},
			{Name: "a cluster with none", Observe: labelsOf(web, "envoy_cluster_upstream_cx_total", `service="db"`), Want: "consul_datacenter=dc1"},
			{Name: "an HTTP upstream", Observe: labelsOf(web, "envoy_http_downstream_rq_total", `service="api"`), Want: "consul_source_datacenter=dc1"},
			{Name: "a TCP upstream", Observe: labelsOf(web, "envoy_tcp_downstream_cx_total", `service="db"`), Want: "consul_source_datacenter=dc1"},
			{Name: "the public listener", Observe: labelsOf(api, "envoy_http_downstream_rq_total", "public_listener"), Want: "consul_source_datacenter=dc1"},
			{Name: "the application", Observe: labelsOf(api, "envoy_cluster_upstream_rq_total", "local_app"), Want: "consul_source_datacenter=dc1"},
		},
	})
}

func TestParitySplitsAndEjection(t *testing.T) {
	const web = "web-sidecar-proxy"
	ejected := func(service string) func(*parity.World) string {
		return func(w *parity.World) string {
			var total uint64
			for _, count := range w.Envoy(web).Stats(w.T, `^cluster\.`+service+`[.~].*ejections_active$`) {
				total += count
			}
			return fmt.Sprint(total)
		}
	}
	// The sidecar of each service's second instance is not running.
	parity.Run(t, parity.Case{
		Services: `
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [
    {DestinationName: shop, LocalBindPort: 9000},
    {DestinationName: api, LocalBindPort: 9001},
    {DestinationName: db, LocalBindPort: 9002, Config: {passive_health_check: {max_failures: 1, base_ejection_time: 1h, max_ejection_percent: 50}}},
    {DestinationName: kept, LocalBindPort: 9003, Config: {passive_health_check: {max_failures: 1, enforcing_consecutive_5xx: 0}}}]}}}
- {Name: api, ID: api-1, Port: 8001, Connect: {SidecarService: {Port: 21001}}}
- {Name: api, ID: api-2, Port: 8011, Connect: {SidecarService: {Port: 21011}}}
- {Name: db, ID: db-1, Port: 8002, Connect: {SidecarService: {Port: 21002}}}
- {Name: db, ID: db-2, Port: 8012, Connect: {SidecarService: {Port: 21012}}}
- {Name: kept, ID: kept-1, Port: 8003, Connect: {SidecarService: {Port: 21003}}}
- {Name: kept, ID: kept-2, Port: 8013, Connect: {SidecarService: {Port: 21013}}}`,
		Entries: `
- {Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true, Type: file, Path: /run/parity/text.log, TextFormat: "%REQ(USER-AGENT)% %REQ(:PATH)%"}}
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: service-defaults, Name: shop, Protocol: http}
- Kind: service-defaults
  Name: web
  UpstreamConfig: {Defaults: {PassiveHealthCheck: {MaxFailures: 1, BaseEjectionTime: 1h, MaxEjectionPercent: 50}}}
- {Kind: service-resolver, Name: api, Subsets: {a: {Filter: 'Service.ID == "api-1-sidecar-proxy"'}, b: {Filter: 'Service.Port == 21001'}}}
- Kind: service-splitter
  Name: shop
  Splits:
    - {Weight: 50, Service: api, ServiceSubset: a, RequestHeaders: {Set: {X-Split: a}, Remove: [X-Drop]}, ResponseHeaders: {Add: {X-Served: a}}}
    - {Weight: 50, Service: api, ServiceSubset: b, RequestHeaders: {Add: {X-Split: b}}, ResponseHeaders: {Remove: [X-Request-Size]}}`,
		Proxies: []parity.Proxy{{ID: web}, {ID: "api-1-sidecar-proxy", Far: true}, {ID: "db-1-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{
				Name: "each split's headers", Request: rig.Request{To: rig.Local(9000), Header: http.Header{"X-Split": {"own"}, "X-Drop": {"here"}}}, Times: 30,
				Saw: []string{"X-Split", "X-Drop"}, Headers: []string{"X-Served", rig.SizeHeader},
				Want: "200 api-1 / saw:X-Split=a saw:X-Drop= X-Served=a X-Request-Size=0 | 200 api-1 / saw:X-Split=own, b",
			},
			{Name: "HTTP past a dead instance", Request: local(9001), Times: 6, Want: "200 api-1 /"},
			{Name: "TCP past a dead instance", Request: local(9002), Times: 6, Want: "200 db-1 /"},
			{Name: "TCP with only dead instances", Request: local(9003), Want: "refused"},
			{Name: "ejected of an HTTP service", Observe: ejected("api"), Want: "1"},
			{Name: "ejected of a TCP service", Observe: ejected("db"), Want: "1"},
			{Name: "ejected where it is not enforced", Observe: ejected("kept"), Want: "0"},
			{Name: "a text format", Want: "MARK /logged", Observe: func(w *parity.World) string {
				return distinct(loggedBy(w, parity.Folder+"/text.log", 9001, web))
			}},
		},
	})
}
