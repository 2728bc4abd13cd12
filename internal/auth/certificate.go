package auth

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ClientCAs are the authorities of client certificates, and what they have revoked. The zero value trusts nobody.
type ClientCAs struct {
	roots   *x509.CertPool
	revoked map[issuedCertificate]bool
}

type issuedCertificate struct{ issuer, serial string }

// ParseClientCAs reads the certificates and the revocation lists of a PEM file. A list counts whatever
// its signature and dates: the file is the operator's, and a list can only refuse.
func ParseClientCAs(data []byte) (ClientCAs, error) {
	const listType = "X509 CRL"
	cas := ClientCAs{roots: x509.NewCertPool(), revoked: map[issuedCertificate]bool{}}
	if !cas.roots.AppendCertsFromPEM(data) {
		return ClientCAs{}, errors.New("it holds no certificate")
	}
	unread := bytes.Count(data, []byte("-----BEGIN "+listType))
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != listType {
			continue
		}
		list, err := x509.ParseRevocationList(block.Bytes)
		if err != nil {
			return ClientCAs{}, fmt.Errorf("a revocation list cannot be read: %w", err)
		}
		for _, entry := range list.RevokedCertificateEntries {
			cas.revoked[issuedCertificate{string(list.RawIssuer), entry.SerialNumber.String()}] = true
		}
		unread--
	}
	// Decode skips a block that is cut short.
	if unread > 0 {
		return ClientCAs{}, errors.New("a revocation list is not valid PEM")
	}
	return cas, nil
}

func (c ClientCAs) revokes(certificate *x509.Certificate) bool {
	return c.revoked[issuedCertificate{string(certificate.RawIssuer), certificate.SerialNumber.String()}]
}

// namesOf returns those of a chain's names that the policy knows, and when the chain expires.
func (p *Policy) namesOf(chain []*x509.Certificate) (names []Name, expiry time.Time, err error) {
	const untrusted = "the certificate is not accepted"
	// Without roots, Verify would turn to the system's.
	if p.ClientCAs.roots == nil {
		return nil, expiry, invalid(untrusted)
	}
	leaf, options := chain[0], x509.VerifyOptions{
		Roots: p.ClientCAs.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := leaf.Verify(options)
	if fault, ok := errors.AsType[x509.CertificateInvalidError](err); ok && fault.Reason == x509.Expired {
		return nil, expiry, expired()
	} else if err != nil {
		return nil, expiry, &Refusal{Invalid, untrusted, "it is not a client certificate from an authority of --tls-client-ca"}
	}
	if slices.ContainsFunc(slices.Concat(paths...), p.ClientCAs.revokes) {
		return nil, expiry, &Refusal{Invalid, untrusted, "a revocation list of --tls-client-ca has it or its issuer"}
	}
	claimed := slices.Clone(leaf.DNSNames)
	for _, uri := range leaf.URIs {
		claimed = append(claimed, uri.String())
	}
	for _, each := range claimed {
		if name := (Name{Certificate, each}); p.mentions(name) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, expiry, &Refusal{Invalid, untrusted, fmt.Sprintf("the configuration has none of its names, %q", claimed)}
	}
	return names, slices.MinFunc(paths[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter, nil
}
