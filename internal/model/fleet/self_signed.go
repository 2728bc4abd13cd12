package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"slices"
	"sync"
	"time"
)

// OrSelfSigned returns the secrets, with a self-signed certificate if they have none and the fleet's only listeners for TLS are
// [Auto] ones. Traefik does the same, and sites behind a proxy that verifies nothing rely on it. An [HTTPS] listener with no
// certificate stays a mistake.
func (s Secrets) OrSelfSigned(f *Fleet) (Secrets, error) {
	has := func(p Protocol) bool {
		return slices.ContainsFunc(f.Listeners, func(l Listener) bool { return l.Protocol == p })
	}
	if len(s.Certificates) > 0 || !has(Auto) || has(HTTPS) {
		return s, nil
	}
	certificate, err := selfSigned()
	s.Certificates = []Certificate{certificate}
	return s, err
}

// selfSigned returns the one such certificate of this process. It is valid for no host.
var selfSigned = sync.OnceValues(func() (none Certificate, _ error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return none, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Muster default certificate"}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		NotBefore: time.Now().AddDate(0, 0, -1), NotAfter: time.Now().AddDate(10, 0, 0),
	}
	leaf, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return none, err
	}
	private, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return none, err
	}
	both := File{Path: "~self-signed", Content: string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf})) +
		string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))}
	return ParsePair(both, both)
})
