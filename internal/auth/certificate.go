package auth

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"
)

// namesOf returns those of a chain's names that the policy knows, and when the chain expires.
func (p *Policy) namesOf(chain []*x509.Certificate) (names []Name, expiry time.Time, err error) {
	const untrusted = "the certificate is not accepted"
	// Without roots, Verify would turn to the system's.
	if p.ClientCAs == nil {
		return nil, expiry, invalid(untrusted)
	}
	leaf, options := chain[0], x509.VerifyOptions{
		Roots: p.ClientCAs, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	paths, err := leaf.Verify(options)
	if mistake, ok := errors.AsType[x509.CertificateInvalidError](err); ok && mistake.Reason == x509.Expired {
		return nil, expiry, expired()
	} else if err != nil {
		return nil, expiry, &Refusal{Invalid, untrusted, "it is not a client certificate from an authority of --tls-client-ca"}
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
