package xds

import (
	"maps"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/testutil/seeded"
)

// randomCatalog has so few names, hosts and ports that changes keep running into each other.
type randomCatalog map[catalog.ServiceName]*merged.Service

var (
	backendNames = rapid.SampledFrom([]string{"a", "b", "c"})
	protocols    = rapid.SampledFrom([]catalog.Protocol{catalog.HTTP, catalog.TCP, catalog.GRPC})
	zones        = rapid.SampledFrom([]string{"east", "west"})
	subsets      = rapid.SampledFrom([]string{"", "v1"})
	ports        = rapid.SliceOfNDistinct(rapid.Uint16Range(1, 3), 0, 2, rapid.ID)
)

// change edits a few services, and returns the edit.
func (c randomCatalog) change(t *rapid.T) merged.Change {
	changed := randomCatalog{}
	if c[named("web")] == nil || rapid.Bool().Draw(t, "new upstreams") {
		changed[named("web")] = web(rapid.SliceOfN(backendNames, 0, 3).Draw(t, "upstreams")...)
		changed[named("web")].Sidecars[0].Zone = zones.Draw(t, "own zone")
	}
	if c[named("front")] == nil || rapid.Bool().Draw(t, "new addresses") {
		changed[named("front")] = drawRegisteredGateway(t)
	}
	for _, name := range rapid.SliceOfN(backendNames, 0, 3).Draw(t, "services") {
		changed[named(name)] = drawBackend(t, name)
	}
	maps.Copy(c, changed)
	return withMesh(merged.NewChange(merged.Contents{Services: changed}), mesh.State{Plaintext: true, Traffic: drawTraffic(t)})
}

func (c randomCatalog) whole() merged.Change {
	present := maps.Clone(c)
	maps.DeleteFunc(present, func(_ catalog.ServiceName, s *merged.Service) bool { return s == nil })
	return unencrypted(merged.NewChange(merged.Contents{Services: present}))
}

// unencrypted is for the model of Envoy, which asks for no secrets.
func unencrypted(change merged.Change) merged.Change {
	return withMesh(change, mesh.State{Plaintext: true})
}

func drawBackend(t *rapid.T, name string) *merged.Service {
	if rapid.IntRange(0, 3).Draw(t, "presence") == 3 {
		return nil
	}
	s := speaking(protocols.Draw(t, "protocol"), backend(name, ports.Draw(t, "ports")...))
	s.Meshed, s.Seniority.Sequence = rapid.Bool().Draw(t, "meshed"), rapid.Uint64Range(0, 2).Draw(t, "age")
	if seconds := time.Duration(rapid.IntRange(0, 2).Draw(t, "timeouts")) * time.Second; seconds > 0 {
		s.Calls = routing.CallPolicy{Steps: []routing.Step{routing.Timeout{Request: seconds}}, ConnectTimeout: seconds}
	}
	prefer := rapid.SampledFrom([]routing.Preference{"", routing.PreferZone, routing.PreferNode}).Draw(t, "preference")
	for i := range s.Endpoints {
		e := &s.Endpoints[i]
		e.Prefer, e.Zone, e.Node = prefer, zones.Draw(t, "zone"), rapid.SampledFrom([]string{"node1", "node2"}).Draw(t, "node")
		e.Canary = rapid.Bool().Draw(t, "canary")
		if e.Canary {
			e.Shares, e.CanaryPercent = true, merged.Percent{IsSet: true, Hundredths: rapid.SampledFrom([]uint16{0, 500}).Draw(t, "share")}
		}
		s.Endpoints[i].Subsets = []string{subsets.Draw(t, "subset")}
	}
	if host := rapid.SampledFrom([]string{"x.test", "*.test", ""}).Draw(t, "host"); host != "" {
		routed(host, s)
	}
	if rapid.Bool().Draw(t, "TCP port") {
		s.TCPRoutes = []routing.TCPRoute{{Placement: routing.Placement{Port: 5432}, Rule: routing.Always()}}
	}
	if pool := rapid.SampledFrom([]string{"", "p", "q"}).Draw(t, "backend"); pool != "" {
		shared := routing.Backend{Name: routing.Name{Dialect: "d", Name: pool}}
		s.Backends = []merged.Backend{{Fleet: edgeFleet.Name, Backend: shared, Endpoints: s.Endpoints}}
		s.Routes = append(s.Routes, routing.Route{Rule: routing.When(routing.PathUnder("/" + pool)), To: []routing.Destination{{Backend: shared.Name}}})
	}
	return s
}

func drawTraffic(t *rapid.T) *mesh.Traffic {
	traffic := &mesh.Traffic{Chains: map[catalog.ServiceName]*mesh.Chain{}, Failovers: map[mesh.Target][]mesh.Target{}}
	targets := rapid.Custom(func(t *rapid.T) mesh.Target {
		return mesh.Target{Service: named(backendNames.Draw(t, "target")), Subset: subsets.Draw(t, "subset")}
	})
	for _, name := range rapid.SliceOfN(backendNames, 0, 2).Draw(t, "chains") {
		chain := &mesh.Chain{Direct: mesh.Resolver{Target: targets.Draw(t, "direct")}}
		for _, path := range []string{"/x", "/"} {
			route := mesh.Route{Rule: routing.When(routing.PathStartsWith(path))}
			for _, target := range rapid.SliceOfNDistinct(targets, 1, 2, rapid.ID).Draw(t, "splits") {
				route.To = append(route.To, mesh.Split{Resolver: mesh.Resolver{Target: target}, Weight: 1})
			}
			chain.Routes = append(chain.Routes, route)
		}
		traffic.Chains[named(name)], traffic.Failovers[chain.Direct.Target] = chain, rapid.SliceOfN(targets, 0, 2).Draw(t, "failovers")
	}
	if rapid.Bool().Draw(t, "ingress") {
		traffic.Ingresses = map[string]*mesh.Ingress{edgeFleet.Name: {Routes: []routing.Route{{
			Placement: routing.Placement{Gateways: []string{edgeFleet.Name}, Port: 8080}, Rule: routing.When(routing.HostIs("in.test")),
			To: []routing.Destination{{Service: named(backendNames.Draw(t, "ingress"))}},
		}}}}
	}
	traffic.Gateways = drawGatewayEntries(t)
	return traffic
}

func TestChangesEndInTheSameBytesAsABuildFromNothing(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			f, services := start(t, rapid.Bool().Draw(t, "delta")), randomCatalog{}
			f.Apply(services.change(t))
			proxies := []*envoyModel{f.synced(edge), f.synced(webProxy), f.synced(frontProxy)}
			var last merged.Change
			for range rapid.IntRange(1, 8).Draw(t, "changes") {
				last = services.change(t)
				f.Apply(last)
				for _, e := range proxies {
					e.settle()
				}
			}

			fresh, err := NewServer(Options{Gateways: []Gateway{edgeFleet}})
			must(t, err)
			fresh.Apply(withMesh(services.whole(), *merged.ContentsOf(last).Mesh))
			for _, e := range proxies {
				e.expectRendered(fresh)
			}
			if diff := cmp.Diff(fresh.Problems(), f.Problems()); diff != "" {
				t.Fatalf("problems (-fresh +changed):\n%s", diff)
			}
		})
	})
}

// No time passes for a running proxy, so it gets there by its own replies and never by a step's timeout.
// The model checks its destinations after every response.
func TestTrafficNeverLeadsToAMissingCluster(t *testing.T) {
	for name, delta := range map[string]bool{"sotw": false, "delta": true} {
		t.Run(name, rapid.MakeCheck(func(t *rapid.T) {
			rapid.SyncTest(t, func(t *rapid.T) { followWithDelays(t, start(t, delta)) })
		}))
	}
}

func followWithDelays(t *rapid.T, f *fixture) {
	services := randomCatalog{}
	f.Apply(services.change(t))
	e := f.startEnvoy(rapid.SampledFrom([]catalog.ProxyIdentity{edge, webProxy}).Draw(t, "proxy"))
	e.delayed = true
	events := rapid.SampledFrom([]string{"receive", "send", "change", "receive", "send", "settle", "reconnect", "stale"})
	for range 40 {
		switch events.Draw(t, "event") {
		case "receive":
			e.step()
		case "send":
			e.sendOne()
		case "settle":
			e.settle()
		case "change":
			f.put() // Lets the stream come to rest, so that a seed always gives the same run.
			f.Apply(services.change(t))
		case "stale":
			f.setStale(rapid.SampledFrom([]merged.StaleSources{nil, {"consul": merged.Unread}, {"": merged.Failing}}).Draw(t, "stale sources"))
		case "reconnect":
			// With no listener, a running proxy looks like one that is starting, and has no traffic to lose.
			if !e.initialized || len(e.types[lds].resources) > 0 {
				e.reconnect(f)
			}
		}
	}
	f.setStale(nil)
	if e.settle(); !e.initialized {
		// A proxy that reconnects as it starts looks like one whose request for listeners is late.
		pass(stepTimeout)
		e.settle()
	}
	e.expectRendered(f.Server)
	f.expectState("synced", "")
}
