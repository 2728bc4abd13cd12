package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// withSidecar is a backend's registration with a Connect sidecar on the given port.
func withSidecar(service string, b *rig.Backend, port int, proxy api.AgentServiceConnectProxyConfig, tags ...string) api.AgentServiceRegistration {
	registration := rig.Registration(service, b, tags...)
	registration.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
		Port:  port,
		Proxy: &proxy,
		// Consul's default check would connect to the sidecar only every 10 s.
		Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing},
	}}
	return registration
}

func calling(upstreams ...api.Upstream) api.AgentServiceConnectProxyConfig {
	return api.AgentServiceConnectProxyConfig{Upstreams: upstreams}
}

func upstream(service string, port int) api.Upstream {
	return api.Upstream{DestinationName: service, LocalBindPort: port}
}

// With no drain time, a listener that was replaced by mistake would cut its connections at once.
var noDrainTime = []string{"--", "--drain-time-s", "0"}

func TestSidecarFollowsItsUpstreams(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, web := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "web-1")
		for _, name := range []string{"db", "cache", "queue"} {
			consul.RegisterBackend(t, name, rig.StartBackend(t, name+"-1"))
		}
		inbound, dbPort, otherPort, movedPort := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
		register := func(upstreams ...api.Upstream) {
			consul.Register(t, withSidecar("web", web, inbound, calling(upstreams...)))
		}
		db := upstream("db", dbPort)
		register(db)
		server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext")
		envoy := server.RunEnvoy(t, protocol, append([]string{"--sidecar-for", "web-1", "--consul", consul.Addr}, noDrainTime...)...)
		local(inbound).AwaitBackends(t, "web-1")
		held := rig.Hold(t, rig.Local(dbPort))
		held.Expect(t, "db-1")

		register(db, upstream("cache", otherPort))
		local(otherPort).AwaitBackends(t, "cache-1")
		held.Expect(t, "db-1")

		register(upstream("queue", otherPort), db)
		local(otherPort).AwaitBackends(t, "queue-1")
		held.Expect(t, "db-1")

		register(db, upstream("queue", movedPort))
		local(movedPort).AwaitBackends(t, "queue-1")
		rig.AwaitClosed(t, rig.Local(otherPort))
		held.Expect(t, "db-1")

		register(db)
		rig.AwaitClosed(t, rig.Local(movedPort))
		server.AwaitSynced(t, 1)
		held.Expect(t, "db-1")

		register()
		rig.AwaitClosed(t, rig.Local(dbPort))
		server.AwaitSynced(t, 1)
		if clusters := envoy.Admin(t, "/clusters"); strings.Contains(clusters, "db::") || !strings.Contains(clusters, "~app::") {
			t.Errorf("after the last upstream has gone, Envoy's clusters are:\n%s", clusters)
		}
		local(inbound).AwaitBackends(t, "web-1")
	})
}

func TestNodesThatShareAProxyIDGetTheirOwnConfiguration(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul := rig.StartConsul(t, rig.ConsulOptions{})
		server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext")
		ports := map[string]struct{ inbound, upstream int }{}
		for _, node := range []string{"east", "west"} {
			app, inbound, upstreamPort := rig.StartBackend(t, "web-"+node), rig.FreePort(t), rig.FreePort(t)
			ports[node] = struct{ inbound, upstream int }{inbound, upstreamPort}
			consul.RegisterBackend(t, "db-"+node, rig.StartBackend(t, "db-"+node))
			consul.Put(t, api.Node{Node: node, Address: "127.0.0.1"},
				api.AgentService{Service: "web", ID: "web", Port: app.Port},
				api.AgentService{Kind: api.ServiceKindConnectProxy, Service: "web-sidecar-proxy", ID: "web-sidecar-proxy", Port: inbound,
					Proxy: &api.AgentServiceConnectProxyConfig{
						DestinationServiceName: "web", DestinationServiceID: "web", LocalServicePort: app.Port,
						Upstreams: []api.Upstream{upstream("db-"+node, upstreamPort)},
					}})
		}

		for node, own := range ports {
			envoy := server.RunEnvoy(t, protocol, "--proxy-id", "web-sidecar-proxy", "--node", node)
			local(own.inbound).AwaitBackends(t, "web-"+node)
			local(own.upstream).AwaitBackends(t, "db-"+node)
			if listeners := envoy.Sum(t, `listener_manager\.total_listeners_active`); listeners != 2 {
				t.Errorf("the sidecar on %s has %d listeners, want only its own two", node, listeners)
			}
		}

		nameless := server.StartEnvoy(t, protocol, "--proxy-id", "web-sidecar-proxy")
		server.AwaitProblem(t, "proxy web-sidecar-proxy", "is ambiguous")
		rig.Request{To: nameless.AdminAddr, Path: "/ready"}.Expect(t, http.StatusServiceUnavailable)
	})
}

func TestSidecarWaitsForItsRegistration(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, port := rig.StartConsul(t, rig.ConsulOptions{}), rig.FreePort(t)
		server := rig.Serve(t, "--consul", consul.Addr)
		envoy := server.StartEnvoy(t, protocol, "--sidecar-for", "web-1")
		server.AwaitProblem(t, "proxy web-1", "is not registered")

		consul.RegisterBackend(t, "web", rig.StartBackend(t, "web-1"), upstreamTag("db", port))
		envoy.AwaitReady(t)
		server.AwaitProblem(t, "service web", "upstream db is not registered")

		consul.RegisterBackend(t, "db", rig.StartBackend(t, "db-1"))
		local(port).AwaitBackends(t, "db-1")
		server.AwaitNoProblems(t)
	})
}

func TestConnectProxySettingsReachEnvoy(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, app, metrics := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "web-1"), rig.StartBackend(t, "metrics")
		consul.RegisterBackend(t, "db", rig.StartBackend(t, "db-1"))
		advertised, bound, exposed, dbPort := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
		proxy := calling(api.Upstream{
			DestinationName: "db", LocalBindAddress: "127.0.4.2", LocalBindPort: dbPort,
			Config: map[string]any{"limits": map[string]int{"max_connections": 7}},
		})
		proxy.Config = map[string]any{"protocol": "http", "bind_address": "127.0.4.1", "bind_port": bound, "local_request_timeout_ms": 2000}
		proxy.Expose.Paths = []api.ExposePath{{Path: "/metrics", ListenerPort: exposed, LocalPathPort: metrics.Port}}
		consul.Register(t, withSidecar("web", app, advertised, proxy))
		envoy := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext").RunEnvoy(t, protocol, "--sidecar-for", "web-1")

		inbound := rig.Address("127.0.4.1", bound)
		rig.Request{To: inbound}.AwaitBackends(t, "web-1")
		rig.Request{To: inbound, Path: "/slow?for=1h"}.Expect(t, http.StatusGatewayTimeout)
		rig.Request{To: rig.Address("127.0.4.1", exposed), Path: "/metrics"}.AwaitBackends(t, "metrics")
		rig.Request{To: rig.Address("127.0.4.1", exposed), Path: "/private"}.Expect(t, http.StatusNotFound)
		rig.Request{To: rig.Address("127.0.4.2", dbPort)}.AwaitBackends(t, "db-1")
		if clusters := envoy.Admin(t, "/clusters"); !strings.Contains(clusters, "db::default_priority::max_connections::7\n") {
			t.Errorf("the upstream's limit is missing from:\n%s", clusters)
		}

		proxy.LocalServicePort = rig.StartBackend(t, "web-1-moved").Port
		consul.Register(t, withSidecar("web", app, advertised, proxy))
		rig.Request{To: inbound}.AwaitBackends(t, "web-1-moved")
	})
}

func TestWithNoAuthorityTheMeshStaysClosed(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	catalog := catalogOf(t, map[string]string{"web": fmt.Sprint("muster.host=web.test, muster.sidecar.port=", rig.FreePort(t))})
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.StartEnvoy(t, rig.Delta, "--sidecar-for", "web")

	server.AwaitProblem(t, "proxy web", "muster ca init")
	gateway.request("web.test", "/").Expect(t, http.StatusServiceUnavailable)
}

func TestWithoutMTLSAnAllowListRefusesAllInboundTraffic(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, app, inbound := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "db-1"), rig.FreePort(t)
		consul.Register(t, withSidecar("db", app, inbound, calling()))
		server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext")
		envoy := server.RunEnvoy(t, protocol, "--sidecar-for", "db-1")
		local(inbound).AwaitBackends(t, "db-1")

		consul.Register(t, withSidecar("db", app, inbound, calling(), "muster.allow=web"))
		server.AwaitExcluded(t, "db", "muster.allow")
		awaitRefused(t, local(inbound))
		if denied := envoy.Sum(t, `rbac\.denied$`); denied == 0 {
			t.Error("the connection failed, but Envoy did not deny it")
		}
	})
}

func TestSidecarsNeverShareAPort(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		port := rig.FreePort(t)
		catalog := catalogOf(t, map[string]string{"api": "", "db": "", "first": upstreamTag("api", port), "second": upstreamTag("db", port)})
		server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog))
		first, second := server.RunEnvoy(t, protocol, "--sidecar-for", "first"), server.RunEnvoy(t, protocol, "--sidecar-for", "second")
		// It ends before the check that nothing was rejected.
		defer second.Stop()
		server.AwaitProblem(t, "proxy second", "Address already in use")
		local(port).AwaitBackends(t, "api")

		first.Stop()
		local(port).AwaitBackends(t, "db")
		server.AwaitNoProblems(t)
	})
}

func TestCallersKeepTheirListenerWhileAnUpstreamIsAway(t *testing.T) {
	t.Parallel()
	consul, port := rig.StartConsul(t, rig.ConsulOptions{}), rig.FreePort(t)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-1"), "muster.protocol=http")
	consul.RegisterBackend(t, "web", rig.StartBackend(t, "web-1"), upstreamTag("api", port))
	rig.Serve(t, "--consul", consul.Addr).RunEnvoy(t, rig.Delta, append([]string{"--sidecar-for", "web-1"}, noDrainTime...)...)
	held := rig.Hold(t, rig.Local(port))
	held.Expect(t, "api-1")

	rig.Check(t, consul.API.Agent().ServiceDeregister("api-1"))
	local(port).AwaitStatus(t, http.StatusServiceUnavailable)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-2"), "muster.protocol=http")
	local(port).AwaitBackends(t, "api-2")
	held.Expect(t, "api-2")
}

func TestSidecarsRoutesFollowItsParentsTags(t *testing.T) {
	t.Parallel()
	consul, gateway, app := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t), rig.StartBackend(t, "web-1")
	registration := withSidecar("web", app, rig.FreePort(t), calling(), "muster.host=old.test")
	registration.EnableTagOverride = true
	consul.Register(t, registration)
	server := rig.Serve(t, "--consul", consul.Addr, "--mesh", "plaintext", gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web-1")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("old.test", "/").AwaitBackends(t, "web-1")

	// An edit from outside the agent reaches the parent only, and the sidecar keeps the old tags.
	entries, _, err := consul.API.Health().Service("web", "", false, nil)
	rig.Check(t, err)
	entries[0].Service.Tags = []string{"muster.host=new.test"}
	_, err = consul.API.Catalog().Register(&api.CatalogRegistration{Node: rig.AgentNode, SkipNodeUpdate: true, Service: entries[0].Service}, nil)
	rig.Check(t, err)

	gateway.request("new.test", "/").AwaitBackends(t, "web-1")
	gateway.request("old.test", "/").Expect(t, http.StatusNotFound)
	server.AwaitNoProblems(t)
	if listed := server.Ask(t, "endpoints"); strings.Contains(listed, "web-sidecar-proxy") {
		t.Errorf("the sidecar is listed as a service:\n%s", listed)
	}
}
