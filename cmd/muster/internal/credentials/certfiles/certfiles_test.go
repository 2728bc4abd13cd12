package certfiles

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/cmd/muster/internal/config"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func issue(key crypto.Signer, template x509.Certificate) (chainPEM, keyPEM string) {
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	der := must(x509.CreateCertificate(rand.Reader, &template, &template, key.Public(), key))
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})),
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}))
}

func onCurve(curve elliptic.Curve) crypto.Signer { return must(ecdsa.GenerateKey(curve, rand.Reader)) }

func issueFor(hosts ...string) (chain, key string) {
	return issue(onCurve(elliptic.P256()), x509.Certificate{DNSNames: hosts})
}

// write removes the files that have no content.
func write(t *testing.T, files map[string]string) {
	t.Helper()
	for path, content := range files {
		err := os.RemoveAll(path)
		if content != "" && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
			err = os.WriteFile(path, []byte(content), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func expect(t *testing.T, reading Reading, wantHosts, wantProblem string) {
	t.Helper()
	var hosts []string
	for _, certificate := range reading.Fleets[0].Certificates {
		hosts = append(hosts, strings.Join(certificate.Hosts, ","))
		if strings.Contains(certificate.Chain.Content, "KEY") {
			t.Errorf("the chain of %s holds a key", certificate.Name)
		}
	}
	problems := fmt.Sprint(reading.Problems)
	if got := strings.Join(hosts, " "); got != wantHosts || !strings.Contains(problems, wantProblem) || wantProblem == "" && problems != "[]" {
		t.Errorf("got %q and the problems %s; want %q and %q", got, problems, wantHosts, wantProblem)
	}
}

func fleetWith(certificates ...config.Certificate) []config.Gateway {
	return []config.Gateway{{Certificates: certificates}}
}

func TestOnlyWhatEnvoyTakesIsServed(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SSL_CERT_FILE", "absent")
	named, good := x509.Certificate{DNSNames: []string{"a.test"}}, onCurve(elliptic.P384())
	chain, key := issue(good, named)
	_, otherKey := issueFor("b.test")
	joined := func(chain, key string) string { return chain + key }
	for _, test := range []struct{ content, hosts, problem string }{
		{key + chain, "a.test", ""},
		{"\ufeffBag Attributes\r\n" + strings.ReplaceAll(strings.TrimSpace(chain)+key, "\n", " \r\n  "), "a.test", ""},
		{joined(issueFor("A.test", "*.b.test.", "a.test", "x*.test")), "a.test,*.b.test", ""},
		{joined(issue(good, x509.Certificate{Subject: pkix.Name{CommonName: "cn.test"}})), "cn.test", ""},
		{joined(issue(good, x509.Certificate{DNSNames: named.DNSNames, NotAfter: time.Unix(1e9, 0)})), "a.test", "expired at 2001-09-09"},
		{joined(issue(must(rsa.GenerateKey(rand.Reader, 2048)), named)), "a.test", ""},
		{joined(issue(must(rsa.GenerateKey(rand.Reader, 1024)), named)), "", "Envoy does not take"},
		{joined(issue(onCurve(elliptic.P224()), named)), "", "Envoy does not take"},
		{joined(issue(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)), named)), "", "Envoy does not take"},
		{joined(issue(good, x509.Certificate{DNSNames: named.DNSNames, ExtraExtensions: []pkix.Extension{{Id: []int{1, 3, 6, 1, 5, 5, 7, 1, 24}}}})), "", "OCSP"},
		{joined(issue(good, x509.Certificate{})), "", "names nobody"},
		{chain + otherKey, "", "is not that of the first certificate"},
		{chain + strings.ReplaceAll(key, "PRIVATE", "ENCRYPTED PRIVATE"), "", "passphrase"},
		{key + chain + chain[:100], "", "cut short"},
		{chain, "", "no private key"},
		{key, "", "no server's certificate"},
		{"\x30\x82", "", "not in PEM form"},
		{"", "", "no such file"},
	} {
		write(t, map[string]string{"a.pem": test.content})
		expect(t, new(Memory).Read(fleetWith(config.Certificate{CertFile: "a.pem"}), time.Now()), test.hosts, test.problem)
	}
}

func TestAFolderIsFollowedThroughBadMoments(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SSL_CERT_FILE", "absent")
	files := map[string]string{"certs/README": "text", "certs/.hidden.pem": "junk"}
	files["default.crt"], files["default.key"] = issueFor("default")
	files["certs/a.crt"], files["certs/a.key"] = issueFor("a")
	files["certs/c/fullchain.pem"], files["certs/c/privkey.pem"] = issueFor("c")
	files["certs/ca.crt"], _ = issue(onCurve(elliptic.P256()), x509.Certificate{IsCA: true, BasicConstraintsValid: true})
	chain, key := issueFor("b")
	files["certs/b.pem"] = chain + key
	renewed, renewedKey := issueFor("a2")

	gateways := fleetWith(config.Certificate{CertFile: "default.crt", KeyFile: "default.key"}, config.Certificate{Folder: "certs"})
	var memory Memory
	for i, step := range []struct {
		files          map[string]string
		hosts, problem string
	}{
		{files, "default a b c", ""},
		{map[string]string{"certs/a.crt": renewed[:200]}, "default a b c", "cut short"},
		{map[string]string{"certs/a.crt": renewed}, "default a b c", "last good content is served"},
		{map[string]string{"certs/a.key": ""}, "default a b c", "no private key"},
		{map[string]string{"certs/a.key": renewedKey}, "default a2 b c", ""},
		{map[string]string{"certs/b.pem": ""}, "default a2 b c", ""},
		{nil, "default a2 c", ""},
		{map[string]string{"default.key": ""}, "default a2 c", "no such file"},
		{map[string]string{"certs": ""}, "default a2 c", "certificates in certs"},
		{nil, "default a2 c", "certificates in certs"},
	} {
		write(t, step.files)
		expect(t, memory.Read(gateways, time.Now().Add(time.Duration(i)*time.Second)), step.hosts, step.problem)
	}
}

func TestAConfiguredCANeverYieldsToTheSystems(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("SSL_CERT_FILE", "system.pem")
	system, _ := issueFor("system")
	own, key := issueFor("own")
	write(t, map[string]string{"system.pem": system, "own.pem": key + own})
	reading := new(Memory).Read([]config.Gateway{{}, {UpstreamCAFile: "own.pem"}, {UpstreamCAFile: "absent.pem"}}, time.Now())
	for i, want := range []string{system, own, ""} {
		if got := reading.Fleets[i].UpstreamCA.Content; got != want {
			t.Errorf("fleet %d trusts %q, want %q", i, got, want)
		}
	}
	expect(t, reading, "", "upstream CA absent.pem")
}
