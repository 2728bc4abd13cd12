package consul

import (
	"cmp"
	"crypto/tls"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

func TestWhatMayBeAGuardClosesItsSide(t *testing.T) {
	extension := func(fields string) string { return `"EnvoyExtensions":[{` + fields + `}]` }
	for _, test := range []struct {
		// The fields are those of the instance, its proxy, its service-defaults and the mesh entry.
		instance, proxy, defaults, mesh string
		// want is the sides that are closed, else the severity of the problems, if there are any.
		want string
	}{
		{defaults: extension(`"Name":"builtin/ext-authz"`), want: "inbound"},
		{defaults: extension(`"Name":"builtin/lua","Arguments":{"Listener":"inbound"}`), want: "inbound"},
		{defaults: extension(`"Name":"builtin/lua","Arguments":{"Listener":"outbound"}`), want: "outbound"},
		{defaults: extension(`"Name":"builtin/wasm","Arguments":{"ListenerType":"outbound"}`), want: "outbound"},
		{defaults: extension(`"Name":"builtin/later","Arguments":{"Listener":"outbound"}`), want: "inbound outbound"},
		{defaults: extension(`"Name":"builtin/lua","Arguments":{"ProxyType":"api-gateway"}`), want: "error"},
		{defaults: extension(`"Name":"builtin/otel-access-logging"`), want: "warning"},
		{defaults: extension(`"Name":"builtin/otel-access-logging","Required":true`), want: "inbound"},
		{defaults: `"RateLimits":{"InstanceLevel":{"RequestsPerSecond":1}}`, want: "inbound"},
		{defaults: `"RateLimits":{"InstanceLevel":{"RequestsPerSecond":0,"Routes":null}}`},
		{defaults: `"Later":{"On":true}`, want: "inbound"},
		{defaults: `"Later":{"On":false,"For":"0s","List":[]}`},
		{mesh: `"HTTP":{"Incoming":{"Later":1}}`, want: "inbound"},
		{proxy: `"Later":"x"`, want: "inbound"},
		{proxy: `"Config":{"my_own_key":1}`, want: "warning"},
		{instance: `"AI":{"Role":"ai-agent"}`, want: "inbound outbound"},
	} {
		object := func(known, fields string) []byte {
			return []byte("{" + known + "," + cmp.Or(fields, `"Unset":null`) + "}")
		}
		all := entries{}
		for _, data := range [][]byte{object(`"Kind":"service-defaults","Name":"api"`, test.defaults), object(`"Kind":"mesh"`, test.mesh)} {
			entry := decoded[*wireConfigEntry](t, data)
			all[keyOf(entry)] = entry
		}
		proxy := decoded[*wireProxy](t, object(`"DestinationServiceName":"api","DestinationServiceID":"a","Upstreams":[{"DestinationName":"db"}]`, test.proxy))
		service := newCentralConfig(all).mapService(serviceName("api"), []*wireEntry{
			{Service: decoded[wireService](t, object(`"ID":"a"`, test.instance))}, {Service: wireService{ID: "p", Kind: kindConnectProxy, Proxy: proxy}},
		})
		problems := slices.Concat(service.Problems, all.unapplied())
		hasError := slices.ContainsFunc(problems, func(p catalog.Problem) bool { return p.Severity != catalog.SeverityWarning })
		var got []string
		if service.Proxies[0].InboundRefusal != "" {
			got = append(got, "inbound")
		}
		if len(service.Proxies[0].Upstreams) == 0 {
			got = append(got, "outbound")
		}
		switch {
		case len(got) > 0 && !hasError:
			t.Errorf("%+v: traffic is refused with no error among %v", test, problems)
		case len(got) == 0 && hasError:
			got = []string{"error"}
		case len(got) == 0 && len(problems) > 0:
			got = []string{"warning"}
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v: got %v, with %v", test, got, problems)
		}
	}
}

func TestUnknownValuesOfTheMeshEntryAreTakenStrictly(t *testing.T) {
	var problems []catalog.Problem
	got := reporter{catalog.Subject{Kind: "mesh"}, &problems}.meshConfig(decoded[*wireConfigEntry](t, []byte(`{
		"TLS":{"Incoming":{"TLSMinVersion":"TLSv1_4"},"Outgoing":{"CipherSuites":["TLS_LATER"]}},
		"HTTP":{"Incoming":{"RequestNormalization":{"PathWithEscapedSlashesAction":"LATER"}}}}`)))
	strict := mesh.TLSParameters{MinVersion: tls.VersionTLS13}
	if want := (mesh.Config{Incoming: strict, Outgoing: strict, HTTP: mesh.InboundHTTP{EscapedSlashesAction: "REJECT_REQUEST"}}); got != want || len(problems) != 3 {
		t.Errorf("got %+v and %v, want %+v and three problems", got, problems, want)
	}
}

func TestKindsThatAreNotServedAreReported(t *testing.T) {
	t.Parallel()
	followTraffic(t, map[string]string{
		"config/" + api.ExportedServices: `[{"Name":"default","Services":[{"Name":"api","Consumers":[{"Peer":"p"}]}]}]`,
		"config/" + api.SamenessGroup:    `[{"Name":"all","DefaultForFailover":true,"Members":[{"Peer":"p"}]},{"Name":"unused","Members":[{"Peer":"p"}]}]`,
	}, func(*fakeConsul) {}).awaitProblems("exporting service api", "sameness-group all: DefaultForFailover")
}

func TestOnlyANewAgentOnIPv6DefaultsToItsLoopback(t *testing.T) {
	for _, test := range []struct{ address, version, want string }{
		{"fd00::1", "1.22.0", "::1"},
		{"fd00::1", "2.0.1+ent", "::1"},
		{"fd00::1", "1.21.5", ""},
		{"fd00::1", "", ""},
		{"10.0.0.1", "1.22.0", ""},
		{"::ffff:10.0.0.1", "1.22.0", ""},
	} {
		entry := &wireEntry{
			Node: wireNode{Address: test.address, Meta: map[string]string{"consul-version": test.version}},
			Service: wireService{Kind: kindConnectProxy, Proxy: &wireProxy{Upstreams: []wireUpstream{
				{Upstream: api.Upstream{DestinationName: "api"}}, {Upstream: api.Upstream{DestinationName: "db", LocalBindAddress: "127.0.0.2"}},
			}}},
		}
		proxy := centralConfig{}.mapService(serviceName("web"), []*wireEntry{entry}).Proxies[0]
		got := [...]string{proxy.App.Host, proxy.Upstreams[0].Bind.Host, proxy.Upstreams[1].Bind.Host}
		if want := [...]string{test.want, test.want, "127.0.0.2"}; got != want {
			t.Errorf("%s on %s: got %q, want %q", test.version, test.address, got, want)
		}
	}
}
