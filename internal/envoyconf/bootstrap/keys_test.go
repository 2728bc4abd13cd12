package bootstrap_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

func withKeys(keys catalog.BootstrapKeys) bootstrap.Options {
	return bootstrap.Options{Identity: sidecar, Servers: oneServer, Catalog: bootstrap.Catalog{Keys: &keys}, AllowRawJSON: true}
}

func TestBadKeysAreNamed(t *testing.T) {
	for want, keys := range map[string]catalog.BootstrapKeys{
		`envoy_prometheus_bind_addr: "unix:///tmp/x" is not`:  {PrometheusBindAddress: "unix:///tmp/x"},
		`envoy_stats_bind_addr: 127.0.0.1:7001 clashes`:       {PrometheusBindAddress: ":7001", StatsBindAddress: "127.0.0.1:7001"},
		`envoy_statsd_url: "udp://a.test:1" is not`:           {StatsdURL: "udp://a.test:1"},
		`envoy_statsd_url: "$SECRET" is not`:                  {StatsdURL: "$SECRET"},
		`envoy_statsd_url: it needs the variable HOST_IP`:     {StatsdURL: "udp://${HOST_IP}:1"},
		`envoy_statsd_url: 169.254.0.1 is a link-local`:       {StatsdURL: "udp://169.254.0.1:1"},
		`envoy_dogstatsd_url: "unix:///tmp/x" is not`:         {DogStatsdURL: "unix:///tmp/x"},
		`envoy_stats_tags: "=a" is not`:                       {StatsTags: []string{"=a"}},
		`envoy_stats_tags: "a" is there twice`:                {StatsTags: []string{"a", "A=2"}},
		`envoy_stats_flush_interval: "5" is not`:              {StatsFlushInterval: "5"},
		`envoy_tracing_json: want one JSON object`:            {TracingJSON: "{},{}"},
		`envoy_stats_config_json: it is not valid JSON`:       {StatsConfigJSON: `{}], "admin": [{}`},
		`envoy_extra_static_clusters_json: want JSON objects`: {ExtraClustersJSON: "{},1"},
	} {
		if _, err := bootstrap.New(withKeys(keys)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestStatsKeys(t *testing.T) {
	options := withKeys(catalog.BootstrapKeys{StatsTags: []string{"Canary", "nomad.job=a=B"}, DogStatsdURL: "udp://${HOST_IP}:8125", StatsFlushInterval: "1m30s"})
	options.HostIP = "192.0.2.9"
	config := mustConfig(t, options)
	var tags []string
	for _, tag := range config.GetStatsConfig().GetStatsTags() {
		tags = append(tags, tag.GetTagName(), tag.GetFixedValue())
	}
	if diff := cmp.Diff([]string{"canary", "1", "nomad.job", "a=B"}, tags); diff != "" {
		t.Errorf("tags (-want +got):\n%s", diff)
	}
	if sinks := config.GetStatsSinks(); len(sinks) != 1 || !strings.Contains(sinks[0].String(), "192.0.2.9") {
		t.Errorf("the sinks are %v", sinks)
	}
	if seconds := config.GetStatsFlushInterval().GetSeconds(); seconds != 90 {
		t.Errorf("the interval is %d s", seconds)
	}
}

func TestRawJSONNeedsConsent(t *testing.T) {
	options := withKeys(catalog.BootstrapKeys{
		ExtraClustersJSON: `{"name": "a"}, {"name": "b"}`,
		TracingJSON:       `{"http": {"typed_config": {"@type": "example.test/Unlinked", "key": "s3cret"}}}`,
	})
	plan := mustPlan(t, options)
	var document struct {
		Static struct{ Clusters []struct{ Name string } } `json:"static_resources"`
	}
	if err := json.Unmarshal(plan.Bootstrap, &document); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]struct{ Name string }{{"~muster"}, {"~reports"}, {"a"}, {"b"}}, document.Static.Clusters); diff != "" {
		t.Errorf("clusters (-want +got):\n%s", diff)
	}
	if count := strings.Count(string(plan.Bootstrap), "s3cret"); count != 1 || !plan.Private || plan.Skipped != nil {
		t.Errorf("the secret is there %d times, want once and not in the record; private %t, skipped %v", count, plan.Private, plan.Skipped)
	}

	options.AllowRawJSON = false
	plan = mustPlan(t, options)
	if diff := cmp.Diff([]string{"envoy_tracing_json", "envoy_extra_static_clusters_json"}, plan.Skipped); diff != "" {
		t.Errorf("skipped (-want +got):\n%s", diff)
	}
	if plan.Private || strings.Contains(string(plan.Bootstrap), "s3cret") {
		t.Errorf("raw JSON was applied:\n%s", plan.Bootstrap)
	}
}
