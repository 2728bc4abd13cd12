package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestAServerThatKnowsLessTakesNothingFromProxies(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway, upstream := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t), rig.FreePort(t)
		wayToConsul, first := rig.StartRelay(t, consul.Addr), rig.StartBackend(t, "shop-1")
		consul.RegisterBackend(t, "shop", first, "muster.host=shop.test", "muster.protocol=http")
		files := func(docs string) string {
			return catalogOf(t, map[string]string{"web": upstreamTag("shop", upstream)}) + fmt.Sprintf(
				"  - {name: docs, tags: [muster.host=docs.test], instances: [{id: %s, address: 127.0.0.1, port: %d}]}\n", docs, rig.StartBackend(t, docs).Port)
		}
		catalog, state, staleState := rig.WriteFile(t, "catalog.yaml", files("docs-0")), filepath.Join(t.TempDir(), "state"), t.TempDir()
		server := rig.Serve(t, "--file", catalog, "--consul", wayToConsul.Addr, gateway.flag(), "--state-dir", state, "--source-wait=200ms")
		shop, upstreamShop := gateway.request("shop.test", "/"), local(upstream)
		server.AwaitEndpoint(t, "shop", func(e rig.Endpoint) bool { return e.Serving })
		server.Stop()
		rig.Check(t, os.CopyFS(staleState, os.DirFS(state)))

		// The saved state now has a dead instance, and lacks a route.
		first.Stop()
		rig.Check(t, consul.API.Agent().ServiceDeregister(first.Name))
		consul.RegisterBackend(t, "shop", rig.StartBackend(t, "shop-2"), "muster.host=shop.test,store.test", "muster.protocol=http")
		server.Start(t)
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		server.RunEnvoy(t, protocol, "--sidecar-for", "web")
		for _, request := range []rig.Request{shop, gateway.request("store.test", "/"), upstreamShop} {
			request.AwaitBackends(t, "shop-2")
			defer request.KeepSending(t)()
		}
		server.AwaitSynced(t, 2)

		// Consul is unread after the first restart, and known from the stale state after the second.
		for i, saved := range []string{t.TempDir(), staleState} {
			server.Kill()
			wayToConsul.Down.Store(true)
			rig.Check(t, os.RemoveAll(state))
			rig.Check(t, os.CopyFS(state, os.DirFS(saved)))
			server.Start(t)
			server.AwaitReady(t)
			docs := fmt.Sprint("docs-", i+1)
			rig.Rewrite(t, catalog, files(docs))
			gateway.request("docs.test", "/").AwaitBackends(t, docs)
			server.AwaitProxies(t, 2, "waiting")
			server.AwaitProblem(t, "source consul", "cannot read")
			if restored := strings.Contains(server.Ask(t, "endpoints"), first.Name); restored != (saved == staleState) {
				t.Fatalf("restart %d: the server knows the dead instance: %t", i+1, restored)
			}

			wayToConsul.Down.Store(false)
			server.AwaitSynced(t, 2)
		}
	})
}

func TestAReconnectWhileAClusterWarmsFailsNoRequest(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway := newEdge(t)
		old := catalogOf(t, map[string]string{"old": "muster.host=shop.test"})
		catalog := rig.WriteFile(t, "catalog.yaml", old)
		server := rig.Serve(t, "--file", catalog, gateway.flag())
		envoy := server.RunEnvoy(t, protocol, "--gateway", "edge")
		shop := gateway.request("shop.test", "/")
		defer shop.KeepSending(t)()

		rig.Rewrite(t, catalog, old+fmt.Sprintf(`  - {name: slow, tags: [muster.host=slow.test, "muster.check.path=/slow?for=1h", muster.check.timeout=1h], `+
			"instances: [{id: slow, address: 127.0.0.1, port: %d}]}\n", rig.StartBackend(t, "slow").Port))
		rig.Await(t, "a cluster to warm", func() error {
			if envoy.Sum(t, `cluster_manager\.warming_clusters$`) == 0 {
				return errors.New("none does")
			}
			return nil
		})
		server.Kill()
		rig.Rewrite(t, catalog, catalogOf(t, map[string]string{"new": "muster.host=shop.test"}))
		server.Start(t)
		shop.AwaitBackends(t, "new")
		server.AwaitSynced(t, 1)
	})
}
