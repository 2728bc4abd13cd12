package e2e

import (
	"crypto/x509"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/dnstest"
)

// acmeCatalog returns a catalog with a service for each list of tags, all on one backend.
func acmeCatalog(backend *rig.Backend, tagLists ...[]string) string {
	var text strings.Builder
	for i, tags := range tagLists {
		fmt.Fprintf(&text, "- {name: app%d, tags: ['%s'], instances: [{address: 127.0.0.1, port: %d}]}\n", i, strings.Join(tags, "', '"), backend.Port)
	}
	return "services:\n" + text.String()
}

func writeACMECatalog(t *testing.T, backend *rig.Backend, tagLists ...[]string) string {
	t.Helper()
	return rig.WriteFile(t, "catalog.yaml", acmeCatalog(backend, tagLists...))
}

func routerTags(kind, name string, keys ...string) []string {
	tags := []string{"traefik.enable=true"}
	for _, key := range keys {
		tags = append(tags, "traefik."+kind+".routers."+name+"."+key)
	}
	return tags
}

const acmeResolversConfig = `
files: [%[1]s]
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    traefik: {entrypoint_tls: true, file: %[12]s}
    listeners:
      - {name: web, address: "%[2]s", protocol: auto, middlewares: [office]}
      - {name: secure, address: "%[3]s", protocol: https, passthrough: true, acme: http}
    middlewares: [{name: office, ip_allow: [192.0.2.0/24]}]
    routes:
      - {name: closed, path: /.well-known, service: app0, ip_allow: [192.0.2.1], priority: 100}
    acme:
      - {name: http, directory: "%[4]s", ca_file: %[5]s, eab: &eab {key_id: %[6]s, hmac_file: %[7]s}, domains: [example.test]}
      - name: update
        directory: "%[4]s"
        ca_file: %[5]s
        eab: *eab
        key_type: rsa2048
        dns: {provider: rfc2136, resolvers: ["%[8]s"], skip_check: true}
        certificates: [{names: [lab.example.test, "*.lab.example.test"]}]
      - name: hook
        directory: "%[4]s"
        ca_file: %[5]s
        eab: *eab
        domains: [example.test]
        orders_per_day: 1
        dns: {provider: exec, command: %[9]s, resolvers: ["%[8]s"], skip_check: true}
      - {name: other, directory: "%[10]s", ca_file: %[11]s, domains: ["*"], preferred_chain: %[13]q}
`

const acmeDynamicFile = `
http:
  routers:
    file:
      rule: Host("file.test")
      service: ping@internal
      tls: {certResolver: http, domains: [{main: file.test, sans: [www.file.test]}]}
tls:
  stores: {default: {defaultGeneratedCert: {resolver: other, domain: {main: fallback.test}}}}
`

// One server with the default store has resolvers of each kind, at a CA that demands an external account and at one that does not.
func TestACMEResolvers(t *testing.T) {
	t.Parallel()
	plain, secure := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t))
	ca, other := rig.StartPebble(t, rig.Port(plain), true), rig.StartPebble(t, rig.Port(plain), false)
	catalog := writeACMECatalog(t, rig.StartBackend(t, "app"),
		[]string{"muster.host=default.example.test,dead.example.test,a.lab.example.test,outside.test"},
		[]string{"muster.host=none.example.test", "muster.acme=false"},
		routerTags("http", "entry", "rule=Host(`entry.example.test`)"),
		routerTags("http", "bare", "rule=Host(`bare.example.test`)", "tls=true"),
		routerTags("http", "sans", "rule=HostRegexp(`^(main|san)[.]`)", "tls.certresolver=HTTP",
			"tls.domains[0].main=main.example.test", "tls.domains[0].sans=san.example.test,dead2.example.test"),
		routerTags("tcp", "db", "rule=HostSNI(`db.example.test`)", "tls.certresolver=other"),
		[]string{"muster.host=*.alias.example.test,over.example.test", "muster.acme=hook"},
	)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(acmeResolversConfig, catalog, plain, secure, ca.Directory, ca.CAFile,
		rig.PebbleKeyID, rig.WriteFile(t, "hmac", rig.PebbleHMAC+"\r\n"), ca.DNS.Addr, ca.DNS.Hook, other.Directory, other.CAFile,
		rig.WriteFile(t, "dynamic.yml", acmeDynamicFile), other.SecondRoot.Subject.CommonName))
	server := rig.StartServer(t, rig.Muster("serve", "--config", config).With("RFC2136_NAMESERVER="+ca.DNS.Addr,
		"RFC2136_TSIG_KEY="+dnstest.KeyName, "RFC2136_TSIG_SECRET_FILE="+rig.WriteFile(t, "tsig", dnstest.KeySecret+"\n")))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	for host, names := range map[string][]string{
		"default.example.test": {"default.example.test"}, "entry.example.test": {"entry.example.test"},
		"san.example.test":   {"main.example.test", "san.example.test"},
		"a.lab.example.test": {"*.lab.example.test", "lab.example.test"}, "a.alias.example.test": {"*.alias.example.test"},
	} {
		got := awaitNewCertificate(t, rig.Request{To: secure, Host: host, TLS: ca.Trust}, nil)
		if isRSA := got.PublicKeyAlgorithm == x509.RSA; !slices.Equal(slices.Sorted(slices.Values(got.DNSNames)), names) || isRSA != (host == "a.lab.example.test") {
			t.Errorf("%s has a certificate for %q, with a key of %s", host, got.DNSNames, got.PublicKeyAlgorithm)
		}
	}
	preferred := other.Trust.Clone()
	preferred.RootCAs = x509.NewCertPool()
	preferred.RootCAs.AddCert(other.SecondRoot)
	awaitNewCertificate(t, rig.Request{To: secure, Host: "db.example.test", TLS: preferred}, nil)
	server.AwaitProblem(t, "certificate dead.example.test", "http-01")
	server.AwaitProblem(t, "certificate dead2.example.test", "http-01")
	server.AwaitProblem(t, "certificate over.example.test", "as many orders")
	server.AwaitProblem(t, "app0", "outside.test is outside the domains")
	byDefault := rig.Request{To: secure, Host: "entry.example.test", TLS: other.Trust.Clone()}
	byDefault.TLS.InsecureSkipVerify, byDefault.TLS.ServerName = true, "unknown.test"
	rig.Await(t, "the default certificate", func() error {
		response, err := byDefault.Try()
		if err == nil && !slices.Equal(response.Certificate.DNSNames, []string{"fallback.test"}) {
			return fmt.Errorf("it is for %q", response.Certificate.DNSNames)
		}
		return err
	})
	awaitNewCertificate(t, rig.Request{To: secure, Host: "file.test", TLS: ca.Trust}, nil)
	if issued := ca.Issued(); issued != 6 {
		t.Errorf("the CA has issued %d certificates, want the 6 above", issued)
	}
	expectOrders(t, other, 2)
	if left := ca.DNS.Records(); len(left) > 0 {
		t.Errorf("TXT records are left: %q", left)
	}

	// Only a well-formed challenge for a resolver's own host gets past the access rules of the listener and of the route.
	challenge := rig.Request{To: plain, Host: "entry.example.test:80", Path: "/.well-known/acme-challenge/To_k-3n?x=/y"}.Expect(t, http.StatusOK)
	if token, thumbprint, _ := strings.Cut(challenge.Body, "."); token != "To_k-3n" || len(thumbprint) != 43 || challenge.Header.Get("Content-Type") != "text/plain" {
		t.Errorf("a challenge is answered %q, with %v", challenge.Body, challenge.Header)
	}
	rig.Request{To: plain, Host: "entry.example.test", Path: "/.well-known/acme-challenge/%3Cb%3E"}.Expect(t, http.StatusForbidden)
	rig.Request{To: plain, Host: "none.example.test", Path: "/.well-known/acme-challenge/token"}.Expect(t, http.StatusForbidden)

	status := server.Ask(t, "status")
	explained := rig.Muster("explain", "https://dead.example.test", "--admin-addr", server.AdminAddr).Run(t)
	for text, want := range map[string]string{
		status: "*.lab.example.test, lab.example.test", explained.Stdout: "no valid certificate for dead.example.test",
		server.Ask(t, "explain", "https://default.example.test"):                             "from resolver http is valid until",
		server.Ask(t, "explain", "http://default.example.test/.well-known/acme-challenge/x"): "its own ACME challenges first",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in:\n%s", want, text)
		}
	}
	expiry := server.Metric(t, `muster_acme_certificate_expiry_seconds{gateway="edge",names="db.example.test",resolver="other",state="valid"}`)
	if valid, failing := server.Metric(t, `muster_acme_certificates{state="valid"}`), server.Metric(t, `muster_acme_certificates{state="failing"}`); valid != 8 || failing != 3 || expiry < 86400 {
		t.Errorf("the metrics have %v valid and %v failing, and one expires in %v s", valid, failing, expiry)
	}
	for _, secret := range []string{"PRIVATE KEY", rig.PebbleHMAC, dnstest.KeySecret} {
		if strings.Contains(server.Output()+server.Ask(t, "status", "--json")+server.Ask(t, "render", "--gateway", "edge"), secret) {
			t.Errorf("%s is shown", secret)
		}
	}
}

const traefikACMERouters = `
http:
  routers:
    kept: {rule: "Host(%[1]skept.example.test%[1]s) || Host(%[1]swww.example.test%[1]s)", service: noop@internal, tls: {certResolver: myResolver}}
    due: {rule: "Host(%[1]sdue.example.test%[1]s)", service: noop@internal, tls: {certResolver: myResolver}}
`

const takeOverConfig = `
files: [%s]
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    listeners: [{name: web, address: "%s"}, {name: secure, address: "%s", protocol: https}]
    acme: [{name: myresolver, directory: "%s", take_over: %s, domains: ["*"], http: {own_hosts_only: false}}]
`

func TestACMETakesOverFromTraefik(t *testing.T) {
	t.Parallel()
	plain, secure := rig.Local(rig.FreePort(t)), rig.Local(rig.FreePort(t))
	ca, storage := rig.StartPebble(t, rig.Port(plain), false), filepath.Join(t.TempDir(), "acme.json")
	const resolver = "--certificatesresolvers.myResolver.acme."
	traefik := rig.StartTraefikWith(t, "--entrypoints.web.address="+plain, "--entrypoints.secure.address="+secure,
		"--providers.file.filename="+rig.WriteFile(t, "dynamic.yml", fmt.Sprintf(traefikACMERouters, "`")),
		resolver+"caserver="+ca.Directory, resolver+"cacertificates="+ca.CAFile, resolver+"storage="+storage,
		resolver+"keytype=RSA2048", resolver+"httpchallenge.entrypoint=web")
	request := func(host string) rig.Request {
		return rig.Request{To: secure, Host: host + ".example.test", TLS: ca.Trust}
	}
	kept, due := request("www").AwaitStatus(t, http.StatusTeapot).Certificate, request("due").AwaitStatus(t, http.StatusTeapot).Certificate
	var written string
	rig.Await(t, "Traefik to save both certificates", func() error {
		if written = rig.ReadFile(t, storage); strings.Count(written, `"certificate"`) != 2 || !strings.HasSuffix(written, "\n}") {
			return fmt.Errorf("it has saved %d bytes", len(written))
		}
		return nil
	})
	traefik.Kill()
	ca.AskForRenewal(t, due)

	catalog := writeACMECatalog(t, rig.StartBackend(t, "app"),
		routerTags("http", "kept", "rule=Host(`kept.example.test`) || Host(`www.example.test`)", "tls.certresolver=myResolver"),
		routerTags("http", "due", "rule=Host(`due.example.test`)", "tls=true"))
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(takeOverConfig, catalog, plain, secure, ca.Directory, storage))
	server := rig.StartServer(t, rig.Muster("serve", "--config", config).With("LEGO_CA_CERTIFICATES="+ca.CAFile))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	if !request("kept").Expect(t, http.StatusOK).Certificate.Equal(kept) {
		t.Error("the first request did not get Traefik's certificate")
	}
	// The one order is the renewal that the CA asked for, on Traefik's account, though the router now names no resolver.
	awaitNewCertificate(t, request("due"), due)
	expectOrders(t, ca, 3)
	server.AwaitNoProblems(t)
	rig.Request{To: plain, Host: "any.test", Path: "/.well-known/acme-challenge/token"}.Expect(t, http.StatusOK)
	if !request("www").Expect(t, http.StatusOK).Certificate.Equal(kept) || rig.ReadFile(t, storage) != written {
		t.Error("the other certificate or acme.json has changed")
	}
}
