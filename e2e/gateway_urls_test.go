package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const urlRoutes = `
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %[1]q}]
    upstream_ca_file: %[2]q
    routes:
      - {name: pair, host: pair.test, url: ["http://%[3]s/base/", "http://localhost:%[4]d/base"], strip_prefix: /old}
      - {name: passed, host: passed.test, url: "h2c://%[3]s", pass_host: true}
      - {name: secure, host: secure.test, url: ["https://localhost:%[5]d", "https://127.0.0.1:%[6]d"], pass_host: true}
      - {name: misnamed, host: misnamed.test, url: "https://localhost:%[6]d"}
      - {name: lax, host: lax.test, url: "https://localhost:%[6]d", upstream_tls: skip_verify}
      - {name: up, host: up.test, respond: {body: "100%% up"}}
      - {name: shut, host: shut.test, respond: {status: 501}, ip_allow: [127.0.4.0/24]}
`

func TestRoutesToURLsNeedNoCatalog(t *testing.T) {
	t.Parallel()
	first, second, gateway := rig.StartBackend(t, "first"), rig.StartBackend(t, "second"), newEdge(t)
	// Each is valid for 127.0.0.1, and only one for localhost.
	forName, forIP := rig.NewCertificates(t, "localhost"), rig.NewCertificates(t)
	byName, byIP := rig.StartTLSBackend(t, "by-name", forName), rig.StartTLSBackend(t, "by-ip", forIP)
	authorities := rig.WriteFile(t, "ca.pem", rig.ReadFile(t, forName.CAFile)+rig.ReadFile(t, forIP.CAFile))
	config := fmt.Sprintf(urlRoutes, string(gateway), authorities, first.Address, second.Port, byName.Port, byIP.Port)
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", config))
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge")

	pair := gateway.request("pair.test", "/old/x")
	pair.AwaitBackends(t, "first", "second")
	got := pair.Expect(t, http.StatusOK)
	host := map[string]string{"first": first.Address, "second": fmt.Sprint("localhost:", second.Port)}[got.Backend()]
	if got.Saw("Host") != host || got.Header.Get(rig.TargetHeader) != "/base/x" {
		t.Errorf("%s is asked for %s%s, want %s/base/x", got.Backend(), got.Saw("Host"), got.Header.Get(rig.TargetHeader), host)
	}
	got = gateway.request("passed.test", "/").Expect(t, http.StatusOK)
	expectAll(t, got.Saw("Host")+" "+got.Header.Get(rig.ProtocolHeader), "passed.test HTTP/2.0")

	gateway.request("secure.test", "/").AwaitBackends(t, "by-ip", "by-name")
	gateway.request("misnamed.test", "/").Expect(t, http.StatusServiceUnavailable)
	expectAll(t, gateway.request("lax.test", "/").Expect(t, http.StatusOK).Header.Get(rig.ServerNameHeader), "localhost")

	expectAll(t, gateway.request("up.test", "/").Expect(t, http.StatusOK).Body, "100% up")
	shut := gateway.request("shut.test", "/")
	shut.Expect(t, http.StatusForbidden)
	shut.From = "127.0.4.1"
	shut.Expect(t, http.StatusNotImplemented)
	server.AwaitNoProblems(t)

	second.Stop()
	pair.AwaitBackends(t, "first")
}

func TestATagMirrorsOnlyToAServiceThatConsents(t *testing.T) {
	t.Parallel()
	own, willing, other := rig.StartBackend(t, "own"), rig.StartBackend(t, "willing"), rig.StartBackend(t, "other")
	const services = `
services:
  - name: shop
    tags: [muster.route.a.host=a.test, muster.route.a.mirror=willing, muster.route.b.host=b.test, "muster.route.b.mirror=other:100"]
    instances: [{address: 127.0.0.1, port: %d}]
  - {name: willing, tags: [muster.routed_by=shop], instances: [{address: 127.0.0.1, port: %d}]}
  - {name: other, instances: [{address: 127.0.0.1, port: %d}]}
`
	gateway := newEdge(t)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(services, own.Port, willing.Port, other.Port)), gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	// A backend counts the requests for this path.
	gateway.request("b.test", "/health").AwaitBackends(t, "own")
	gateway.request("a.test", "/health").AwaitBackends(t, "own")
	rig.Await(t, "the copies", func() error {
		if willing.Checks.Load() == 0 {
			return fmt.Errorf("none of %d requests has been copied", own.Checks.Load())
		}
		return nil
	})
	server.AwaitProblem(t, "shop", "lacks the tag muster.routed_by=shop")
	if copies := other.Checks.Load(); copies != 0 {
		t.Errorf("the service that has not consented got %d copies", copies)
	}
}

func TestAnHTTPSURLIsVerifiedByTheSystemsAuthorities(t *testing.T) {
	t.Parallel()
	public := rig.NewCertificates(t, "localhost")
	trusted, stranger := rig.StartTLSBackend(t, "trusted", public), rig.StartTLSBackend(t, "stranger", rig.NewCertificates(t, "localhost"))
	const dynamic = `
http:
  routers:
    trusted: {rule: "Host(\x60trusted.test\x60)", service: trusted}
    stranger: {rule: "Host(\x60stranger.test\x60)", service: stranger}
  services:
    trusted: {loadBalancer: {servers: [{url: "https://localhost:%d"}]}}
    stranger: {loadBalancer: {servers: [{url: "https://localhost:%d"}]}}
`
	const config = `
gateways:
  - name: edge
    listeners: [{name: web, address: %q}]
    traefik: {file: %q}
    routes: [{name: native, host: native.test, url: "https://localhost:%d"}]
`
	gateway, file := newEdge(t), rig.WriteFile(t, "dynamic.yml", fmt.Sprintf(dynamic, trusted.Port, stranger.Port))
	command := rig.Muster("serve", "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(config, string(gateway), file, trusted.Port)))
	rig.StartServer(t, command.With("SSL_CERT_FILE="+public.CAFile)).RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("trusted.test", "/").AwaitBackends(t, "trusted")
	gateway.request("native.test", "/").AwaitBackends(t, "trusted")
	gateway.request("stranger.test", "/").Expect(t, http.StatusServiceUnavailable)
}
