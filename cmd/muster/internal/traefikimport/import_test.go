package traefikimport

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/muster/muster/cmd/muster/internal/config"
)

func write(t *testing.T, path, content string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

// importText imports from the working directory, which each test makes its own.
func importText(t *testing.T, text string) (*Result, error) {
	t.Helper()
	write(t, "static", text)
	return Import(Options{File: "static", Output: "muster.yaml", Gateway: "edge"})
}

func mustImport(t *testing.T, text string) *Result {
	t.Helper()
	result, err := importText(t, text)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return result
}

// saveAndLoad returns what a server reads from a result.
func saveAndLoad(t *testing.T, result *Result) *config.Config {
	t.Helper()
	if err := result.Save(); err != nil {
		t.Fatal(err)
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	loader := config.NewLoader(flags, config.Sources)
	output, _ := filepath.Abs(result.output)
	if err := flags.Parse([]string{"--config", output}); err != nil {
		t.Fatal(err)
	}
	c, err := loader.Load()
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want one with %q", err, want)
	}
}

func TestTraefiksDefaultsApply(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("NOMAD_ADDR", "")
	c := saveAndLoad(t, mustImport(t, "--providers.nomad --ping"))
	fleet := c.Gateways[0]
	var listeners []string
	for _, l := range fleet.Listeners {
		listeners = append(listeners, strings.TrimSpace(l.Name+" "+l.Address.String()+" "+string(l.Routes)))
	}
	if diff := cmp.Diff([]string{"http 0.0.0.0:80", "traefik 0.0.0.0:8080 named"}, listeners); diff != "" {
		t.Error(diff)
	}
	if !fleet.ExposeByDefault || c.Nomad.Address != "http://127.0.0.1:4646" || !slices.Equal(c.Nomad.Namespaces, []string{"default"}) {
		t.Errorf("got expose_by_default %t and %+v", fleet.ExposeByDefault, c.Nomad)
	}
}

// These are the values that no request of the tests in e2e shows.
func TestValuesAreConverted(t *testing.T) {
	t.Chdir(t.TempDir())
	c := saveAndLoad(t, mustImport(t, `
--entrypoints.web.address=[::1]:80
--entrypoints.web.transport.respondingTimeouts.readTimeout=90
--entrypoints.web.transport.lifeCycle.requestAcceptGraceTimeout=25s
--entrypoints.web.transport.keepAliveMaxTime=1m30.5s
--entrypoints.web.http.maxHeaderBytes=4097
--entrypoints.dns.address=localhost:53/UDP
--providers.marathon.endpoint=https://a.test:8443,b.test:8443
--providers.consulcatalog.endpoint.address=consul.test:8501
--providers.consulcatalog.endpoint.scheme=https
--providers.consulcatalog.connectAware
--tracing.otlp.grpc.insecure --tracing.sampleRate=0.07
--log.level=FATAL`))
	fleet := c.Gateways[0]
	dns, web := fleet.Listeners[0], fleet.Listeners[1]
	got := []any{
		web.Address.String(), web.ReadTimeout, c.Envoy.DrainBound(), string(fleet.Patches[0].Merge), dns.Address.String(), dns.IdleTimeout,
		c.Marathon.URLs, c.Consul.Address, fleet.MeshName, fleet.Tracing.Collector.Port, *fleet.Tracing.SamplePercent, int(c.Verbosity),
	}
	want := []any{
		"[::1]:80", 90 * time.Second, 35 * time.Second, `{"common_http_protocol_options":{"max_connection_duration":"90.5s"},"max_request_headers_kb":5}`,
		"127.0.0.1:53", 3 * time.Second,
		[]string{"https://a.test:8443", "https://b.test:8443"}, "https://consul.test:8501", "traefik", uint16(4317), 7.0, 2,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestWhatMayBeAGuardClosesItsListeners(t *testing.T) {
	for flag, want := range map[string]string{
		"--entrypoints.b.http.middlewares=a@file,sso@kubernetescrd":    "b",
		"--entrypoints.B.http.middleware=sso@file":                     "b",
		"--entrypoints.a.http.redirections.entrypoint.to=nowhere":      "a",
		"--entrypoints.a.http.underscoreHeadersStrategy=refuse":        "a",
		"--providers.nomad.constraint=Tag(`public`)":                   "a b",
		"--providers.marathon.constraints=MarathonConstraint(`a:b:c`)": "a b",
		"--providers.nomad.defaultRule=Host(`{{ sha1sum .Name }}`)":    "a b",
		"--providers.consulcatalog.namespaces=public":                  "a b",
		"--providers.consul.rootKey=traefik":                           "a b",
		"--providers.consul=false":                                     "",
		"--providers.redis=false --providers.redis.db=1":               "",
		"--entrypoints.a.http.middlewares=a@file,b@nomad":              "",
		"--entrypoints.a.http3 --providers.ecs --metrics.datadog":      "",
	} {
		t.Chdir(t.TempDir())
		result := mustImport(t, "--entrypoints.a.address=:1 --entrypoints.b.address=:2 "+flag)
		var closed []string
		for _, l := range saveAndLoad(t, result).Gateways[0].Listeners {
			if l.Closed != nil {
				closed = append(closed, l.Name)
			}
		}
		reported := slices.ContainsFunc(result.Report, func(n Note) bool { return n.Outcome == Closed })
		if got := strings.Join(closed, " "); got != want || reported != (want != "") {
			t.Errorf("%s closes %q, want %q; the report is:\n%s", flag, got, want, result.Report)
		}
	}
}

const withSecrets = `
providers:
  consulCatalog:
    endpoint:
      token: hush-consul-0123456789
      httpAuth: {username: ann, password: hush}
      tls: {key: "-----BEGIN PRIVATE KEY-----\nhush"}
  nomad: {endpoint: {address: "https://ann:hush@nomad.test", token: hush-nomad}}
  marathon: {endpoint: "http://ann:hush@a.test,bob:hush@b.test", basic: {httpBasicAuthUser: ann, httpBasicPassword: hush}}
  docker: {password: hush}
  redis: {password: hush}
certificatesResolvers: {le: {acme: {eab: {kid: k, hmacEncoded: hush}}}}
metrics: {influxDB2: {token: hush}}
tracing: {otlp: {grpc: {insecure: true, endpoint: "otel.test:4317", headers: {authorization: hush}}}}
http: {middlewares: {a: {basicAuth: {users: ["ann:hush"]}}}}
`

func TestSecretsGoOnlyIntoPrivateFiles(t *testing.T) {
	t.Chdir(t.TempDir())
	result := mustImport(t, withSecrets)
	c := saveAndLoad(t, result)
	printed, err := Import(Options{File: "static", Gateway: "edge"})
	if err != nil || len(printed.Files) > 0 {
		t.Fatalf("with no output: %v, %+v", err, printed)
	}
	for _, r := range []*Result{result, printed} {
		if shown := string(r.Document) + r.Report.String(); strings.Contains(shown, "hush") {
			t.Errorf("a secret is in:\n%s", shown)
		}
	}
	for _, path := range []string{c.Consul.TokenFile, c.Consul.KeyFile, c.Nomad.TokenFile, c.Marathon.PasswordFile, c.Gateways[0].ACME[0].EAB.HMACFile} {
		content, _ := os.ReadFile(path)
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || !strings.Contains(string(content), "hush") {
			t.Errorf("%q: %v, %v, %q; want a private file with the secret", path, err, info, content)
		}
	}
}

func TestASecretThatIsKeptElsewhereStaysThere(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("TOKEN", "hush")
	result := mustImport(t, "--providers.nomad.endpoint.token=${TOKEN}")
	if len(result.Files) > 0 || saveAndLoad(t, result).Nomad.TokenFile != "" || !strings.Contains(result.Report.String(), "NOMAD_TOKEN") {
		t.Errorf("got the files %v, and:\n%s", result.Files, result.Document)
	}
}

func TestNothingIsOverwritten(t *testing.T) {
	for _, existing := range []string{"muster.yaml", "muster-secrets/nomad.token"} {
		t.Chdir(t.TempDir())
		result := mustImport(t, "--providers.nomad.endpoint.token=new")
		write(t, existing, "old")
		expectError(t, result.Save(), "overwrites nothing")
		content, _ := os.ReadFile(existing)
		if all, _ := filepath.Glob("muster*"); len(all) != 1 || string(content) != "old" {
			t.Errorf("%s has %q, and there are %q", existing, content, all)
		}
		// What an import has written itself is no obstacle.
		write(t, existing, "")
		saveAndLoad(t, result)
		saveAndLoad(t, result)
	}
}

func TestRelativePathsKeepTheirMeaning(t *testing.T) {
	for _, c := range []struct{ here, file, output string }{
		{"task", "local/traefik.yml", "muster.yaml"},
		{"task", "local/traefik.yml", "../out/muster.yaml"},
		{"out", "../task/local/traefik.yml", "muster.yaml"},
		{".", "task/local/traefik.yml", "muster.yaml"},
	} {
		root := t.TempDir()
		write(t, root+"/task/local/traefik.yml", "providers: {file: {filename: local/dynamic.yml}, nomad: {endpoint: {tls: {ca: ./ca.pem}}}}\naccessLog: {filePath: log}")
		write(t, root+"/task/local/dynamic.yml", "")
		write(t, root+"/out/other", "")
		t.Chdir(filepath.Join(root, c.here))
		result, err := Import(Options{File: c.file, Output: c.output, Gateway: "edge"})
		if err != nil {
			t.Fatal(err)
		}
		loaded := saveAndLoad(t, result)
		fleet := loaded.Gateways[0]
		got := []string{fleet.Traefik.File, fleet.Traefik.WorkingDir, loaded.Nomad.CAFile, fleet.AccessLog.Path}
		if diff := cmp.Diff([]string{root + "/task/local/dynamic.yml", root + "/task", root + "/task/ca.pem", root + "/task/log"}, got); diff != "" {
			t.Errorf("%+v: %s", c, diff)
		}
		if !strings.Contains(result.Report.String(), root+"/task/ca.pem does not exist") {
			t.Errorf("%+v: the report does not name the missing file:\n%s", c, result.Report)
		}
	}
}

func TestTextStaysText(t *testing.T) {
	t.Chdir(t.TempDir())
	result := mustImport(t, `{"entryPoints": {"web": {"address": ":80", "x\ninsecure: true\u001b[2J\u2028pprof: true": 1}}, "providers": {"nomad": {"prefix": "no"}}}`)
	c := saveAndLoad(t, result)
	if c.Insecure || c.Pprof || c.Gateways[0].Traefik.Prefix != "no" || strings.Contains(string(result.Document)+result.Report.String(), "\x1b") {
		t.Errorf("got:\n%s", result.Document)
	}
}

func TestBadValuesAreNamed(t *testing.T) {
	t.Chdir(t.TempDir())
	for flags, want := range map[string]string{
		"--entrypoints.web.asdefault":          "entryPoints.web.address: want :PORT",
		"--entrypoints.web.address=:70000":     "entryPoints.web.address: want :PORT",
		"--entrypoints.web.address=:80/sctp":   "entryPoints.web.address: want :PORT",
		"--entrypoints.web.address=lb.test:80": "entryPoints.web.address: want :PORT",
		"--entrypoints.web.address=:80 --entrypoints.web.forwardedheaders.trustedips=10.0.0.0/33": "10.0.0.0/33",
	} {
		_, err := importText(t, flags)
		expectError(t, err, want)
	}
}
