package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

func named(name string) catalog.ServiceName { return catalog.ParseServiceName(name, "") }

func exposing(service string, routes ...routing.Route) *Exposure {
	return &Exposure{Service: named(service), Routes: routes}
}

func on(conditions ...routing.Condition) routing.Route {
	return routing.Route{Rule: routing.When(conditions...)}
}

func with(route routing.Route, steps ...routing.Step) routing.Route {
	route.Steps = steps
	return route
}

// planned returns the table of a fleet with one listener. Services are older the earlier they come.
func planned(t *testing.T, wantProblem string, exposures ...*Exposure) routetable.Table {
	t.Helper()
	return plannedAfter(t, &Cache{}, wantProblem, exposures...).Tables[0]
}

func plannedAfter(t *testing.T, cache *Cache, wantProblem string, exposures ...*Exposure) Plan {
	t.Helper()
	f := &fleet.Fleet{Name: "edge", Default: true, Namespaces: []string{"default", "other"}, Ports: []fleet.PortRange{{First: 9000, Last: 9000}}, Listeners: []fleet.Listener{
		{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
	}}
	return plannedFor(t, f, cache, wantProblem, exposures...)
}

func plannedFor(t *testing.T, f *fleet.Fleet, cache *Cache, wantProblem string, exposures ...*Exposure) Plan {
	t.Helper()
	plan, problems := PlanFleet(f, exposures, catalogOf(f, exposures...), nil, cache)
	if got := fmt.Sprint(problems); (wantProblem == "") != (len(problems) == 0) || !strings.Contains(got, wantProblem) {
		t.Errorf("the problems are %s, want %q", got, wantProblem)
	}
	expectEncodable(t, plan.Tables)
	expectEncodable(t, plan.Listeners)
	expectEncodable(t, plan.Clusters)
	return plan
}

func expectEncodable[S interface {
	Encode() (*resource.Resource, error)
}](t *testing.T, specs []S) {
	t.Helper()
	for _, spec := range specs {
		if _, err := spec.Encode(); err != nil {
			t.Error(err)
		}
	}
}

func virtualHosts(t *testing.T, table routetable.Table) []*routev3.VirtualHost {
	t.Helper()
	var decoded routev3.RouteConfiguration
	expectEncoded(t, table, &decoded)
	return decoded.GetVirtualHosts()
}

// namesIn lists the routes of the virtual host that is for one domain alone.
func namesIn(t *testing.T, table routetable.Table, domain string) string {
	t.Helper()
	var names []string
	for _, host := range virtualHosts(t, table) {
		if slices.Equal(host.GetDomains(), []string{domain}) {
			for _, route := range host.GetRoutes() {
				names = append(names, route.GetName())
			}
		}
	}
	return strings.Join(slices.Compact(names), " ")
}

var office = routing.AllowIPs{Ranges: []netip.Prefix{netip.MustParsePrefix("192.0.2.0/24")}}

func TestRoutesThatGoByPriorityAloneComeBetweenTheOthers(t *testing.T) {
	ranked := func(priority int64, alone bool, conditions ...routing.Condition) routing.Route {
		route := on(conditions...)
		route.Priority, route.ByPriorityAlone = priority, alone
		return route
	}
	table := planned(t, "",
		exposing("any-host", on(routing.PathUnder("/long/path"))),
		exposing("short-rule", ranked(10, true, routing.HostIs("a.test"), routing.PathUnder("/c"))),
		exposing("long-rule", ranked(20, true, routing.PathUnder("/b"))),
		exposing("wildcard", on(routing.HostUnder("test"), routing.PathUnder("/w/w"))),
		exposing("host", on(routing.HostIs("a.test"), routing.PathUnder("/a"))),
		exposing("urgent", ranked(1, false, routing.PathUnder("/u"))),
		exposing("other-hosts", on(routing.HostMatches(`^b\.`))),
	)
	if got, want := namesIn(t, table, "a.test"), "urgent host wildcard long-rule short-rule any-host"; got != want {
		t.Errorf("the order is %q, want %q", got, want)
	}
}

func TestANewcomerCannotTakeARouteByGuardingIt(t *testing.T) {
	route := on(routing.HostIs("a.test"))
	if got := namesIn(t, planned(t, "conflicts", exposing("old", route), exposing("new", with(route, office))), "a.test"); got != "old" {
		t.Errorf("%s has the route", got)
	}
	route.To = []routing.Destination{{Backend: routing.Name{Dialect: "d", Name: "shared"}}}
	old := exposing("old", route)
	old.Backends = []merged.Backend{{Fleet: "edge", Backend: routing.Backend{Name: route.To[0].Backend}}}
	if got := namesIn(t, planned(t, "conflicts", old, exposing("new", with(route, office))), "a.test"); got != "new" {
		t.Errorf("of two routes to the same instances, that of %s is used", got)
	}
}

func TestWhatCannotBeHonouredIsRefusedInItsPlace(t *testing.T) {
	toDB, auth := on(routing.PathUnder("/admin")), routing.Name{Dialect: "d", Name: "auth"}
	toDB.To = []routing.Destination{{Service: named("db")}}
	defining := func(service string) *Exposure {
		return &Exposure{Service: named(service), RoutedBy: []string{"someone"}, Middlewares: []merged.Middleware{{Fleet: "edge", Middleware: routing.Middleware{Name: auth}}}}
	}
	secure := on(routing.PathUnder("/admin"))
	secure.To = []routing.Destination{{Upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true}}}}
	for want, c := range map[string]struct {
		route routing.Route
		other *Exposure
	}{
		"lacks the tag muster.routed_by=web": {toDB, defining("db")},
		`"auth" is not defined`:              {with(on(routing.PathUnder("/admin")), routing.Use{Middleware: auth}), defining("other/db")},
		"listener web does not trust":        {with(on(routing.PathUnder("/admin")), routing.AllowIPs{Ranges: office.Ranges, Depth: 2}), defining("db")},
		"no upstream_ca_file":                {secure, defining("db")},
	} {
		rules := planned(t, want, exposing("web", c.route, on()), c.other).Rules
		if len(rules) != 2 || len(rules[0].To) > 0 || rules[0].Outcomes[0].Answer.Status != 403 {
			t.Errorf("%s: the rules are %+v", want, rules)
		}
	}
}

func TestARouteThatCannotBeEncodedHarmsOnlyItself(t *testing.T) {
	admin, cache := on(routing.PathUnder("/admin")), &Cache{}
	impatient := admin
	impatient.To = []routing.Destination{{Upstream: routing.Upstream{ConnectTimeout: -1}}}
	for name, c := range map[string]struct {
		route   routing.Route
		problem string
		status  uint16
	}{
		"a fault in a step":    {with(admin, routing.SetHeader{Name: "a\nb", Value: routing.Text("c")}), "refuses all traffic", 403},
		"a panic":              {with(admin, routing.Sticky{}), "refuses all traffic", 403},
		"a fault in a cluster": {impatient, "refuses all traffic", 403},
		"a fault in the match": {on(routing.HeaderIs("a\nb", "c")), "it is not served", 0},
	} {
		// Neither the route's earlier success nor its earlier failure changes the result.
		plannedAfter(t, cache, "", exposing("bad", admin))
		for range 2 {
			rules := plannedAfter(t, cache, c.problem, exposing("bad", c.route), exposing("good", on())).Tables[0].Rules
			if rules[0].Outcomes[0].Answer.Status != c.status || rules[len(rules)-1].Name != "good" {
				t.Errorf("%s: the rules are %+v", name, rules)
			}
		}
	}
}

func TestATCPRouteThatCannotBeEncodedHarmsOnlyItself(t *testing.T) {
	onPort := func(service string, rule routing.Rule, to ...routing.Destination) *Exposure {
		return &Exposure{Service: named(service), TCPRoutes: []routing.TCPRoute{{Placement: routing.Placement{Port: 9000}, Rule: rule, To: to}}}
	}
	// This is valid by the model, but the server name is cut in the middle of a character.
	overTLS := routing.Destination{Upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true, SkipVerify: true}}}
	tcpRoutes := plannedAfter(t, &Cache{}, "does not give valid configuration",
		onPort(strings.Repeat("é", 128), routing.When(routing.HostIs("a.test")), overTLS),
		onPort("unmatchable", routing.When(routing.ClientWithin())),
		onPort("good", routing.Always())).Listeners[1].TCPRoutes
	if len(tcpRoutes) != 2 || len(tcpRoutes[0].To) != 0 || len(tcpRoutes[1].To) != 1 {
		t.Errorf("the streams are %+v", tcpRoutes)
	}
}

func TestAClusterWithSecretsIsCheckedAgainSoon(t *testing.T) {
	encoded, err := translate.Cluster{Name: "a", Upstream: routing.Upstream{
		TLS: routing.UpstreamTLS{Enabled: true}, Check: routing.Check{Type: routing.TCPCheck, Interval: time.Hour, Timeout: time.Second},
	}}.Encode()
	var cluster clusterv3.Cluster
	if err != nil || proto.Unmarshal(encoded.Body, &cluster) != nil {
		t.Fatal(err)
	}
	if check := cluster.GetHealthChecks()[0]; check.GetNoTrafficInterval().AsDuration() != 5*time.Second || check.GetNoTrafficHealthyInterval().AsDuration() != time.Hour {
		t.Errorf("the check is %v", check)
	}
}

func TestPatchesThatAreWrongByThemselves(t *testing.T) {
	for merge, want := range map[string]string{
		`{"connect_timeout": "1s", "outlier_detection": null}`: "<nil>",
		`{"conect_timeout": "1s"}`:                             `unknown field "conect_timeout"`,
		`{"connect_timeout": 1}`:                               "unexpected token 1",
		`{"name": "other"}`:                                    "cannot change name",
		`[]`:                                                   "not a mapping",
	} {
		if err := CheckPatch(fleet.Patch{Kind: fleet.ClusterPatch, Merge: merge}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", merge, err, want)
		}
	}
}

// catalogOf returns a catalog with one fleet, whose services are as old as their order says.
func catalogOf(f *fleet.Fleet, exposures ...*Exposure) translate.Catalog {
	return translate.Catalog{
		Traffic:     noTraffic,
		Authorities: func() translate.Authorities { return translate.Authorities{} },
		Fleets:      func() []*fleet.Fleet { return []*fleet.Fleet{f} },
		Shape:       func(catalog.ServiceName) translate.Shape { return translate.Shape{Exists: true} },
		Seniority: func(name catalog.ServiceName) merged.Seniority {
			return merged.Seniority{SourceRank: slices.IndexFunc(exposures, func(e *Exposure) bool { return e.Service == name })}
		},
	}
}
