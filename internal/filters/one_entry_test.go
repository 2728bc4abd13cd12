package filters_test

import (
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/file"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/yamlfile"
	"github.com/muster/muster/xds"
)

// These tests hold that one entry is enough. They use the filter of example_test.go, which no other code knows.

const example = "require_header"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// render returns what a gateway is sent for one service with some tags.
func render(t *testing.T, tags string) *xds.Resources {
	t.Helper()
	path := filepath.Join(t.TempDir(), "catalog.yaml")
	text := "services: [{name: api, tags: [muster.host=api.test, " + tags + "], instances: [{address: 192.0.2.7, port: 80}]}]"
	must(t, os.WriteFile(path, []byte(text), 0o600))
	source, err := file.New(file.Options{Path: path})
	must(t, err)
	watcher, err := watch.New(watch.Options{Sources: []catalog.Source{source}})
	must(t, err)
	change, err := watcher.Read(t.Context())
	must(t, err)
	web := xds.GatewayListener{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:8080")}
	server, err := xds.NewServer(xds.Options{Gateways: []xds.Gateway{{Name: "edge", Default: true, Listeners: []xds.GatewayListener{web}}}})
	must(t, err)
	server.Apply(change)
	resources, err := server.Render(catalog.ProxyIdentity{Gateway: "edge"})
	must(t, err)
	return resources
}

func routeOfAPI(t *testing.T, resources *xds.Resources) *routev3.Route {
	t.Helper()
	for _, host := range resources.Routes[0].GetVirtualHosts() {
		if host.GetDomains()[0] == "api.test" {
			return host.GetRoutes()[0]
		}
	}
	t.Fatal("there is no route for api.test")
	return nil
}

func TestOneEntryGivesATagAndAPlaceInTheChain(t *testing.T) {
	resources := render(t, "muster.require_header=X-Key")
	route := routeOfAPI(t, resources)
	if route.GetRoute() == nil || !strings.Contains(string(route.GetTypedPerFilterConfig()[example].GetValue()), "x-key") {
		t.Errorf("the route is %v, want it to forward, with settings for the filter", route)
	}
	var manager hcmv3.HttpConnectionManager
	for _, filter := range resources.Listeners[0].GetFilterChains()[0].GetFilters() {
		if filter.GetTypedConfig().MessageIs(&manager) {
			must(t, filter.GetTypedConfig().UnmarshalTo(&manager))
		}
	}
	var chain []string
	for _, filter := range manager.GetHttpFilters() {
		chain = append(chain, filter.GetName())
	}
	if !strings.Contains(strings.Join(chain, " "), "jwt "+example+" basic_auth") {
		t.Errorf("the listener has the filters %v", chain)
	}
}

func TestOneEntryMakesABadTagRefuseItsRoute(t *testing.T) {
	for _, tags := range []string{"muster.require_header=a@b", "muster.require_header=", "muster.require_heder=X-Key"} {
		if route := routeOfAPI(t, render(t, tags)); route.GetDirectResponse().GetStatus() != http.StatusForbidden {
			t.Errorf("with %s, the route is %v", tags, route)
		}
	}
}

func compileFile(t *testing.T, text string) routespec.Compiled {
	t.Helper()
	var route routespec.Route
	must(t, yamlfile.Decode("muster.yaml", []byte(text), &route))
	return route.Compile(routespec.Scope{})
}

func TestOneEntryGivesAKeyInTheFile(t *testing.T) {
	if compiled := compileFile(t, "{host: a.test, require_header: X-Key}"); compiled.Mistakes != nil || !routing.Guards(compiled.HTTP.Steps, nil) {
		t.Errorf("the steps are %v, with the mistakes %v", compiled.HTTP.Steps, compiled.Mistakes)
	}
	for _, text := range []string{"{host: a.test, require_header: a@b}", "{tcp_port: 5432, require_header: X-Key}"} {
		if mistakes := compileFile(t, text).Mistakes; len(mistakes) != 1 || mistakes[0].Key.Name != example {
			t.Errorf("%s has the mistakes %v", text, mistakes)
		}
	}
	// The JSON Schema is made from these fields.
	isExample := func(field reflect.StructField) bool { return field.Tag.Get("yaml") == example }
	if !slices.ContainsFunc(yamlfile.Fields(reflect.TypeFor[routespec.Steps]()), isExample) {
		t.Error("the key is not among the fields of a middleware")
	}
}

// oneRoute is the survey of a fleet with one listener and one route.
type oneRoute struct {
	explain.Survey
	outcome routing.Outcome
}

func (s oneRoute) Fleets() []explain.Fleet {
	listener := fleet.Listener{Name: "web", Protocol: fleet.HTTP, Address: netip.MustParseAddrPort("127.0.0.1:80")}
	route := &explain.PlannedRoute{Route: explain.Route{Listener: "web", Protocol: "http"}, Cases: []explain.Case{{Outcome: s.outcome}}}
	return []explain.Fleet{{
		Fleet:         &fleet.Fleet{Name: "edge"},
		OpenListeners: []explain.Listener{{Listener: listener, SpeaksHTTP: true, Handshake: func(bool, string) (plain explain.Handshake) { return plain }}},
		PlannedRoutes: []*explain.PlannedRoute{route},
	}}
}

func TestOneEntryIsExplained(t *testing.T) {
	const keys = "{host: a.test, require_header: X-Key, ip_deny: 10.0.0.1, basic_auth: {users: 'ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ='}}"
	steps := compileFile(t, keys).HTTP.Steps
	// A middleware may list them in any order.
	slices.Reverse(steps)
	facts := explain.Facts{Survey: oneRoute{outcome: routing.Outcome{Steps: steps}}}
	for header, want := range map[string]string{"X-Other: 1": "403: it lacks the header x-key", "X-Key: 1": "401: the route asks for a password"} {
		answer, err := facts.Answer(explain.Question{About: []string{"http://a.test/"}, Headers: []string{header}})
		must(t, err)
		if !strings.Contains(answer.Summary, want) {
			t.Errorf("with %s: %s", header, answer.Summary)
		}
		if got := strings.Join(answer.Request.Arrivals[0].Steps, "; "); got != "turn away 10.0.0.1/32; require the header x-key; ask for a password" {
			t.Errorf("the steps are: %s", got)
		}
	}
}
