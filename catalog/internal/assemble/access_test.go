package assemble

import (
	"slices"
	"testing"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/dialect"
	"github.com/muster/muster/catalog/internal/dialect/traefik"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

const officeOnly = " ip_allow=192.0.2.0/24"

func readingWith(f *fleet.Fleet, parsers ...dialect.Parser) Rules {
	f.Name, f.Namespaces = "edge", []string{"default"}
	return Rules{Fleets: []Fleet{{f, parsers}}}
}

func TestNoDialectReadsTheFurtherPortsOfAnApp(t *testing.T) {
	parser := fixedReading{Routes: []routing.Route{{Rule: routing.When(routing.HostIs("a.test"))}}}
	for further, want := range map[bool]int{false: 1, true: 0} {
		service := serviceOf("a 10.0.0.1 80")
		service.App = &catalog.App{Further: further}
		if routes := build(service, readingWith(&fleet.Fleet{}, parser)).Routes; len(routes) != want {
			t.Errorf("with Further %t, the routes are %+v", further, routes)
		}
	}
}

func TestADefaultRouteDoesNotLeadPastAccessRules(t *testing.T) {
	f := &fleet.Fleet{}
	f.Tags.ExposeByDefault = true
	parser, err := traefik.New(f)
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		native, own string
		want        []string
	}{
		{"host=a.test", "", []string{"a.test/", "api/"}},
		{"host=a.test" + officeOnly, "", []string{"a.test/"}},
		{"host=no/host" + officeOnly, "", nil},
		{"host=a.test" + officeOnly, "traefik.http.routers.b.rule=Host(`b.test`)", []string{"a.test/", "b.test/"}},
	} {
		service := serviceOf("a 10.0.0.1 80 " + c.native)
		service.Tags = []string{c.own}
		var got []string
		for _, route := range build(service, readingWith(f, parser)).Routes {
			got = append(got, route.Rule[0].String())
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s %s: the routes are %q, want %q", c.native, c.own, got, c.want)
		}
	}
}

func TestADefaultRouteDoesNotLeadPastAnotherDialectsAccessRules(t *testing.T) {
	f := &fleet.Fleet{}
	f.Tags.ExposeByDefault = true
	parser, err := traefik.New(f)
	if err != nil {
		t.Fatal(err)
	}
	office, _ := routing.ParseRanges("192.0.2.0/24")
	for want, steps := range map[int][]routing.Step{1: {routing.AllowIPs{Ranges: office}}, 2: nil} {
		other := fixedReading{Routes: []routing.Route{{Rule: routing.When(routing.HostIs("a.test")), Steps: steps}}}
		routes := build(serviceOf("a 10.0.0.1 80"), readingWith(f, other, parser)).Routes
		if len(routes) != want || routes[0].Rule[0].String() != "a.test/" {
			t.Errorf("beside a route with the steps %+v, the routes are %+v", steps, routes)
		}
	}
}

func TestACanaryWithAccessRulesTakesNoShareOfAnOpenRoute(t *testing.T) {
	for _, c := range []struct {
		stable, canary string
		shares         bool
	}{
		{"host=a.test", "host=a.test" + officeOnly, false},
		{"host=a.test", "host=a.test weight=1" + officeOnly, false},
		{"tcp_port=5432", "tcp_port=5432" + officeOnly, false},
		{"host=a.test" + officeOnly, "host=a.test" + officeOnly, true},
		{"host=a.test" + officeOnly, "host=a.test", true},
		{"host=a.test", "host=next.test weight=1" + officeOnly, true},
	} {
		service := build(serviceOf("a 10.0.0.1 80 "+c.stable, "b 10.0.0.2 80 canary=true "+c.canary), Rules{})
		if service.Endpoints[1].Shares != c.shares {
			t.Errorf("%+v: the canary is %+v", c, service.Endpoints[1])
		}
	}
}

type fixedReading dialect.Reading

func (r fixedReading) Read(dialect.Subject) dialect.Reading { return dialect.Reading(r) }

func TestAGuardedRouteThatLeadsNowhereKeepsItsPlace(t *testing.T) {
	office, _ := routing.ParseRanges("192.0.2.0/24")
	steps, to := []routing.Step{routing.AllowIPs{Ranges: office}}, []routing.Destination{{Upstream: routing.Upstream{ProxyProtocol: 3}}}
	service := build(serviceOf("a 10.0.0.1 80"), readingWith(&fleet.Fleet{}, fixedReading{
		Routes:    []routing.Route{{Rule: routing.Always(), Steps: steps, To: to}},
		TCPRoutes: []routing.TCPRoute{{Rule: routing.Always(), Steps: steps, To: to}},
	}))
	if checkProblem(t, service, "no version 3"); len(service.Routes) != 1 || len(service.TCPRoutes) != 1 {
		t.Fatalf("got %+v", service)
	}
	for _, step := range slices.Concat(service.Routes[0].Steps, service.TCPRoutes[0].Steps) {
		if _, refuses := step.(routing.Refuse); !refuses {
			t.Errorf("a route has the step %+v", step)
		}
	}
}
