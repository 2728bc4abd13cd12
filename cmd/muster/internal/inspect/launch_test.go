package inspect

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds"
)

type fixedSource struct {
	name  string
	nodes []catalog.Node
}

func (s fixedSource) Name() string { return s.name }

func (s fixedSource) Watch(_ context.Context, sink catalog.Sink) {
	sink.Update(catalog.Update{Complete: true, Nodes: s.nodes})
}

func inspectorOf(t *testing.T, sources ...catalog.Source) *Inspector {
	t.Helper()
	watcher, err := watch.New(watch.Options{Sources: sources})
	if err != nil {
		t.Fatal(err)
	}
	change, err := watcher.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	in := New(watcher, nil, &merged.Catalog{}, nil)
	in.catalog.Apply(change)
	return in
}

func TestMetaIsLayeredFilesThenNomadThenConsul(t *testing.T) {
	nodes := inspectorOf(t,
		fixedSource{"file:a", nil},
		fixedSource{"file:b", []catalog.Node{{Name: "n"}}},
		fixedSource{"consul", []catalog.Node{{Name: "n", Datacenter: "dc2"}}},
		fixedSource{"nomad", []catalog.Node{{Name: "n", Datacenter: "dc1"}}},
	).Nodes()
	none := map[string]string{}
	want := []bootstrap.NodeMeta{
		{Source: "file:a", Node: "n"},
		{Source: "file:b", Node: "n", Values: none},
		{Source: "nomad", Node: "n", Values: none},
		{Source: "consul", Node: "n", Values: none},
	}
	if diff := cmp.Diff(want, nodes.Meta("n")); diff != "" || nodes.Datacenter("n") != "dc1" {
		t.Errorf("datacenter %q, want dc1; meta (-want +got):\n%s", nodes.Datacenter("n"), diff)
	}
}

func TestHowToRestart(t *testing.T) {
	for _, test := range []struct {
		status       xds.ProxyStatus
		record, want string
	}{
		{xds.ProxyStatus{Allocation: "a1", Service: "shop/web"}, `{}`, "nomad alloc stop -namespace shop a1"},
		{xds.ProxyStatus{Allocation: "a1", Gateway: "edge"}, `{"namespace": "ops", "job": "edge_v1.2"}`, "nomad alloc stop -namespace ops a1 && nomad job eval -namespace ops edge_v1.2"},
		{xds.ProxyStatus{Allocation: "a1"}, `{"namespace": "ops", "job": "a; id"}`, "needs nomad job eval): nomad alloc stop -namespace ops a1"},
		{xds.ProxyStatus{Allocation: "a1; id"}, `{}`, "restart muster run"},
		{xds.ProxyStatus{Allocation: "a1"}, `{"namespace": "$(id)"}`, "restart muster run"},
		{xds.ProxyStatus{Service: "web"}, `{}`, "restart muster run"},
	} {
		record, err := bootstrap.ReadRecord(test.record)
		if got := howToRestart(test.status, record); err != nil || !strings.Contains(got, test.want) {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestEnvoyVersionIsTheGivenOneElseConsulsNewest(t *testing.T) {
	for _, test := range []struct{ given, newest, want string }{{"", "1.39.1", "1.39.1"}, {"1.37.0", "1.39.1", "1.37.0"}, {"", "1.26.6", ""}} {
		agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Consul-Index", "1")
			_, _ = io.WriteString(w, `{"xDS": {"SupportedProxies": {"envoy": ["`+test.newest+`", "1.25.9"]}}}`)
		}))
		t.Cleanup(agent.Close)
		c := config.Default()
		c.Consul.Address, c.Envoy.Version = agent.URL, config.EnvoyVersion(test.given)
		if got := c.EnvoyVersion(t.Context()); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
