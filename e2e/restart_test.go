package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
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

// restartScene is a gateway with a route from Consul and a guarded one from a file, and a server
// that saves its state in the default folder.
type restartScene struct {
	consul             *rig.Consul
	server             *rig.Server
	gateway            *rig.Envoy
	shopBackend        *rig.Backend
	shop, admin        rig.Request
	catalog, stateHome string
}

func newRestartScene(t *testing.T, protocol rig.Protocol) *restartScene {
	t.Helper()
	gateway := newEdge(t)
	s := &restartScene{
		consul: rig.StartConsul(t, rig.ConsulOptions{}), shopBackend: rig.StartBackend(t, "shop-1"), stateHome: t.TempDir(),
		shop: gateway.request("shop.test", "/"), admin: gateway.request("admin.test", "/"),
		catalog: rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"admin": "muster.host=admin.test, muster.ip_allow=127.0.0.0/8"})),
	}
	s.consul.RegisterBackend(t, "shop", s.shopBackend, "muster.host=shop.test")
	serve := rig.Muster("serve", "--file", s.catalog, "--consul", s.consul.Addr, gateway.flag(), "--source-wait=200ms")
	s.server = rig.StartServer(t, serve.With("XDG_STATE_HOME="+s.stateHome))
	s.gateway = s.server.RunEnvoy(t, protocol, "--gateway", "edge")
	s.shop.AwaitBackends(t, "shop-1")
	s.admin.AwaitBackends(t, "admin")
	s.server.AwaitSynced(t, 1)
	return s
}

func (s *restartScene) edit(t *testing.T, before, after string) {
	t.Helper()
	rig.Rewrite(t, s.catalog, strings.Replace(rig.ReadFile(t, s.catalog), before, after, 1))
}

func (s *restartScene) loseState(t *testing.T) {
	t.Helper()
	rig.Check(t, os.RemoveAll(filepath.Join(s.stateHome, "muster")))
}

// awaitSave waits until the saved catalog has some text.
func awaitSave(t *testing.T, stateHome, text string) {
	t.Helper()
	rig.Await(t, "the state to be saved", func() error {
		files, _ := filepath.Glob(filepath.Join(stateHome, "muster", "*", "catalog.state"))
		if len(files) != 1 || !strings.Contains(rig.ReadFile(t, files[0]), text) {
			return fmt.Errorf("%v lacks %q", files, text)
		}
		return nil
	})
}

func TestAFileGoesOnApplyingAfterARestartWhileConsulIsDown(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		s := newRestartScene(t, protocol)
		defer s.shop.KeepSending(t)()
		s.consul.Kill()
		s.server.Stop()
		s.edit(t, "127.0.0.0/8", "192.0.2.0/24")
		s.server.Start(t)
		s.admin.AwaitStatus(t, http.StatusForbidden)

		// An instance's ID is in no route, so the save that has it also has the versions from before.
		s.edit(t, "id: admin", "id: saved-by-now")
		awaitSave(t, s.stateHome, "saved-by-now")
		s.server.Kill()
		s.edit(t, "192.0.2.0/24", "0.0.0.0/0")
		s.server.Start(t)
		s.admin.AwaitStatus(t, http.StatusOK)
		s.server.AwaitSynced(t, 1)
	})
}

// Gateways of different sizes are sent different clusters, and the saved state must know each one's.
func TestGatewaysOfEverySizeGetAnEditAfterARestartWhileConsulIsDown(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		s := newRestartScene(t, protocol)
		small := s.server.StartEnvoyWithin(t, protocol, rig.Limits{Descriptors: 512}, "--gateway", "edge")
		medium := s.server.StartEnvoyWithin(t, protocol, rig.Limits{Descriptors: 1024}, "--gateway", "edge")
		s.server.AwaitSynced(t, 3)
		s.consul.Kill()
		s.server.Stop()
		s.edit(t, "name: admin", "name: renamed")
		s.edit(t, "127.0.0.0/8", "192.0.2.0/24")
		s.server.Start(t)
		for _, gateway := range []*rig.Envoy{s.gateway, small, medium} {
			rig.Await(t, "the narrowed route", func() error {
				if routes := gateway.Admin(t, "/config_dump?resource=dynamic_route_configs"); !strings.Contains(routes, "192.0.2.0") {
					return fmt.Errorf("the routes are %s", routes)
				}
				return nil
			})
		}
		s.admin.AwaitStatus(t, http.StatusForbidden)
		s.shop.Expect(t, http.StatusOK)
	})
}

func TestANarrowingDoesNotWaitForConsulWithNoSavedState(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		s := newRestartScene(t, protocol)
		stopSending := s.shop.KeepSending(t)
		s.consul.Kill()
		s.server.Kill()
		s.loseState(t)
		s.server.Start(t)
		s.server.AwaitReady(t)
		s.edit(t, "127.0.0.0/8], instances: [{id: admin", "0.0.0.0/0], instances: [{id: widened")
		s.server.AwaitEndpoint(t, "admin", func(e rig.Endpoint) bool { return e.ID == "widened" })
		s.server.AwaitProxies(t, 1, "waiting")
		stopSending()

		s.edit(t, "0.0.0.0/0", "192.0.2.0/24")
		s.admin.AwaitStatus(t, http.StatusForbidden)
	})
}

func TestAGatewayKeepsItsRoutesThroughARestartWhileConsulIsEmpty(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		s := newRestartScene(t, protocol)
		// These make Consul's index fall as it loses them.
		for i := range 10 {
			s.consul.RegisterBackend(t, fmt.Sprint("other", i), rig.StartBackend(t, fmt.Sprint("other-", i)))
		}
		s.server.AwaitEndpoint(t, "other9", func(e rig.Endpoint) bool { return e.Serving })
		stopSending := s.shop.KeepSending(t)
		s.consul.Kill()
		s.consul.Start(t)
		s.server.AwaitProblem(t, "source consul", "removals are held")

		s.server.Stop()
		s.server.Start(t)
		s.server.AwaitSynced(t, 1)
		s.shop.Expect(t, http.StatusOK)
		s.server.AwaitProblem(t, "source consul", "removals are held")

		// A new container has no state, and is itself restarted.
		s.server.Kill()
		s.loseState(t)
		for range 2 {
			s.server.Start(t)
			s.server.AwaitProblem(t, "edge", "the first answer from consul was empty")
			s.shop.Expect(t, http.StatusOK)
			s.server.Stop()
		}
		stopSending()

		s.server.Start(t)
		s.server.AwaitProxies(t, 1, "waiting")
		s.server.Ask(t, "release")
		s.shop.AwaitStatus(t, http.StatusNotFound)
		s.server.AwaitNoProblems(t)
	})
}

func TestACallerIsTakenFromASidecarAcrossARestartWhileConsulIsDown(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, upstream := rig.StartConsul(t, rig.ConsulOptions{}), rig.FreePort(t)
		// A listed caller that is not registered may be one that only another replica has seen in Consul.
		text := catalogOf(t, map[string]string{
			"api": fmt.Sprintf(`muster.protocol=http, muster.sidecar.port=%d, "muster.allow=web,batch"`, rig.FreePort(t)),
			"web": upstreamTag("api", upstream),
		})
		catalog := rig.WriteFile(t, "catalog.yaml", text)
		server := rig.Serve(t, "--file", catalog, "--consul", consul.Addr, newBuiltInCA(t).flag(), "--source-wait=200ms")
		server.RunEnvoy(t, protocol, "--sidecar-for", "api")
		server.RunEnvoy(t, protocol, "--sidecar-for", "web")
		local(upstream).AwaitBackends(t, "api")
		server.AwaitSynced(t, 2)

		consul.Kill()
		server.Stop()
		rig.Rewrite(t, catalog, strings.Replace(text, "web,batch", "batch", 1))
		server.Start(t)
		local(upstream).AwaitStatus(t, http.StatusForbidden)
	})
}
