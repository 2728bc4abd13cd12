package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// catalogOf starts one backend for each service, named after it, and lists them with their tags.
func catalogOf(t *testing.T, tags map[string]string) string {
	t.Helper()
	var text strings.Builder
	text.WriteString("services:\n")
	for name, own := range tags {
		fmt.Fprintf(&text, "  - {name: %s, tags: [%s], instances: [{id: %[1]s, address: 127.0.0.1, port: %[3]d}]}\n", name, own, rig.StartBackend(t, name).Port)
	}
	return text.String()
}

func TestGatewayRoutesByHostAndPath(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway := newEdge(t)
		catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{
			"shop":     `"muster.host=shop.test,store.test"`,
			"cart":     "muster.host=shop.test, muster.path=/cart, muster.strip_prefix=true",
			"docs":     "muster.host=docs.test, muster.path=/v2",
			"tenants":  `"muster.host=*.apps.test"`,
			"status":   "muster.path=/status",
			"untagged": "",
		}))
		rig.Serve(t, "--file", catalog, gateway.flag()).RunEnvoy(t, protocol, "--gateway", "edge")

		for _, c := range []struct{ host, path, backend, arrivesAs string }{
			{"shop.test", "/", "shop", "/"},
			{"STORE.test:8080", "/cart", "shop", "/cart"},
			{"shop.test.", "/a?b=c", "shop", "/a?b=c"},
			{"shop.test", "/cart", "cart", "/"},
			{"shop.test", "/cart?id=1", "cart", "/?id=1"},
			{"shop.test", "/cart/items/7", "cart", "/items/7"},
			{"shop.test", "/cartoon", "shop", "/cartoon"},
			{"shop.test", "/x/..//cart/items", "cart", "/items"},
			{"docs.test", "/v2/intro", "docs", "/v2/intro"},
			{"docs.test", "/status", "status", "/status"},
			{"a.apps.test", "/", "tenants", "/"},
			{"docs.test", "/v1", "", ""},
			{"untagged", "/", "", ""},
		} {
			response, err := gateway.request(c.host, c.path).Try()
			rig.Check(t, err)
			target := response.Header.Get(rig.TargetHeader)
			if response.Backend() != c.backend || target != c.arrivesAs || c.backend == "" && response.Status != http.StatusNotFound {
				t.Errorf("%s%s: status %d from %q as %q, want %q as %q", c.host, c.path, response.Status, response.Backend(), target, c.backend, c.arrivesAs)
			}
		}
	})
}

const twoFleets = `
gateways:
  - {name: edge, default: true, listeners: [{name: web, address: %q}, {name: partners, address: %q}]}
  - {name: office, listeners: [{name: web, address: %q}]}
`

func TestFleetsAndListenersServeOnlyWhatOptedIn(t *testing.T) {
	t.Parallel()
	web, partners, office := newEdge(t), newEdge(t), newEdge(t)
	catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{
		"shop":    "muster.host=shop.test",
		"orders":  "muster.host=orders.test, muster.listener=partners",
		"payroll": "muster.host=payroll.test, muster.gateway=office",
	}))
	server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(twoFleets, web, partners, office)))
	public := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.RunEnvoy(t, rig.Delta, "--gateway", "office")

	for listener, served := range map[edge]string{web: "shop", partners: "shop orders", office: "payroll"} {
		for _, service := range []string{"shop", "orders", "payroll"} {
			want := http.StatusNotFound
			if strings.Contains(served, service) {
				want = http.StatusOK
			}
			listener.request(service+".test", "/").Expect(t, want)
		}
	}
	if strings.Contains(public.Admin(t, "/clusters"), "payroll") {
		t.Error("the public fleet knows the addresses of a service that is not on it")
	}
}

func TestRouteMovesBetweenServicesWithNoFailedRequest(t *testing.T) { testRouteMoves(t, 4, "") }

func TestRouteMovesBetweenCheckedServicesWithNoFailedRequest(t *testing.T) {
	// There are few, since in State of the World a move after a reconnect waits out the checks' timeout, up to 10 s.
	testRouteMoves(t, 3, `, "muster.check.path=/slow?for=200ms", muster.check.timeout=5s`)
}

func testRouteMoves(t *testing.T, moves int, extraTags string) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway := newEdge(t)
		request := gateway.request("shop.test", "/")
		servedBy := func(name string) string {
			return catalogOf(t, map[string]string{name: "muster.host=shop.test" + extraTags})
		}
		catalog := rig.WriteFile(t, "catalog.yaml", servedBy("shop-0"))
		server := rig.Serve(t, "--file", catalog, gateway.flag())
		envoy := server.RunEnvoy(t, protocol, "--gateway", "edge")
		stopLoad := request.KeepSending(t)

		for move := 1; move <= moves; move++ {
			name := fmt.Sprintf("shop-%d", move)
			// Every other move happens while the server is down, and is made up for on the reconnect.
			whileDown := move%2 == 0
			if whileDown {
				server.Kill()
			}
			if rig.Rewrite(t, catalog, servedBy(name)); whileDown {
				server.Start(t)
			}
			request.AwaitBackends(t, name)
			server.AwaitSynced(t, 1)
		}

		stopLoad()
		if drains := envoy.Sum(t, `listener_manager\.listener_(modified|removed|in_place_updated)$`); drains != 0 {
			t.Errorf("route changes touched a listener %d times", drains)
		}
	})
}

func TestBadRegistrationsHarmNoOtherService(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
		consul.RegisterBackend(t, "shop", rig.StartBackend(t, "shop-1"), "muster.host=shop.test")
		server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		shop := gateway.request("shop.test", "/")
		stopLoad := shop.KeepSending(t)

		consul.RegisterBackend(t, "quoted", rig.StartBackend(t, "quoted-1"), `muster.host="quoted.test`)
		consul.RegisterBackend(t, "misspelt", rig.StartBackend(t, "misspelt-1"), "muster.hots=misspelt.test")
		consul.Register(t, api.AgentServiceRegistration{Name: "portless", Tags: []string{"muster.host=portless.test"}})
		consul.RegisterBackend(t, "copycat", rig.StartBackend(t, "copycat-1"), "muster.host=SHOP.test")
		consul.RegisterBackend(t, "later", rig.StartBackend(t, "later-1"), "muster.host=later.test")

		causes := map[string]string{
			"service quoted":   "is not a host",
			"service misspelt": "unknown key",
			"service portless": "port 0",
			"service copycat":  `"muster.host=SHOP.test" conflicts with "muster.host=shop.test" of service shop`,
		}
		expectContained := func() {
			t.Helper()
			for subject, cause := range causes {
				server.AwaitProblem(t, subject, cause)
			}
			gateway.request("later.test", "/").AwaitBackends(t, "later-1")
			gateway.request("portless.test", "/").AwaitStatus(t, http.StatusServiceUnavailable)
			shop.AwaitBackends(t, "shop-1")
		}
		expectContained()
		server.Kill()
		server.Start(t)
		server.AwaitSynced(t, 1)
		expectContained()
		stopLoad()

		consul.RegisterBackend(t, "shop", rig.StartBackend(t, "shop-2"), "muster.host=shop.test")
		rig.Check(t, consul.API.Agent().ServiceDeregister("shop-1"))
		shop.AwaitBackends(t, "shop-2")

		status := server.Ask(t, "status")
		for subject, cause := range causes {
			if !strings.Contains(status, subject) || !strings.Contains(status, cause) {
				t.Errorf("status does not name %s and %s:\n%s", subject, cause, status)
			}
		}
	})
}
