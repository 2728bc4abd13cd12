package xds

import (
	"bytes"
	"encoding/json"
	"flag"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/yamlfile"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

var rewrite = flag.Bool("update", false, "rewrite the golden files, and remove those that have no input")

// goldenHeader is the first line of an input. It says whose resources to show, and which.
var goldenHeader = regexp.MustCompile(`^# (sidecar|gateway|grpc) (\S+): (.+)\n`)

func TestTranslation(t *testing.T) {
	inputs, err := filepath.Glob("testdata/*.yaml")
	if err != nil || len(inputs) == 0 {
		t.Fatalf("found no inputs: %v", err)
	}
	orphans, err := filepath.Glob("testdata/*.golden")
	must(t, err)
	for _, input := range inputs {
		name := strings.TrimSuffix(input, ".yaml")
		orphans = without(orphans, []string{name + ".golden"})
		t.Run(filepath.Base(name), func(t *testing.T) {
			got := translateFile(t, input)
			if *rewrite {
				must(t, os.WriteFile(name+".golden", got, 0o644))
			}
			want, err := os.ReadFile(name + ".golden")
			must(t, err)
			if diff := cmp.Diff(string(want), string(got)); diff != "" {
				t.Errorf("if this is meant, run with -update (-want +got):\n%s", diff)
			}
		})
	}
	for _, orphan := range orphans {
		if *rewrite {
			must(t, os.Remove(orphan))
		} else {
			t.Errorf("%s has no input: run with -update", orphan)
		}
	}
}

func serveFile(t *testing.T, path string) (*Server, *watch.Watcher) {
	t.Helper()
	source, err := file.New(file.Options{Path: path})
	must(t, err)
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{source}, Rules: watch.Rules{PlaintextMesh: true}})
	must(t, err)
	change, err := watcher.Read(t.Context())
	must(t, err)
	server, err := NewServer(Options{Gateways: []Gateway{edgeFleet, {
		Name: "internal", Namespaces: []string{"default", "shop"},
		Listeners: []GatewayListener{{Name: "a", Address: netip.MustParseAddrPort("[::]:81")}, {Name: "b", Address: netip.MustParseAddrPort("[::]:82")}},
	}}})
	must(t, err)
	server.Apply(change)
	return server, watcher
}

func translateFile(t *testing.T, path string) []byte {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	header := goldenHeader.FindStringSubmatch(string(text))
	if header == nil {
		t.Fatalf("the first line must match %s", goldenHeader)
	}
	server, watcher := serveFile(t, path)
	sets, err := server.cache.Snapshot(map[string]cache.Client{
		"sidecar": cache.Proxy(catalog.ProxyIdentity{SidecarFor: header[2]}),
		"gateway": cache.Proxy(catalog.ProxyIdentity{Gateway: header[2]}),
		"grpc":    cache.NewClient(catalog.ProxyIdentity{}, "gRPC").WithListeners([]string{header[2]}),
	}[header[1]])
	must(t, err)
	var out bytes.Buffer
	for kind := range resource.TypeCount {
		for _, r := range sets[kind] {
			out.WriteString("--- # " + kind.String() + ": " + r.Name + "\n")
			if slices.Contains(strings.Fields(header[3]), kind.String()) {
				message, err := (&anypb.Any{TypeUrl: kind.URL(), Value: r.Body}).UnmarshalNew()
				must(t, err)
				out.Write(asYAML(t, message))
			}
		}
	}
	for _, problem := range append(watcher.Problems(), server.Problems()...) {
		out.WriteString("# problem: " + problem.Subject + ": " + problem.Cause + "; " + problem.Fix + "\n")
	}
	return out.Bytes()
}

func asYAML(t *testing.T, message proto.Message) []byte {
	t.Helper()
	document, err := envoyconf.JSON(message)
	must(t, err)
	text, err := yamlfile.FromJSON(document)
	must(t, err)
	return text
}

// A catalog file cannot say these; only a Connect registration can.
func TestSettingsOfARegisteredProxy(t *testing.T) {
	s := withInbound(web("api", "api"))
	sidecar := &s.Sidecars[0]
	sidecar.Inbound.Protocol, sidecar.Inbound.MaxConnections = catalog.HTTP, 7
	sidecar.Inbound.ConnectTimeout, sidecar.Inbound.RequestTimeout, sidecar.Inbound.IdleTimeout = 11*time.Second, 12*time.Second, 13*time.Second
	sidecar.Exposed = []merged.ExposedPath{{Bind: local(21500), App: local(81), Path: "/health", Protocol: catalog.HTTP2}}
	second := &sidecar.Upstreams[1]
	second.Protocol, second.ConnectTimeout, second.Limits = catalog.TCP, 14*time.Second, catalog.Limits{Connections: 1, PendingRequests: 2, Requests: 3}
	server, err := NewServer(Options{})
	must(t, err)
	server.Apply(randomCatalog{s.Name: s, named("api"): backend("api", 1)}.whole())
	r, err := server.Render(webProxy)
	must(t, err)
	if len(r.Clusters) != 5 || len(r.Endpoints) != 2 || len(r.Listeners) != 4 || len(r.Routes) != 3 {
		t.Fatalf("rendered %v", r)
	}

	for message, parts := range map[proto.Message][]string{
		r.Clusters[0]:  {`"name":"api"`, `"connect_timeout":"5s"`},
		r.Clusters[1]:  {`"name":"api~1"`, `"connect_timeout":"14s"`, `"max_connections":1,"max_pending_requests":2,"max_requests":3,`},
		r.Clusters[2]:  {`"name":"~app"`, `"connect_timeout":"11s"`},
		r.Clusters[3]:  {`"name":"~app~21500"`, `"port_value":81`, "http2_protocol_options"},
		r.Endpoints[1]: {`"cluster_name":"api~1"`, `"port_value":1`},
		r.Listeners[1]: {`"max_connections":"7"`, `"stream_idle_timeout":"13s"`},
		r.Listeners[3]: {`"cluster":"api~1"`},
		r.Routes[0]:    {`"match":{"path":"/health"}`, `"cluster":"~app~21500"`},
		r.Routes[1]:    {`"timeout":"12s"`},
	} {
		document, err := envoyconf.JSON(message)
		must(t, err)
		var compact bytes.Buffer
		must(t, json.Compact(&compact, document))
		for _, part := range parts {
			if !strings.Contains(compact.String(), part) {
				t.Errorf("%s is not in %s", part, &compact)
			}
		}
	}
}
