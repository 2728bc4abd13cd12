package e2e

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/e2e/internal/rawhttp"
	"github.com/muster/muster/e2e/internal/rig"
)

func TestStrictKindsAreRefusedOnlyOnRequest(t *testing.T) {
	t.Parallel()
	service := rawhttp.StartService(t, rig.FreePort(t))
	lax := startMusterWays(t, service.Port)
	strict := startMusterWays(t, service.Port, "--http-strict=http10,custom_methods,escaped_slashes,underscores,large_headers,upgrades", "--http-upgrade=Own/1")
	probes := writtenProbes()
	probes["upgrade to own"] = upgradeTo("own/1", http.StatusSwitchingProtocols)
	for name, want := range map[string]struct{ lax, strict string }{
		"HTTP/1.0":                              {"200", "426"},
		"HTTP/1.0 with no Host":                 {"200", "426"},
		"method BAN":                            {"200", "400"},
		"offer of TLS":                          {"200", "403"},
		"upgrade to websocket":                  {"101", "101"},
		"upgrade to SPDY/3.1":                   {"101", "403"},
		"upgrade to DERP":                       {"101", "403"},
		"upgrade to tailscale-control-protocol": {"101", "403"},
		"upgrade to tcp":                        {"101", "403"},
		"upgrade to own":                        {"200", "101"},
		"target /api/queues/%2F/jobs":           {"200", "400"},
		"header api_key: 1":                     {"200", "400"},
		"70 KB cookie":                          {"200", "431"},
		"110 response headers":                  {"200", "200"},
	} {
		for status, ways := range map[*string]httpWays{&want.lax: lax, &want.strict: strict} {
			for way, address := range ways.byName() {
				if got := service.Send(t.Context(), address, probes[name])["client status"]; got != *status {
					t.Errorf("%s by the %s got %s, want %s of %+v", name, way, got, *status, want)
				}
			}
		}
	}
}

const forwardingFleet = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    certificates: [{cert_file: %q, key_file: %q}]
    listeners:
      - {name: web, address: %q}
      - {name: behind, address: %q, trusted_hops: 1, strict: [escaped_slashes]}
      - {name: secure, address: %q, protocol: https, passthrough: true}
`

func TestGatewayTellsServicesWhatTheyCanTrust(t *testing.T) {
	t.Parallel()
	web, behind, secure, certificates := newEdge(t), newEdge(t), newEdge(t), rig.NewCertificates(t, "*.apps.test")
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Remote-User", "ann") }))
	t.Cleanup(auth.Close)
	catalog := catalogOf(t, map[string]string{
		"shop": "muster.host=shop.apps.test",
		"grpc": "muster.host=grpc.test, muster.protocol=grpc",
		"chat": "muster.host=chat.test, muster.protocol=http2",
		"h2c":  "traefik.enable=true, traefik.http.routers.h2c.rule=Host(`h2c.test`), traefik.http.services.h2c.loadbalancer.server.scheme=h2c",
		"wiki": "muster.host=wiki.test, muster.forward_auth.service=auth, muster.forward_auth.response_headers=Remote-User",
	}) + fmt.Sprintf("  - {name: auth, tags: [muster.routed_by=wiki], instances: [{address: 127.0.0.1, port: %d}]}\n", rig.Port(auth.Listener.Addr().String())) +
		fmt.Sprintf("  - {name: vault, tags: [muster.sni=vault.apps.test, muster.tcp_listener=secure], instances: [{address: 127.0.0.1, port: %d}]}\n", rig.StartTLSBackend(t, "vault", certificates).Port)
	config := fmt.Sprintf(forwardingFleet, certificates.CertFile, certificates.KeyFile, web, behind, secure)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), "--config", rig.WriteFile(t, "muster.yaml", config))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.AwaitNoProblems(t)

	claims := http.Header{"X-Forwarded-Port": {"443"}, "X-Forwarded-Proto": {"https"}, "X-Forwarded-For": {"192.0.2.1"}, "X-Request-Id": {"abc"}, "X-Real-Ip": {"192.0.2.9"}}
	lookalikes := http.Header{"X_Forwarded_For": {"192.0.2.1"}, "X.Real.Ip": {"192.0.2.1"}, "Remote_User": {"root"}, "Remote-User": {"root"}, "api_key": {"1"}}
	for name, c := range map[string]struct {
		request rig.Request
		want    string
	}{
		"trusted balancer": {rig.Request{To: string(behind), Host: "shop.apps.test", Header: claims},
			"X-Forwarded-Port=443 X-Forwarded-Proto=https X-Forwarded-For=192.0.2.1,127.0.0.1 X-Real-Ip=192.0.2.1 X-Request-Id=abc"},
		"untrusted client": {rig.Request{To: string(web), Host: "shop.apps.test", Header: claims},
			"X-Forwarded-Port=80 X-Forwarded-Proto=http X-Forwarded-For=127.0.0.1 X-Real-Ip=127.0.0.1"},
		"port in the host": {rig.Request{To: string(web), Host: "shop.apps.test:8080", Header: claims}, "X-Forwarded-Port=8080 X-Forwarded-Host=shop.apps.test:8080"},
		"over TLS":         {rig.Request{To: string(secure), Host: "shop.apps.test", TLS: rig.Trusting(t, certificates)}, "X-Forwarded-Port=443 X-Forwarded-Proto=https"},
		"look-alikes":      {rig.Request{To: string(web), Host: "wiki.test", Header: lookalikes}, "X_Forwarded_For= X.Real.Ip= Remote_User= Remote-User=ann api_key=1"},
		"behind a hop too": {rig.Request{To: string(behind), Host: "shop.apps.test", Header: lookalikes}, "X_Forwarded_For= X.Real.Ip= Remote_User=root"},
		"large upload":     {rig.Request{To: string(web), Host: "wiki.test", Method: http.MethodPost, Body: make([]byte, 5<<20)}, "Content-Length=5242880"},
	} {
		response := c.request.Expect(t, http.StatusOK)
		for pair := range strings.FieldsSeq(c.want) {
			if header, want, _ := strings.Cut(pair, "="); response.Saw(header) != want {
				t.Errorf("%s: the service saw %s as %q, want %q", name, header, response.Saw(header), want)
			}
		}
	}

	t.Run("a listener is strict by itself", func(t *testing.T) {
		web.request("shop.apps.test", "/a%2Fb").Expect(t, http.StatusOK)
		behind.request("shop.apps.test", "/a%2Fb").Expect(t, http.StatusBadRequest)
	})
	t.Run("gRPC metadata with an underscore", func(t *testing.T) {
		_, err := callBackend(metadata.AppendToOutgoingContext(t.Context(), "user_id", "1"), dialGRPC(t, string(web), grpc.WithAuthority("grpc.test")))
		rig.Check(t, err)
	})
	t.Run("WebSocket to an HTTP/2 service", func(t *testing.T) {
		for _, host := range []string{"chat.test", "h2c.test"} {
			if spoken := web.request(host, "/").Expect(t, http.StatusOK).Header.Get(rig.ProtocolHeader); spoken != "HTTP/2.0" {
				t.Errorf("%s was spoken to in %s", host, spoken)
			}
			expectWebSocketEcho(t, string(web), host)
		}
	})
	t.Run("a passthrough host on another's connection", func(t *testing.T) {
		request := rig.Request{To: string(secure), Host: "vault.apps.test", HTTP2: true, TLS: &tls.Config{InsecureSkipVerify: true}}
		request.AwaitBackends(t, "vault")
		request.TLS.ServerName = "shop.apps.test"
		request.Expect(t, http.StatusMisdirectedRequest)
		request.Host = "other.apps.test"
		request.Expect(t, http.StatusNotFound)
	})
}
