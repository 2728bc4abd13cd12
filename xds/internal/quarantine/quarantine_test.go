package quarantine

import (
	"bytes"
	"fmt"
	"math/bits"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"unique"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/gateway"
)

// fixture is a quarantine and its planner, with no cache and no streams. Its one fleet has a route for each host.
type fixture struct {
	*Quarantine
	t                *testing.T
	hosts            []string
	rollbacks        gateway.Rollbacks
	clusterRollbacks ClusterRollbacks
	problems         []catalog.Problem
	size             gauge
}

type gauge struct {
	prometheus.Gauge
	value float64
}

func (g *gauge) Add(by float64) { g.value += by }

func newFixture(t *testing.T, hosts ...string) *fixture {
	f := &fixture{t: t, hosts: hosts}
	f.Quarantine = New(f, &sync.Mutex{}, &f.size)
	return f
}

func (f *fixture) RollBack(_ string, rollbacks gateway.Rollbacks) { f.rollbacks = rollbacks }
func (f *fixture) RollBackClusters(_ catalog.ServiceName, rollbacks ClusterRollbacks) {
	f.clusterRollbacks = rollbacks
}
func (f *fixture) Report(_ Group, problems []catalog.Problem) { f.problems = problems }

func (f *fixture) Plan(name string) gateway.Plan {
	edge := &fleet.Fleet{Name: name, Default: true, Namespaces: []string{"default"}, Listeners: []fleet.Listener{
		{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
	}}
	var exposures []*gateway.Exposure
	for i, host := range f.hosts {
		route := routing.Route{Rule: routing.When(routing.HostIs(host + ".test"))}
		route.Tags = host
		exposures = append(exposures, &gateway.Exposure{Service: named(fmt.Sprint("s", i)), Routes: []routing.Route{route}})
	}
	plan, problems := gateway.PlanFleet(edge, exposures, translate.Catalog{
		Traffic: translate.Traffic{
			Chain:     func(catalog.ServiceName) *mesh.Chain { return nil },
			Failovers: func(mesh.Target) []mesh.Target { return nil },
			Ingress:   func(string) *mesh.Ingress { return nil },
		},
		Authorities: func() translate.Authorities { return translate.Authorities{} },
		Fleets:      func() []*fleet.Fleet { return []*fleet.Fleet{edge} },
		Shape:       func(catalog.ServiceName) translate.Shape { return translate.Shape{Exists: true} },
		Seniority:   func(catalog.ServiceName) merged.Seniority { return merged.Seniority{} },
	}, f.rollbacks, &gateway.Cache{})
	if len(problems) > 0 {
		f.t.Fatal(problems)
	}
	return plan
}

func named(name string) catalog.ServiceName { return catalog.ParseServiceName(name, "") }

// sent returns what the gateways are being sent, and their route table.
func (f *fixture) sent() (*Candidate, []byte) {
	plan := f.Plan("edge")
	table, err := plan.Tables[0].Encode()
	if err != nil {
		f.t.Fatal(err)
	}
	candidate := &Candidate{Parts: plan.Parts}
	candidate.Hashes[resource.RouteTable] = table.CommonHash
	return candidate, table.Body
}

// proxy is a gateway that rejects a route table which has some text in it.
type proxy struct {
	Voter
	dislikes string
}

func (f *fixture) gateway(dislikes string) proxy {
	current := func() *Candidate {
		candidate, _ := f.sent()
		return candidate
	}
	return proxy{f.JoinFleet("edge", current, false), dislikes}
}

// settle has the gateways vote until what they are sent stays the same, and returns how often it changed.
func (f *fixture) settle(proxies ...proxy) (changes int) {
	for ; changes < 100; changes++ {
		candidate, table := f.sent()
		for _, p := range proxies {
			var vote Vote
			if bytes.Contains(table, []byte(p.dislikes)) {
				vote.NACKMessage = "no good"
			}
			p.Cast(candidate, resource.Cluster, Vote{})
			p.Cast(candidate, resource.Listener, Vote{})
			p.Cast(candidate, resource.RouteTable, vote)
		}
		if next, _ := f.sent(); next.Hashes == candidate.Hashes {
			return changes
		}
	}
	f.t.Fatal("the votes never end")
	return 0
}

// expect takes a part of the cause of each quarantine.
func (f *fixture) expect(causes ...string) {
	f.t.Helper()
	if want := len(causes); len(f.problems) != want || len(f.rollbacks)+len(f.clusterRollbacks) != want || int(f.size.value) != want {
		f.t.Fatalf("the gauge is %v, with the problems %v, the rollbacks %v and those of clusters %v; want %q",
			f.size.value, f.problems, f.rollbacks, f.clusterRollbacks, causes)
	}
	for i, cause := range causes {
		if !strings.Contains(f.problems[i].Cause, cause) {
			f.t.Errorf("the cause is %q, want %q", f.problems[i].Cause, cause)
		}
	}
}

func TestABisectionFindsTheBadRouteWhereverItIs(t *testing.T) {
	const routes = 16
	for bad := range routes {
		f := newFixture(t)
		for i := range routes {
			f.hosts = append(f.hosts, fmt.Sprint("good", i))
		}
		f.hosts[bad] = "bad"
		changes := f.settle(f.gateway("bad.test"))
		f.expect(`"bad" is quarantined`)
		if depth := bits.Len(routes); changes > depth*depth {
			t.Errorf("finding route %d took %d changes", bad, changes)
		}
	}
}

func TestAQuarantineEndsWhenItsPartChanges(t *testing.T) {
	f := newFixture(t, "good", "bad1", "bad2")
	p := f.gateway("bad")
	f.settle(p)
	f.expect("bad1", "bad2")
	f.hosts[1] = "mended"
	f.Replanned("edge")
	f.settle(p)
	f.expect("bad2")
}

func TestOnlyAMajorityOfAFleetQuarantines(t *testing.T) {
	for _, test := range []struct {
		rejecting, all int
		want           []string
	}{{1, 1, []string{"bad"}}, {1, 2, nil}, {2, 2, []string{"bad"}}, {1, 3, nil}, {2, 3, []string{"bad"}}, {2, 4, nil}} {
		t.Run(fmt.Sprint(test.rejecting, " of ", test.all), func(t *testing.T) {
			f := newFixture(t, "good", "bad")
			var proxies []proxy
			for range test.rejecting {
				proxies = append(proxies, f.gateway("bad"))
			}
			for len(proxies) < test.all {
				proxies = append(proxies, f.gateway("nothing"))
			}
			f.settle(proxies...)
			f.expect(test.want...)
		})
	}
}

func TestAQuarantineOutlastsItsVotersUntilOthersOverruleIt(t *testing.T) {
	f := newFixture(t, "good", "bad")
	first := f.gateway("bad")
	f.settle(first)
	first.Leave()
	f.expect("bad")
	f.settle(f.gateway("nothing"))
	f.expect()
}

func TestNothingStaysRolledBackUnlessThatHelps(t *testing.T) {
	f := newFixture(t, "one", "two", "three")
	f.settle(f.gateway("web"))
	f.expect()
}

// withCluster returns a sidecar's candidate, which has one form of the cluster api.
func withCluster(t *testing.T, form string) *Candidate {
	t.Helper()
	cluster, err := resource.EncodeCluster(&clusterv3.Cluster{Name: "api", AltStatName: form}, resource.Needs{})
	if err != nil {
		t.Fatal(err)
	}
	targets := map[string]unique.Handle[translate.Target]{"api": unique.Make(translate.Target{Service: named("api")})}
	return &Candidate{Clusters: resource.Set{cluster}, Targets: targets}
}

func TestTheLastAcceptedClusterStandsInOnceMostSubscribersReject(t *testing.T) {
	f, good, bad := newFixture(t), withCluster(t, "good"), withCluster(t, "bad")
	var voters []Voter
	for range 3 {
		v := f.JoinSidecars(named("web"), good)
		v.Cast(good, resource.Cluster, Vote{})
		voters = append(voters, v)
	}
	// This one has no such upstream, and so no say.
	f.JoinSidecars(named("web"), &Candidate{})
	nack := Vote{NACKMessage: "no good", Names: []string{"api"}}
	voters[0].Cast(bad, resource.Cluster, nack)
	f.expect()
	voters[1].Cast(bad, resource.Cluster, nack)
	f.expect("no good")

	served := *bad
	f.clusterRollbacks.Apply(&served)
	if served.Clusters[0] != good.Clusters[0] || bad.Clusters[0] == good.Clusters[0] {
		t.Error("the earlier form must be in the new candidate, and only there")
	}
	for _, v := range voters {
		v.Cast(&served, resource.Cluster, Vote{})
	}
	f.expect("no good")
	for _, v := range voters {
		v.Leave()
	}
	f.expect()
}

func TestAClusterThatWasNeverAcceptedIsNotRolledBack(t *testing.T) {
	f, bad := newFixture(t), withCluster(t, "bad")
	f.JoinSidecars(named("web"), bad).Cast(bad, resource.Cluster, Vote{NACKMessage: "no good", Names: []string{"api"}})
	f.expect()
}

func TestOneLiarDoesNotChooseTheMessage(t *testing.T) {
	if got := mostCommon([]string{"lie", "truth", "truth", "other lie"}); got != "truth" {
		t.Errorf("got %q", got)
	}
}
