package consul

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
)

// configOf returns the central configuration of some entries, which are JSON objects with commas between.
func configOf(t *testing.T, list string) centralConfig {
	t.Helper()
	all := entries{}
	for _, entry := range decoded[[]*wireConfigEntry](t, []byte("["+list+"]")) {
		all[keyOf(entry)] = entry
	}
	return newCentralConfig(all)
}

// expectCause checks that some problem has a text in its cause, or that there is none if the text is empty.
func expectCause(t *testing.T, name string, problems []catalog.Problem, want string) {
	t.Helper()
	has := slices.ContainsFunc(problems, func(p catalog.Problem) bool { return strings.Contains(p.Cause, want) })
	if has != (want != "") {
		t.Errorf("%s: the problems are %v, want %q", name, problems, want)
	}
}

func TestTransparentMode(t *testing.T) {
	const transparent = `{"Kind":"proxy-defaults","Name":"global","Mode":"transparent"}`
	own := func(fields string) string {
		return transparent + `,{"Kind":"service-defaults","Name":"web",` + fields + `}`
	}
	db := func(timeout time.Duration) catalog.Upstream {
		return catalog.Upstream{Service: serviceName("db"), ConnectTimeout: timeout}
	}
	with := func(upstream catalog.VirtualUpstream) *catalog.Transparent {
		return &catalog.Transparent{Upstreams: []catalog.VirtualUpstream{upstream}}
	}
	for name, test := range map[string]struct {
		entries, proxy string
		want           *catalog.Transparent
		permissive     bool
		problem        string
	}{
		"the registration wins":   {entries: transparent, proxy: `"Mode":"direct"`},
		"the nearest port":        {entries: own(`"TransparentProxy":{"OutboundListenerPort":2}`), want: &catalog.Transparent{Bind: catalog.Address{Port: 2}}},
		"defaults of upstreams":   {entries: own(`"UpstreamConfig":{"Defaults":{"ConnectTimeoutMs":1}}`), want: &catalog.Transparent{Defaults: catalog.Upstream{ConnectTimeout: time.Millisecond}}},
		"an override":             {entries: own(`"UpstreamConfig":{"Overrides":[{"Name":"db","ConnectTimeoutMs":1}]}`), want: with(catalog.VirtualUpstream{Upstream: db(time.Millisecond)})},
		"an upstream of no port":  {entries: transparent, proxy: `"Upstreams":[{"DestinationName":"db"}]`, want: with(catalog.VirtualUpstream{Upstream: db(0), Listed: true})},
		"an upstream with a port": {entries: transparent, proxy: `"Upstreams":[{"DestinationName":"db","LocalBindPort":1}]`, want: &catalog.Transparent{}},
		"a peer's upstream": {
			entries: transparent, proxy: `"Upstreams":[{"DestinationName":"db","DestinationPeer":"p"}]`, want: &catalog.Transparent{}, problem: "peering",
		},
		"a refused upstream": {
			entries: transparent, proxy: `"Upstreams":[{"DestinationName":"db","LocalBindPort":1,"DestinationPort":"admin"}]`,
			want: with(catalog.VirtualUpstream{Upstream: db(0), Refused: true}), problem: "a named port",
		},
		"a rule on outbound calls": {
			entries: own(`"EnvoyExtensions":[{"Name":"builtin/lua","Arguments":{"Listener":"outbound"}}]`), problem: "outbound calls",
		},
		"permissive by an entry": {entries: own(`"MutualTLSMode":"permissive"`), want: &catalog.Transparent{}, permissive: true},
		"strict by itself":       {entries: own(`"MutualTLSMode":"permissive"`), proxy: `"MutualTLSMode":"strict"`, want: &catalog.Transparent{}},
		"permissive by itself": {
			entries: transparent, proxy: `"MutualTLSMode":"permissive"`, want: &catalog.Transparent{}, problem: "lacks AllowEnablingPermissiveMutualTLS",
		},
		"permissive with consent": {
			entries: transparent + `,{"Kind":"mesh","AllowEnablingPermissiveMutualTLS":true}`, proxy: `"MutualTLSMode":"permissive"`,
			want: &catalog.Transparent{}, permissive: true,
		},
	} {
		proxy := decoded[*wireProxy](t, []byte("{"+test.proxy+"}"))
		proxy.DestinationServiceName = "web"
		service := configOf(t, test.entries).mapService(serviceName("web"), []*wireEntry{{Service: wireService{Kind: kindConnectProxy, Proxy: proxy}}})
		got := service.Proxies[0]
		if diff := cmp.Diff(test.want, got.Transparent); diff != "" || got.Permissive != test.permissive {
			t.Errorf("%s: permissive is %t, and (-want +got):\n%s", name, got.Permissive, diff)
		}
		expectCause(t, name, service.Problems, test.problem)
	}
}

func TestLinksOfTerminatingGateways(t *testing.T) {
	gateway := func(name, services string) string {
		return fmt.Sprintf(`{"Kind":"terminating-gateway","Name":%q,"Services":[%s]}`, name, services)
	}
	for name, test := range map[string]struct {
		entries string
		want    []catalog.Link
		problem string
	}{
		"a name before the wildcard": {
			entries: gateway("b", `{"Name":"*","CAFile":"/any","SNI":"any"},{"Name":"DB","DisableAutoHostRewrite":true}`) + "," + gateway("a", `{"Name":"*"}`),
			want:    []catalog.Link{{Gateway: "a", Wildcard: true}, {Gateway: "b", KeepsHost: true}},
		},
		"no wildcard in the place of a faulty link": {entries: gateway("a", `{"Name":"*"},{"Name":"db","KeyFile":"/k"}`), problem: "a client certificate takes"},
		"another namespace":                         {entries: gateway("a", `{"Name":"db","Namespace":"team"}`), problem: "Enterprise"},
		"a field of a later Consul":                 {entries: gateway("a", `{"Name":"db","OnlyFor":"web"}`), problem: "Services.OnlyFor"},
	} {
		config := configOf(t, test.entries)
		var got []catalog.Link
		if service := config.mapService(serviceName("db"), []*wireEntry{{}}); service.Terminated != nil {
			got = service.Terminated.Links
		}
		if diff := cmp.Diff(test.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
		expectCause(t, name, config.entries.unapplied(), test.problem)
	}
}

func TestADestinationIsAServiceWhileItsEntryLasts(t *testing.T) {
	s := newStore()
	s.remap(configOf(t, `{"Kind":"service-defaults","Name":"Pay","Destination":{"Addresses":["a.b-c.test","a-b.c.test","10.0.0.1"],"Port":443}}`))
	update := s.takeUpdate()
	if len(update.Services) != 1 {
		t.Fatalf("the update is %+v", update)
	}
	hosts := lists.Map(update.Services[0].Instances, func(i catalog.Instance) string { return i.Address.String() })
	if want := []string{"10.0.0.1:443", "a-b.c.test:443"}; !slices.Equal(hosts, want) {
		t.Errorf("it has %q, want %q", hosts, want)
	}
	expectCause(t, "two of one server name", update.Services[0].Problems, "cannot tell address a.b-c.test")
	expectCause(t, "no gateway", update.Services[0].Problems, "no terminating gateway links")
	s.remap(configOf(t, ""))
	if update := s.takeUpdate(); !slices.Equal(update.Removed, []catalog.ServiceName{serviceName("Pay")}) {
		t.Errorf("without the entry, the update is %+v", update)
	}
}
