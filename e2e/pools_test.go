package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

const movingPool = `
gateways:
  - {name: edge, default: true, listeners: [{name: web, address: %q}]}
pools:
  - service: shop-web
    members:
      - {source: marathon, share: %d}
      - {source: nomad, name: web, share: %d}
`

// awaitPortion waits until the named backend answers about that many of a number of calls.
func awaitPortion(t *testing.T, call func() (string, error), backend string, calls, least, most int) {
	t.Helper()
	rig.Await(t, fmt.Sprintf("%s to get %d to %d of %d calls", backend, least, most, calls), func() error {
		counts := map[string]int{}
		for range calls {
			name, err := call()
			rig.Check(t, err)
			counts[name]++
		}
		if counts[backend] < least || counts[backend] > most {
			return fmt.Errorf("they reach %v", counts)
		}
		return nil
	})
}

// hangUp sends SIGHUP, and waits for the answer in the log.
func hangUp(t *testing.T, server *rig.Server, answer string) {
	t.Helper()
	logged := len(server.Output())
	server.Signal(t, syscall.SIGHUP)
	rig.Await(t, "the log to say "+answer, func() error {
		if since := server.Output()[logged:]; !strings.Contains(since, answer) {
			return fmt.Errorf("it says %q", since)
		}
		return nil
	})
}

func TestAServiceMovesFromMarathonToNomad(t *testing.T) {
	t.Parallel()
	marathon, nomad, gateway := marathontest.Start(t, marathontest.Options{}), rig.StartNomad(t, rig.NomadOptions{}), newEdge(t)
	labels := map[string]string{"muster.host": "shop.test", "muster.check.path": "/health", "muster.check.interval": "100ms"}
	var tags []string
	for key, value := range labels {
		tags = append(tags, key+"="+value)
	}
	next := onDriverIP(t, "new")
	mockJob{name: "web", backend: next, tags: tags}.run(t, nomad)
	// The caller goes by the Nomad service's own name.
	upstream := rig.FreePort(t)
	caller := marathontest.App{ID: "/caller", Labels: map[string]string{"muster.upstream.web": fmt.Sprint(upstream)}, Tasks: []marathontest.Task{taskOf(rig.StartBackend(t, "caller-1"))}}
	marathon.SetApps(caller, marathontest.App{ID: "/shop/web", Labels: labels, Tasks: []marathontest.Task{
		taskOf(rig.StartBackend(t, "old-1")), taskOf(rig.StartBackend(t, "old-2")),
	}})
	file := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(movingPool, gateway, 90, 10))
	server := rig.Serve(t, "--config", file, "--marathon", marathon.URL, "--nomad", nomad.Addr)
	server.AwaitEndpoint(t, "web", func(e rig.Endpoint) bool { return e.Service == "shop-web" && e.Source == "nomad" && e.Serving })
	envoys := []*rig.Envoy{
		server.RunEnvoy(t, rig.Delta, "--gateway", "edge"),
		server.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "caller", "--marathon", marathon.URL),
	}
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, grpcBootstrap, server.XDSAddr))
	rig.Check(t, err)
	client := dialGRPC(t, "xds:///shop-web", grpc.WithResolvers(resolver))
	requests := []rig.Request{gateway.request("shop.test", "/"), local(upstream)}
	expect := func(backends ...string) {
		t.Helper()
		for _, request := range requests {
			request.AwaitBackends(t, backends...)
		}
	}

	for _, request := range requests {
		awaitPortion(t, func() (string, error) { response, err := request.Try(); return response.Backend(), err }, "new", 100, 9, 11)
	}
	// gRPC picks at random. An even spread over the instances would give 100.
	awaitPortion(t, func() (string, error) { return callBackend(t.Context(), client) }, "new", 300, 15, 45)
	before := server.AwaitSynced(t, 3)

	stops := []func(){requests[0].KeepSending(t), requests[1].KeepSending(t)}
	rig.Rewrite(t, file, fmt.Sprintf(movingPool, gateway, 100, 0))
	server.AwaitEndpoint(t, "shop-web", func(e rig.Endpoint) bool { return e.Source == "nomad" && strings.Contains(e.Reason, "share 0") })
	expect("old-1", "old-2")
	rig.Rewrite(t, file, fmt.Sprintf(movingPool, gateway, 0, 100))
	expect("new")
	awaitGRPCBackends(t, client, "new")

	rig.Rewrite(t, file, fmt.Sprintf(movingPool, gateway, 0, 0))
	server.AwaitProblem(t, "configuration", `muster.yaml:5: pools[0]: pool "shop-web": every share is 0`)
	hangUp(t, server, "configuration not reloaded")
	expect("new")
	rig.Rewrite(t, file, fmt.Sprintf(movingPool, gateway, 0, 100))
	server.AwaitNoProblems(t)
	for _, stop := range stops {
		stop()
	}

	hangUp(t, server, "configuration reloaded")

	// Only Envoy's own check knows of this failure.
	next.SetHealthy(false)
	expect("old-1", "old-2")
	next.SetHealthy(true)
	expect("new")

	stop := requests[0].KeepSending(t)
	marathon.SetApps(caller)
	rig.Await(t, "the old version to go", func() error {
		if got := server.Ask(t, "endpoints", "shop-web"); strings.Contains(got, "old-") {
			return fmt.Errorf("there are:\n%s", got)
		}
		return nil
	})
	if after := server.AwaitSynced(t, 3); !slices.EqualFunc(before, after, func(a, b rig.Proxy) bool {
		a.Versions.Endpoints = b.Versions.Endpoints
		return reflect.DeepEqual(a, b)
	}) {
		t.Errorf("more than endpoints changed, from %+v to %+v", before, after)
	}
	stop()

	moved := newEdge(t)
	rig.Rewrite(t, file, fmt.Sprintf(movingPool, moved, 0, 100))
	moved.request("shop.test", "/").AwaitBackends(t, "new")
	for _, envoy := range envoys {
		if streams := envoy.Sum(t, `^cluster\.[^.]*muster[^.]*\.upstream_rq_total$`); streams != 1 {
			t.Errorf("an Envoy opened %d xDS streams", streams)
		}
	}
}

const meshedVersion = `
services:
  - name: %s
    tags: [muster.host=shop.test, muster.tcp_port=%d, muster.protocol=http, muster.sidecar.port=%d]
    instances: [{id: %s, address: 127.0.0.1, port: %d}]
`

func TestAPoolOfSidecarsIsMadeAndUnmadeUnderLoad(t *testing.T) {
	t.Parallel()
	gateway, tcpPort, upstream := newEdge(t), rig.FreePort(t), rig.FreePort(t)
	version := func(service, id string) string {
		return fmt.Sprintf(meshedVersion, service, tcpPort, rig.FreePort(t), id, rig.StartBackend(t, id).Port)
	}
	caller := fmt.Sprintf("  - {name: caller, tags: [muster.upstream.legacy=%d], instances: [{id: caller, address: 127.0.0.1, port: 1}]}", upstream)
	first, second := rig.WriteFile(t, "first.yaml", version("legacy", "old")+caller), rig.WriteFile(t, "second.yaml", "services: []")
	const unpooled = "mesh: plaintext\n"
	pooled := func(old, next int) string {
		return unpooled + fmt.Sprintf("pools: [{service: shop, members: [{source: 'file:%s', name: legacy, share: %d}, {source: 'file:%s', share: %d}]}]", first, old, second, next)
	}
	file := rig.WriteFile(t, "muster.yaml", unpooled)
	server := rig.Serve(t, "--config", file, "--file", first, "--file", second, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.RunEnvoy(t, rig.StateOfTheWorld, append([]string{"--sidecar-for", "caller"}, noDrainTime...)...)
	old := server.RunEnvoy(t, rig.StateOfTheWorld, append([]string{"--sidecar-for", "legacy"}, noDrainTime...)...)
	requests := []rig.Request{gateway.request("shop.test", "/"), local(tcpPort), local(upstream)}
	expect := func(proxies int, backends ...string) {
		t.Helper()
		server.AwaitSynced(t, proxies)
		for _, request := range requests {
			request.AwaitBackends(t, backends...)
		}
	}
	expect(3, "old")
	for _, request := range requests {
		defer request.KeepSending(t)()
	}
	held := rig.Hold(t, rig.Local(upstream))
	held.Expect(t, "old")

	rig.Rewrite(t, file, pooled(100, 0))
	server.AwaitEndpoint(t, "legacy", func(e rig.Endpoint) bool { return e.Service == "shop" })
	expect(3, "old")
	held.Expect(t, "old")

	rig.Rewrite(t, second, version("shop", "new"))
	next := server.RunEnvoy(t, rig.Delta, "--sidecar-for", "new")
	expect(4, "old")
	stream := rig.Hold(t, rig.Local(tcpPort))
	stream.Expect(t, "old")
	rig.Rewrite(t, file, pooled(50, 50))
	expect(4, "old", "new")
	rig.Rewrite(t, file, pooled(0, 100))
	expect(4, "new")
	stream.Expect(t, "old")
	server.AwaitNoProblems(t)

	// Without the pool, the first source's service has the routes.
	rig.Rewrite(t, file, unpooled)
	expect(4, "old")
	held.Expect(t, "old")
	for _, sidecar := range []*rig.Envoy{old, next} {
		if sidecar.Sum(t, `^cluster\.~app\.upstream_rq_total$`) == 0 || sidecar.Sum(t, `^listener_manager\.listener_(modified|removed)$`) != 0 {
			t.Errorf("a sidecar was passed by, or its listener was replaced: %v", sidecar.Stats(t, `^listener_manager\.`))
		}
	}
}
