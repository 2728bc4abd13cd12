package haproxyconsul

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

var app = &catalog.App{ID: "/shop/web", Ports: []catalog.AppPort{{ServicePort: 10000}, {ServicePort: 53, UDP: true}, {}}}

func read(t *testing.T, options fleet.Tags, name string, app *catalog.App, tags string) dialect.Reading {
	t.Helper()
	p, err := New(&fleet.Fleet{Tags: options})
	if err != nil {
		t.Fatal(err)
	}
	return p.Read(dialect.Subject{Service: catalog.ServiceName{Name: name}, App: app, Tags: strings.Split(tags, "|")})
}

// outline writes each route's host or port, and the port label that it leads to. It validates them too.
func outline(t *testing.T, r dialect.Reading) string {
	t.Helper()
	var words, names []string
	add := func(name, from string, to routing.Destination, err error) {
		if err != nil || slices.Contains(names, name) {
			t.Errorf("route %s is there twice, or not valid: %v", name, err)
		}
		if to != (routing.Destination{}) {
			from += ">" + r.Memberships[slices.IndexFunc(r.Memberships, func(m dialect.Membership) bool { return m.Name == to.Backend })].Address.Port.Label
		}
		words, names = append(words, from), append(names, name)
	}
	for _, route := range r.Routes {
		add(route.Name, route.Rule[0][0].Value, route.To[0], route.Rule.Validate())
	}
	for _, route := range r.TCPRoutes {
		add(route.Name, fmt.Sprint(route.Port), route.To[0], route.Rule.ValidateTCP())
	}
	return strings.Join(words, " ")
}

var (
	exposing = fleet.Tags{ExposeByDefault: true, Domain: "lb.test."}

	cases = []struct {
		options                   fleet.Tags
		app                       *catalog.App
		name, tags, want, mistake string
	}{
		{name: "web", tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_0_NAME=shop"},
		{options: fleet.Tags{ExposeByDefault: true}, name: "Web", want: "web.haproxy.service.consul"},
		{options: exposing, name: "web", tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_0_NAME=shop", want: "web.lb.test"},
		{options: exposing, name: "a b", mistake: "cannot make a host"},

		{app: app, tags: "HTTP_PORT_IDX_0_NAME=shop"},
		{app: app, tags: "HAPROXY_HTTP=false"},
		{app: app, tags: "HAPROXY_HTTP=True|HTTP_PORT_IDX_0_NAME=shop", mistake: "only the exact word"},
		{app: app, tags: "HAPROXY_HTTP=true", want: "10000>index.0"},
		{app: app, tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_0_NAME=Shop|HTTP_PORT_IDX_2_NAME=a.b", want: "shop.haproxy.service.consul>index.0 a.b.haproxy.service.consul>index.2 10000>index.0"},
		{app: app, tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_1_NAME=dns", want: "10000>index.0", mistake: "HTTP_PORT_IDX_1_NAME"},
		{app: app, tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_3_NAME=none", want: "10000>index.0", mistake: "HTTP_PORT_IDX_3_NAME"},
		{app: app, tags: "HAPROXY_HTTP=true|HTTP_PORT_IDX_0_NAME=a/b", want: "10000>index.0", mistake: "is not a host"},
		{options: exposing, app: app, name: "shop-web", tags: "HTTP_PORT_IDX_0_NAME=shop", want: "10000>index.0"},
		{options: exposing, app: &catalog.App{Ports: make([]catalog.AppPort, maxPorts+1)}, mistake: "more than 256 ports"},
	}
)

func TestModesAndLabels(t *testing.T) {
	for i, c := range cases {
		r := read(t, c.options, c.name, c.app, c.tags)
		if got := outline(t, r); got != c.want {
			t.Errorf("case %d: the routes are %q, want %q", i, got, c.want)
		}
		if len(r.Mistakes) != min(len(c.mistake), 1) || !strings.Contains(fmt.Sprint(r.Mistakes), c.mistake) {
			t.Errorf("case %d: the mistakes are %q, want %q", i, r.Mistakes, c.mistake)
		}
	}
}

func TestABadDomainIsRefused(t *testing.T) {
	if _, err := New(&fleet.Fleet{Tags: fleet.Tags{Domain: "lb.test:80"}}); err == nil {
		t.Error("it is accepted")
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range cases {
		f.Add(c.name, c.tags)
	}
	f.Fuzz(func(t *testing.T, name, tags string) {
		outline(t, read(t, exposing, name, nil, tags))
		outline(t, read(t, exposing, name, app, tags))
	})
}
