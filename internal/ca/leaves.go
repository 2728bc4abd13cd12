package ca

import (
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

const (
	// DefaultLeafTTL is the lifetime of a leaf for which none is given.
	DefaultLeafTTL = 24 * time.Hour
	// clockSkew is the most by which a certificate is backdated.
	clockSkew = 5 * time.Minute
)

// Sign makes a key and a leaf for it, which never outlives the signer's chain.
func (a *Authority) Sign(id mesh.Identity, now time.Time, ttl time.Duration) (mesh.Leaf, error) {
	leaf, key, err := a.sign(id, now, cmp.Or(ttl, DefaultLeafTTL))
	if err != nil {
		return mesh.Leaf{}, fmt.Errorf("built-in CA: %w", err)
	}
	return mesh.Leaf{Chain: encode(leaf) + encode(a.intermediates()...), Key: key, NotBefore: leaf.NotBefore, NotAfter: leaf.NotAfter}, nil
}

func (a *Authority) intermediates() []*x509.Certificate { return a.chain[:len(a.chain)-1] }

// sign returns a new leaf, and its key as PEM.
func (a *Authority) sign(id mesh.Identity, now time.Time, ttl time.Duration) (*x509.Certificate, string, error) {
	end, _ := a.Expiry(now)
	switch {
	case a.key == nil:
		return nil, "", errors.New("its key has not been read")
	case id.Authority != mesh.BuiltIn:
		return nil, "", fmt.Errorf("%s is an identity of %s", id.Service, id.Authority)
	case !now.Before(end):
		return nil, "", fmt.Errorf("its certificate expired at %s", formatTime(end))
	}
	name, err := url.Parse(a.Trust.URI(id, ""))
	if err != nil {
		return nil, "", err
	}
	// A certificate holds whole seconds, and rounding down would take much of a short life.
	if wanted := now.Add(ttl + time.Second - 1).Truncate(time.Second); wanted.Before(end) {
		end = wanted
	}
	return certify(&x509.Certificate{
		URIs:                  []*url.URL{name},
		NotBefore:             now.Add(-min(ttl/10, clockSkew)),
		NotAfter:              end,
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		BasicConstraintsValid: true,
	}, a.chain[0], a.key)
}

// trySigning signs and verifies a trial leaf. That finds the constraints of an operator's chain on names, usages and
// length, which would otherwise show only as failed handshakes.
func (a *Authority) trySigning(now time.Time) error {
	service := catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: "any"}
	anyone := mesh.Identity{Authority: mesh.BuiltIn, Source: "any", Service: service}
	leaf, _, err := a.sign(anyone, now, time.Minute)
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: poolOf(a.roots), Intermediates: poolOf(a.intermediates()), CurrentTime: now}
	for _, usage := range leaf.ExtKeyUsage {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := leaf.Verify(options); err != nil {
			return err
		}
	}
	return nil
}

// certify makes a key, which it returns as PEM, and its certificate. With no parent, that signs itself.
func certify(template, parent *x509.Certificate, signer crypto.Signer) (*x509.Certificate, string, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, "", err
	}
	if parent == nil {
		parent, signer = template, key
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	if err != nil {
		return nil, "", err
	}
	private, err := encodeKey(key)
	if err != nil {
		return nil, "", err
	}
	certificate, err := x509.ParseCertificate(signed)
	return certificate, private, err
}

func encodeKey(key crypto.Signer) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der})), err
}
