package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

func TestAStateFolderHasOneOwner(t *testing.T) {
	t.Parallel()
	catalog, state := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"shop": ""})), t.TempDir()
	first := rig.Serve(t, "--file", catalog, "--state-dir", state)
	second := rig.Muster("serve", "--file", catalog, "--state-dir", state, "--xds-addr=127.0.0.1:0", "--admin-addr=127.0.0.1:0").Run(t)
	if second.Code != 1 || !strings.Contains(second.Stderr, state+": another server is using it") {
		t.Errorf("the second server ended with %+v", second)
	}
	first.Kill()
	rig.Serve(t, "--file", catalog, "--state-dir", state)
}

func TestTheSavedStateOfAnotherConsulIsNotServed(t *testing.T) {
	t.Parallel()
	staging, state := rig.StartConsul(t, rig.ConsulOptions{}), t.TempDir()
	staging.RegisterBackend(t, "shop", rig.StartBackend(t, "staging-shop"), "muster.host=shop.test")
	server := rig.Serve(t, "--consul", staging.Addr, "--state-dir", state)
	server.AwaitEndpoint(t, "shop", func(e rig.Endpoint) bool { return e.Serving })
	server.Stop()

	gateway, production := newEdge(t), rig.StartRelay(t, rig.Local(rig.FreePort(t)))
	catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"docs": "muster.host=docs.test"}))
	server = rig.Serve(t, "--file", catalog, "--consul", production.Addr, "--state-dir", state, "--source-wait=200ms", gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("docs.test", "/").AwaitBackends(t, "docs")
	gateway.request("shop.test", "/").Expect(t, http.StatusNotFound)
	server.AwaitProblem(t, "source consul", "that is from "+staging.Addr)
}
