package bootstrap_test

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/envoyconf/nodeid"
)

func recordOf(t *testing.T, options bootstrap.Options) bootstrap.Record {
	t.Helper()
	options.Identity, options.Servers = cmp.Or(options.Identity, sidecar), oneServer
	record, err := bootstrap.ReadRecord(nodeid.LaunchRecord(mustConfig(t, options).GetNode()))
	if err != nil {
		t.Fatal(err)
	}
	return record
}

func TestChangesOfNodeMeta(t *testing.T) {
	const threads, image = "connect.proxy_concurrency", "connect.sidecar_image"
	type options = bootstrap.Options
	nomad := func(values meta) bootstrap.Catalog { return onNode(node("nomad", values)) }
	task, two, four := catalog.ProxyIdentity{Allocation: "a"}, meta{threads: "2"}, meta{threads: "4"}
	for name, test := range map[string]struct {
		start options
		now   bootstrap.Catalog
		want  string
	}{
		"unchanged":                {options{Catalog: nomad(two)}, nomad(two), ""},
		"edited":                   {options{Catalog: nomad(two)}, nomad(four), "{concurrency 2 4}"},
		"removed":                  {options{Catalog: nomad(two)}, nomad(meta{}), "{concurrency 2 1}"},
		"added":                    {options{Catalog: nomad(meta{})}, nomad(four), "{concurrency 1 4}"},
		"made invalid":             {options{Catalog: nomad(two)}, nomad(meta{threads: "x", "connect.log_level": "off"}), "{log_level info off}"},
		"respelled":                {options{Catalog: nomad(meta{"connect.log_level": "warn"})}, nomad(meta{"connect_log_level": "WARNING"}), ""},
		"node gone":                {options{Catalog: nomad(two)}, nomad(nil), ""},
		"never consulted":          {options{}, nomad(four), ""},
		"source it did not read":   {options{Catalog: nomad(two)}, onNode(node("file", four), node("nomad", two)), ""},
		"source the server lacks":  {options{Catalog: onNode(node("file:a", four), node("nomad", two))}, nomad(two), ""},
		"explicit":                 {options{Explicit: bootstrap.Launch{Concurrency: 2}, Catalog: nomad(two)}, nomad(four), ""},
		"explicit, with meta":      {options{Explicit: bootstrap.Launch{Image: "${meta.a}"}, Catalog: nomad(meta{"a": "b"})}, nomad(meta{"a": "c"}), ""},
		"--meta-file":              {options{Identity: task, MetaFile: two, Catalog: nomad(two)}, nomad(four), ""},
		"--meta on a host":         {options{Meta: two, Catalog: nomad(two)}, nomad(four), ""},
		"--meta in a task":         {options{Identity: task, Meta: two}, nomad(four), "{concurrency 2 4}"},
		"task, key was missing":    {options{Identity: task, Meta: meta{threads: "${meta." + threads + "}"}}, nomad(four), "{concurrency 1 4}"},
		"task, key not passed":     {options{Identity: task, Meta: two}, nomad(meta{threads: "2", image: "b"}), ""},
		"task, back to the file":   {options{Identity: task, Meta: two, MetaFile: four}, nomad(meta{}), "{concurrency 2 4}"},
		"task, server lacks Nomad": {options{Identity: task, Meta: two}, onNode(node("consul", four)), ""},
		"recorded version":         {options{EnvoyVersion: "1.38.0", Catalog: nomad(meta{image: "a"})}, nomad(meta{image: "b:${NOMAD_envoy_version}"}), "{image a b:1.38.0}"},
		"asked version":            {options{AskEnvoyVersion: func() string { return "1.38.0" }, Catalog: nomad(two)}, nomad(two), ""},
		"key inside the image":     {options{Meta: meta{image: "${meta.a}"}, Catalog: nomad(meta{"a": "b"})}, nomad(meta{"a": "c"}), "{image b c}"},
		"gateway":                  {options{Identity: catalog.ProxyIdentity{Gateway: "edge"}, Catalog: nomad(everyKey("a", 1, "info"))}, nomad(everyKey("b", 1, "info")), "{image gateway/a gateway/b}"},
	} {
		if got := fmt.Sprint(recordOf(t, test.start).Changes(test.now)); got != "["+test.want+"]" {
			t.Errorf("%s: got %s, want [%s]", name, got, test.want)
		}
	}
}

func TestChangesOfKeys(t *testing.T) {
	start := withKeys(catalog.BootstrapKeys{StatsdURL: "udp://192.0.2.1:1", TracingJSON: "{}"})
	now := bootstrap.Catalog{Keys: &catalog.BootstrapKeys{StatsTags: []string{"a", "b"}, TracingJSON: `{"http": {}}`}}
	const plain = `^\[{envoy_stats_tags  a,b} {envoy_statsd_url udp://192.0.2.1:1 }`
	for allowed, want := range map[bool]string{false: plain + `\]$`, true: plain + ` {envoy_tracing_json sha256:\w+ sha256:\w+}\]$`} {
		start.AllowRawJSON = allowed
		record := recordOf(t, start)
		if got := fmt.Sprint(record.Changes(now)); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("got %s, want %s", got, want)
		}
		if changes, unapplied := record.Changes(start.Catalog), record.Unapplied(*now.Keys); changes != nil || unapplied != nil {
			t.Errorf("nothing changed, but got %v and %v", changes, unapplied)
		}
	}
	if got := recordOf(t, withKeys(catalog.BootstrapKeys{})).Changes(now); len(got) != 2 {
		t.Errorf("a registration that had no keys: got %v, want two changes", got)
	}
	unread := recordOf(t, bootstrap.Options{})
	if got := fmt.Sprint(unread.Changes(now), unread.Unapplied(*now.Keys)); got != "[] [envoy_stats_tags envoy_tracing_json]" {
		t.Errorf("a registration that was not read: got %s", got)
	}
}

func TestARecordIsOnlyAClaim(t *testing.T) {
	for _, text := range []string{"", "[]", `{"launch": {"log_level": "loud"}}`, `{"namespace": "` + strings.Repeat("a", 20_000) + `"}`} {
		if _, err := bootstrap.ReadRecord(text); err == nil {
			t.Errorf("%.40q was accepted", text)
		}
	}
	record, err := bootstrap.ReadRecord(`{"launch": {"image": "` + strings.Repeat("é", 4000) + `", "concurrency": 1, "log_level": "info"}, "keys": {"made up": "a"}}`)
	if err != nil {
		t.Fatal(err)
	}
	if changes := record.Changes(bootstrap.Catalog{Keys: &catalog.BootstrapKeys{}}); len(changes) != 1 || len(changes[0].Old) > 512 {
		t.Errorf("got %v, want only the image, cut short", changes)
	}
}
