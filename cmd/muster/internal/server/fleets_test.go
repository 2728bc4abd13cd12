package server

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/model/fleet"
)

func writeCertificate(t *testing.T, path, host string) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{DNSNames: []string{host}, NotAfter: time.Now().Add(time.Hour)}
	chainDER, chainErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	keyDER, keyErr := x509.MarshalECPrivateKey(key)
	content := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chainDER}), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER})...)
	if err := errors.Join(chainErr, keyErr, os.WriteFile(path, content, 0o600)); err != nil {
		t.Fatal(err)
	}
}

func TestANewCertificateIsServedWithAWarningAndNeverShown(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("catalog.yaml", []byte("services: []"), 0o600); err != nil {
		t.Fatal(err)
	}
	c := config.Default()
	c.Files, c.Insecure = []string{"catalog.yaml"}, true
	c.Gateways = []config.Gateway{{
		Name:         "edge",
		Listeners:    []config.Listener{{Name: "web", Address: config.BindAddress(netip.MustParseAddrPort("127.0.0.1:1")), Protocol: fleet.HTTPS}},
		Certificates: []config.Certificate{{Folder: "."}},
	}}
	core, logs := observer.New(zap.InfoLevel)
	p, settle := startWatching(t, c, zap.New(core))
	if len(p.Problems()) == 0 {
		t.Error("an empty folder is no problem")
	}
	for _, host := range []string{"first.test", "renewed.test"} {
		writeCertificate(t, "a.pem", host)
		p.rules.scanFiles()
		settle()
		document, err := p.Render(t.Context(), catalog.ProxyIdentity{Gateway: "edge"})
		if err != nil || len(p.Problems()) > 0 {
			t.Fatal(err, p.Problems())
		}
		text, _ := json.Marshal(document)
		if !strings.Contains(string(text), host) || !strings.Contains(string(text), `"private_key":{"filename":"a.pem"}`) {
			t.Errorf("want %s, and its key by name alone, in %s", host, text)
		}
	}
	if count := logs.FilterMessageSnippet("not authenticated").Len(); count != 1 {
		t.Errorf("it warned %d times", count)
	}
}
