package rig

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"net/url"
	"testing"
	"time"
)

// Certificates are the files of an authority, and of one certificate that it signed for both
// servers and clients.
type Certificates struct {
	CAFile, CertFile, KeyFile string
	// Revocation is a list of the authority, as PEM, that revokes the certificate.
	Revocation string
}

// NewCertificates makes a new authority, and a certificate for 127.0.0.1 and the given names and SPIFFE IDs.
func NewCertificates(tb testing.TB, names ...string) *Certificates {
	tb.Helper()
	return NewCertificatesBetween(tb, time.Time{}, time.Now().Add(24*time.Hour), names...)
}

// NewCertificatesBetween is [NewCertificates] for a certificate with that period of validity.
func NewCertificatesBetween(tb testing.TB, notBefore, notAfter time.Time, names ...string) *Certificates {
	tb.Helper()
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test authority"}, NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign, SubjectKeyId: []byte(rand.Text())[:20],
	}
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, NotBefore: notBefore, NotAfter: notAfter, SerialNumber: new(big.Int).SetBytes(authority.SubjectKeyId),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, name := range names {
		if uri, err := url.Parse(name); err == nil && uri.Scheme == "spiffe" {
			leaf.URIs = append(leaf.URIs, uri)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, name)
		}
	}
	authorityKey, leafKey := newKey(tb), newKey(tb)
	write := func(kind string, der []byte, err error) string {
		Check(tb, err)
		return WriteFile(tb, "file.pem", string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	sign := func(certificate *x509.Certificate, key *ecdsa.PrivateKey) string {
		der, err := x509.CreateCertificate(rand.Reader, certificate, authority, key.Public(), authorityKey)
		return write("CERTIFICATE", der, err)
	}
	revoked := []x509.RevocationListEntry{{SerialNumber: leaf.SerialNumber, RevocationTime: time.Now()}}
	list, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1), RevokedCertificateEntries: revoked}, authority, authorityKey)
	Check(tb, err)
	key, err := x509.MarshalECPrivateKey(leafKey)
	return &Certificates{
		CAFile: sign(authority, authorityKey), CertFile: sign(leaf, leafKey), KeyFile: write("EC PRIVATE KEY", key, err),
		Revocation: string(pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: list})),
	}
}

func newKey(tb testing.TB) *ecdsa.PrivateKey {
	tb.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Check(tb, err)
	return key
}

// Trusting is a client's configuration that accepts these authorities alone.
func Trusting(tb testing.TB, authorities ...*Certificates) *tls.Config {
	tb.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	for _, authority := range authorities {
		config.RootCAs.AppendCertsFromPEM([]byte(ReadFile(tb, authority.CAFile)))
	}
	return config
}

// Combined is the certificate and its key in one PEM text.
func (c *Certificates) Combined(tb testing.TB) string {
	tb.Helper()
	return ReadFile(tb, c.CertFile) + ReadFile(tb, c.KeyFile)
}
