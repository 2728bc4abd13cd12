package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// admitting writes a configuration with the fleet, the credentials that may join it, and further lines.
func (e edge) admitting(t *testing.T, credentials string, lines ...string) string {
	t.Helper()
	fleet := fmt.Sprintf("gateways: [{name: edge, default: true, listeners: [{name: web, address: %q}], credentials: {%s}}]", e, credentials)
	return rig.WriteFile(t, "muster.yaml", strings.Join(append(lines, fleet), "\n"))
}

// startFromBootstrap starts an Envoy that has no relay.
func startFromBootstrap(t *testing.T, args ...string) *rig.Envoy {
	t.Helper()
	path, envoy := filepath.Join(t.TempDir(), "envoy.json"), &rig.Envoy{AdminAddr: rig.Local(rig.FreePort(t))}
	rig.Muster(append([]string{"bootstrap", "-o", path, "--envoy-admin-addr", envoy.AdminAddr}, args...)...).Output(t)
	envoy.Process = rig.Command{Path: rig.Program("envoy"), Args: []string{"-c", path, "--concurrency", "1", "--disable-hot-restart"}}.Start(t)
	rig.Request{To: envoy.AdminAddr, Path: "/server_info"}.AwaitStatus(t, http.StatusOK)
	return envoy
}

func awaitOutputOf(t *testing.T, process *rig.Process, text string) {
	t.Helper()
	rig.Await(t, text, func() error {
		if !strings.Contains(process.Output(), text) {
			return fmt.Errorf("the output lacks %q", text)
		}
		return nil
	})
}

func TestProxiesCarryTheirCredentialsAndNothingShowsThem(t *testing.T) {
	t.Parallel()
	ca, tls, gateway, api := newBuiltInCA(t), rig.NewCertificates(t, "muster.test"), newEdge(t), rig.StartBackend(t, "api-1")
	first, renewed, adminToken, edgeToken := rand.Text(), rand.Text()+"%", rand.Text(), rand.Text()
	webFile, edgeFile, adminFile := rig.WriteFile(t, "token", first), rig.WriteFile(t, "token", edgeToken), rig.WriteFile(t, "token", adminToken)
	old, next := rig.NewCertificates(t, "api.test"), rig.NewCertificates(t, "api.test")
	clientCA, apiPair := rig.WriteFile(t, "ca.pem", rig.ReadFile(t, old.CAFile)), rig.WriteFile(t, "api.pem", old.Combined(t))
	catalogWith := func(inbound, upstream int) string {
		return fmt.Sprintf(`services:
  - {name: api, tags: [muster.sidecar.port=%d, "muster.allow=web,edge", muster.host=api.test], instances: [{id: api-1, address: 127.0.0.1, port: %d}]}
  - {name: web, tags: [%s], instances: [{id: web-1, address: 127.0.0.1, port: %d}]}
  - {name: db, instances: [{id: db-1, address: 127.0.0.1, port: %[2]d}]}
`, inbound, api.Port, upstreamTag("api", upstream), rig.FreePort(t))
	}
	upstream, moved := rig.FreePort(t), rig.FreePort(t)
	catalog := rig.WriteFile(t, "catalog.yaml", catalogWith(rig.FreePort(t), upstream))
	server := rig.Serve(t, "--file", catalog, ca.flag(), "--verbosity", "debug", "--admin-token-file", adminFile,
		"--tls-cert", tls.CertFile, "--tls-key", tls.KeyFile, "--tls-client-ca", clientCA, "--auth", "token,cert",
		"--config", gateway.admitting(t, "tokens: [edge]", fmt.Sprintf(`auth:
  tokens: [{name: web, file: %s, source: file, services: [web]}, {name: edge, file: %s}]
  certificates: [{name: api.test, source: file, services: [api]}, {name: muster.test, source: file, services: [db]}]`, webFile, edgeFile)))

	withCA := func(args ...string) []string { return append(args, "--xds-ca", tls.CAFile) }
	direct := func(args ...string) *rig.Envoy {
		return startFromBootstrap(t, withCA(append(args, "--xds-addr", server.XDSAddr)...)...)
	}
	web := server.RunEnvoy(t, rig.StateOfTheWorld, withCA("--sidecar-for", "web", "--token-file", webFile, "--xds-addr", rig.Local(rig.FreePort(t)))...)
	apiProxy := server.RunEnvoy(t, rig.Delta, withCA("--sidecar-for", "api", "--xds-cert", apiPair, "--xds-server-name", "muster.test")...)
	edgeProxy := direct("--gateway", "edge", "--token-file", edgeFile, "--xds-server-name", "muster.test")
	local(upstream).AwaitBackends(t, "api-1")
	gateway.request("api.test", "/").AwaitStatus(t, http.StatusOK)

	// A server under another name is shown no token, by the relay or by Envoy.
	misled := []string{"--sidecar-for", "web", "--token-file", webFile, "--xds-server-name", "other.test"}
	relayed, unrelayed := server.StartEnvoy(t, rig.Delta, withCA(misled...)...), direct(misled...)
	awaitOutputOf(t, relayed.Process, "not other.test")
	rig.Await(t, "Envoy to refuse the server", func() error {
		if unrelayed.Sum(t, `ssl\.fail_verify_san$`) == 0 {
			return fmt.Errorf("it has made %d handshakes", unrelayed.Sum(t, `ssl\.handshake$`))
		}
		return nil
	})
	relayed.Stop()
	unrelayed.Stop()

	// Once the server has dropped the old token and the old authority, only renewed ones get the change.
	rig.Rewrite(t, webFile, renewed)
	rig.Rewrite(t, apiPair, next.Combined(t))
	rig.Rewrite(t, clientCA, rig.ReadFile(t, next.CAFile)+rig.ReadFile(t, tls.CAFile))
	for _, proxy := range []*rig.Envoy{web, apiProxy} {
		awaitOutputOf(t, proxy.Process, "no xDS stream")
	}
	rig.Rewrite(t, catalog, catalogWith(rig.FreePort(t), moved))
	local(moved).AwaitBackends(t, "api-1")
	direct("--sidecar-for", "db", "--xds-cert", tls.CertFile, "--xds-key", tls.KeyFile).AwaitReady(t)

	shown := []string{server.Output(), web.Output(), apiProxy.Output(), edgeProxy.Output(), relayed.Output(), web.Admin(t, "/config_dump")}
	for _, path := range []string{"/metrics", "/api/v1/status", "/api/v1/endpoints", "/api/v1/render?gateway=edge", "/api/v1/render?sidecar_for=api"} {
		request := rig.Request{To: server.AdminAddr, Path: path}
		request.Expect(t, http.StatusUnauthorized)
		request.Header = http.Header{"Authorization": {"Bearer " + adminToken}}
		shown = append(shown, request.Expect(t, http.StatusOK).Body)
	}
	shown = append(shown, server.Ask(t, "render", "--sidecar-for", "web", "--admin-token-file", adminFile),
		rig.Muster("render", "--sidecar-for", "api", "--file", catalog, ca.flag()).Output(t))
	secrets := []string{first, renewed, adminToken, edgeToken, pemLine(t, ca.file("signer.key")), pemLine(t, tls.KeyFile), pemLine(t, next.KeyFile)}
	secrets = append(secrets, keyMarks()...)
	for i, text := range shown {
		if found := slices.IndexFunc(secrets, func(secret string) bool { return strings.Contains(text, secret) }); found >= 0 {
			t.Errorf("output %d shows secret %d:\n%.500s", i, found, text)
		}
	}
}
