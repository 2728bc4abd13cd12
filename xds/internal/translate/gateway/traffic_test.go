package gateway

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/endpoints"
	"github.com/muster/muster/xds/internal/translate/routetable"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

var noTraffic = trafficOf(&mesh.Traffic{})

func trafficOf(all *mesh.Traffic) translate.Traffic {
	return translate.Traffic{
		Chain:       func(name catalog.ServiceName) *mesh.Chain { return all.Chains[name] },
		Failovers:   func(target mesh.Target) []mesh.Target { return all.Failovers[target] },
		GatewayMode: func(name string) catalog.MeshGatewayMode { return all.GatewayModes[name] },
		Ingress:     func(name string) *mesh.Ingress { return all.Ingresses[name] },
	}
}

func targetOf(name, subset, datacenter string) mesh.Target {
	return mesh.Target{Service: catalog.ServiceName{Namespace: "default", Name: name, Datacenter: datacenter}, Subset: subset}
}

// routedAPI sends /v2 to a subset and /plain to a service outside the mesh, and fails over to dc2.
func routedAPI(ingress *mesh.Ingress) translate.Catalog {
	api := targetOf("api", "", "")
	route := func(path string, to mesh.Target) mesh.Route {
		return mesh.Route{Rule: routing.When(routing.PathStartsWith(path)), To: []mesh.Split{{Resolver: mesh.Resolver{Target: to}, Weight: 1}}}
	}
	return translate.Catalog{
		Fleets: func() []*fleet.Fleet { return nil },
		Authorities: func() translate.Authorities {
			return translate.Authorities{Consul: mesh.Trust{Domain: "x", Datacenter: "dc1"}}
		},
		Seniority: func(catalog.ServiceName) merged.Seniority { return merged.Seniority{} },
		Shape: func(name catalog.ServiceName) translate.Shape {
			return translate.Shape{Exists: true, Meshed: name.Name != "plain", Identities: []mesh.Identity{{Authority: mesh.Consul, Service: name}}}
		},
		Traffic: trafficOf(&mesh.Traffic{
			Chains: map[catalog.ServiceName]*mesh.Chain{api.Service: {Protocol: catalog.HTTP, Direct: mesh.Resolver{Target: api}, Routes: []mesh.Route{
				route("/v2", targetOf("api", "v2", "")), route("/plain", targetOf("plain", "", "")), route("/peer", mesh.Target{}), route("/", api),
			}}},
			Failovers: map[mesh.Target][]mesh.Target{api: {targetOf("api", "", "dc2")}},
			Ingresses: map[string]*mesh.Ingress{"edge": ingress},
		}),
	}
}

func expectClusters(t *testing.T, plan translate.Plan, want ...string) {
	t.Helper()
	var got []string
	for _, cluster := range plan.Clusters {
		if _, err := cluster.Encode(); err != nil {
			t.Error(err)
		}
		got = append(got, cluster.Name+" "+strings.NewReplacer("spiffe://x/ns/default/dc/", "", translate.NoPeer, "nobody").Replace(cluster.Mesh.Peers))
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("clusters and their peers are\n%q, want\n%q", got, want)
	}
}

func TestSidecarVerifiesEveryTargetOfAChain(t *testing.T) {
	api := targetOf("api", "", "").Service
	plan, _ := sidecar.OutboundOf(&merged.Sidecar{}, &[]merged.Upstream{
		{Service: api, Bind: netip.MustParseAddrPort("127.0.0.1:1"), Connect: true},
		{Service: api, Bind: netip.MustParseAddrPort("127.0.0.1:2"), Connect: true, Protocol: catalog.TCP},
	}).Plan(routedAPI(nil))
	expectClusters(t, plan, "api~mesh dc1/svc/api dc2/svc/api", "api~mesh~1 dc1/svc/api dc2/svc/api", "api~subset-v2~mesh dc1/svc/api", "plain~mesh dc1/svc/plain", "~nowhere~mesh nobody")
	if len(plan.Specs[resource.RouteTable]) != 1 || plan.Specs[resource.Listener][1].(sidecar.Listener).TCPCluster != "api~mesh~1" {
		t.Errorf("only the HTTP upstream should be routed: %+v", plan)
	}
}

func TestIngressEntryOpensAllowedPortsIntoTheMesh(t *testing.T) {
	to := func(name string) []routing.Destination {
		return []routing.Destination{{Service: targetOf(name, "", "").Service}}
	}
	on := func(port uint16) routing.Placement { return routing.Placement{Gateways: []string{"edge"}, Port: port} }
	f := &fleet.Fleet{Name: "edge", Ports: []fleet.PortRange{{First: 9000, Last: 9001}}, Listeners: []fleet.Listener{
		{Name: "web", Address: netip.MustParseAddrPort("127.0.0.1:80"), Protocol: fleet.HTTP, Routes: fleet.AllRoutes},
	}}
	plan, problems := PlanFleet(f, nil, routedAPI(&mesh.Ingress{
		Routes:    []routing.Route{{Placement: on(9000), Rule: routing.Always(), To: to("api")}},
		TCPRoutes: []routing.TCPRoute{{Placement: on(9001), Rule: routing.Always(), To: to("plain")}, {Placement: on(22), Rule: routing.Always(), To: to("ssh")}},
	}), nil, &Cache{})
	expectClusters(t, plan.Plan, "api~mesh dc1/svc/api dc2/svc/api", "api~subset-v2~mesh dc1/svc/api", "plain~mesh dc1/svc/plain", "plain~mesh~tcp dc1/svc/plain", "~nowhere~mesh nobody")
	if len(problems) != 1 || problems[0].Subject != "ingress-gateway edge" || !strings.Contains(problems[0].Cause, "port 22") || len(plan.Listeners) != 3 {
		t.Errorf("there are %d listeners, and the problems are %v", len(plan.Listeners), problems)
	}
}

func TestFailoverFollowsTheTargetsOwnTiers(t *testing.T) {
	at := func(port, tier uint16, subsets ...string) merged.Endpoint {
		return merged.Endpoint{Dial: []netip.AddrPort{netip.AddrPortFrom(netip.IPv6Loopback(), port)}, Part: merged.Part{Tier: tier}, Subsets: subsets}
	}
	services := map[string]*merged.Service{
		"api":     {Meshed: true, Endpoints: []merged.Endpoint{at(1, 0, "v1"), at(2, 3, "v1"), at(3, 0), at(4, 0, "v2")}},
		"api@dc2": {Meshed: true, Endpoints: []merged.Endpoint{at(1, 0), at(5, 0)}},
		"plain":   {Endpoints: []merged.Endpoint{at(6, 0)}},
	}
	standIns := func(mesh.Target) []mesh.Target {
		return []mesh.Target{targetOf("plain", "", ""), targetOf("gone", "", ""), targetOf("api", "", "dc2"), targetOf("api", "v2", "")}
	}
	var got []string
	for _, m := range endpoints.FailoverMembers(translate.Target{Service: targetOf("api", "", "").Service, Subset: "v1", Mesh: true}, standIns, func(name catalog.ServiceName) *merged.Service { return services[name.String()] }) {
		got = append(got, fmt.Sprint(m.Address.Port(), ":", m.Part.Tier))
	}
	if want := []string{"1:0", "2:3", "4:5", "5:4"}; !slices.Equal(got, want) {
		t.Errorf("ports and tiers are %v, want %v", got, want)
	}
}

func TestBalancerAndRetriesReachTheRoute(t *testing.T) {
	services, api := routedAPI(nil), targetOf("api", "", "")
	route := &services.Chain(api.Service).Routes[0]
	route.To[0].Balance, route.Steps = routing.Maglev, []routing.Step{
		routing.HashOn{Header: "x-user", Final: true}, routing.HashOn{Cookie: "c", Issue: true}, routing.HashOn{Query: "q"}, routing.HashOn{ClientIP: true},
		routing.Retry{Attempts: 2, On: []string{"5xx"}},
	}
	rule := sidecar.UpstreamRules(&merged.Sidecar{}, merged.Upstream{Service: api.Service}, services)[0]
	var table routev3.RouteConfiguration
	expectEncoded(t, routetable.Table{Name: "table", Rules: []routetable.Rule{rule}}, &table)
	action := table.GetVirtualHosts()[0].GetRoutes()[0].GetRoute()
	hashes := action.GetHashPolicy()
	if len(hashes) != 4 || !hashes[0].GetTerminal() || hashes[1].GetCookie().GetTtl() == nil || hashes[2].GetQueryParameter().GetName() != "q" ||
		!strings.HasSuffix(action.GetRetryPolicy().GetRetryOn(), ",5xx") || rule.To[0].Cluster.Balance != routing.Maglev {
		t.Errorf("the route is %v, to %+v", action, rule.To)
	}
}
