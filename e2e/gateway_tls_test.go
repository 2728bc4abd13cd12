package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const tlsFleet = `
gateways:
  - name: edge
    default: true
    certificates: [{folder: %q}]
    upstream_ca_file: %q
    listeners:
      - {name: web, address: %q, redirect_to_https: true}
      - {name: secure, address: %q, protocol: https, passthrough: true}
    routes:
      - {name: shop, service: shop, host: [shop.test, "*.apps.test", other.test]}
      - {name: passed, service: vault, sni: vault.test, tcp_tls: passthrough}
      - {name: ended, service: shop, sni: db.apps.test, tcp_tls: terminate}
      - {name: by-host, service: vault, host: vault.test, upstream_tls: true, upstream_protocol: http2}
      - {name: by-name, service: vault, host: a.test, upstream_tls: true, upstream_server_name: vault.test}
      - {name: wrong-host, service: vault, host: b.test, upstream_tls: true}
      - {name: wrong-authority, service: rogue, host: c.test, upstream_tls: true, upstream_server_name: vault.test}
      - {name: unverified, service: rogue, host: d.test, upstream_tls: skip_verify}
`

func instanceOf(b *rig.Backend) string {
	return fmt.Sprintf("  - {name: %s, instances: [{id: %[1]s, address: 127.0.0.1, port: %d}]}\n", b.Name, b.Port)
}

func TestGatewaySpeaksTLSOnBothSides(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		shop, apps, vault := rig.NewCertificates(t, "shop.test"), rig.NewCertificates(t, "*.apps.test"), rig.NewCertificates(t, "vault.test")
		folder, web, secure := t.TempDir(), newEdge(t), newEdge(t)
		rig.Rewrite(t, filepath.Join(folder, "a-shop.pem"), shop.Combined(t))
		rig.Rewrite(t, filepath.Join(folder, "apps.pem"), apps.Combined(t))
		catalog := rig.WriteFile(t, "catalog.yaml", "services:\n"+instanceOf(rig.StartBackend(t, "shop"))+
			instanceOf(rig.StartTLSBackend(t, "vault", vault))+instanceOf(rig.StartTLSBackend(t, "rogue", rig.NewCertificates(t, "vault.test"))))
		server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(tlsFleet, folder, vault.CAFile, web, secure)))
		server.RunEnvoy(t, protocol, "--gateway", "edge")
		server.AwaitNoProblems(t)

		for _, c := range []struct {
			serverName, host string
			signer           *rig.Certificates
			http2            bool
			backend          string
			proxied          bool
		}{
			{"shop.test", "shop.test", shop, false, "shop", true},
			{"SHOP.test", "shop.test", shop, true, "shop", true},
			{"x.apps.test", "x.apps.test", apps, true, "shop", true},
			// With an IP there is no server name, and the first certificate is the default.
			{"127.0.0.1", "other.test", shop, false, "shop", true},
			{"vault.test", "vault.test", vault, true, "vault", false},
			{"db.apps.test", "unrouted.test", apps, false, "shop", false},
			{"shop.test", "vault.test", shop, false, "vault", true},
			{"shop.test", "a.test", shop, false, "vault", true},
			{"shop.test", "b.test", shop, false, "", false},
			{"shop.test", "c.test", shop, false, "", false},
			{"shop.test", "d.test", shop, false, "rogue", true},
		} {
			request := rig.Request{To: string(secure), Host: c.host, HTTP2: c.http2, TLS: rig.Trusting(t, c.signer)}
			request.TLS.ServerName = c.serverName
			got, err := request.Try()
			if err != nil || got.Backend() != c.backend || c.backend == "" && got.Status != http.StatusServiceUnavailable || c.proxied != (got.Saw("X-Forwarded-Proto") == "https") {
				t.Errorf("%s as %s: %v, %d from %q, headers %v", c.host, c.serverName, err, got.Status, got.Backend(), got.Header)
			}
		}

		for method, status := range map[string]int{http.MethodGet: http.StatusMovedPermanently, http.MethodPost: http.StatusPermanentRedirect} {
			redirected := rig.Request{To: string(web), Host: "shop.test:80", Path: "/a?b=c", Method: method}.Expect(t, status)
			if got, want := redirected.Header.Get("Location"), fmt.Sprintf("https://shop.test:%d/a?b=c", rig.Port(string(secure))); got != want {
				t.Errorf("%s is sent to %s, want %s", method, got, want)
			}
		}

		rendered, key := server.Ask(t, "render", "--gateway", "edge", "--static"), strings.Split(rig.ReadFile(t, shop.KeyFile), "\n")[1]
		if shown := rendered + server.Output(); strings.Contains(shown, key) || strings.Contains(shown, "inline_bytes") {
			t.Error("a private key is in the output")
		}
		rig.Command{Path: rig.Program("envoy"), Args: []string{"--mode", "validate", "-c", rig.WriteFile(t, "static.json", rendered)}}.Output(t)
	})
}

const changingFleet = `
gateways:
  - name: edge
    default: true
    certificates: [{folder: %q}]
    listeners: [{name: web, address: %q}, {name: secure, address: %q, protocol: https}]
`

// Each of these turns on another of the gateway's filters.
var changingTags = []string{
	"muster.ip_allow=127.0.0.0/8", "muster.compress=true", "muster.sticky.cookie=s", "muster.cors.origins=https://a.test",
	"muster.rate_limit.requests=100000", "muster.balance=random",
}

func TestRoutesAndCertificatesChangeWithNoFailedRequestAndNoDrain(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		var renewals []*rig.Certificates
		for i := range len(changingTags) + 1 {
			renewals = append(renewals, rig.NewCertificates(t, "shop.test", fmt.Sprintf("shop%d.test", i)))
		}
		folder, web, secure := t.TempDir(), newEdge(t), newEdge(t)
		rig.Rewrite(t, filepath.Join(folder, "shop.pem"), renewals[0].Combined(t))
		catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"shop": "muster.host=shop.test"}))
		server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(changingFleet, folder, web, secure)))
		envoy := server.RunEnvoy(t, protocol, "--gateway", "edge")

		encrypted := rig.Request{To: string(secure), Host: "shop.test", TLS: rig.Trusting(t, renewals...)}
		plain := web.request("shop.test", "/")
		held := []*rig.HeldConnection{encrypted.Hold(t), plain.Hold(t)}
		stopEncrypted, stopPlain := encrypted.KeepSending(t), plain.KeepSending(t)
		for i, tag := range changingTags {
			name, newcomer := fmt.Sprintf("shop-%d", i), fmt.Sprintf("new%d.test", i)
			added := rig.NewCertificates(t, newcomer)
			rig.Rewrite(t, catalog, catalogOf(t, map[string]string{name: "muster.host=shop.test, " + tag, "new": "muster.host=" + newcomer}))
			rig.Rewrite(t, filepath.Join(folder, "shop.pem"), renewals[i+1].Combined(t))
			rig.Rewrite(t, filepath.Join(folder, newcomer+".pem"), added.Combined(t))

			rig.Request{To: string(secure), Host: newcomer, TLS: rig.Trusting(t, added)}.AwaitBackends(t, "new")
			rig.Request{To: string(secure), Host: "shop.test", TLS: rig.Trusting(t, renewals[i+1])}.AwaitBackends(t, name)
			plain.AwaitBackends(t, name)
			for _, connection := range held {
				connection.Expect(t, name)
			}
		}

		// Half of a renewal must not take the certificate away.
		rig.Check(t, os.WriteFile(filepath.Join(folder, "shop.pem"), []byte(rig.ReadFile(t, renewals[0].CertFile)+rig.ReadFile(t, renewals[1].KeyFile)), 0o600))
		server.AwaitProblem(t, "", "shop.pem")
		server.Kill()
		rig.Rewrite(t, filepath.Join(folder, "shop.pem"), renewals[0].Combined(t))
		server.Start(t)
		rig.Request{To: string(secure), Host: "shop.test", TLS: rig.Trusting(t, renewals[0])}.AwaitStatus(t, http.StatusOK)

		stopEncrypted()
		stopPlain()
		if drains := envoy.Stats(t, `listener_manager\.(listener_removed|listener_stopped)$|downstream_cx_drain_close$`); slices.Max(slices.Collect(maps.Values(drains))) > 0 {
			t.Errorf("something drained: %v", drains)
		}
		if all, inPlace := envoy.Sum(t, `listener_manager\.listener_modified$`), envoy.Sum(t, `listener_in_place_updated$`); all != inPlace {
			t.Errorf("of %d changes to a listener, only %d were made in place", all, inPlace)
		}
	})
}
