// Package ca is the built-in certificate authority: its files, its leaves, and the steps that
// rotate its root. The files are all the state that it has.
package ca

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/filesize"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
)

// The names and the content of these files are a released format.
const (
	rootsFile     = "roots.pem"
	signerFile    = "signer.pem"
	signerKeyFile = "signer.key"
	nextFile      = "next.pem"
	nextKeyFile   = "next.key"
)

const (
	certificatePEM = "CERTIFICATE"
	smallestRSA    = 2048
)

// Folder is where an authority's files are.
type Folder struct {
	Path string
	// Domain is the trust domain, for certificates that name none.
	Domain string
}

// Paths are the files that [Folder.Open] reads.
func (f Folder) Paths() []string {
	return []string{f.file(rootsFile), f.file(signerFile), f.file(signerKeyFile)}
}

func (f Folder) file(name string) string { return filepath.Join(f.Path, name) }

// Authority is the content of a folder at one moment. It is immutable.
type Authority struct {
	Trust mesh.Trust
	// chain leads from the signer to one of the roots, and includes both.
	chain, roots []*x509.Certificate
	key          crypto.Signer
}

// Inspect reads the certificates alone. The result cannot sign.
func (f Folder) Inspect(now time.Time) (*Authority, error) { return f.inspect(signerFile, now) }

// Open reads the key too, and proves that peers would accept what it signs.
func (f Folder) Open(now time.Time) (*Authority, error) {
	return f.open(signerFile, signerKeyFile, now)
}

// inspect reads the roots and the named signer's certificates, and verifies the chain.
func (f Folder) inspect(name string, now time.Time) (*Authority, error) {
	roots, err := readCertificates(f.file(rootsFile), now)
	if err != nil {
		return nil, err
	}
	given, err := readCertificates(f.file(name), now)
	if err != nil {
		return nil, err
	}
	chains, err := given[0].Verify(x509.VerifyOptions{
		Roots: poolOf(roots), Intermediates: poolOf(given[1:]), CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	})
	if _, unknown := errors.AsType[x509.UnknownAuthorityError](err); unknown {
		return nil, fmt.Errorf("%s does not chain to a certificate in %s", f.file(name), rootsFile)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		// Go's text has the current time, which would make a new problem of each reading.
		err = errors.New("a certificate has expired or is not yet valid")
	}
	if err != nil {
		return nil, fmt.Errorf("%s or its chain: %w", f.file(name), err)
	}
	a := &Authority{chain: chains[0], roots: roots}
	a.Trust = mesh.Trust{Roots: encode(roots...), Active: encode(a.root())}
	if a.Trust.Domain, err = f.domainOf(a.chain); err != nil {
		return nil, fmt.Errorf("%s: %w", f.file(name), err)
	}
	return a, nil
}

// open is [Folder.Open] for the named signer and key.
func (f Folder) open(name, keyName string, now time.Time) (*Authority, error) {
	a, err := f.inspect(name, now)
	if err != nil {
		return nil, err
	}
	text, err := secretfile.ReadSettled(f.file(keyName), filesize.BuiltInCA, now)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair([]byte(encode(a.chain[0])), []byte(text))
	if err != nil {
		return nil, fmt.Errorf("%s is not the unencrypted PEM key of the first certificate in %s", f.file(keyName), name)
	}
	switch key := pair.PrivateKey.(type) {
	case *ecdsa.PrivateKey:
		a.key = key
	case *rsa.PrivateKey:
		if key.N.BitLen() >= smallestRSA {
			a.key = key
		}
	}
	if a.key == nil {
		return nil, fmt.Errorf("%s: want an ECDSA key, or an RSA key of at least %d bits", f.file(keyName), smallestRSA)
	}
	if err := a.trySigning(now); err != nil {
		return nil, fmt.Errorf("%s cannot sign leaves for clients and servers in %s: %w", f.file(name), a.Trust.Domain, err)
	}
	return a, nil
}

func (a *Authority) root() *x509.Certificate { return a.chain[len(a.chain)-1] }

// Expiry is when the first certificate of the signer's chain ends. It is near in the last tenth of
// that certificate's life, or in its last 30 days if that is less.
func (a *Authority) Expiry(now time.Time) (at time.Time, near bool) {
	first := slices.MinFunc(a.chain, func(x, y *x509.Certificate) int { return x.NotAfter.Compare(y.NotAfter) })
	return first.NotAfter, first.NotAfter.Sub(now) < min(first.NotAfter.Sub(first.NotBefore)/10, 30*24*time.Hour)
}

var trustDomain = regexp.MustCompile(`^[a-z0-9_-]+(\.[a-z0-9_-]+)*$`)

// CheckDomain refuses what SPIFFE does not allow as a trust domain.
func CheckDomain(domain string) error {
	if len(domain) > 255 || !trustDomain.MatchString(domain) {
		return fmt.Errorf("%q is not a trust domain: want a name in lower case, such as mesh.example.com", domain)
	}
	return nil
}

// domainOf returns the trust domain that a chain names, or else the configured one.
func (f Folder) domainOf(chain []*x509.Certificate) (string, error) {
	for _, certificate := range chain {
		for _, uri := range certificate.URIs {
			if uri.Scheme != "spiffe" {
				continue
			}
			if f.Domain != "" && f.Domain != uri.Host {
				return "", fmt.Errorf("its trust domain is %q, but ca.trust_domain is %q", uri.Host, f.Domain)
			}
			return uri.Host, CheckDomain(uri.Host)
		}
	}
	if f.Domain == "" {
		return "", errors.New("it names no trust domain: give it the URI spiffe://DOMAIN as an alternative name, or set ca.trust_domain")
	}
	return f.Domain, CheckDomain(f.Domain)
}

// readCertificates reads a file of CAs. It refuses one of which only a part can be read, since that might lack a root
// in use.
func readCertificates(path string, now time.Time) (all []*x509.Certificate, err error) {
	text, err := secretfile.ReadSettled(path, filesize.BuiltInCA, now)
	if err != nil {
		return nil, err
	}
	block, rest := pem.Decode([]byte(text))
	for ; block != nil; block, rest = pem.Decode(rest) {
		if block.Type != certificatePEM {
			return nil, fmt.Errorf("%s holds something other than certificates", path)
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", path, len(all)+1, err)
		}
		if !certificate.IsCA {
			return nil, fmt.Errorf("%s: certificate %d is not that of a CA", path, len(all)+1)
		}
		all = append(all, certificate)
	}
	if len(all) == 0 || strings.Count(text, "-----BEGIN") != len(all) || bytes.HasPrefix(bytes.TrimSpace(rest), []byte("-")) {
		return nil, fmt.Errorf("%s is empty, cut short or not PEM", path)
	}
	return all, nil
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}

func encode(certificates ...*x509.Certificate) string { return fleet.EncodePEM(certificates) }

func formatTime(t time.Time) string { return t.UTC().Format(time.RFC3339) }
