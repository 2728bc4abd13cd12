package rig

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/internal/testutil/dnstest"
)

// The external account that a Pebble knows.
const (
	PebbleKeyID = "customer-1"
	PebbleHMAC  = "zWNDZM6eQGHWpSRTPal5eIUYFTu7EajVIoguysqZ9wG44nMEtx3MUAsUDkMTQ12W"
)

// Pebble is a running ACME CA, with the one name server that it asks.
type Pebble struct {
	*Process
	DNS *dnstest.Server
	// Directory is its URL, and CAFile verifies that.
	Directory, CAFile string
	// Trust accepts the certificates that it issues.
	Trust *tls.Config
	// SecondRoot is that of the other chain that it offers.
	SecondRoot *x509.Certificate

	management Request
}

const pebbleConfig = `{"pebble": {
  "listenAddress": %q, "managementListenAddress": %q, "certificate": %q, "privateKey": %q, "httpPort": %d, "tlsPort": %d,
  "externalAccountBindingRequired": %t, "externalAccountMACKeys": {%q: %q}, "domainBlocklist": ["blocked.example.test"],
  "retryAfter": {"authz": 1, "order": 1}, "profiles": {"default": {"description": "90 days", "validityPeriod": 7776000}}
}}`

// StartPebble starts a CA that looks for the answers to HTTP-01 challenges at a port of 127.0.0.1.
func StartPebble(tb testing.TB, challengePort int, requireBinding bool) *Pebble {
	tb.Helper()
	own, address := NewCertificates(tb), Local(FreePort(tb))
	p := &Pebble{
		DNS: dnstest.Start(tb, Local(FreePort(tb))), Directory: "https://" + address + "/dir", CAFile: own.CAFile,
		management: Request{To: Local(FreePort(tb)), Host: "127.0.0.1", TLS: Trusting(tb, own)},
	}
	config := WriteFile(tb, "pebble.json", fmt.Sprintf(pebbleConfig,
		address, p.management.To, own.CertFile, own.KeyFile, challengePort, FreePort(tb), requireBinding, PebbleKeyID, PebbleHMAC))
	p.Process = Command{Path: Program("pebble"), Args: []string{"-config", config, "-dnsserver", p.DNS.Addr}}.
		With("PEBBLE_VA_NOSLEEP=1", "PEBBLE_AUTHZREUSE=0", "PEBBLE_ALTERNATE_ROOTS=1").Start(tb)
	root := p.management
	root.Path = "/roots/0"
	p.Trust = &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	p.Trust.RootCAs.AppendCertsFromPEM([]byte(root.AwaitStatus(tb, http.StatusOK).Body))
	root.Path = "/roots/1"
	block, _ := pem.Decode([]byte(root.Expect(tb, http.StatusOK).Body))
	var err error
	p.SecondRoot, err = x509.ParseCertificate(block.Bytes)
	Check(tb, err)
	Request{To: address, Host: "127.0.0.1", Path: "/dir", TLS: root.TLS}.AwaitStatus(tb, http.StatusOK)
	return p
}

// Orders counts those that have been placed.
func (p *Pebble) Orders() int { return strings.Count(p.Output(), "Added order") }

// Issued counts the certificates that it has issued.
func (p *Pebble) Issued() int { return strings.Count(p.Output(), "Issued certificate") }

// Accounts counts those that have been registered.
func (p *Pebble) Accounts() int { return strings.Count(p.Output(), "accounts in memory") }

// AskForRenewal has the CA answer by ARI that a certificate is overdue.
func (p *Pebble) AskForRenewal(tb testing.TB, certificate *x509.Certificate) {
	tb.Helper()
	ago := func(age time.Duration) string { return time.Now().Add(-age).Format(time.RFC3339) }
	body, err := json.Marshal(map[string]string{
		"Certificate": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})),
		"ARIResponse": fmt.Sprintf(`{"suggestedWindow": {"start": %q, "end": %q}}`, ago(2*time.Hour), ago(time.Hour)),
	})
	Check(tb, err)
	request := p.management
	request.Method, request.Path, request.Body = http.MethodPost, "/set-renewal-info/", body
	request.Expect(tb, http.StatusOK)
}
