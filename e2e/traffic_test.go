package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

func setEntry(t *testing.T, consul *rig.Consul, entry api.ConfigEntry) {
	t.Helper()
	_, _, err := consul.API.ConfigEntries().Set(entry, nil)
	rig.Check(t, err)
}

func routeOf(match api.ServiceRouteHTTPMatch, to api.ServiceRouteDestination) api.ServiceRoute {
	return api.ServiceRoute{Match: &api.ServiceRouteMatch{HTTP: &match}, Destination: &to}
}

// withIngress stands before an agent, and has the kind of entry that Consul 1.7 lacks.
func withIngress(t *testing.T, consul *rig.Consul, entry api.IngressGatewayConfigEntry) (address string) {
	t.Helper()
	agent := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.Addr})
	agent.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path != "/v1/config/ingress-gateway":
			agent.ServeHTTP(w, r)
		case r.URL.Query().Has("index"):
			<-r.Context().Done()
		default:
			w.Header().Set("X-Consul-Index", "1")
			_ = json.NewEncoder(w).Encode([]api.IngressGatewayConfigEntry{entry})
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

const enteringFleet = `
gateways:
  - name: edge
    default: true
    credentials: {consul_write: ["key:muster/gateways/edge"]}
    listeners: [{name: web, address: %q}]
    tcp_ports: [%d, %d]
`

// All of it runs over mTLS and under the least ACL policies, with one server for each datacenter.
// Each proxy's Consul token passes through the relay of muster run.
func TestTrafficFollowsConsulsRules(t *testing.T) {
	t.Parallel()
	dc1 := rig.StartConsul(t, rig.ConsulOptions{ACL: true, WAN: true})
	dc2 := rig.StartConsul(t, rig.ConsulOptions{ACL: true, Datacenter: "dc2", Primary: dc1})
	setEntry(t, dc1, &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "api", Protocol: "http"})

	tokenFile := func(name, rules string) string {
		return rig.WriteFile(t, "token", dc1.NewToken(t, name, rules).SecretID)
	}
	own, ofAPI := tokenFile("muster", documentedPolicy(t, "Consul, for Muster")), tokenFile("api", sidecarPolicy(t, "api"))
	ofWeb, ofEdge := tokenFile("web", sidecarPolicy(t, "web")), tokenFile("edge", documentedPolicy(t, "Consul, for a gateway")+sidecarPolicy(t, "edge"))
	for _, caller := range []string{"web", "api", "edge"} {
		intend(t, dc1, caller, "api", "allow")
	}

	routed, direct, far, gateway := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	// Through the catalog API, so that no agent merges the protocol in.
	put := func(consul *rig.Consul, b *rig.Backend, proxy api.AgentService, bind string) {
		proxy.Kind, proxy.Service, proxy.ID, proxy.Port = api.ServiceKindConnectProxy, "api-proxy", b.Name, rig.FreePort(t)
		proxy.Proxy = &api.AgentServiceConnectProxyConfig{DestinationServiceName: "api", LocalServicePort: b.Port, Config: map[string]any{"bind_address": bind}}
		if b.Name == "v2" {
			proxy.Proxy.Upstreams = []api.Upstream{{DestinationName: "api", LocalBindPort: direct, Config: map[string]any{"protocol": "tcp"}}}
		}
		consul.Put(t, api.Node{Node: b.Name, Address: "127.0.0.1"}, proxy)
	}
	for _, version := range []string{"v1", "v2"} {
		put(dc1, rig.StartBackend(t, version), api.AgentService{
			Meta: map[string]string{"version": version}, Tags: []string{"muster.host=api.test", "muster.path=/api", "muster.strip_prefix=true"},
		}, "127.0.0.1")
	}
	// Only its WAN address leads to it, and its tag must not put a route on a gateway of dc1.
	put(dc2, rig.StartBackend(t, "far"), api.AgentService{
		Address: "127.0.9.1", TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: "127.0.9.2"}},
		Meta: map[string]string{"version": "v1"}, Tags: []string{"muster.host=far.test"},
	}, "127.0.9.2")
	dc1.Register(t, withSidecar("web", rig.StartBackend(t, "web-1"), rig.FreePort(t), calling(
		upstream("api", routed),
		api.Upstream{DestinationName: "api", LocalBindPort: far, Datacenter: "dc2"},
	)))

	ingress, ingressTCP := rig.FreePort(t), rig.FreePort(t)
	consul := withIngress(t, dc1, api.IngressGatewayConfigEntry{Name: "edge", Listeners: []api.IngressListener{
		{Port: ingress, Protocol: "http", Services: []api.IngressService{{Name: "*", RequestHeaders: &api.HTTPHeaderModifiers{Add: map[string]string{"X-Via": "100%"}}}}},
		{Port: ingressTCP, Protocol: "tcp", Services: []api.IngressService{{Name: "api"}}},
	}})
	server := rig.Serve(t, "--consul", consul, "--consul-token-file", own,
		"--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(enteringFleet, rig.Local(gateway), ingress, ingressTCP)))
	for _, id := range []string{"v1", "v2"} {
		server.StartEnvoy(t, rig.StateOfTheWorld, "--proxy-id", id, "--token-file", ofAPI)
	}
	web := server.StartEnvoy(t, rig.Delta, append([]string{"--sidecar-for", "web-1", "--token-file", ofWeb}, noDrainTime...)...)
	server.StartEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge", "--token-file", ofEdge)
	dc2.AwaitFederated(t, dc1)
	rig.Serve(t, "--consul", dc2.Addr, "--consul-token-file", own).StartEnvoy(t, rig.Delta, "--proxy-id", "far", "--token-file", ofAPI)
	local(routed).AwaitBackends(t, "v1", "v2")
	local(far).AwaitBackends(t, "far")
	held, stop := rig.Hold(t, rig.Local(routed)), local(routed).KeepSending(t)

	setEntry(t, dc1, &api.ServiceResolverConfigEntry{
		Kind: api.ServiceResolver, Name: "api", DefaultSubset: "v1",
		Subsets:  map[string]api.ServiceResolverSubset{"v1": {Filter: "Service.Meta.version == v1"}, "v2": {Filter: "Service.Meta.version == v2"}},
		Failover: map[string]api.ServiceResolverFailover{"v1": {Datacenters: []string{"dc2"}}},
	})
	local(routed).AwaitBackends(t, "v1")
	held.Expect(t, "v1")

	setEntry(t, dc1, &api.ServiceSplitterConfigEntry{Kind: api.ServiceSplitter, Name: "api", Splits: []api.ServiceSplit{
		{Weight: 90, ServiceSubset: "v1"}, {Weight: 10, ServiceSubset: "v2"},
	}})
	rig.Await(t, "a tenth of the requests to reach v2", func() error {
		counts, err := local(routed).Spread(300)
		if err == nil && (counts["v2"] < 18 || counts["v2"] > 42 || counts["v1"]+counts["v2"] != 300) {
			err = fmt.Errorf("they reach %v", counts)
		}
		return err
	})
	local(direct).AwaitBackends(t, "v1")

	setEntry(t, dc1, &api.ServiceRouterConfigEntry{Kind: api.ServiceRouter, Name: "api", Routes: []api.ServiceRoute{
		routeOf(api.ServiceRouteHTTPMatch{PathPrefix: "/new/"}, api.ServiceRouteDestination{ServiceSubset: "v2", PrefixRewrite: "/v2/"}),
		routeOf(api.ServiceRouteHTTPMatch{PathExact: "/slow"}, api.ServiceRouteDestination{RequestTimeout: 50 * time.Millisecond}),
		routeOf(api.ServiceRouteHTTPMatch{PathRegex: "/item/[0-9]+", Methods: []string{"PUT", "POST"}}, api.ServiceRouteDestination{ServiceSubset: "v2"}),
		routeOf(api.ServiceRouteHTTPMatch{Header: []api.ServiceRouteHTTPMatchHeader{{Name: "X-Ring", Prefix: "can"}}}, api.ServiceRouteDestination{ServiceSubset: "v2"}),
		routeOf(api.ServiceRouteHTTPMatch{QueryParam: []api.ServiceRouteHTTPMatchQueryParam{{Name: "v", Exact: "2"}}}, api.ServiceRouteDestination{ServiceSubset: "v2"}),
		routeOf(api.ServiceRouteHTTPMatch{PathPrefix: "/item"}, api.ServiceRouteDestination{ServiceSubset: "v1", NumRetries: 2, RetryOnStatusCodes: []uint32{503}}),
	}})
	// The gateway takes /api off first.
	for prefix, caller := range map[string]rig.Request{"": local(routed), "/api": {To: rig.Local(gateway), Host: "api.test"}} {
		for _, test := range []struct {
			method, path, ring string
			backend, target    string
		}{
			{"GET", "/new/x?y", "", "v2", "/v2/x?y"},
			{"PUT", "/item/7", "", "v2", "/item/7"},
			{"GET", "/item/7", "", "v1", "/item/7"},
			{"PUT", "/item/7x", "", "v1", "/item/7x"},
			{"GET", "/item", "canary", "v2", "/item"},
			{"GET", "/item?v=2", "", "v2", "/item?v=2"},
			{"GET", "/", "canary", "v2", "/"},
		} {
			caller.Method, caller.Path, caller.Header = test.method, prefix+test.path, http.Header{"X-Ring": {test.ring}}
			caller.AwaitBackends(t, test.backend)
			if target := caller.Expect(t, http.StatusOK).Header.Get(rig.TargetHeader); target != test.target {
				t.Errorf("%s arrives as %s, want %s", caller.Path, target, test.target)
			}
			question := url.Values{"q": {"web api"}, "path": {caller.Path}}
			if prefix != "" {
				question = url.Values{"q": {fmt.Sprint("http://api.test:", gateway, caller.Path)}}
			}
			question["method"], question["header"] = []string{test.method}, []string{"X-Ring: " + test.ring}
			if said := askWhy(t, server, question); !said.Flows || said.served() != test.backend {
				t.Errorf("%s reaches %s, but explain names %q: %s", caller.Path, test.backend, said.served(), said.Summary)
			}
		}
		caller.Path, caller.Header = prefix+"/slow?for=10s", nil
		caller.Expect(t, http.StatusGatewayTimeout)
	}
	entering := rig.Request{To: rig.Local(ingress), Host: "api.ingress.consul", Path: "/new/", Header: http.Header{"X-Via": {"a"}}}
	entering.AwaitBackends(t, "v2")
	if via := entering.Expect(t, http.StatusOK).Saw("X-Via"); via != "a, 100%" {
		t.Errorf("X-Via arrives as %q, want the entry's value added", via)
	}
	local(ingressTCP).AwaitBackends(t, "v1")
	rig.Request{To: rig.Local(gateway), Host: "far.test"}.Expect(t, http.StatusNotFound)
	stop()
	if drained := web.Sum(t, `listener_manager\.listener_(modified|in_place_updated|removed)$`); drained > 0 {
		t.Errorf("the rules changed %d listeners, want none", drained)
	}
	server.AwaitNoProblems(t)

	_, err := dc1.API.Catalog().Deregister(&api.CatalogDeregistration{Node: "v1"}, nil)
	rig.Check(t, err)
	item := rig.Request{To: rig.Local(routed), Path: "/item"}
	for _, caller := range []rig.Request{item, local(direct), {To: rig.Local(gateway), Host: "api.test", Path: "/api/item"}} {
		caller.AwaitBackends(t, "far")
	}

	// Without Consul there, its last instances stay, and changes here still arrive.
	dc2.Kill()
	server.AwaitProblem(t, "datacenter dc2", "")
	item.AwaitBackends(t, "far")
	_, err = dc1.API.ConfigEntries().Delete(api.ServiceRouter, "api", nil)
	rig.Check(t, err)
	setEntry(t, dc1, &api.ServiceSplitterConfigEntry{Kind: api.ServiceSplitter, Name: "api", Splits: []api.ServiceSplit{{Weight: 100, ServiceSubset: "v2"}}})
	item.AwaitBackends(t, "v2")
}
