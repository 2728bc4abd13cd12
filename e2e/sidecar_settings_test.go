package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const calledCatalog = `
services:
  - name: slow
    tags: [muster.protocol=http, muster.sidecar.port=%d, muster.allow=web, muster.timeout=300ms, muster.sidecar.access_log=json]
    instances: [{id: slow-1, address: 127.0.0.1, port: %d}]
  - name: retried
    tags: [muster.protocol=http, muster.retry.attempts=2, muster.retry.statuses=503]
    instances: [{id: good, address: 127.0.0.1, port: %[3]d}, {id: bad, address: 127.0.0.1, port: %[4]d}]
  - name: ejecting
    tags: [muster.protocol=http, muster.eject.consecutive=1, muster.eject.for=1h]
    instances: [{id: good-2, address: 127.0.0.1, port: %[3]d}, {id: bad-2, address: 127.0.0.1, port: %[4]d}]
  - name: plain
    tags: [muster.protocol=http]
    instances: [{id: good-3, address: 127.0.0.1, port: %[3]d}, {id: bad-3, address: 127.0.0.1, port: %[4]d}]
  - name: web
    tags: [muster.upstream.slow=%[5]d, muster.upstream.retried=%[6]d, muster.upstream.ejecting=%[7]d, muster.upstream.plain=%[8]d]
    instances: [{id: web-1, address: 127.0.0.1, port: 9}]
`

func TestAServicesTagsReachTheSidecarsThatCallIt(t *testing.T) {
	t.Parallel()
	app, good, bad := rig.StartBackend(t, "slow-1"), rig.StartBackend(t, "good"), rig.StartBackend(t, "bad")
	bad.SetHealthy(false)
	slow, retried, ejecting, plain := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	ca := filepath.Join(t.TempDir(), "ca")
	rig.Muster("ca", "init", "--ca-dir", ca).Output(t)
	catalog := fmt.Sprintf(calledCatalog, rig.FreePort(t), app.Port, good.Port, bad.Port, slow, retried, ejecting, plain)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), "--ca-dir", ca)
	server.AwaitNoProblems(t)
	called := server.RunEnvoy(t, rig.Delta, "--sidecar-for", "slow-1", "--", "--file-flush-interval-msec", "50")
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web-1")

	local(slow).AwaitBackends(t, "slow-1")
	rig.Request{To: rig.Local(slow), Path: "/slow?for=1h&secret=x"}.Expect(t, http.StatusGatewayTimeout)
	failures := func(port int) (count int) {
		for range 20 {
			response, err := rig.Request{To: rig.Local(port), Path: "/health"}.Try()
			if rig.Check(t, err); response.Status != http.StatusOK {
				count++
			}
		}
		return count
	}
	if got, want := []int{failures(plain), failures(retried), failures(ejecting)}, []int{10, 0, 1}; !slices.Equal(got, want) {
		t.Errorf("of 20 requests %v fail with no tag, with retries and with ejection; want %v", got, want)
	}

	line := awaitLogLine(t, called.Output, `"path":"/slow"`)
	expectAll(t, line, `"direction":"inbound"`, `/svc/web"`)
	if strings.Contains(line, "secret") {
		t.Errorf("the log has the query: %s", line)
	}
}

// awaitLogLine waits for a line of a log that contains a text.
func awaitLogLine(t *testing.T, read func() string, text string) (found string) {
	t.Helper()
	rig.Await(t, "a line with "+text, func() error {
		for found = range strings.Lines(read()) {
			if strings.Contains(found, text) {
				return nil
			}
		}
		return fmt.Errorf("the log is:\n%s", read())
	})
	return found
}

const egressConfig = `
sidecars:
  access_log: {format: json, path: %[4]q}
  egress:
    - {name: pay, url: "https://localhost:%[1]d", allow: [%[5]s], ca_file: %[3]q}
    - {name: streams, url: "https://localhost:%[1]d", protocol: http2, allow: ["*"], ca_file: %[3]q}
    - {name: ledger, url: "tls://localhost:%[1]d", allow: [web], ca_file: %[3]q}
    - {name: misnamed, url: "https://localhost:%[2]d", allow: [web], ca_file: %[3]q}
    - {name: untrusted, url: "https://localhost:%[1]d", allow: [web]}
    - {name: forbidden, url: "https://localhost:%[1]d", allow: [other], ca_file: %[3]q}
`

func TestSidecarsReachTheOutsideHostsThatAllowThem(t *testing.T) {
	t.Parallel()
	// Each is valid for 127.0.0.1, and only one for localhost.
	forName, forIP := rig.NewCertificates(t, "localhost"), rig.NewCertificates(t)
	outside, misnamed, squatter := rig.StartTLSBackend(t, "outside", forName), rig.StartTLSBackend(t, "misnamed", forIP), rig.StartBackend(t, "squatter")
	authorities := rig.WriteFile(t, "ca.pem", rig.ReadFile(t, forName.CAFile)+rig.ReadFile(t, forIP.CAFile))
	ports, tags := map[string]int{}, []string{}
	for _, name := range []string{"pay", "streams", "ledger", "misnamed", "untrusted", "forbidden"} {
		ports[name] = rig.FreePort(t)
		tags = append(tags, upstreamTag(name, ports[name]))
	}
	catalog := rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(`
services:
  - {name: web, tags: [%s], instances: [{id: web-1, address: 127.0.0.1, port: 9}]}
  - {name: pay, tags: [muster.protocol=http], instances: [{id: pay-1, address: 127.0.0.1, port: %d}]}
`, strings.Join(tags, ", "), squatter.Port))
	log := filepath.Join(t.TempDir(), "access.log")
	allowing := func(caller string) string {
		return fmt.Sprintf(egressConfig, outside.Port, misnamed.Port, authorities, log, caller)
	}
	config := rig.WriteFile(t, "muster.yaml", allowing("web"))
	server := rig.Serve(t, "--config", config, "--file", catalog)
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "web-1", "--", "--file-flush-interval-msec", "50")

	pay := local(ports["pay"])
	got := pay.AwaitStatus(t, http.StatusOK)
	if want := fmt.Sprint("localhost:", outside.Port); got.Backend() != "outside" || got.Saw("Host") != want || got.Saw("X-Forwarded-Proto") != "" {
		t.Errorf("the request reaches %s with %v, want the outside host, as %s", got.Backend(), got.Header, want)
	}
	expectAll(t, got.Header.Get(rig.ServerNameHeader), "localhost")
	expectAll(t, local(ports["streams"]).Expect(t, http.StatusOK).Header.Get(rig.ProtocolHeader), "HTTP/2.0")
	expectAll(t, local(ports["ledger"]).Expect(t, http.StatusOK).Header.Get(rig.ServerNameHeader), "localhost")
	local(ports["misnamed"]).Expect(t, http.StatusServiceUnavailable)
	local(ports["untrusted"]).Expect(t, http.StatusServiceUnavailable)
	awaitRefused(t, local(ports["forbidden"]))
	server.AwaitProblem(t, "web", "its upstream forbidden is an egress that does not allow it")
	expectAll(t, server.Ask(t, "render", "--sidecar-for", "web-1", "--static"), "pay@egress")
	expectAll(t, awaitLogLine(t, func() string { text, _ := os.ReadFile(log); return string(text) }, "pay@egress"), `"direction":"outbound"`)

	expectAll(t, server.Ask(t, "explain", "web", "ledger"), "web may call ledger@egress: the allow list")
	expectAll(t, server.Ask(t, "explain", "web", "forbidden"), "web may not call forbidden@egress")
	expectAll(t, server.Ask(t, "explain", "pay"), "no service has it as an upstream")
	expectAll(t, server.Ask(t, "explain", "pay@egress"), "Egress pay leads to localhost:", "It is reached by 1 service.")
	rig.Await(t, "the page and explain to show the calls", func() error {
		local(ports["misnamed"]).Expect(t, http.StatusServiceUnavailable)
		pay.Expect(t, http.StatusOK)
		page, err := rig.Request{To: server.AdminAddr, Path: "/?view=map"}.Try()
		rig.Check(t, err)
		shown := page.Body + server.Ask(t, "explain", "web", "misnamed")
		for _, text := range []string{"web calls pay@egress: healthy", "web calls forbidden@egress: refused", "web calls misnamed@egress: failing", "But requests fail"} {
			if !strings.Contains(shown, text) {
				return fmt.Errorf("%q is not in: %s", text, shown)
			}
		}
		return nil
	})

	expectAll(t, rig.Request{To: server.AdminAddr, Path: "/?view=service&name=pay@egress"}.Expect(t, http.StatusOK).Body, "This is an outside host")
	expectAll(t, server.Ask(t, "top"), "pay@egress")

	rig.Rewrite(t, authorities, rig.ReadFile(t, forIP.CAFile))
	awaitRefused(t, local(ports["ledger"]))
	rig.Rewrite(t, config, allowing("other"))
	pay.AwaitBackends(t, "squatter")
}
