package fleet

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// No error here quotes a file's content, which might be a key.
var (
	errNoKey = errors.New("it has no private key")
	// ErrNotForServing is the error for what often lies beside certificates: a CA's, or DH parameters.
	ErrNotForServing = errors.New("it holds no server's certificate")
)

// pemBlocks returns the blocks of a PEM file. It refuses one that ends within a block, which package pem would pass over.
func pemBlocks(file File) (all []*pem.Block, err error) {
	var text strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(file.Content, "\ufeff", "")) {
		// Joining two files with cat can leave the end of one on the first line of the other.
		text.WriteString(strings.Replace(strings.TrimSpace(line), "----------BEGIN", "-----\n-----BEGIN", 1) + "\n")
	}
	for block, rest := pem.Decode([]byte(text.String())); block != nil; block, rest = pem.Decode(rest) {
		all = append(all, block)
	}
	marks := strings.Count("\n"+text.String(), "\n-----")
	switch {
	case file.Content == "":
		return nil, fmt.Errorf("%s is empty", file.Path)
	case marks == 0:
		return nil, fmt.Errorf("%s is not in PEM form", file.Path)
	case marks != 2*len(all):
		return nil, fmt.Errorf("%s is cut short or damaged", file.Path)
	}
	return all, nil
}

func isKey(block *pem.Block) bool { return strings.HasSuffix(block.Type, "PRIVATE KEY") }

// certificatesIn returns the certificates of a PEM file and nothing else, so that a key never travels as part of a chain.
func certificatesIn(file File) (chain []*x509.Certificate, err error) {
	all, err := pemBlocks(file)
	for _, block := range all {
		if block.Type != "CERTIFICATE" {
			continue
		}
		if certificate, damaged := x509.ParseCertificate(block.Bytes); damaged != nil {
			err = fmt.Errorf("a certificate in %s cannot be read: %w", file.Path, damaged)
		} else {
			chain = append(chain, certificate)
		}
	}
	return chain, err
}

// EncodePEM returns certificates as PEM.
func EncodePEM(chain []*x509.Certificate) string {
	var text strings.Builder
	for _, certificate := range chain {
		text.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw}))
	}
	return text.String()
}

// ParsePair checks a chain and its key, and returns them in a form that Envoy takes. The two files may be the same one.
func ParsePair(chainFile, keyFile File) (none Certificate, err error) {
	chain, err := certificatesIn(chainFile)
	if err != nil {
		return none, err
	}
	keys, err := pemBlocks(keyFile)
	if err != nil {
		return none, err
	}
	first := slices.IndexFunc(keys, isKey)
	switch {
	case len(chain) == 0, first < 0 && chain[0].IsCA && len(chain[0].DNSNames) == 0 && chainFile == keyFile:
		return none, ErrNotForServing
	case first < 0:
		return none, errNoKey
	case strings.HasPrefix(keys[first].Type, "ENCRYPTED") || keys[first].Headers["DEK-Info"] != "":
		return none, fmt.Errorf("the key in %s has a passphrase", keyFile.Path)
	}
	if err := checkLeaf(chain[0]); err != nil {
		return none, err
	}
	chainFile.Content = EncodePEM(chain)
	pair, err := tls.X509KeyPair([]byte(chainFile.Content), pem.EncodeToMemory(keys[first]))
	if err != nil {
		return none, fmt.Errorf("the key in %s is not that of the first certificate in the chain", keyFile.Path)
	}
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		return none, err
	}
	keyFile.Content = string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	return Certificate{
		Name: chainFile.Path, Chain: chainFile, Key: keyFile,
		Hosts: hostsOf(chain[0]), NotBefore: chain[0].NotBefore, NotAfter: chain[0].NotAfter,
	}, nil
}

var mustStaple = asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 1, 24}

// checkLeaf refuses what Envoy would, since its refusal would cost the other certificates too.
func checkLeaf(leaf *x509.Certificate) error {
	usable := false
	switch key := leaf.PublicKey.(type) {
	case *rsa.PublicKey:
		usable = key.N.BitLen() >= 2048
	case *ecdsa.PublicKey:
		usable = key.Curve != elliptic.P224()
	}
	switch {
	case !usable:
		return errors.New("its key is of a kind that Envoy does not take: " +
			"want RSA of at least 2048 bits, or ECDSA on P-256, P-384 or P-521")
	case slices.ContainsFunc(leaf.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(mustStaple) }):
		return errors.New("it demands OCSP stapling, which Muster does not do")
	case leaf.Subject.CommonName == "" && len(leaf.DNSNames)+len(leaf.IPAddresses)+len(leaf.URIs) == 0:
		return errors.New("it names nobody: it has no common name and no alternative name")
	}
	return nil
}

// hostsOf returns the valid host names of a certificate, or else its common name if that is one.
func hostsOf(leaf *x509.Certificate) (hosts []string) {
	names := leaf.DNSNames
	if len(names) == 0 {
		names = []string{leaf.Subject.CommonName}
	}
	for _, name := range names {
		name = strings.TrimSuffix(strings.ToLower(name), ".")
		if routing.ValidateHost(strings.TrimPrefix(name, "*.")) == nil && !slices.Contains(hosts, name) {
			hosts = append(hosts, name)
		}
	}
	return hosts
}

// revocationsIn returns a file's revocation lists as PEM. It checks only their outline, since Envoy
// takes version 1, which Go does not.
func revocationsIn(file File) (string, error) {
	all, err := pemBlocks(file)
	var text strings.Builder
	for _, block := range all {
		if block.Type != "X509 CRL" {
			continue
		}
		var list struct {
			Content   asn1.RawValue
			Algorithm pkix.AlgorithmIdentifier
			Signature asn1.BitString
		}
		if _, err := asn1.Unmarshal(block.Bytes, &list); err != nil {
			return "", fmt.Errorf("a revocation list in %s cannot be read", file.Path)
		}
		text.Write(pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes}))
	}
	return text.String(), err
}

// ParseBundle returns, as a Chain, the authorities in a file and their revocation lists. It passes over a
// certificate that Go cannot read, as the systems' bundles have had some.
func ParseBundle(file, _ File) (Certificate, error) {
	revocations, err := revocationsIn(file)
	if err != nil {
		return Certificate{}, err
	}
	authorities, err := certificatesIn(file)
	if len(authorities) > 0 {
		return Certificate{Chain: File{Path: file.Path, Content: EncodePEM(authorities) + revocations}}, nil
	}
	if err == nil {
		err = errors.New("it holds no certificate")
	}
	return Certificate{}, err
}
