package consul

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// trafficFake adds canned answers to a fake, and is the sink of a follower.
type trafficFake struct {
	*observer
	// canned is by path, then "@" and the datacenter or "!" for a chain that is compiled for TCP.
	// An answer that starts with a digit is a status and its text, and "hang" is none.
	canned        map[string]string
	version       int
	traffic       *mesh.Traffic
	open, busiest int
}

func followTraffic(t *testing.T, canned map[string]string, prepare func(*fakeConsul)) *trafficFake {
	t.Helper()
	f := &trafficFake{canned: canned, version: 1, observer: &observer{t: t, consul: newUnstartedFake(t), services: map[string]catalog.Service{}}}
	f.consul.nodes["server"] = wireNode{Node: "server", Datacenter: "dc1"}
	prepare(f.consul)
	server := httptest.NewServer(f)
	t.Cleanup(server.Close)
	c, err := newClient(Options{Address: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	c, err = c.withConnections(1000)
	if err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	running.Go(func() { newFollower(c, c, f).run(t.Context()) })
	t.Cleanup(running.Wait)
	f.await("the first update", func() bool { return f.states != nil })
	return f
}

func (f *trafficFake) UpdateAccess(*mesh.Access) {}

func (f *trafficFake) UpdateTraffic(traffic *mesh.Traffic) {
	f.consul.edit(func() { f.traffic = traffic })
}

func (f *trafficFake) Update(update catalog.Update) {
	if f.traffic == nil {
		f.t.Error("the catalog was reported before the traffic rules")
	}
	// The observer goes by the bare name.
	for i, service := range update.Services {
		update.Services[i].Name.Name = service.Name.String()
	}
	for i, name := range update.Removed {
		update.Removed[i].Name = name.String()
	}
	f.observer.Update(update)
}

func (f *trafficFake) set(answers map[string]string) {
	f.consul.edit(func() { maps.Copy(f.canned, answers); f.version++ })
}

func (f *trafficFake) awaitProblems(want ...string) {
	f.t.Helper()
	f.await(fmt.Sprint(want), func() bool {
		return f.failure == nil && slices.EqualFunc(f.problems, want, func(p catalog.Problem, text string) bool { return strings.Contains(p.Subject+": "+p.Cause, text) })
	})
}

func (f *trafficFake) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	key, datacenter := strings.TrimPrefix(r.URL.Path, "/v1/"), cmp.Or(r.URL.Query().Get("dc"), r.URL.Query().Get("compile-dc"))
	if !strings.HasPrefix(key, "config/") && !strings.HasPrefix(key, "discovery-chain/") && datacenter == "" {
		f.consul.ServeHTTP(w, r)
		return
	}
	if datacenter != "" {
		key += "@" + datacenter
	}
	if r.Method == http.MethodPost {
		key += "!"
	}
	f.consul.mu.Lock()
	defer f.consul.mu.Unlock()
	f.consul.requests[key]++
	f.open++
	f.busiest = max(f.busiest, f.open)
	defer func() { f.open-- }()
	if !f.consul.await(r.Context().Done(), func() bool { return r.URL.Query().Get("index") != fmt.Sprint(f.version) && f.canned[key] != "hang" }) {
		return
	}
	w.Header().Set("X-Consul-Index", fmt.Sprint(f.version))
	w.Header().Set("X-Consul-LastContact", "0")
	answer, status := cmp.Or(f.canned[key], "null"), http.StatusOK
	_, _ = fmt.Sscanf(answer, "%d", &status)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, answer)
}

func addProxy(consul *fakeConsul, id, service string, edit func(*wireEntry)) {
	entry := wireEntry{Node: wireNode{Node: "server"}, Service: wireService{
		Kind: kindConnectProxy, ID: id, Service: service + "-proxy", Proxy: &wireProxy{DestinationServiceName: service},
	}}
	edit(&entry)
	consul.entries[id] = entry
}

// resolved is the chain of a lone resolver. Each target is ID:FIELDS, and those after the first are failovers.
func resolved(node string, targets ...string) string {
	var ids, definitions []string
	for _, target := range targets {
		id, fields, _ := strings.Cut(target, ":")
		ids, definitions = append(ids, id), append(definitions, fmt.Sprintf("%q:{%s}", id, fields))
	}
	return fmt.Sprintf(`{"Chain":{"Protocol":"http","StartNode":"r","Nodes":{"r":{%s"Resolver":{"ConnectTimeout":"2s","Target":%q,"Failover":{"Targets":%s}}}},"Targets":{%s}}}`,
		node, ids[0], encode(ids[1:]), strings.Join(definitions, ","))
}

const localAPI = `api.default.default.dc1:"Service":"api","Datacenter":"dc1"`

func TestDefaultsYieldToTheRegistration(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{
		"config/ingress-gateway": "500 invalid config entry kind: ingress-gateway",
		"config/proxy-defaults":  `[{"Name":"global","Config":{"protocol":"grpc","local_idle_timeout_ms":7,"local_connect_timeout_ms":1}}]`,
		"config/service-defaults": `[{"Name":"api","Protocol":"http","LocalConnectTimeoutMs":2,"ExternalSNI":"x","UpstreamConfig":{
			"Defaults":{"ConnectTimeoutMs":3,"Limits":{"MaxConnections":4}},"Overrides":[{"Name":"db","Limits":{"MaxConnections":5}}]}}]`,
	}, func(consul *fakeConsul) {
		addProxy(consul, "1", "api", func(e *wireEntry) {
			e.Service.Proxy.Upstreams = []wireUpstream{{Upstream: api.Upstream{DestinationName: "db"}}, {Upstream: api.Upstream{DestinationName: "log"}, Config: wireConfig{"connect_timeout_ms": encode(6)}}}
		})
		addProxy(consul, "2", "api", func(e *wireEntry) { e.Service.Proxy.Config = wireConfig{"protocol": encode("tcp")} })
		addProxy(consul, "3", "other", func(*wireEntry) {})
	})
	f.awaitProblems("service-defaults api: ExternalSNI is not supported")
	awaitProxies := func(want string) {
		t.Helper()
		f.await(want, func() bool {
			var got []string
			for _, p := range slices.Concat(f.services["api"].Proxies, f.services["other"].Proxies) {
				got = append(got, fmt.Sprint(p.Protocol, p.ConnectTimeout, p.IdleTimeout))
				for _, u := range p.Upstreams {
					got = append(got, fmt.Sprint(u.ConnectTimeout, u.Limits.Connections))
				}
			}
			return strings.Join(got, ", ") == want
		})
	}
	awaitProxies("http2ms 7ms, 3ms 5, 6ms 4, tcp2ms 7ms, grpc1ms 7ms")
	f.set(map[string]string{"config/service-defaults": "[]"})
	awaitProxies("grpc1ms 7ms, 0s 0, 6ms 0, tcp1ms 7ms, grpc1ms 7ms")
}

func TestSubsetsTestTheProxysEntry(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{
		"discovery-chain/api": resolved("", localAPI),
		"config/service-resolver": `[{"Name":"api","Subsets":{"all":{},"passing":{"OnlyPassing":true},
			"meta":{"Filter":"Service.Meta.v == 1"},"tag":{"Filter":"blue in Service.Tags and Node.Node == server"},
			"unreadable":{"Filter":"Service.Meta =="},"unknown":{"Filter":"Nothing == 1"},"odd":{"Filter":"Service.Port is empty"}}}]`,
	}, func(consul *fakeConsul) {
		addProxy(consul, "1", "api", func(e *wireEntry) { e.Service.Meta = map[string]string{"v": "1"} })
		addProxy(consul, "2", "api", func(e *wireEntry) {
			e.Service.Tags, e.Checks = []string{"blue"}, []wireCheck{{Node: "server", ServiceID: "2", Status: "warning"}}
		})
	})
	f.consul.edit(func() {
		service := f.services["api"]
		if got, want := fmt.Sprint(service.Proxies[0].Subsets, service.Proxies[1].Subsets), "[all meta passing] [all tag]"; got != want || len(service.Problems) != 3 {
			t.Errorf("subsets are %s, want %s, and a problem for each bad filter: %v", got, want, service.Problems)
		}
	})
}

func TestChainOfALaterConsul(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{
		"config/service-router":   `[{"Name":"api"}]`,
		"config/service-resolver": `[{"Name":"api","RequestTimeout":"9s"}]`,
		"config/service-defaults": `[{"Name":"plain"}]`,
		"discovery-chain/api!": resolved(`"LoadBalancer":{"Policy":"least_request"},`, localAPI,
			`api.default.default.external.p:"Service":"api"`, `api.default.part.dc1:"Service":"api","Datacenter":"dc1"`,
			`api.default.default.dc3:"Service":"api","Datacenter":"dc3","MeshGateway":{"Mode":"local"}`, `external.default.default.dc1:"Service":"external","Datacenter":"dc1"`),
		"discovery-chain/api": `{"Chain":{"Protocol":"http","StartNode":"s","Targets":{"t":{"Service":"api","Datacenter":"dc1"}},"Nodes":{
			"r":{"Resolver":{"Target":"t","ConnectTimeout":"5s"},"LoadBalancer":{"Policy":"maglev","HashPolicies":[{"Field":"header","FieldValue":"x-user"}]}},
			"s":{"Routes":[
				{"NextNode":"r","Definition":{"Match":{"HTTP":{"PathRegex":"("}}}},
				{"NextNode":"r","Definition":{"Destination":{"RetryOn":["nonsense"]},"Match":{"HTTP":{"PathExact":"/bad"}}}},
				{"NextNode":"r","Definition":{"Destination":{"RetryOn":["5xx"],"RequestHeaders":{"Add":{"a":"1"},"Remove":["b"]}}}}]}}}}`,
	}, func(*fakeConsul) {})
	f.awaitProblems("route 1:", "route 2:", "cluster peering", "Enterprise")
	api := mesh.Target{Service: serviceName("api")}
	want := &mesh.Traffic{
		Ingresses: map[string]*mesh.Ingress{}, Gateways: map[mesh.GatewayName]*mesh.Gateway{},
		Failovers:    map[mesh.Target][]mesh.Target{api: {{Service: serviceIn("api", "dc3", "dc1")}, {Service: serviceName("external")}}},
		GatewayModes: map[string]catalog.MeshGatewayMode{}, Subsets: map[catalog.ServiceName][]string{},
		Chains: map[catalog.ServiceName]*mesh.Chain{api.Service: {
			Protocol: catalog.HTTP, Direct: mesh.Resolver{Target: api, ConnectTimeout: 2 * time.Second, Balance: routing.LeastRequest},
			Routes: []mesh.Route{{To: nowhere}, {Rule: routing.When(routing.PathIs("/bad")), To: nowhere}, {
				Rule: routing.Always(), To: []mesh.Split{{Resolver: mesh.Resolver{Target: api, Balance: routing.Maglev}, Weight: 1}},
				Steps: []routing.Step{
					routing.Retry{Attempts: 2, On: []string{"5xx"}},
					routing.SetHeader{Name: "b"}, routing.AddHeader{Name: "a", Value: routing.Text("1")}, routing.HashOn{Header: "x-user"},
				},
			}},
		}},
	}
	f.consul.edit(func() {
		if diff := gocmp.Diff(want, f.traffic); diff != "" || f.consul.requests["discovery-chain/plain"] > 0 {
			t.Errorf("requests are %v, and the rules (-want +got):\n%s", f.consul.requests, diff)
		}
	})
}

func TestRulesOutlastLostRightsAndOutages(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{"config/service-resolver": `[{"Name":"api"}]`, "discovery-chain/api": resolved("", localAPI)}, func(*fakeConsul) {})
	f.set(map[string]string{"config/service-resolver": "[]", "discovery-chain/api": "403 Permission denied"})
	f.awaitProblems("traffic rules of api: the ACL token may not read them")
	f.set(map[string]string{"discovery-chain/api": "500 No cluster leader", "discovery-chain/" + unusedName: "500 No cluster leader"})
	f.awaitFailure("No cluster leader")
	f.consul.register("new", "server", 1, "")
	f.await("the catalog to go on, with the old rules", func() bool { return f.describe() == "new@server:1" && len(f.traffic.Chains) == 1 })
	f.set(map[string]string{"discovery-chain/api": resolved("", localAPI)})
	f.awaitProblems()
	f.await("the rules to go", func() bool { return len(f.traffic.Chains) == 0 })
}

func TestAChainThatConsulCannotCompileHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	const fault = "500 detected circular resolver redirect"
	f := followTraffic(t, map[string]string{
		"config/service-resolver": `[{"Name":"api"},{"Name":"bad"}]`, "discovery-chain/api": resolved("", localAPI), "discovery-chain/bad": fault,
	}, func(*fakeConsul) {})
	awaitTargets := func(want string) {
		t.Helper()
		f.await(want, func() bool {
			var got []string
			for name, chain := range f.traffic.Chains {
				got = append(got, name.Name+">"+chain.Routes[0].To[0].Target.Service.Name)
			}
			slices.Sort(got)
			return strings.Join(got, " ") == want
		})
	}
	f.awaitProblems("traffic rules of bad: Consul cannot compile them")
	awaitTargets("api>api bad>")

	f.set(map[string]string{"discovery-chain/bad": resolved("", localAPI)})
	f.awaitProblems()
	awaitTargets("api>api bad>api")

	// One list at a time: each has a query of its own, and they answer in any order.
	f.set(map[string]string{"config/service-router": `[{"Name":"bad"}]`, "discovery-chain/bad": fault})
	f.awaitProblems("circular")
	f.set(map[string]string{"config/service-resolver": `[{"Name":"new"}]`, "discovery-chain/new": resolved("", localAPI)})
	awaitTargets("bad>api new>api")
}

func TestOtherDatacentersStayWithinTheBudget(t *testing.T) {
	t.Parallel()
	const each = 2 * crossDCWatches
	canned := map[string]string{}
	instance := func(i, port int) (key, answer string) {
		return fmt.Sprintf("health/connect/s%d@dc2", i), fmt.Sprintf(`[{"Service":{"Kind":"connect-proxy","Port":%d,"Proxy":{"DestinationServiceName":"s%d"}}}]`, port, i)
	}
	upstreams := []wireUpstream{{Upstream: api.Upstream{DestinationName: "x", Datacenter: "gone"}}}
	canned["health/connect/x@gone"] = "500 No path to datacenter"
	for i := range each {
		key, answer := instance(i, 1)
		canned[key], canned[fmt.Sprintf("health/connect/s%d@silent", i)] = answer, "hang"
		upstreams = append(upstreams, wireUpstream{Upstream: api.Upstream{DestinationName: fmt.Sprint("s", i), Datacenter: "dc2"}}, wireUpstream{Upstream: api.Upstream{DestinationName: fmt.Sprint("s", i), Datacenter: "silent"}})
	}
	f := followTraffic(t, canned, func(consul *fakeConsul) {
		addProxy(consul, "1", "web", func(e *wireEntry) { e.Service.Proxy.Upstreams = upstreams })
	})
	f.awaitProblems("datacenter gone")
	awaitPort := func(port uint16) {
		t.Helper()
		f.await(fmt.Sprint("port ", port), func() bool {
			for i := range each {
				if proxies := f.services[fmt.Sprintf("s%d@dc2", i)].Proxies; len(proxies) != 1 || proxies[0].Address.Port != port {
					return false
				}
			}
			return true
		})
	}
	awaitPort(1)
	moved := map[string]string{}
	for i := range each {
		key, answer := instance(i, 2)
		moved[key] = answer
	}
	f.set(moved)
	awaitPort(2)

	f.set(map[string]string{"health/connect/s0@dc2": "[]", "catalog/nodes@dc2": "[]"})
	f.awaitProblems("datacenter dc2: no node is visible", "datacenter gone")
	awaitPort(2)

	f.consul.edit(func() { delete(f.consul.entries, "1") }, namesFeed)
	f.await("what is no longer wanted to go", func() bool { return len(f.services)+len(f.problems) == 0 })
	f.consul.edit(func() {
		if f.busiest > trafficConnections {
			t.Errorf("%d requests were open at once, want at most %d", f.busiest, trafficConnections)
		}
	})
}

func TestIngressEntries(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{
		"config/service-defaults":    `[{"Name":"api","Protocol":"http"},{"Name":"late","Protocol":"http"}]`,
		"config/terminating-gateway": `[{"Name":"out","Services":[{"Name":"billing","CertFile":"/c.pem"}]}]`,
		"config/ingress-gateway": `[{"Name":"edge","Defaults":{"MaxConnections":3},"Listeners":[
			{"Port":5432,"Protocol":"tcp","Services":[{"Name":"db"}]},
			{"Port":8080,"Protocol":"http","Services":[{"Name":"*"}]},
			{"Port":8443,"Protocol":"http","TLS":{"Enabled":true},"Services":[{"Name":"api","Hosts":["a.test:8443","*.b.test"]},{"Name":"bad","Hosts":["a b"]}]}]}]`,
	}, func(consul *fakeConsul) {
		addProxy(consul, "1", "api", func(*wireEntry) {})
		addProxy(consul, "2", "db", func(*wireEntry) {})
	})
	f.awaitProblems("ingress-gateway edge: service bad on port 8443", "service billing: a client certificate takes")
	f.consul.edit(func() { addProxy(f.consul, "3", "late", func(*wireEntry) {}) }, namesFeed)
	f.await("the wildcard to take in a new service", func() bool { return len(f.traffic.Ingresses["edge"].Routes) == 3 })
	place := func(name string, port uint16) (routing.Placement, []routing.Destination) {
		return routing.Placement{Name: name, Tags: "service " + name, Gateways: []string{"edge"}, Port: port},
			[]routing.Destination{{Service: serviceName(name), Upstream: routing.Upstream{Limits: catalog.Limits{Connections: 3}}}}
	}
	want := &mesh.Ingress{TCPRoutes: []routing.TCPRoute{{Rule: routing.Always()}}, Routes: []routing.Route{
		{Transport: routing.PlainOnly, Rule: routing.When(routing.HostMatches(`^api\.ingress\.`))},
		{Transport: routing.PlainOnly, Rule: routing.When(routing.HostMatches(`^late\.ingress\.`))},
		{Transport: routing.TLSOnly, Rule: routing.Rule{{routing.HostIs("a.test")}, {routing.HostUnder("b.test")}}},
	}}
	want.TCPRoutes[0].Placement, want.TCPRoutes[0].To = place("db", 5432)
	want.Routes[0].Placement, want.Routes[0].To = place("api", 8080)
	want.Routes[1].Placement, want.Routes[1].To = place("late", 8080)
	want.Routes[2].Placement, want.Routes[2].To = place("api", 8443)
	f.consul.edit(func() {
		if diff := gocmp.Diff(want, f.traffic.Ingresses["edge"], cmpopts.EquateComparable(netip.Addr{}), cmpopts.EquateEmpty()); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	})
}

func TestEntriesDoNoHarmWithConnectOff(t *testing.T) {
	t.Parallel()
	f := followTraffic(t, map[string]string{
		"config/service-resolver": `[{"Name":"api"}]`, "discovery-chain/api": "500 Connect must be enabled in order to use this endpoint",
	}, func(consul *fakeConsul) { consul.register("api", "server", 1, "") })
	f.awaitContent("api@server:1")
	f.set(map[string]string{"config/service-resolver": "[]", "config/service-defaults": `[{"Name":"api","RateLimits":{"InstanceLevel":{"RequestsPerSecond":1}}}]`})
	f.awaitProblems("RateLimits")
}
