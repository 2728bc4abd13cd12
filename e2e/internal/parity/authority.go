package parity

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/url"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// authority stands in for the Connect CA in a replay, so that a recording has no key and nothing that expires.
type authority struct {
	trustDomain string
	key         *ecdsa.PrivateKey
	root        *x509.Certificate
}

func newAuthority(t *testing.T, trustDomain string) *authority {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	template := validNow(&url.URL{Scheme: "spiffe", Host: trustDomain})
	template.Subject, template.IsCA, template.KeyUsage = pkix.Name{CommonName: "replay"}, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Check(t, err)
	root, err := x509.ParseCertificate(der)
	rig.Check(t, err)
	return &authority{trustDomain, key, root}
}

// validNow is a certificate with the lifetime of Consul's leaves.
func validNow(id *url.URL) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{URIs: []*url.URL{id}, NotBefore: now.Add(-time.Minute), NotAfter: now.Add(72 * time.Hour), BasicConstraintsValid: true}
}

func toPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func (a *authority) roots() api.CARootList {
	root := &api.CARoot{ID: "replay", RootCertPEM: toPEM("CERTIFICATE", a.root.Raw), Active: true}
	return api.CARootList{ActiveRootID: root.ID, TrustDomain: a.trustDomain, Roots: []*api.CARoot{root}}
}

func (a *authority) leaf(dc datacenter, service string) (api.LeafCert, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return api.LeafCert{}, err
	}
	id := &url.URL{Scheme: "spiffe", Host: a.trustDomain, Path: "/ns/default/dc/" + string(dc) + "/svc/" + service}
	template := validNow(id)
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth}
	der, err := x509.CreateCertificate(rand.Reader, template, a.root, key.Public(), a.key)
	if err != nil {
		return api.LeafCert{}, err
	}
	keyDER, err := x509.MarshalECPrivateKey(key)
	return api.LeafCert{
		Service: service, ServiceURI: id.String(), ValidAfter: template.NotBefore, ValidBefore: template.NotAfter,
		CertPEM: toPEM("CERTIFICATE", der), PrivateKeyPEM: toPEM("EC PRIVATE KEY", keyDER),
	}, err
}
