package ca

import (
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

var (
	// now is within the life of the sample, whatever the clock says.
	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	web = mesh.Identity{Authority: mesh.BuiltIn, Source: "nomad", Service: catalog.ServiceName{Namespace: "shop", Name: "a/b"}}
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func mustOpen(t *testing.T, f Folder) *Authority {
	t.Helper()
	a, err := f.Open(now)
	check(t, err)
	return a
}

func fresh(t *testing.T) Folder {
	t.Helper()
	f := Folder{Path: t.TempDir()}
	_, err := f.Init(now)
	check(t, err)
	return f
}

// verify signs a leaf, and judges it as a peer with these roots would.
func verify(t *testing.T, a *Authority, ttl time.Duration, roots string) (*x509.Certificate, error) {
	t.Helper()
	leaf, err := a.Sign(web, now, ttl)
	check(t, err)
	pair, err := tls.X509KeyPair([]byte(leaf.Chain), []byte(leaf.Key))
	check(t, err)
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), CurrentTime: now}
	options.Roots.AppendCertsFromPEM([]byte(roots))
	options.Intermediates.AppendCertsFromPEM([]byte(leaf.Chain))
	_, err = pair.Leaf.Verify(options)
	return pair.Leaf, err
}

// The sample is a released format: never make it again. Its keys are for tests only.
func TestSampleInTheMiddleOfARotation(t *testing.T) {
	f := Folder{Path: t.TempDir()}
	check(t, os.CopyFS(f.Path, os.DirFS("testdata/sample")))
	before := mustOpen(t, f)
	check(t, f.Switch(now))
	for ttl, want := range map[time.Duration][2]time.Duration{0: {-5 * time.Minute, 24 * time.Hour}, 10 * time.Second: {-time.Second, 10 * time.Second}} {
		leaf, err := verify(t, mustOpen(t, f), ttl, before.Trust.Roots)
		check(t, err)
		if got := [2]time.Duration{leaf.NotBefore.Sub(now), leaf.NotAfter.Sub(now)}; got != want {
			t.Errorf("a leaf for %v lives %v, want %v", ttl, got, want)
		}
		if len(leaf.URIs) != 1 || leaf.URIs[0].String() != "spiffe://sample.test/ns/shop/src/nomad/svc/a%2Fb" || len(leaf.DNSNames) > 0 || leaf.IsCA {
			t.Errorf("the leaf names %v %v; CA: %t", leaf.URIs, leaf.DNSNames, leaf.IsCA)
		}
	}
}

func TestRotation(t *testing.T) {
	f := fresh(t)
	first := mustOpen(t, f)
	refused(t, f.Switch(now), "muster ca add makes it")
	check(t, f.Add(now))
	refused(t, f.Add(now), "go on with muster ca switch")
	_, err := f.Retire(now, 0)
	refused(t, err, "does not sign yet")
	added := mustOpen(t, f)
	if added.Trust.Active != first.Trust.Active {
		t.Error("adding a root changed the signer")
	}

	// A switch that was cut off after its first step.
	check(t, os.Rename(f.file(nextKeyFile), f.file(signerKeyFile)))
	check(t, f.Switch(now))
	if info, err := os.Stat(f.file(signerKeyFile)); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the key is %v, %v", info, err)
	}
	_, err = verify(t, mustOpen(t, f), 0, added.Trust.Roots)
	check(t, err)
	_, err = verify(t, first, 0, mustOpen(t, f).Trust.Roots)
	check(t, err)

	_, err = f.Retire(now.Add(time.Minute), time.Hour)
	refused(t, err, "until 2030-01-01T01:00:00Z")
	_, err = f.Retire(now.Add(time.Hour), time.Hour)
	check(t, err)
	_, err = verify(t, first, 0, mustOpen(t, f).Trust.Roots)
	refused(t, err, "unknown authority")
}

func TestFaultyFiles(t *testing.T) {
	other := fresh(t)
	text := func(f Folder, name string) string {
		data, err := os.ReadFile(f.file(name))
		check(t, err)
		return string(data)
	}
	root, key := text(other, rootsFile), text(other, signerKeyFile)
	for _, c := range []struct {
		name, content string
		appended      bool
		want          string
	}{
		{rootsFile, "", false, "is empty"},
		{rootsFile, root[:200], true, "cut short"},
		{rootsFile, root[:7], true, "cut short"},
		{rootsFile, key, true, "other than certificates"},
		{rootsFile, root, false, "does not chain"},
		{signerKeyFile, key, false, "is not the unencrypted PEM key"},
	} {
		f := fresh(t)
		if c.appended {
			c.content = text(f, c.name) + c.content
		}
		check(t, os.WriteFile(f.file(c.name), []byte(c.content), 0o600))
		_, err := f.Open(now)
		refused(t, err, c.want)
	}
	_, err := other.Open(now.AddDate(11, 0, 0))
	refused(t, err, "has expired")
	_, err = Folder{other.Path, "another.test"}.Open(now)
	refused(t, err, `ca.trust_domain is "another.test"`)
}

func TestOperatorsIntermediate(t *testing.T) {
	rsaKey, err := rsa.GenerateKey(rand.Reader, smallestRSA)
	check(t, err)
	_, edwardsKey, err := ed25519.GenerateKey(rand.Reader)
	check(t, err)
	write := func(key crypto.Signer, edit func(*x509.Certificate)) Folder {
		f := Folder{Path: t.TempDir()}
		template := &x509.Certificate{
			Subject: pkix.Name{CommonName: "root"}, NotBefore: now.AddDate(-1, 0, 0), NotAfter: now.AddDate(1, 0, 0),
			IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
		}
		root, rootKey, err := certify(template, nil, nil)
		check(t, err)
		pair, err := tls.X509KeyPair([]byte(encode(root)), []byte(rootKey))
		check(t, err)
		template.Subject.CommonName, template.NotAfter = "intermediate", now.Add(time.Hour)
		edit(template)
		signed, err := x509.CreateCertificate(rand.Reader, template, root, key.Public(), pair.PrivateKey)
		check(t, err)
		private, err := x509.MarshalPKCS8PrivateKey(key)
		check(t, err)
		check(t, create(f.file(rootsFile), "A comment\r\n"+strings.ReplaceAll(encode(root), "\n", "\r\n"), publicMode))
		check(t, create(f.file(signerFile), encode(&x509.Certificate{Raw: signed}, root), publicMode))
		check(t, create(f.file(signerKeyFile), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})), keyMode))
		f.Domain = "own.test"
		return f
	}

	f := write(rsaKey, func(*x509.Certificate) {})
	a := mustOpen(t, f)
	leaf, err := verify(t, a, 0, a.Trust.Active)
	check(t, err)
	if end, near := a.Expiry(now); !near || !leaf.NotAfter.Equal(end) || !end.Equal(now.Add(time.Hour)) {
		t.Errorf("the leaf ends at %v, and its signer at %v (near: %t)", leaf.NotAfter, end, near)
	}
	_, err = Folder{Path: f.Path}.Open(now)
	refused(t, err, "names no trust domain")
	_, err = write(edwardsKey, func(*x509.Certificate) {}).Open(now)
	refused(t, err, "want an ECDSA key")
	_, err = write(rsaKey, func(c *x509.Certificate) { c.PermittedURIDomains = []string{"another.test"} }).Open(now)
	refused(t, err, "cannot sign leaves")
	_, err = write(rsaKey, func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }).Open(now)
	refused(t, err, "cannot sign leaves")
}
