package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// listed is one service of a catalog file, whose one instance is on a port of 127.0.0.1.
func listed(name string, port int, tags ...string) string {
	return fmt.Sprintf("  - {name: %s, tags: [%s], instances: [{id: one, address: 127.0.0.1, port: %d}]}\n", name, strings.Join(tags, ", "), port)
}

func TestNoTagOpensThePortOfConsul(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	consul.RegisterBackend(t, "taker", rig.StartBackend(t, "taker"), "muster.host=taker.test", fmt.Sprint("muster.tcp_port=", rig.Port(consul.Addr)))
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag())
	server.AwaitEndpoint(t, "taker", func(e rig.Endpoint) bool { return e.Serving })

	// A gateway that starts while Consul is down finds its port free.
	consul.Stop()
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("taker.test", "/").AwaitBackends(t, "taker")
	if response, err := (rig.Request{To: consul.Addr}).Try(); err == nil {
		t.Fatalf("what is sent to Consul's port reaches %q", response.Backend())
	}
	server.AwaitProblem(t, "service taker", "that is a port of Consul")
	consul.Start(t)
}

func TestAPortThatWasInUseIsNotTakenLater(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		gateway, owner, taker := newEdge(t), rig.StartBackend(t, "owner"), rig.StartBackend(t, "taker")
		text := "services:\n" + listed("taker", taker.Port, fmt.Sprint("muster.tcp_port=", owner.Port))
		catalog := rig.WriteFile(t, "catalog.yaml", text)
		fleet := fmt.Sprintf("gateways: [{name: edge, default: true, listeners: [{name: web, address: %q}], tcp_ports: [1024-65535%%s]}]", gateway)
		config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(fleet, ""))
		server := rig.Serve(t, "--file", catalog, "--config", config)
		server.RunEnvoy(t, protocol, "--gateway", "edge").AllowRejections()
		server.AwaitProblem(t, "proxy edge", "cannot bind")

		changeListeners := func(name string) {
			t.Helper()
			port := rig.FreePort(t)
			text += listed(name, taker.Port, fmt.Sprint("muster.tcp_port=", port))
			rig.Rewrite(t, catalog, text)
			local(port).AwaitBackends(t, "taker")
			if response, err := local(owner.Port).Try(); err == nil {
				t.Fatalf("after the %s change, the port leads to %q", name, response.Backend())
			}
		}
		owner.Stop()
		changeListeners("first")
		// Another server knows only what the proxy tells it.
		server.Kill()
		server.Start(t)
		changeListeners("second")
		server.AwaitProblem(t, "proxy edge", fmt.Sprint("cannot bind tcp:", owner.Port))

		rig.Rewrite(t, config, fmt.Sprintf(fleet, fmt.Sprint(", ", owner.Port)))
		local(owner.Port).AwaitBackends(t, "taker")
		server.AwaitNoProblems(t)
	})
}

// startGreeter starts a server that speaks first, as those of MySQL and SMTP do.
func startGreeter(t *testing.T) (port int) {
	t.Helper()
	port = rig.FreePort(t)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(port))
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				_, _ = io.WriteString(connection, "220 ready\n")
				_, _ = io.Copy(io.Discard, connection)
				_ = connection.Close()
			}()
		}
	}()
	return port
}

func TestTheOlderServiceKeepsItsPort(t *testing.T) {
	t.Parallel()
	gateway, port, other := newEdge(t), rig.FreePort(t), rig.StartBackend(t, "other").Port
	onPort := fmt.Sprint("muster.tcp_port=", port)
	catalog := "services:\n" + listed("mail", startGreeter(t), onPort) +
		listed("named", other, onPort, "muster.sni=named.test") + listed("secure", other, onPort, "muster.tcp_tls=passthrough") + listed("urgent", other, onPort, "muster.priority=1")
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", rig.Local(port))
	rig.Check(t, err)
	defer func() { _ = connection.Close() }()
	rig.Check(t, connection.SetDeadline(time.Now().Add(time.Minute)))
	if greeting, err := bufio.NewReader(connection).ReadString('\n'); greeting != "220 ready\n" {
		t.Fatalf("the older service's client gets %q: %v", greeting, err)
	}
	for _, younger := range []string{"named", "secure", "urgent"} {
		server.AwaitProblem(t, "service "+younger, "of service mail, which is older")
	}
}

func TestARouteThatCanNeverWinIsAProblem(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	catalog := catalogOf(t, map[string]string{"shop": "muster.host=shop.test", "greedy": "muster.path=/, muster.priority=1"})
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("shop.test", "/").AwaitBackends(t, "greedy")
	if problems := server.Status(t).Problems; len(problems) != 1 || problems[0].Subject != "service shop" ||
		!strings.Contains(problems[0].Cause, "can never win") || !strings.Contains(problems[0].Cause, "service greedy") {
		t.Errorf("the problems are %+v", problems)
	}
}

// expectRoutes sends each "HOST/PATH", which must reach the given backend or get the given status, and asks explain too.
func expectRoutes(t *testing.T, server *rig.Server, gateway edge, want map[string]string) {
	t.Helper()
	for target, fate := range want {
		host, path, _ := strings.Cut(target, "/")
		response, err := gateway.request(host, "/"+path).Try()
		rig.Check(t, err)
		got, words := response.Backend(), "goes to "+fate
		if got == "" {
			got, words = fmt.Sprint(response.Status), "is answered "+fate
		}
		if said := askWhy(t, server, url.Values{"q": {"http://" + target}}).Summary; got != fate || !strings.Contains(said, words) {
			t.Errorf("%s meets %s, want %s; explain says %q", target, got, fate, said)
		}
	}
}

const sharedFleet = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    namespaces: [shop, team, zone]
    certificates: [{cert_file: %q, key_file: %q}]
    listeners: [{name: web, address: %q}, {name: secure, address: %q, protocol: https, passthrough: true}]
`

func serveSharedFleet(t *testing.T, keys string, tags map[string]string) (server *rig.Server, web, secure edge) {
	t.Helper()
	certificates, web, secure := rig.NewCertificates(t), newEdge(t), newEdge(t)
	config := fmt.Sprintf(sharedFleet, certificates.CertFile, certificates.KeyFile, web, secure) + keys
	server = rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags)), "--config", rig.WriteFile(t, "muster.yaml", config))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	return server, web, secure
}

func expectOverTLS(t *testing.T, secure edge, host, backend string) {
	t.Helper()
	response, err := rig.Request{To: string(secure), Host: host, TLS: &tls.Config{InsecureSkipVerify: true}}.Try()
	if err != nil || response.Status != http.StatusOK || response.Backend() != backend {
		t.Errorf("https://%s reaches %q, want %s: %v", host, response.Backend(), backend, err)
	}
}

func TestAnotherNamespaceTakesNoHostThatIsNamedExactly(t *testing.T) {
	t.Parallel()
	server, web, secure := serveSharedFleet(t, "", map[string]string{
		"shop/front":  "muster.host=shop.test",
		"shop/staff":  "muster.path=/staff, muster.priority=1, muster.ip_allow=198.51.100.1",
		"shop/docs":   "muster.host=docs.test, muster.path=/v2",
		"team/greedy": "muster.path=/, muster.priority=9",
		"team/cart":   "muster.host=shop.test, muster.path=/cart, muster.priority=10",
		"team/twin":   "muster.path=/staff, muster.priority=1",
		"team/passed": "muster.sni=shop.test",
		"zone/wide":   `"muster.sni=*.test"`,
	})
	expectRoutes(t, server, web, map[string]string{
		"shop.test/": "shop/front", "shop.test/cart": "shop/front", "shop.test/staff": "403", "docs.test/v2": "shop/docs",
		// What a host's own routes leave still falls through.
		"docs.test/v1": "team/greedy", "other.test/": "team/greedy",
	})
	expectOverTLS(t, secure, "shop.test", "shop/front")
	if t.Failed() {
		return
	}
	server.AwaitProblem(t, "service team/cart", "of service shop/front is tried first")
	server.AwaitProblem(t, "service team/passed", "shop.test belongs to namespace shop")
	server.AwaitProblem(t, "service zone/wide", "belongs to namespace shop")
}

func TestHostsAreBoundToNamespaces(t *testing.T) {
	t.Parallel()
	const keys = `    hosts:
      - {names: [Bank.test, "*.bank.test"], namespaces: [zone]}
      - {names: [open.bank.test], namespaces: [team, zone]}
    routes: [{name: proofs, service: shop/greedy, path: /.well-known, priority: 20}]
`
	server, web, secure := serveSharedFleet(t, keys, map[string]string{
		"shop/squatter": "muster.host=bank.test",
		"shop/greedy":   "muster.path=/, muster.priority=9",
		"shop/passed":   `"muster.sni=*.test"`,
		"team/cart":     "muster.host=open.bank.test, muster.path=/cart",
		"zone/bank":     `"muster.host=bank.test,open.bank.test"`,
	})
	expectRoutes(t, server, web, map[string]string{
		"bank.test/": "zone/bank", "new.bank.test/": "404", "open.bank.test/": "zone/bank", "open.bank.test/cart": "team/cart",
		"new.bank.test/.well-known": "shop/greedy", "other.test/": "shop/greedy",
	})
	expectOverTLS(t, secure, "bank.test", "zone/bank")
	server.AwaitProblem(t, "service shop/squatter", "binds that to namespace zone")
	server.AwaitProblem(t, "service shop/passed", "binds *.bank.test to namespace zone")
}
