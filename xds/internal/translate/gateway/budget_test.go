package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

func openFleet() *fleet.Fleet {
	return &fleet.Fleet{Name: "edge", Default: true, Namespaces: []string{"default"}, Ports: fleet.UnprivilegedPorts(), Listeners: []fleet.Listener{
		{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
	}}
}

// several makes a service with so many routes, each on a host of its own.
func several(count int, change func(i int, route *routing.Route)) *Exposure {
	e := exposing("many")
	for i := range count {
		route := on(routing.HostIs(fmt.Sprint(i, ".test")))
		route.Name = fmt.Sprint(i)
		change(i, &route)
		e.Routes = append(e.Routes, route)
	}
	return e
}

func forwarding(plan Plan) (count int) {
	for _, table := range plan.Tables {
		for _, rule := range table.Rules {
			count += min(1, len(rule.To))
		}
	}
	return count
}

func TestAServiceMayFillItsBudgetAndNoMore(t *testing.T) {
	// 64 copies of 8 such headers are just under 1 MiB, or just over.
	for length, problem := range map[int]string{1960: "", 2048: "more than the limit of 1 MiB"} {
		large := several(1, func(_ int, route *routing.Route) {
			for i := range 63 {
				route.Rule = append(route.Rule, routing.Match{routing.HostIs(fmt.Sprint("h", i, ".test"))})
			}
			for i := range 8 {
				route.Steps = append(route.Steps, routing.SetHeader{Name: fmt.Sprint("h", i), Value: routing.Text(strings.Repeat("v", length))})
			}
		})
		table := plannedFor(t, openFleet(), &Cache{}, problem, large).Tables[0]
		encoded, _ := table.Encode()
		if size := len(encoded.Body); problem == "" && (size < maxServiceCost*95/100 || size > maxServiceCost) || problem != "" && !table.Rules[0].Refuses() {
			t.Errorf("with headers of %d bytes, the table has %d", length, size)
		}
	}
}

func TestWhatCostsMoreThanItsSizeIsLimitedToo(t *testing.T) {
	for name, c := range map[string]struct {
		fits, tooMany int
		problem       string
		change        func(int, *routing.Route)
	}{
		"settings for one pool": {32, 33, "limit of 32 different settings", func(i int, r *routing.Route) {
			r.To = []routing.Destination{{Upstream: routing.Upstream{ConnectTimeout: time.Duration(1+i) * time.Second}}}
		}},
		"rings": {29, 31, "limit of 1 MiB", func(i int, r *routing.Route) {
			r.To = []routing.Destination{{Upstream: routing.Upstream{Balance: routing.ByClientIP, ConnectTimeout: time.Duration(1+i) * time.Second}}}
		}},
		"rate limits": {150, 256, "limit of 1 MiB", func(_ int, r *routing.Route) {
			r.Steps = []routing.Step{routing.RateLimit{Requests: 1, Burst: 1, Per: time.Second}}
		}},
		"HTTP ports": {60, 64, "none of them is served", func(i int, r *routing.Route) { r.Port = uint16(2000 + i) }},
		"hosts":      {2500, 4096, "none of them is served", func(int, *routing.Route) {}},
		"regular expressions": {120, 140, "none of them is served", func(_ int, r *routing.Route) {
			r.Rule[0] = append(r.Rule[0], routing.HeaderMatches("a", "[a-z]{400}"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			if got := forwarding(plannedFor(t, openFleet(), &Cache{}, "", several(c.fits, c.change))); got != c.fits {
				t.Errorf("%d of %d routes are served", got, c.fits)
			}
			if got := forwarding(plannedFor(t, openFleet(), &Cache{}, c.problem, several(c.tooMany, c.change))); got >= c.tooMany {
				t.Errorf("all %d routes are served", got)
			}
		})
	}
}

func TestAMatchThatUnfoldsToBillionsOfRoutesIsNeverBuilt(t *testing.T) {
	var match routing.Match
	for i := range routing.MaxConditions {
		match = append(match, routing.HeaderMatches(fmt.Sprint("h", i), ".*").Negated())
	}
	if got := namesIn(t, planned(t, "none of them is served", exposing("bad", on(match...)), exposing("good", on())), routing.AnyHost); got != "good" {
		t.Errorf("the routes are %q", got)
	}
}

func TestNoRouteLeadsPastTheAccessRulesOfAServiceThatIsLeftOut(t *testing.T) {
	pool := routing.Name{Dialect: "d", Name: "pool"}
	large := several(4096, func(_ int, r *routing.Route) { r.Steps = []routing.Step{office} })
	large.Backends = []merged.Backend{{Fleet: "edge", Backend: routing.Backend{Name: pool}}}
	same, elsewhere := on(routing.HostIs("1.test")), on(routing.HostIs("elsewhere.test"))
	same.To, elsewhere.To = []routing.Destination{{Backend: pool}}, []routing.Destination{{Backend: pool}}
	rules := planned(t, "past the access rules of service many", large, exposing("open", same, elsewhere), exposing("other", on(routing.HostIs("2.test")))).Rules
	if len(rules) != 3 || !rules[0].Refuses() || rules[1].Refuses() || rules[2].Refuses() {
		t.Errorf("the rules are %+v", rules)
	}
}

func TestHostsShareVirtualHostsOnlyWhenCopiesCostTooMuch(t *testing.T) {
	hosts := several(400, func(_ int, r *routing.Route) { r.Rule[0] = append(r.Rule[0], routing.PathUnder("/own")) })
	whole := exposing("whole", on(routing.HostIs("whole.test")))
	for count, shares := range map[int]bool{2: false, 50: true, 600: true} {
		wide := several(count, func(i int, r *routing.Route) { r.Rule = routing.When(routing.PathUnder(fmt.Sprint("/", i))) })
		wide.Service = named("wide")
		table := planned(t, "", hosts, whole, wide)
		encoded, _ := table.Encode()
		if got := len(virtualHosts(t, table)); got < 402 != shares || len(encoded.Body) > 300<<10 {
			t.Errorf("with %d routes for any host, %d virtual hosts have %d bytes", count, got, len(encoded.Body))
		}
		if count < 600 && namesIn(t, table, "whole.test") != "whole" {
			t.Errorf("with %d routes for any host, one that falls through to none has lost its own virtual host", count)
		}
	}
}

func TestNamingGuardsDoesNotMultiplyOtherRoutes(t *testing.T) {
	patterns := several(300, func(_ int, r *routing.Route) { r.Rule[0] = append(r.Rule[0], routing.PathMatches("^/.*")) })
	guard := with(on(routing.HeaderIs("a", strings.Repeat("v", 2000))), office)
	guard.Priority = -1
	encoded, _ := planned(t, "", patterns, exposing("guarded", guard)).Encode()
	if len(encoded.Body) > 600<<10 {
		t.Errorf("the table has %d bytes", len(encoded.Body))
	}
}

func TestUnequalWeightsCannotGrowARingWithoutBound(t *testing.T) {
	encoded, err := translate.Cluster{Name: "a", Upstream: routing.Upstream{Balance: routing.ByClientIP}}.Encode()
	var cluster clusterv3.Cluster
	if err != nil || proto.Unmarshal(encoded.Body, &cluster) != nil || cluster.GetRingHashLbConfig().GetMaximumRingSize().GetValue() != 65536 {
		t.Errorf("the cluster is %v: %v", &cluster, err)
	}
}

func TestTagsOpenAReservedPortOnlyIfItIsListedByItself(t *testing.T) {
	for port, user := range map[uint16]string{8299: "", 8300: "Consul", 8503: "Consul", 8504: "", 4646: "Nomad", 18000: "Muster"} {
		f := openFleet()
		f.ReservedPorts = map[uint16]string{18000: "Muster"}
		asking := &Exposure{Service: named("db"), TCPRoutes: []routing.TCPRoute{{Placement: routing.Placement{Port: port}, Rule: routing.Always()}}}
		if opened := plannedFor(t, f, &Cache{}, user, asking).Listeners[1:]; len(opened) == 1 != (user == "") || user == "" && !opened[0].BindsOnce {
			t.Errorf("port %d opens %+v", port, opened)
		}
		f.Ports = append(f.Ports, fleet.PortRange{First: port, Last: port})
		if opened := plannedFor(t, f, &Cache{}, "", asking).Listeners[1:]; len(opened) != 1 || opened[0].BindsOnce {
			t.Errorf("port %d, listed by itself, opens %+v", port, opened)
		}
	}
}

func TestWhichRoutesAreShadowed(t *testing.T) {
	host, get := routing.HostIs("a.test"), routing.MethodIs("GET")
	loser := on(host, routing.PathUnder("/api/v1"), get)
	for problem, winners := range map[string][]routing.Match{
		"can never win": {
			{}, {host}, {routing.HostUnder("test")}, {routing.HostMatches(`^a\.`)}, {routing.PathStartsWith("/ap")}, {routing.PathMatches("^/.*$")}, {host, get},
			{routing.ClientWithin(netip.MustParsePrefix("0.0.0.0/0"))},
		},
		"takes requests for the hosts of other services": {{routing.HeaderExists("cookie")}},
		"": {{routing.HostIs("b.test")}, {routing.PathUnder("/ap")}, {routing.PathUnder("/api/v1/x")}, {host, routing.HeaderExists("canary")}, {routing.PathMatches("^/$")}},
	} {
		for _, match := range winners {
			winner := on(slices.Clone(match)...)
			winner.Priority = 1
			t.Run(match.String(), func(t *testing.T) { planned(t, problem, exposing("old", loser), exposing("new", winner)) })
		}
	}
}

func TestAPortGoesToAYoungerServiceOnlyIfTheOldestAsksToComeLast(t *testing.T) {
	onPort := func(service string, priority int64, conditions ...routing.Condition) *Exposure {
		return &Exposure{Service: named(service), TCPRoutes: []routing.TCPRoute{{Placement: routing.Placement{Port: 9000, Priority: priority}, Rule: routing.When(conditions...)}}}
	}
	near := routing.ClientWithin(office.Ranges...)
	for _, c := range []struct {
		old, young     *Exposure
		first, problem string
	}{
		{onPort("old", 0), onPort("young", 1), "tcp:old", "has all of port 9000"},
		{onPort("old", -1), onPort("young", 0), "tcp:young", "can never win"},
		{onPort("old", -1), onPort("other/young", 0), "tcp:old", "has all of port 9000"},
		{onPort("old", 0), onPort("young", 0, near), "tcp:young", ""},
		{onPort("old", 0), onPort("other/young", 0, near), "tcp:old", "has all of port 9000"},
	} {
		if got := plannedAfter(t, &Cache{}, c.problem, c.old, c.young).Listeners[1].TCPRoutes[0].Name; got != c.first {
			t.Errorf("against %s, %s comes first, want %s", c.young, got, c.first)
		}
	}
}
