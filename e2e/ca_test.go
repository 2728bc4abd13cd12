package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// builtInCA is the folder of one.
type builtInCA string

func newBuiltInCA(t *testing.T) builtInCA {
	t.Helper()
	ca := builtInCA(t.TempDir())
	ca.run(t, "init")
	return ca
}

func (ca builtInCA) flag() string            { return "--ca-dir=" + string(ca) }
func (ca builtInCA) file(name string) string { return filepath.Join(string(ca), name) }

func (ca builtInCA) run(t *testing.T, args ...string) {
	t.Helper()
	rig.Muster(append([]string{"ca", ca.flag()}, args...)...).Output(t)
}

// pemLine is a part of a PEM file that no other shares.
func pemLine(t *testing.T, path string) string {
	t.Helper()
	return strings.Split(rig.ReadFile(t, path), "\n")[2]
}

// awaitRenewals waits until each proxy has had that many new leaves.
func awaitRenewals(t *testing.T, count int, proxies ...*rig.Envoy) {
	t.Helper()
	seen := map[*rig.Envoy]map[string]bool{}
	rig.Await(t, "new leaves", func() (err error) {
		for _, proxy := range proxies {
			if seen[proxy] == nil {
				seen[proxy] = map[string]bool{}
			}
			if seen[proxy][secret(t, proxy, "certificate_chain")] = true; len(seen[proxy]) <= count {
				err = fmt.Errorf("%s has had %d leaves", proxy.AdminAddr, len(seen[proxy]))
			}
		}
		return err
	})
}

// secret is the PEM text in that field of the first secret that has it.
func secret(t *testing.T, proxy *rig.Envoy, field string) string {
	t.Helper()
	dump := proxy.Admin(t, "/config_dump?resource=dynamic_active_secrets")
	match := regexp.MustCompile(`"` + field + `": \{\s*"inline_bytes": ("[^"]+")`).FindStringSubmatch(dump)
	if match == nil {
		t.Fatalf("there is no %s in %s", field, dump)
	}
	return string(rig.Decode[[]byte](t, match[1]))
}

func awaitTrust(t *testing.T, root string, trusted bool, proxies ...*rig.Envoy) {
	t.Helper()
	for _, proxy := range proxies {
		rig.Await(t, "the roots to change", func() error {
			if strings.Contains(secret(t, proxy, "trusted_ca"), root) != trusted {
				return fmt.Errorf("%s has the old ones", proxy.AdminAddr)
			}
			return nil
		})
	}
}

// Each sidecar has a replica of its own, and the two share only the CA's files.
func TestRenewalsAndARootRotationFailNoRequest(t *testing.T) {
	t.Parallel()
	ca, api, upstreamPort := newBuiltInCA(t), rig.StartBackend(t, "api-1"), rig.FreePort(t)
	catalog := rig.WriteFile(t, "catalog.yaml", fmt.Sprintf(`services:
  - {name: api, tags: [muster.sidecar.port=%d, muster.allow=web], instances: [{id: api-1, address: 127.0.0.1, port: %d}]}
  - {name: web, tags: [%s], instances: [{id: web-1, address: 127.0.0.1, port: %d}]}
`, rig.FreePort(t), api.Port, upstreamTag("api", upstreamPort), rig.FreePort(t)))
	var servers []*rig.Server
	var proxies []*rig.Envoy
	for service, protocol := range map[string]rig.Protocol{"api": rig.Delta, "web": rig.StateOfTheWorld} {
		server := rig.Serve(t, "--file", catalog, ca.flag(), "--leaf-ttl", "4s")
		servers, proxies = append(servers, server), append(proxies, server.RunEnvoy(t, protocol, append([]string{"--sidecar-for", service}, noDrainTime...)...))
	}
	// The service is TCP, so each request is a new handshake between the sidecars.
	local(upstreamPort).AwaitStatus(t, http.StatusOK)
	held := rig.Hold(t, rig.Local(upstreamPort))
	held.Expect(t, "api-1")
	stop := local(upstreamPort).KeepSending(t)

	roots := rig.ReadFile(t, ca.file("roots.pem"))
	rig.Rewrite(t, ca.file("roots.pem"), roots[:len(roots)/2])
	awaitRenewals(t, 3, proxies...)
	rig.Await(t, "the metric to show a renewed leaf", func() error {
		if left := servers[0].Metric(t, `muster_certificate_expiry_seconds{kind="leaf"}`); left <= 0 || left > 4 {
			return fmt.Errorf("it expires in %g s", left)
		}
		return nil
	})
	servers[0].AwaitProblem(t, "built-in CA", "cut short")
	rig.Rewrite(t, ca.file("roots.pem"), roots)

	oldRoot := pemLine(t, ca.file("signer.pem"))
	ca.run(t, "add")
	awaitTrust(t, pemLine(t, ca.file("next.pem")), true, proxies...)
	ca.run(t, "switch")
	awaitRenewals(t, 2, proxies...)
	ca.run(t, "retire", "--now")
	awaitTrust(t, oldRoot, false, proxies...)
	local(upstreamPort).AwaitBackends(t, "api-1")

	stop()
	held.Expect(t, "api-1")
	for _, server := range servers {
		server.AwaitNoProblems(t)
	}
}
