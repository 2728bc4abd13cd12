package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

const (
	serviceAsYAML = `  - name: service-#
    tags: [muster.host=service-#.example.com]
    instances:
      - id: service-#-1
        address: 10.20.30.41
        port: 20000
      - id: service-#-2
        address: 10.20.30.42
        port: 20000
      - id: service-#-3
        address: 10.20.30.43
        port: 20000
`
	serviceAsJSON = `{"name": "service-#", "tags": ["muster.host=service-#.example.com"], "instances": [
  {"id": "service-#-1", "address": "10.20.30.41", "port": 20000},
  {"id": "service-#-2", "address": "10.20.30.42", "port": 20000},
  {"id": "service-#-3", "address": "10.20.30.43", "port": 20000}]},
`
	routeAsYAML = `      - name: route-#
        host: route-#.example.com
        path: /some/path
        service: api
        timeout: 30s
        ip_allow: [192.168.101.0/24, 192.168.103.0/24, 192.168.105.0/24, 192.168.107.0/24]
        response_headers:
          set:
            Content-Security-Policy: default-src 'self'; img-src 'self' https://images.example.com; frame-ancestors 'none'
            Strict-Transport-Security: max-age=63072000; includeSubDomains; preload
            Permissions-Policy: camera=(), microphone=(), geolocation=(), payment=()
`
	edgeAsYAML = "gateways:\n  - name: edge\n    default: true\n    listeners: [{name: web, address: ':8080'}]\n"
)

func checkCatalog(t *testing.T, text string, flags ...string) rig.Command {
	t.Helper()
	return rig.Muster(append([]string{"check", "--file", rig.WriteFile(t, "catalog.yaml", text)}, flags...)...)
}

func checkConfiguration(t *testing.T, text string) rig.Command {
	t.Helper()
	return checkCatalog(t, oneService, "--config", rig.WriteFile(t, "muster.yaml", text))
}

func TestLimitsOfDocuments(t *testing.T) {
	const refusal = "larger than the limit of 32 MiB"
	most := rig.Cap{MiB: 2048, CPU: 2 * time.Minute}
	tryLimits(t, map[string]limitTrial{
		"a catalog in YAML": {32 * mib, refusal, most, func(t *testing.T, size int) rig.Command {
			return checkCatalog(t, filled(size, "services:\n", serviceAsYAML, ""))
		}},
		"a catalog in JSON": {32 * mib, refusal, most, func(t *testing.T, size int) rig.Command {
			return checkCatalog(t, filled(size, `{"services": [`, serviceAsJSON, `{"name": "last"}]}`))
		}},
		"the configuration": {32 * mib, refusal, rig.Cap{MiB: 3072, CPU: 5 * time.Minute}, func(t *testing.T, size int) rig.Command {
			return checkConfiguration(t, filled(size, edgeAsYAML+"    routes:\n", routeAsYAML, ""))
		}},
		"a meta file": {32 * mib, refusal, most, func(t *testing.T, size int) rig.Command {
			return rig.Muster("bootstrap", "--gateway", "edge", "--meta-file", rig.WriteFile(t, "meta", filled(size, "", "some.key.number.#=value\n", "")))
		}},
		"a bootstrap to compare": {32 * mib, refusal, most, func(t *testing.T, size int) rig.Command {
			current := rig.Muster("bootstrap", "--gateway", "edge", "--format", "yaml").Output(t)
			path := rig.WriteFile(t, "envoy.yaml", filled(size, current+"other:\n", "  - name: cluster-#\n    connect_timeout: 1s\n", ""))
			return rig.Muster("bootstrap", "--gateway", "edge", "--diff", path)
		}},
	})
}

func TestLimitOfAListOfServers(t *testing.T) {
	heavy(t)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", oneService), newEdge(t).flag())
	list := rig.WriteFile(t, "servers", filled(32*mib, "", server.XDSAddr+"\n", ""))
	proxy := rig.Muster("run", "--gateway", "edge", "--envoy", rig.Program("envoy"), "--xds-addr", "file:"+list).Start(t)
	proxy.Limit(t, rig.Cap{MiB: 1024, CPU: time.Minute})
	server.AwaitSynced(t, 1)
	rig.Rewrite(t, list, filled(32*mib+1, "", server.XDSAddr+"\n", ""))
	rig.Await(t, "the list to be refused", func() error {
		if output := proxy.Output(); !strings.Contains(output, "keeping the last list") || !strings.Contains(output, "limit of 32 MiB") {
			return fmt.Errorf("the output is %.1000s", output)
		}
		return nil
	})
}

func TestLimitOfAFileThatGrows(t *testing.T) {
	besideOthers(t)
	path := rig.WriteFile(t, "catalog.yaml", oneService)
	server := rig.Serve(t, "--file", path)
	server.Limit(t, modest)
	rig.Check(t, os.Truncate(path, 32*mib+1))
	rig.Await(t, "the file to be refused", func() error {
		if sources := server.Status(t).Sources; !strings.Contains(sources[0].Error, "limit of 32 MiB") {
			return fmt.Errorf("the sources are %+v", sources)
		}
		return nil
	})
	server.AwaitEndpoint(t, "api", func(e rig.Endpoint) bool { return e.Serving })
}

// TestLimitsOfMemoryForAFile holds the figures that docs/reference/limits.md gives for reading a file.
func TestLimitsOfMemoryForAFile(t *testing.T) {
	heavy(t)
	for name, test := range map[string]struct {
		text    string
		mostMiB int64
	}{
		"an ordinary catalog": {filled(13*mib, "services:\n", serviceAsYAML, ""), 13 * 70},
		"a list of letters":   {filled(2*mib, "services:\n- name: a\n  tags: [", "a,", "]"), 2 * 200},
		"the same, in braces": {filled(2*mib, "services:\n- {name: a, tags: [", "a,", "]}"), 2 * 800},
	} {
		t.Run(name, func(t *testing.T) {
			if output, _ := checkCatalog(t, test.text).RunWithin(t, rig.Cap{MiB: test.mostMiB, CPU: time.Minute}); strings.Contains(output, "catalog.yaml:") {
				t.Errorf("the file was not read:\n%.600s", output)
			}
		})
	}
}

func TestLimitsOfCredentials(t *testing.T) {
	besideOthers(t)
	issued, marathon := rig.NewCertificates(t, "a.test"), marathontest.Start(t, marathontest.Options{})
	root, secret := rig.ReadFile(t, issued.CAFile), func(t *testing.T, size int) string { return rig.WriteFile(t, "secret", padded("", size)) }
	tryLimits(t, map[string]limitTrial{
		"a certificate": {limit: 4 * mib, refusal: "limit of 4 MiB", command: func(t *testing.T, size int) rig.Command {
			path := rig.WriteFile(t, "a.crt", filled(size, rig.ReadFile(t, issued.CertFile), "Text may stand between the blocks.\n", ""))
			return checkConfiguration(t, edgeAsYAML+fmt.Sprintf("    certificates: [{cert_file: %q, key_file: %q}]\n", path, issued.KeyFile))
		}},
		"a key": {limit: 4 * mib, refusal: "limit of 4 MiB", command: func(t *testing.T, size int) rig.Command {
			path := rig.WriteFile(t, "a.key", filled(size, rig.ReadFile(t, issued.KeyFile), "Text may stand between the blocks.\n", ""))
			return checkConfiguration(t, edgeAsYAML+fmt.Sprintf("    certificates: [{cert_file: %q, key_file: %q}]\n", issued.CertFile, path))
		}},
		"a bundle of roots": {4 * mib, "limit of 4 MiB", modest, func(t *testing.T, size int) rig.Command {
			return checkConfiguration(t, edgeAsYAML+fmt.Sprintf("    upstream_ca_file: %q\n", rig.WriteFile(t, "roots.pem", filled(size, "", root, ""))))
		}},
		"the roots of the built-in CA": {limit: mib, refusal: "limit of 1 MiB", command: func(t *testing.T, size int) rig.Command {
			folder := filepath.Join(t.TempDir(), "ca")
			rig.Muster("ca", "init", "--ca-dir", folder).Output(t)
			roots := filepath.Join(folder, "roots.pem")
			rig.Rewrite(t, roots, filled(size, rig.ReadFile(t, roots), "Text may stand between the blocks.\n", ""))
			return checkCatalog(t, oneService, "--ca-dir", folder)
		}},
		"a catalog's token": {limit: 16 * kib, refusal: "limit of 16 KiB", command: func(t *testing.T, size int) rig.Command {
			return rig.Muster("check", "--marathon", marathon.URL, "--marathon-token-file", secret(t, size))
		}},
		"a password": {limit: 16 * kib, refusal: "limit of 16 KiB", command: func(t *testing.T, size int) rig.Command {
			return rig.Muster("check", "--marathon", marathon.URL, "--marathon-username", "muster", "--marathon-password-file", secret(t, size))
		}},
	})
}

// TestLimitOfAProxysToken sends the longest token through a real Envoy, whose headers have limits of their own.
func TestLimitOfAProxysToken(t *testing.T) {
	besideOthers(t)
	token := rig.WriteFile(t, "token", padded("", 16*kib))
	configuration := fmt.Sprintf(`auth: {methods: [token], tokens: [{name: long, file: %q}]}
gateways: [{name: edge, listeners: [{name: web, address: %q}], credentials: {tokens: [long]}}]`, token, newEdge(t))
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", oneService), "--config", rig.WriteFile(t, "muster.yaml", configuration))
	server.Limit(t, modest)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--token-file", token)
	server.AwaitSynced(t, 1)
	tooLong := rig.Muster("run", "--gateway", "edge", "--xds-addr", server.XDSAddr, "--envoy", rig.Program("envoy"), "--token-file", rig.WriteFile(t, "token", padded("", 16*kib+1)))
	if output, code := tooLong.RunWithin(t, modest); code == 0 || !strings.Contains(output, "limit of 16 KiB") {
		t.Errorf("past the limit, the exit code is %d:\n%.600s", code, output)
	}
}
