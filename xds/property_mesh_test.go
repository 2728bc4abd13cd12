package xds

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/options"
	"github.com/muster/muster/internal/testutil/seeded"
	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// randomSite is every input of a cache: the services, the mesh, the fleets and the leaves.
type randomSite struct {
	services randomCatalog
	mesh     mesh.State
	fleets   fleet.Set
	leaves   map[mesh.Identity]*mesh.Leaf
}

var (
	authorities = rapid.SampledFrom([]mesh.Authority{mesh.BuiltIn, mesh.Consul})
	callerNames = rapid.SampledFrom([]string{"a", "b", "edge", "web", mesh.Anyone})
	generations = rapid.SampledFrom([]string{"1", "2"})
	siteProxies = []catalog.ProxyIdentity{edge, {Gateway: "inner"}, webProxy, outProxy}
)

// change edits one kind of input, or the services and the fleets at once, in the site and in the cache.
func (s *randomSite) change(t *rapid.T, c *cache.Cache) {
	switch rapid.SampledFrom([]string{"services", "mesh", "fleets", "both", "leaves"}).Draw(t, "input") {
	case "services":
		c.Apply(merged.NewChange(merged.Contents{Services: s.changeServices(t)}))
	case "mesh":
		s.mesh = drawMesh(t)
		c.Apply(withMesh(merged.Change{}, s.mesh))
	case "fleets":
		s.fleets = drawFleets(t)
		c.Apply(withFleets(merged.Change{}, s.fleets))
	case "both":
		s.fleets = drawFleets(t)
		c.Apply(withFleets(merged.NewChange(merged.Contents{Services: s.changeServices(t)}), s.fleets))
	case "leaves":
		// Only those that a proxy holds can show.
		for _, proxy := range siteProxies {
			watch := c.WatchView(cache.Proxy(proxy), func(time.Time) {})
			for _, identity := range watch.Value().Identities {
				s.leaves[identity] = &mesh.Leaf{Chain: "leaf " + generations.Draw(t, "leaf"), Key: "key"}
				c.SetLeaf(identity, s.leaves[identity])
			}
			watch.Close()
		}
	}
}

func (s *randomSite) changeServices(t *rapid.T) randomCatalog {
	changed := randomCatalog{}
	if s.services[named("web")] == nil || rapid.Bool().Draw(t, "new sidecar") {
		service := identified(authorities.Draw(t, "authority"), withInbound(web(rapid.SliceOfN(backendNames, 0, 3).Draw(t, "upstreams")...)))
		inbound := service.Sidecars[0].Inbound
		inbound.Protocol = protocols.Draw(t, "protocol")
		inbound.Callers = merged.Callers{ByIntentions: rapid.Bool().Draw(t, "intentions"), Listed: rapid.Bool().Draw(t, "listed")}
		for _, caller := range rapid.SliceOfNDistinct(callerNames, 0, 2, rapid.ID).Draw(t, "allowed") {
			inbound.Callers.List = append(inbound.Callers.List, named(caller))
		}
		if rapid.Bool().Draw(t, "observed") {
			service.Sidecars[0].Observability = &merged.Observability{Logged: rapid.Bool().Draw(t, "logged"), ConsulStats: rapid.Bool().Draw(t, "Consul's names")}
		}
		drawTransparent(t, &service.Sidecars[0])
		changed[service.Name] = service
	}
	if rapid.Bool().Draw(t, "new terminating gateway") {
		changed[named("out")] = drawTerminatingGateway(t)
	}
	for _, name := range rapid.SliceOfN(backendNames, 0, 3).Draw(t, "services") {
		service := drawBackend(t, name)
		if service != nil && service.Meshed {
			identified(authorities.Draw(t, "authority"), service)
		}
		drawAddresses(t, service)
		changed[named(name)] = service
	}
	maps.Copy(s.services, changed)
	return changed
}

func drawMesh(t *rapid.T) mesh.State {
	state := mesh.State{Plaintext: rapid.IntRange(0, 5).Draw(t, "plaintext") == 5, Traffic: drawTraffic(t), Source: "consul"}
	for _, name := range slices.SortedFunc(maps.Keys(state.Traffic.Chains), merged.CompareNames) {
		state.Traffic.Chains[name].VirtualIPs = rapid.SliceOfN(virtualIPs, 0, 1).Draw(t, "virtual IPs")
	}
	state.Sidecars = drawSidecarSettings(t)
	state.BuiltIn = mesh.Trust{Domain: "muster", Roots: "built-in roots " + generations.Draw(t, "roots")}
	state.Access = &mesh.Access{
		Trust: mesh.Trust{Domain: "consul" + generations.Draw(t, "domain"), Roots: "Consul's roots " + generations.Draw(t, "roots")},
		Known: rapid.IntRange(0, 5).Draw(t, "unread") < 5, Default: rapid.SampledFrom([]mesh.Policy{mesh.Allow, mesh.Deny}).Draw(t, "policy"),
		Intentions: map[string][]mesh.Intention{},
	}
	if host := rapid.SampledFrom([]string{"", "a.test", "b.test"}).Draw(t, "key server"); host != "" {
		server := mesh.KeyServer{URL: "http://" + host, Address: catalog.Address{Host: host, Port: 80}}
		state.Traffic.JWTProviders = map[string]*mesh.JWTProvider{"staff": {Issuer: "staff", Server: server}}
	}
	for _, destination := range []string{"web", "a", mesh.Anyone} {
		for _, source := range slices.Sorted(slices.Values(rapid.SliceOfNDistinct(callerNames, 0, 2, rapid.ID).Draw(t, "sources"))) {
			intention := mesh.Intention{Source: source, Allows: rapid.Bool().Draw(t, "allows")}
			if rapid.Bool().Draw(t, "permissions") {
				intention.Permissions = []mesh.Permission{{Rule: routing.When(routing.PathStartsWith("/x")), Allows: intention.Allows}}
			}
			if rapid.Bool().Draw(t, "token") {
				intention.Tokens = []mesh.TokenRule{{Provider: "staff"}}
			}
			state.Access.Intentions[destination] = append(state.Access.Intentions[destination], intention)
		}
	}
	return state
}

func drawSidecarSettings(t *rapid.T) *mesh.Sidecars {
	if rapid.Bool().Draw(t, "default sidecars") {
		return nil
	}
	egress := &mesh.Egress{
		Name: backendNames.Draw(t, "egress"), Address: catalog.Address{Host: "out.test", Port: 443}, Authority: "out.test", ServerName: "out.test",
		Protocol: protocols.Draw(t, "protocol"), Allow: []catalog.ServiceName{named(callerNames.Draw(t, "allowed"))},
		CA: fleet.File{Path: "ca.pem", Content: rapid.SampledFrom([]string{"", "roots 1", "roots 2"}).Draw(t, "authorities")},
	}
	format := rapid.SampledFrom([]fleet.LogFormat{"", fleet.TextLog}).Draw(t, "log")
	return &mesh.Sidecars{AccessLog: fleet.AccessLog{Format: format}, Egress: map[string]*mesh.Egress{egress.Name: egress}}
}

func drawFleets(t *rapid.T) fleet.Set {
	var gateways []Gateway
	for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"edge", "inner"}), 1, 2, rapid.ID).Draw(t, "fleets") {
		f := fleetsOf(t, Gateway{Name: name, Default: rapid.Bool().Draw(t, "default"), Listeners: edgeFleet.Listeners}).Fleets[0]
		var secrets fleet.Secrets
		f.MeshName = rapid.SampledFrom([]string{"", "a"}).Draw(t, "mesh name")
		if rapid.Bool().Draw(t, "HTTPS") {
			f.Listeners = append(f.Listeners, fleet.Listener{Name: "https", Address: local(8443), Protocol: fleet.HTTPS, Routes: fleet.AllRoutes})
			for _, host := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"x.test", "*.test"}), 1, 2, rapid.ID).Draw(t, "certificates") {
				chain := fleet.File{Path: host, Content: "certificate " + generations.Draw(t, "renewal")}
				secrets.Certificates = append(secrets.Certificates, fleet.Certificate{Name: host, Hosts: []string{host}, Chain: chain, Key: fleet.File{Path: host, Content: "key"}})
			}
		}
		if rapid.Bool().Draw(t, "own route") {
			f.Routes = []routing.Route{{Rule: routing.When(routing.HostIs("x.test")), To: []routing.Destination{{Service: named(backendNames.Draw(t, "to"))}}}}
		}
		gateways = append(gateways, options.GatewayOf(f, secrets))
	}
	return fleetsOf(t, gateways...)
}

// build returns a cache that has been given the site and nothing before it.
func (s *randomSite) build(t *rapid.T) *cache.Cache {
	server, err := NewServer(Options{})
	must(t, err)
	for identity, leaf := range s.leaves {
		server.cache.SetLeaf(identity, leaf)
	}
	server.cache.Apply(withFleets(withMesh(s.services.whole(), s.mesh), s.fleets))
	return server.cache
}

// bytesOf has a view's resources by type and name, or else its error.
func bytesOf(view *cache.View) map[string]string {
	if view.Err != nil {
		return map[string]string{"error": view.Err.Error()}
	}
	all := map[string]string{}
	for kind, set := range view.Sets {
		for _, r := range set {
			all[fmt.Sprint(resource.Type(kind), " ", r.Name)] = string(r.Body)
		}
	}
	return all
}

// Unlike the model of Envoy, a view has the secrets and the access rules.
func TestChangesOfEveryInputEndInTheViewsOfABuildFromNothing(t *testing.T) {
	compared := map[resource.Type]int{}
	seeded.Check(t, func(t *rapid.T) {
		site := &randomSite{services: randomCatalog{}, mesh: drawMesh(t), fleets: drawFleets(t), leaves: map[mesh.Identity]*mesh.Leaf{}}
		site.changeServices(t)
		changed := site.build(t)
		var watches []*cache.Watch[cache.View]
		for _, proxy := range siteProxies {
			watches = append(watches, changed.WatchView(cache.Proxy(proxy), func(time.Time) {}))
		}
		for range rapid.IntRange(1, 8).Draw(t, "changes") {
			site.change(t, changed)
		}

		fresh := site.build(t)
		for i, proxy := range siteProxies {
			want := fresh.WatchView(cache.Proxy(proxy), func(time.Time) {}).Value()
			if diff := cmp.Diff(bytesOf(want), bytesOf(watches[i].Value())); diff != "" {
				t.Fatalf("%v (-fresh +changed):\n%s", proxy, diff)
			}
			for kind, set := range want.Sets {
				compared[resource.Type(kind)] += len(set)
			}
		}
		if diff := cmp.Diff(fresh.Problems(), changed.Problems()); diff != "" {
			t.Fatalf("problems (-fresh +changed):\n%s", diff)
		}
	})
	if compared[sds] == 0 || compared[ecds] == 0 {
		t.Errorf("only these resources were compared: %v", compared)
	}
}

func withMesh(change merged.Change, value mesh.State) merged.Change {
	contents := merged.ContentsOf(change)
	contents.Mesh = &value
	return merged.NewChange(contents)
}

func withFleets(change merged.Change, value fleet.Set) merged.Change {
	contents := merged.ContentsOf(change)
	contents.Fleets = &value
	return merged.NewChange(contents)
}

func withStaleSources(change merged.Change, value merged.StaleSources) merged.Change {
	contents := merged.ContentsOf(change)
	contents.StaleSources = &value
	return merged.NewChange(contents)
}

func withHistory(change merged.Change, value *merged.History) merged.Change {
	contents := merged.ContentsOf(change)
	contents.History = value
	return merged.NewChange(contents)
}
