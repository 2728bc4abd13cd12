package e2e

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/muster/muster/e2e/internal/rig"
)

// steadyLoad sends requests from a few clients until it is stopped, and counts who answers.
type steadyLoad struct {
	mu       sync.Mutex
	answers  map[string]int
	failures []error
	stop     func()
}

// startSteadyLoad starts the load. Each request takes a moment, so that some are open whenever endpoints change.
func startSteadyLoad(t *testing.T, requests ...rig.Request) *steadyLoad {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	l := &steadyLoad{answers: map[string]int{}}
	var clients sync.WaitGroup
	for _, request := range requests {
		request.Method, request.Path = http.MethodPost, "/slow?for=20ms"
		for range 2 {
			clients.Go(func() {
				for ctx.Err() == nil {
					l.record(request.Try())
				}
			})
		}
	}
	l.stop = sync.OnceFunc(func() {
		cancel()
		clients.Wait()
		if len(l.failures) > 0 {
			t.Errorf("%d requests failed, the first with: %v", len(l.failures), l.failures[0])
		}
	})
	t.Cleanup(l.stop)
	return l
}

func (l *steadyLoad) record(response rig.Response, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil && response.Status != http.StatusOK {
		err = fmt.Errorf("status %d: %s", response.Status, response.Body)
	}
	if err != nil {
		l.failures = append(l.failures, err)
	}
	l.answers[response.Backend()]++
}

func (l *steadyLoad) count(backend string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answers[backend]
}

// awaitMore waits until a backend has answered some more requests.
func (l *steadyLoad) awaitMore(t *testing.T, backend string) {
	t.Helper()
	wanted := l.count(backend) + 12
	rig.Await(t, backend+" to get requests", func() error {
		if got := l.count(backend); got < wanted {
			return fmt.Errorf("it has %d of %d", got, wanted)
		}
		return nil
	})
}

// expectSteering runs a command against some replicas, and checks its exit code and that its output has some texts.
func expectSteering(t *testing.T, replicas []*rig.Server, command string, code int, texts ...string) {
	t.Helper()
	var addresses []string
	for _, replica := range replicas {
		addresses = append(addresses, replica.AdminAddr)
	}
	result := rig.Muster(append(strings.Fields(command), "--admin-addr", strings.Join(addresses, ","))...).Run(t)
	for _, text := range texts {
		if output := result.Stdout + result.Stderr; result.Code != code || !strings.Contains(output, text) {
			t.Fatalf("muster %s exited with %d, want %d and %q in:\n%s", command, result.Code, code, text, output)
		}
	}
}

const twoNodeCatalog = `
nodes: [{name: n1, address: 127.0.0.1}, {name: n2, address: 127.0.0.1}]
services:
  - name: api
    tags: [muster.host=api.test, muster.protocol=http]
    instances:
      - {id: api-1, node: n1, port: %d, tags: [muster.sidecar.port=%d]}
      - {id: api-2, node: n2, port: %d, tags: [muster.sidecar.port=%d]}
  - name: web
    instances: [{id: web-1, address: 127.0.0.1, tags: [muster.upstream.api=%d]}]
`

func TestADrainAndItsUndoingFailNoRequest(t *testing.T) {
	t.Parallel()
	consul, gateway, upstream := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t), rig.FreePort(t)
	file := rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(twoNodeCatalog,
		rig.StartBackend(t, "api-1").Port, rig.FreePort(t), rig.StartBackend(t, "api-2").Port, rig.FreePort(t), upstream))
	serve := rig.Muster("serve", "--file", file, "--mesh", "plaintext", "--store", "consul", gateway.flag()).With("CONSUL_HTTP_ADDR=" + consul.Addr)
	a, b := rig.StartServer(t, serve), rig.StartServer(t, serve)
	both, onlyA := []*rig.Server{a, b}, []*rig.Server{a}
	a.RunEnvoy(t, rig.Delta, "--sidecar-for", "api-1")
	b.RunEnvoy(t, rig.Delta, "--sidecar-for", "api-2")
	a.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	b.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "web-1")
	requests := []rig.Request{gateway.request("api.test", "/"), local(upstream)}
	expect := func(backends ...string) {
		t.Helper()
		for _, request := range requests {
			request.AwaitBackends(t, backends...)
		}
	}
	expect("api-1", "api-2")
	load := startSteadyLoad(t, requests...)
	load.awaitMore(t, "api-2")

	// One replica is told, and the other reads the store.
	expectSteering(t, onlyA, "drain --instance api-2 --reason disk", 0, "instance api-2 on n2 is drained")
	expect("api-1")
	b.AwaitExcluded(t, "api", "ago: disk")
	expectSteering(t, both, "drain --node n1", 1, "no instance would serve api")
	expectSteering(t, both, "status", 0, "instance api-2 on n2", "disk")
	expectSteering(t, onlyA, "explain api", 0, "ago: disk")
	if drains := b.Metric(t, `muster_overrides{kind="drain"}`); drains != 1 {
		t.Errorf("the metric counts %v drains", drains)
	}
	load.awaitMore(t, "api-1")
	before := load.count("api-2")

	// Both crash and start again, while the store is down.
	consul.Kill()
	for _, replica := range both {
		replica.Kill()
		replica.Start(t)
	}
	for _, replica := range both {
		replica.AwaitSynced(t, 2)
		replica.AwaitProblem(t, "overrides", "the store cannot be read")
	}
	load.awaitMore(t, "api-1")
	if got := load.count("api-2"); got != before {
		t.Errorf("the drained instance got %d requests across the restart", got-before)
	}

	expectSteering(t, onlyA, "drain --undo --instance api-2", 1, "only "+a.AdminAddr+" has it")
	expectSteering(t, both, "status", 0, "is not in force on "+a.AdminAddr)
	expectSteering(t, both, "drain --undo --instance api-2", 0, b.AdminAddr+": instance api-2 on n2 is no longer drained")
	expect("api-1", "api-2")

	// A replica that misses a drain is named, and finds it in the store. That one ends by itself.
	consul.Start(t)
	rig.Await(t, "the store to be read", func() error {
		if problems := a.Status(t).Problems; slices.ContainsFunc(problems, func(p rig.Problem) bool { return p.Subject == "overrides" }) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
	b.Kill()
	expectSteering(t, both, "drain --node n1", 1, b.AdminAddr+" could not be told", "node n1 is drained")
	b.Start(t)
	expect("api-2")
	expectSteering(t, onlyA, "drain --node n1 --for 1s", 0, "node n1 is drained for")
	expect("api-1", "api-2")
	load.awaitMore(t, "api-1")
	load.stop()
}

const frozenConfig = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    traefik: {file: dynamic.yaml}
    listeners: [{name: web, address: %q}]
    routes: [{name: own, host: [%s], service: api}]
`

const frozenTraefikFile = `
http:
  routers: {filed: {rule: "Host(` + "`%s`" + `)", service: filed, middlewares: [%s]}}
  middlewares: {office: {ipAllowList: {sourceRange: [10.0.0.0/8]}}}
  services: {filed: {loadBalancer: {servers: [{url: "http://%s"}]}}}
`

func TestAFreezeHoldsRoutesAcrossARestart(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	old, next, legacy := rig.StartBackend(t, "api-1"), rig.StartBackend(t, "api-2"), rig.StartBackend(t, "legacy")
	router := func(name, host string) []string {
		return []string{"traefik.enable=true", "traefik.http.routers." + name + ".rule=Host(`" + host + "`)",
			"traefik.http.services." + name + ".loadbalancer.passhostheader=true"}
	}
	consul.RegisterBackend(t, "api", old, append(router("v1", "old-router.test"), "muster.host=old-tag.test")...)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(frozenConfig, gateway, "old-config.test"))
	dynamic := strings.Replace(config, "muster.yaml", "dynamic.yaml", 1)
	rig.Rewrite(t, dynamic, fmt.Sprintf(frozenTraefikFile, "old-file.test", "", legacy.Address))
	server := rig.Serve(t, "--config", config, "--consul", consul.Addr)
	servers := []*rig.Server{server}
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	expect := func(served, absent, backend string) {
		t.Helper()
		for _, kind := range []string{"tag", "router", "config"} {
			gateway.request(served+"-"+kind+".test", "/").AwaitBackends(t, backend)
		}
		gateway.request(served+"-file.test", "/").AwaitBackends(t, "legacy")
		for _, kind := range []string{"tag", "router", "config", "file"} {
			gateway.request(absent+"-"+kind+".test", "/").Expect(t, http.StatusNotFound)
		}
	}
	expect("old", "new", "api-1")
	expectSteering(t, servers, "freeze --reason incident", 0, "routes and configuration are frozen")

	// A deploy replaces the instance and all its tags, and both files are edited.
	load := startSteadyLoad(t, gateway.request("old-tag.test", "/"), gateway.request("old-router.test", "/"))
	nextTags := append(router("v2", "new-router.test"), "muster.host=new-tag.test")
	consul.RegisterBackend(t, "api", next, nextTags...)
	load.awaitMore(t, "api-2")
	rig.Check(t, consul.API.Agent().ServiceDeregister(old.Name))
	rig.Rewrite(t, config, fmt.Sprintf(frozenConfig, gateway, "new-config.test"))
	rig.Rewrite(t, dynamic, fmt.Sprintf(frozenTraefikFile, "new-file.test", "", legacy.Address))
	awaitWaiting(t, server, "service api: route traefik.http.routers.v1 is removed", "service api: route traefik.http.routers.v2 is new", "gateway edge: route own is changed", "filed")
	expect("old", "new", "api-2")
	expectSteering(t, servers, "explain http://new-tag.test/", 0, "frozen", "incident")
	load.stop()

	// A new gateway gets the same from a server that has crashed since.
	envoy.Stop()
	server.Kill()
	server.Start(t)
	envoy = server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge")
	expect("old", "new", "api-2")

	// Health and narrower access flow, and that stays when its route is then removed.
	consul.SetHealth(t, next, api.HealthCritical)
	gateway.request("old-tag.test", "/").AwaitStatus(t, http.StatusServiceUnavailable)
	consul.RegisterBackend(t, "api", next, append(nextTags, "muster.ip_allow=10.0.0.0/8")...)
	gateway.request("old-tag.test", "/").AwaitStatus(t, http.StatusForbidden)
	rig.Rewrite(t, dynamic, fmt.Sprintf(frozenTraefikFile, "new-file.test", "office", legacy.Address))
	gateway.request("old-file.test", "/").AwaitStatus(t, http.StatusForbidden)
	consul.RegisterBackend(t, "api", next, router("v2", "new-router.test")...)
	awaitWaiting(t, server, `old-tag.test`)
	gateway.request("old-tag.test", "/").Expect(t, http.StatusForbidden)

	// It also stays across restarts, for a route of either file.
	rig.Rewrite(t, config, strings.Replace(fmt.Sprintf(frozenConfig, gateway, "new-config.test"), "service: api", "service: api, ip_allow: [10.0.0.0/8]", 1))
	gateway.request("old-config.test", "/").AwaitStatus(t, http.StatusForbidden)
	rig.Rewrite(t, dynamic, "http: {middlewares: {other: {compress: {}}}}")
	awaitWaiting(t, server, "filed@file is removed")
	for range 2 {
		envoy.Stop()
		server.Kill()
		rig.Rewrite(t, config, strings.Replace(fmt.Sprintf(frozenConfig, gateway, "other.test"), "name: own", "name: other", 1))
		server.Start(t)
		envoy = server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
		for _, host := range []string{"old-tag.test", "old-config.test", "old-file.test"} {
			gateway.request(host, "/").AwaitStatus(t, http.StatusForbidden)
		}
	}
	rig.Rewrite(t, config, fmt.Sprintf(frozenConfig, gateway, "new-config.test"))

	consul.RegisterBackend(t, "api", next, nextTags...)
	consul.SetHealth(t, next, api.HealthPassing)
	rig.Rewrite(t, dynamic, fmt.Sprintf(frozenTraefikFile, "new-file.test", "", legacy.Address))
	expectSteering(t, servers, "freeze --undo", 0, "no longer frozen")
	expect("new", "old", "api-2")
	expectSteering(t, servers, "freeze --undo", 1, "there is no freeze")
}

// awaitWaiting waits until the status has each of some texts among the changes that wait.
func awaitWaiting(t *testing.T, server *rig.Server, texts ...string) {
	t.Helper()
	rig.Await(t, "changes to wait", func() error {
		_, waiting, _ := strings.Cut(server.Ask(t, "status"), "Waiting for the end of the freeze")
		for _, text := range texts {
			if !strings.Contains(waiting, text) {
				return fmt.Errorf("%q is not among: %s", text, waiting)
			}
		}
		return nil
	})
}

func TestAZoneIsConsulsLocalityOrNodeMeta(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	want := map[string]string{"plain": "dc1", "meta": "by-meta"}
	put := func(id string, ofNode, ofService *api.Locality, meta map[string]string) {
		_, err := consul.API.Catalog().Register(&api.CatalogRegistration{
			Node: id, Address: "127.0.0.1", NodeMeta: meta, Locality: ofNode,
			Service: &api.AgentService{ID: id, Service: "api", Port: rig.FreePort(t), Locality: ofService},
		}, nil)
		rig.Check(t, err)
	}
	meta := map[string]string{"zone": "by-meta"}
	put("plain", nil, nil, nil)
	put("meta", nil, nil, meta)
	if rig.ConsulAtLeast(t, 1, 16) {
		put("node", &api.Locality{Region: "r", Zone: "by-node"}, nil, meta)
		put("service", &api.Locality{Region: "r", Zone: "by-node"}, &api.Locality{Region: "r", Zone: "by-service"}, meta)
		want["node"], want["service"] = "by-node", "by-service"
	}
	got := map[string]string{}
	for _, e := range rig.Decode[[]struct{ ID, Zone string }](t, rig.Muster("endpoints", "api", "--json", "--consul", consul.Addr).Output(t)) {
		got[e.ID] = e.Zone
	}
	if !maps.Equal(got, want) {
		t.Errorf("the zones are %v, want %v", got, want)
	}
}

// dividedCatalog writes a catalog of services whose instances are backends. Each is on the node that its name ends with.
type dividedCatalog struct {
	t        *testing.T
	path     string
	upstream map[string]int
	backends map[string]*rig.Backend
}

func (c dividedCatalog) write(critical ...string) {
	c.t.Helper()
	var text strings.Builder
	text.WriteString("nodes:\n")
	for _, node := range []string{"a1", "a2", "a3", "a4", "b1", "b2"} {
		fmt.Fprintf(&text, "  - {name: %s, address: 127.0.0.1, datacenter: dc1, meta: {zone: %c}}\n", node, node[0])
	}
	service := func(name, tags string, instances ...string) {
		fmt.Fprintf(&text, "  - name: %s\n    tags: [muster.host=%[1]s.test, muster.protocol=http, %s]\n    instances:\n", name, tags)
		for _, id := range instances {
			if c.backends[id] == nil {
				c.backends[id] = rig.StartBackend(c.t, id)
			}
			health := "passing"
			if slices.Contains(critical, id) {
				health = "critical"
			}
			fmt.Fprintf(&text, "      - {id: %s, node: %s, port: %d, health: %s, tags: [muster.canary=%t]}\n",
				id, id[len(id)-2:], c.backends[id].Port, health, strings.HasPrefix(id, "canary"))
		}
	}
	text.WriteString("services:\n")
	service("shop", "muster.canary.percent=5", "shop-a1", "shop-a2", "shop-b1", "canary-a1", "canary-b2")
	service("zonal", "muster.prefer=zone", "zonal-a1", "zonal-a2", "zonal-a3", "zonal-a4", "zonal-b1", "zonal-b2")
	service("near", "muster.prefer=node", "near-a1", "near-a2", "near-a3", "near-a4", "near-b1", "near-b2")
	fmt.Fprintf(&text, "  - {name: web, instances: [{id: web-1, node: a1, tags: [%s, %s, %s]}]}\n",
		upstreamTag("shop", c.upstream["shop"]), upstreamTag("zonal", c.upstream["zonal"]), upstreamTag("near", c.upstream["near"]))
	rig.Rewrite(c.t, c.path, text.String())
}

// awaitGroupPortion is awaitPortion for the backends whose names start with a prefix.
func awaitGroupPortion(t *testing.T, request rig.Request, prefix string, calls, least, most int) {
	t.Helper()
	awaitPortion(t, func() (string, error) {
		name := request.Expect(t, http.StatusOK).Backend()
		return name[:min(len(name), len(prefix))], nil
	}, prefix, calls, least, most)
}

func TestCanariesGetTheirShareAndCallsStayLocal(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	c := dividedCatalog{t, rig.WriteFile(t, "catalog.yaml", ""), map[string]int{}, map[string]*rig.Backend{}}
	for _, service := range []string{"shop", "zonal", "near"} {
		c.upstream[service] = rig.FreePort(t)
	}
	c.write()
	server := rig.Serve(t, "--file", c.path, gateway.flag())
	// The gateway names its zone as a Nomad task does by default: by the datacenter.
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--node", "b1", "--zone", "dc1", "--concurrency", "1")
	server.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "web-1", "--concurrency", "1")
	byGateway := func(service string) rig.Request { return gateway.request(service+".test", "/") }
	bySidecar := func(service string) rig.Request { return local(c.upstream[service]) }

	t.Run("canaries", func(t *testing.T) {
		requests := []rig.Request{byGateway("shop"), bySidecar("shop")}
		expect := func(calls, least, most int) {
			t.Helper()
			for _, request := range requests {
				awaitGroupPortion(t, request, "canary", calls, least, most)
			}
		}
		// By their number they would get 80.
		expect(200, 9, 11)
		resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, grpcBootstrap, server.XDSAddr))
		rig.Check(t, err)
		client := dialGRPC(t, "xds:///shop", grpc.WithResolvers(resolver))
		awaitPortion(t, func() (string, error) {
			name, err := callBackend(t.Context(), client)
			return strings.Split(name, "-")[0], err
		}, "canary", 400, 10, 32)
		c.write("shop-a1", "shop-a2", "canary-a1")
		server.AwaitExcluded(t, "shop", "critical")
		expect(200, 9, 11)
		c.write("shop-a1", "shop-a2", "shop-b1")
		expect(20, 20, 20)
		c.write("canary-a1", "canary-b2")
		expect(60, 0, 0)

		// The others die, and the catalog does not know.
		c.write()
		expect(100, 4, 6)
		for _, name := range []string{"shop-a1", "shop-a2", "shop-b1"} {
			c.backends[name].Stop()
		}
		expect(20, 20, 20)
	})
	t.Run("zones", func(t *testing.T) {
		byGateway("zonal").AwaitBackends(t, "zonal-b1", "zonal-b2")
		bySidecar("zonal").AwaitBackends(t, "zonal-a1", "zonal-a2", "zonal-a3", "zonal-a4")
		c.write("zonal-a1")
		bySidecar("zonal").AwaitBackends(t, "zonal-a2", "zonal-a3", "zonal-a4")
		c.write("zonal-a1", "zonal-a2")
		awaitGroupPortion(t, bySidecar("zonal"), "zonal-b", 100, 29, 31)
		server.Ask(t, "drain", "--instance", "zonal-a3")
		awaitGroupPortion(t, bySidecar("zonal"), "zonal-b", 100, 64, 66)
		server.Ask(t, "drain", "--undo", "--instance", "zonal-a3")
		c.write("zonal-b1", "zonal-b2")
		byGateway("zonal").AwaitBackends(t, "zonal-a1", "zonal-a2", "zonal-a3", "zonal-a4")

		// Envoy spills by the same rule for failures that only it sees, but chooses at random.
		c.write()
		byGateway("zonal").AwaitBackends(t, "zonal-b1", "zonal-b2")
		c.backends["zonal-a1"].Stop()
		c.backends["zonal-a2"].Stop()
		awaitGroupPortion(t, bySidecar("zonal"), "zonal-b", 100, 22, 38)
	})
	t.Run("nodes", func(t *testing.T) {
		byGateway("near").AwaitBackends(t, "near-b1")
		bySidecar("near").AwaitBackends(t, "near-a1")
		c.write("near-a1")
		bySidecar("near").AwaitBackends(t, "near-a2", "near-a3", "near-a4")
		// The node's only instance dies unannounced, and every request still succeeds.
		c.backends["near-b1"].Stop()
		awaitGroupPortion(t, byGateway("near"), "near-b1", 20, 0, 0)
	})
}
