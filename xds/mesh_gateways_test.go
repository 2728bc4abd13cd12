package xds

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

var meshGatewayProxy = catalog.ProxyIdentity{ID: "gw-1"}

func nameIn(datacenter, name string) catalog.ServiceName {
	return catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: name, Datacenter: datacenter}
}

func connectService(datacenter, name string, ports ...uint16) *merged.Service {
	s := backend(name, ports...)
	s.Name, s.Source = nameIn(datacenter, name), mesh.ConsulSource
	return identified(mesh.Consul, s)
}

func meshGateways(datacenter string, ports ...uint16) *merged.Service {
	s := backend("gw", ports...)
	s.Name, s.Source, s.Gateway = nameIn(datacenter, "gw"), mesh.ConsulSource, catalog.MeshGateway
	if datacenter == "" {
		gateway := &merged.Gateway{Kind: catalog.MeshGateway, Binds: lists.Map([]uint16{8443}, local)}
		s.Sidecars = []merged.Sidecar{{SidecarKey: merged.SidecarKey{Service: s.Name, ProxyID: meshGatewayProxy.ID}, Gateway: gateway}}
	}
	return s
}

func crossingWeb(mode catalog.MeshGatewayMode) *merged.Service {
	s := identified(mesh.Consul, web("a"))
	s.Sidecars[0].Upstreams[0].MeshGateway, s.Sidecars[0].Upstreams[0].Connect = mode, true
	return s
}

func meshWith(traffic *mesh.Traffic) mesh.State {
	return mesh.State{Source: mesh.ConsulSource, Traffic: traffic, Access: &mesh.Access{Trust: mesh.Trust{Domain: "td", Datacenter: "dc1", Roots: "roots"}, Known: true}}
}

// failingOver has service a fail over to dc2, and then to dc3.
func failingOver() *mesh.Traffic {
	a := mesh.Target{Service: named("a")}
	return &mesh.Traffic{
		Chains:    map[catalog.ServiceName]*mesh.Chain{a.Service: {Direct: mesh.Resolver{Target: a}}},
		Failovers: map[mesh.Target][]mesh.Target{a: {{Service: nameIn("dc2", "a")}, {Service: nameIn("dc3", "a")}}},
	}
}

func cacheOf(t tester, state mesh.State, services randomCatalog) *cache.Cache {
	server, err := NewServer(Options{})
	must(t, err)
	server.cache.Apply(withMesh(services.whole(), state))
	return server.cache
}

func catalogOf(services ...*merged.Service) randomCatalog {
	all := randomCatalog{}
	for _, s := range services {
		all[s.Name] = s
	}
	return all
}

// portsOf lists the ports of a cluster's endpoints.
func portsOf(t *testing.T, sets [resource.TypeCount]resource.Set, cluster string) (ports []uint32) {
	t.Helper()
	var assignment endpointv3.ClusterLoadAssignment
	must(t, proto.Unmarshal(sets[resource.Endpoints].Find(cluster).Body, &assignment))
	for _, locality := range assignment.GetEndpoints() {
		for _, endpoint := range locality.GetLbEndpoints() {
			ports = append(ports, endpoint.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue())
		}
	}
	return ports
}

// orderTried describes the parts of web's one aggregate, each by its SNI and its endpoints.
func orderTried(t *testing.T, c *cache.Cache) (parts []string) {
	t.Helper()
	sets, err := c.Snapshot(cache.Proxy(webProxy))
	must(t, err)
	decode := func(r *resource.Resource) *clusterv3.Cluster {
		cluster := &clusterv3.Cluster{}
		must(t, proto.Unmarshal(r.Body, cluster))
		return cluster
	}
	var aggregate aggregatev3.ClusterConfig
	whole := lists.Find(sets[resource.Cluster], func(r *resource.Resource) bool { return strings.Contains(r.Name, "~or-") })
	must(t, decode(whole).GetClusterType().GetTypedConfig().UnmarshalTo(&aggregate))
	for _, name := range aggregate.GetClusters() {
		var context tlsv3.UpstreamTlsContext
		must(t, decode(sets[resource.Cluster].Find(name)).GetTransportSocket().GetTypedConfig().UnmarshalTo(&context))
		parts = append(parts, fmt.Sprint(strings.TrimSuffix(context.GetSni(), ".internal.td"), portsOf(t, sets, name)))
	}
	return parts
}

func TestFailoverThroughMeshGateways(t *testing.T) {
	unseen := connectService("", "a", 1)
	unseen.Endpoints[0].Unseen = "its agent is down"
	for name, c := range map[string]struct {
		mode    catalog.MeshGatewayMode
		changed []*merged.Service
		want    string
	}{
		"local":                   {catalog.LocalGateway, nil, "[1] [10] [10] []"},
		"remote":                  {catalog.RemoteGateway, nil, "[1] [20] [30] []"},
		"no instance in dc2":      {catalog.LocalGateway, []*merged.Service{connectService("dc2", "a")}, "[1] [] [10] []"},
		"no healthy gateway":      {catalog.LocalGateway, []*merged.Service{meshGateways("dc2")}, "[1] [] [10] []"},
		"a last resort goes last": {catalog.RemoteGateway, []*merged.Service{unseen}, "[] [20] [30] [1]"},
	} {
		services := catalogOf(append([]*merged.Service{
			crossingWeb(c.mode), connectService("", "a", 1), connectService("dc2", "a", 2), connectService("dc3", "a", 3),
			meshGateways("", 10), meshGateways("dc2", 20), meshGateways("dc3", 30),
		}, c.changed...)...)
		want := strings.Fields(c.want)
		for i, datacenter := range []string{"dc1", "dc2", "dc3", "dc1"} {
			want[i] = "a.default." + datacenter + want[i]
		}
		if got := orderTried(t, cacheOf(t, meshWith(failingOver()), services)); !slices.Equal(got, want) {
			t.Errorf("%s: the caller tries %q, want %q", name, got, want)
		}
	}
}

func TestWhatAMeshGatewayLeadsTo(t *testing.T) {
	traffic, outside, ofNomad := failingOver(), backend("plain", 4), connectService("", "native", 5)
	traffic.Subsets = map[catalog.ServiceName][]string{named("a"): {"v1"}}
	outside.Source, ofNomad.Source = mesh.ConsulSource, "nomad"
	c := cacheOf(t, meshWith(traffic), catalogOf(
		connectService("", "a", 1), connectService("dc2", "a", 2), connectService("", "v1.a", 3), connectService("", "Upper", 6), outside, ofNomad,
		meshGateways("", 10), meshGateways("dc2", 20, 21),
	))
	sets, err := c.Snapshot(cache.Proxy(meshGatewayProxy))
	must(t, err)
	got := map[string][]uint32{}
	for _, cluster := range sets[resource.Cluster] {
		got[cluster.Name] = portsOf(t, sets, cluster.Name)
	}
	// It has no failover of its own, and the service v1.a does not take the place of the subset.
	want := map[string][]uint32{
		"a.default.dc1.internal.td": {1}, "v1.a.default.dc1.internal.td": nil, "upper.default.dc1.internal.td": {6}, "dc2.internal.td": {20, 21},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("the clusters (-want +got):\n%s", diff)
	}
	view := c.WatchView(cache.Proxy(meshGatewayProxy), func(time.Time) {}).Value()
	if len(view.Identities)+len(view.Sets[resource.Secret]) > 0 || view.Owner.Service.Name != named("gw") {
		t.Errorf("it has the identities %v and the secrets %v, and belongs to %+v", view.Identities, view.Sets[resource.Secret], view.Owner)
	}
}

func TestAnAddressOfAnotherDatacenterIsAProblemOnlyWhereItIsDialled(t *testing.T) {
	refused := catalog.Problem{Subject: "service a@dc2", Cause: "address refused"}
	remote := connectService("dc2", "a", 2)
	remote.Endpoints[0].Dial, remote.Endpoints[0].AddressProblems = nil, []catalog.Problem{refused}
	for _, c := range []struct {
		mode                catalog.MeshGatewayMode
		gateways, isProblem bool
	}{{catalog.RemoteGateway, true, false}, {catalog.LocalGateway, true, false}, {catalog.NoGateway, true, true}, {catalog.RemoteGateway, false, true}} {
		services := catalogOf(crossingWeb(c.mode), connectService("", "a", 1), remote, meshGateways("", 3))
		if far := meshGateways("dc2", 4); c.gateways {
			services[far.Name] = far
		}
		if problems := cacheOf(t, meshWith(failingOver()), services).Problems(); slices.Contains(problems, refused) != c.isProblem {
			t.Errorf("with %+v, the problems are %+v", c, problems)
		}
	}
}

func drawCrossingService(t *rapid.T) (catalog.ServiceName, *merged.Service) {
	datacenter := rapid.SampledFrom([]string{"", "dc2", "dc3"}).Draw(t, "datacenter")
	var service *merged.Service
	switch rapid.SampledFrom([]string{"caller", "gateways", "service"}).Draw(t, "what") {
	case "caller":
		return named("web"), crossingWeb(gatewayModes.Draw(t, "mode"))
	case "gateways":
		service = meshGateways(datacenter, ports.Draw(t, "ports")...)
	default:
		service = connectService(datacenter, "a", ports.Draw(t, "ports")...)
	}
	if rapid.IntRange(0, 3).Draw(t, "presence") == 3 {
		return service.Name, nil
	}
	return service.Name, service
}

var gatewayModes = rapid.SampledFrom([]catalog.MeshGatewayMode{"", catalog.NoGateway, catalog.LocalGateway, catalog.RemoteGateway})

func drawCrossingMesh(t *rapid.T) mesh.State {
	traffic := failingOver()
	a := mesh.Target{Service: named("a")}
	traffic.Failovers[a] = traffic.Failovers[a][:rapid.IntRange(0, 2).Draw(t, "failovers")]
	traffic.GatewayModes = rapid.MapOf(rapid.SampledFrom([]string{"a", mesh.Anyone}), gatewayModes).Draw(t, "modes")
	traffic.Subsets = map[catalog.ServiceName][]string{a.Service: []string{"v1", "v2"}[:rapid.IntRange(0, 2).Draw(t, "subsets")]}
	return meshWith(traffic)
}

func TestChangesAroundMeshGatewaysEndInABuildFromNothing(t *testing.T) {
	// open returns a function that reads all that a proxy is sent, and keeps it up to date meanwhile.
	open := func(c *cache.Cache, proxy catalog.ProxyIdentity) func() map[string]string {
		watch := c.WatchView(cache.Proxy(proxy), func(time.Time) {})
		return func() map[string]string {
			all := bytesOf(watch.Value())
			for _, cluster := range watch.Value().Sets[resource.Cluster] {
				if endpoints := c.WatchEndpoints(watch.Value(), cluster.Name, func(time.Time) {}); endpoints != nil {
					all["endpoints "+cluster.Name] = string(endpoints.Value().Body)
				}
			}
			return all
		}
	}
	seeded.Check(t, func(t *rapid.T) {
		state, services := drawCrossingMesh(t), catalogOf(crossingWeb(""), meshGateways("", 10), connectService("dc2", "a", 2))
		changed := cacheOf(t, state, maps.Clone(services))
		readers := map[catalog.ProxyIdentity]func() map[string]string{webProxy: open(changed, webProxy), meshGatewayProxy: open(changed, meshGatewayProxy)}
		for range rapid.IntRange(1, 10).Draw(t, "changes") {
			for _, read := range readers {
				read()
			}
			if rapid.IntRange(0, 3).Draw(t, "input") == 3 {
				state = drawCrossingMesh(t)
				changed.Apply(withMesh(merged.Change{}, state))
				continue
			}
			name, service := drawCrossingService(t)
			services[name] = service
			changed.Apply(merged.NewChange(merged.Contents{Services: randomCatalog{name: service}}))
		}
		fresh := cacheOf(t, state, services)
		for proxy, read := range readers {
			if diff := cmp.Diff(open(fresh, proxy)(), read()); diff != "" {
				t.Fatalf("%v (-fresh +changed):\n%s", proxy, diff)
			}
		}
		if diff := cmp.Diff(fresh.Problems(), changed.Problems()); diff != "" {
			t.Fatalf("problems (-fresh +changed):\n%s", diff)
		}
	})
}
