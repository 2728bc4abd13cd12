package bootstrap_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

type meta = map[string]string

func node(source string, values meta) bootstrap.NodeMeta {
	return bootstrap.NodeMeta{Source: source, Node: "node1", Values: values}
}

func onNode(layers ...bootstrap.NodeMeta) bootstrap.Catalog { return bootstrap.Catalog{Nodes: layers} }

func everyKey(name string, concurrency int, level string) meta {
	return meta{
		"connect.sidecar_image": "sidecar/" + name, "connect.gateway_image": "gateway/" + name,
		"connect.proxy_concurrency": fmt.Sprint(concurrency), "connect.log_level": level,
	}
}

func TestPrecedence(t *testing.T) {
	for kind, identity := range map[string]catalog.ProxyIdentity{"sidecar": sidecar, "gateway": {Gateway: "edge", Node: "node1"}} {
		o := bootstrap.Options{
			Identity: identity,
			Explicit: bootstrap.Launch{Image: "explicit", Concurrency: 6, LogLevel: "off"},
			Meta:     everyKey("flag", 5, "critical"),
			MetaFile: everyKey("file", 4, "error"),
			Catalog:  onNode(node("nomad", everyKey("nomad", 3, "warn")), node("consul", everyKey("consul", 2, "debug"))),
		}
		for _, step := range []struct {
			want   bootstrap.Launch
			origin string
			remove func()
		}{
			{o.Explicit, "explicit", func() { o.Explicit = bootstrap.Launch{} }},
			{bootstrap.Launch{Image: kind + "/flag", Concurrency: 5, LogLevel: "critical"}, `in --meta for node "node1"`, func() { o.Meta = nil }},
			{bootstrap.Launch{Image: kind + "/file", Concurrency: 4, LogLevel: "error"}, `in --meta-file for node "node1"`, func() { o.MetaFile = nil }},
			{bootstrap.Launch{Image: kind + "/nomad", Concurrency: 3, LogLevel: "warn"}, `node "node1" in nomad`, func() { o.Catalog.Nodes[0].Values = nil }},
			{bootstrap.Launch{Image: kind + "/consul", Concurrency: 2, LogLevel: "debug"}, `node "node1" in consul`, func() { o.Catalog.Nodes = nil }},
			{bootstrap.Launch{Image: "docker.io/envoyproxy/envoy:v1.40.0", Concurrency: 1, LogLevel: "info"}, "default", func() {}},
		} {
			got, origins, err := bootstrap.Resolve(o)
			if err != nil || got != step.want {
				t.Errorf("%s: got %+v, %v; want %+v", kind, got, err, step.want)
			}
			for _, origin := range []bootstrap.Origin{origins.Image, origins.Concurrency, origins.LogLevel} {
				if !strings.HasSuffix(string(origin), step.origin) {
					t.Errorf("%s: origin %q does not end in %q", kind, origin, step.origin)
				}
			}
			step.remove()
		}
	}
}

func TestSpellingsAndUnsetValues(t *testing.T) {
	below := onNode(node("consul", meta{"connect_log_level": "warn"}))
	for _, test := range []struct {
		given meta
		want  bootstrap.LogLevel
	}{
		{meta{"connect-log-level": " DEBUG "}, "debug"},
		{meta{"connect-log-level": "off", "connect.log_level": "debug", "connect_log_level": "off"}, "debug"},
		{meta{"connect.log_level": "", "connect_log_level": "debug"}, "debug"},
		{meta{"connect.log_level": ""}, "warn"},
		{meta{"connect_log_level": "${meta.connect.log_level}"}, "warn"},
	} {
		got, _, err := bootstrap.Resolve(bootstrap.Options{Meta: test.given, Catalog: below})
		if err != nil || got.LogLevel != test.want {
			t.Errorf("%v: got %q, %v; want %q", test.given, got.LogLevel, err, test.want)
		}
	}
}

func TestTheVersionOnlyFillsItsPlaceholder(t *testing.T) {
	for _, test := range []struct {
		image, given, answer, want string
		asks                       int
	}{
		{"", "1.38.0", "1.39.1", "docker.io/envoyproxy/envoy:v1.38.0", 0},
		{"", "", "1.39.1", "docker.io/envoyproxy/envoy:v1.39.1", 1},
		{"", "", "", "docker.io/envoyproxy/envoy:v1.40.0", 1},
		{"registry.test/envoy:own", "1.38.0", "", "registry.test/envoy:own", 0},
		{"registry.test/envoy:own", "", "1.39.1", "registry.test/envoy:own", 0},
		{"${meta.registry}/envoy:${meta.envoy.tag}", "", "1.39.1", "registry.test:5000/envoy:v1.39.1", 1},
	} {
		asks := 0
		got, _, err := bootstrap.Resolve(bootstrap.Options{
			Meta:            meta{"connect.sidecar_image": test.image},
			Catalog:         onNode(node("consul", meta{"registry": "registry.test:5000", "envoy_tag": "v${NOMAD_envoy_version}"})),
			EnvoyVersion:    test.given,
			AskEnvoyVersion: func() string { asks++; return test.answer },
		})
		if err != nil || got.Image != test.want || asks != test.asks {
			t.Errorf("%+v: got %q, %v, after %d questions", test, got.Image, err, asks)
		}
	}
}

func TestBadMetaIsRefusedAndIsAProblem(t *testing.T) {
	for _, test := range []struct{ key, value, want string }{
		{"connect.sidecar_image", "--privileged", "not an image reference"},
		{"connect_sidecar_image", "envoy; reboot", "not an image reference"},
		{"connect.sidecar_image", "${meta.absent}/envoy", "placeholder left"},
		{"connect.sidecar_image", "envoy:${meta.connect.sidecar_image}", "placeholder left"},
		{"connect.sidecar_image", strings.Repeat("a", 2000), "longer than"},
		{"connect.proxy_concurrency", "0", "not a number"},
		{"connect-proxy-concurrency", "65536", "not a number"},
		{"connect.log_level", "loud", "not an Envoy log level"},
	} {
		known := onNode(node("nomad", meta{test.key: test.value}))
		_, err := bootstrap.New(bootstrap.Options{Identity: sidecar, Servers: oneServer, Catalog: known})
		problems := fmt.Sprint(known.Problems())
		for _, want := range []string{test.key, "node1", "nomad", test.want} {
			if !strings.Contains(fmt.Sprint(err), want) || !strings.Contains(problems, want) {
				t.Errorf("%s=%.40s: want %q in both of:\n%v\n%s", test.key, test.value, want, err, problems)
			}
		}
	}
}
