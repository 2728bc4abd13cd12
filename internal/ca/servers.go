package ca

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/muster/muster/internal/files/atomicfile"
)

// XDSName is the name by which proxies know the xDS servers, unless they are told another.
const XDSName = "muster-xds"

const (
	xdsFile    = "xds.pem"
	xdsKeyFile = "xds.key"
	// serverSubject marks the certificates that Muster may replace, whichever root signed them.
	serverSubject = "Muster server certificate"
)

// ServerCertificate is a certificate for DNS names and IPs, with its intermediates and its key, as PEM. It has no
// SPIFFE name and is not valid for a client, so it proves nothing in the mesh.
type ServerCertificate struct{ Chain, Key string }

// leaf returns the first certificate of the chain if Muster issued it, and otherwise nil.
func (s ServerCertificate) leaf() *x509.Certificate {
	block, _ := pem.Decode([]byte(s.Chain))
	if block == nil {
		return nil
	}
	leaf, err := x509.ParseCertificate(block.Bytes)
	if err != nil || leaf.Subject.CommonName != serverSubject {
		return nil
	}
	return leaf
}

// Names returns the names of a certificate that Muster issued. For any other it returns none.
func (s ServerCertificate) Names() []string {
	leaf := s.leaf()
	if leaf == nil {
		return nil
	}
	names := leaf.DNSNames
	for _, ip := range leaf.IPAddresses {
		names = append(names, ip.String())
	}
	return names
}

var dnsName = regexp.MustCompile(`^(\*\.)?[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*$`)

// CheckServerName refuses what cannot be a name of a [ServerCertificate].
func CheckServerName(name string) error {
	if net.ParseIP(name) == nil && (len(name) > 253 || !dnsName.MatchString(strings.ToLower(name))) {
		return fmt.Errorf("%q is not a DNS name or an IP", name)
	}
	return nil
}

// IssueServer makes a key and a certificate for the names. It lasts for ttl, or with 0 as long as the signer's chain.
func (a *Authority) IssueServer(names []string, now time.Time, ttl time.Duration) (ServerCertificate, error) {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: serverSubject},
		NotBefore:             now.Add(-clockSkew),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		ExtKeyUsage:           []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	template.NotAfter, _ = a.Expiry(now)
	if end := now.Add(ttl); ttl > 0 && end.Before(template.NotAfter) {
		template.NotAfter = end
	}
	for _, name := range names {
		if err := CheckServerName(name); err != nil {
			return ServerCertificate{}, err
		}
		if ip := net.ParseIP(name); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, strings.ToLower(name))
		}
	}
	leaf, key, err := certify(template, a.chain[0], a.key)
	if err == nil {
		// An operator's chain may be constrained to other names.
		_, err = leaf.Verify(x509.VerifyOptions{Roots: poolOf(a.roots), Intermediates: poolOf(a.intermediates()), CurrentTime: now})
	}
	if err != nil {
		return ServerCertificate{}, fmt.Errorf("the CA cannot sign for %s: %w", strings.Join(names, ", "), err)
	}
	return ServerCertificate{Chain: encode(leaf) + encode(a.intermediates()...), Key: key}, nil
}

// RenewServer is [Authority.IssueServer], but returns a certificate as it is if that has just these names, is from the
// present signer, and has over half of its life left.
func (a *Authority) RenewServer(old ServerCertificate, names []string, now time.Time, ttl time.Duration) (ServerCertificate, error) {
	leaf := old.leaf()
	sameNames := slices.Equal(slices.Sorted(slices.Values(old.Names())), slices.Sorted(slices.Values(names)))
	if leaf != nil && old.Key != "" && sameNames && leaf.CheckSignatureFrom(a.chain[0]) == nil && leaf.NotAfter.Sub(now) > now.Sub(leaf.NotBefore) {
		return old, nil
	}
	return a.IssueServer(names, now, ttl)
}

// XDSPaths are the files that [Folder.IssueXDS] writes.
func (f Folder) XDSPaths() (certificate, key string) { return f.file(xdsFile), f.file(xdsKeyFile) }

// IssueXDS writes a certificate for the xDS servers into the folder, and returns its names. Given none, it keeps those of
// the certificate that it replaces, or takes [XDSName]. It replaces only what Muster issued.
func (f Folder) IssueXDS(names []string, now time.Time) ([]string, error) {
	a, err := f.Open(now)
	if err != nil {
		return nil, err
	}
	old, err := f.readXDS()
	if err != nil {
		return nil, err
	}
	if name := f.firstPresent(xdsFile, xdsKeyFile); name != "" && old.leaf() == nil {
		return nil, fmt.Errorf("%s exists, and is not of a certificate that Muster issued: move it away first", f.file(name))
	}
	if len(names) == 0 {
		names = old.Names()
	}
	if len(names) == 0 {
		names = []string{XDSName}
	}
	issued, err := a.IssueServer(names, now, 0)
	if err != nil {
		return nil, err
	}
	// The certificate comes first, so that an interrupted run can be repeated.
	if err := replace(f.file(xdsFile), issued.Chain); err != nil {
		return nil, err
	}
	return issued.Names(), atomicfile.Write(f.file(xdsKeyFile), strings.NewReader(issued.Key), keyMode)
}

// readXDS returns the folder's certificate for the xDS servers without its key, or the zero value if it has none.
func (f Folder) readXDS() (ServerCertificate, error) {
	chain, err := os.ReadFile(f.file(xdsFile))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return ServerCertificate{Chain: string(chain)}, err
}

// checkXDSSigner fails if the folder has a certificate for the xDS servers from an earlier signer.
func (f Folder) checkXDSSigner(a *Authority) error {
	issued, err := f.readXDS()
	if leaf := issued.leaf(); leaf != nil && leaf.CheckSignatureFrom(a.chain[0]) != nil {
		return fmt.Errorf("%s is from an earlier signer, so proxies would refuse the servers: muster ca issue comes first", f.file(xdsFile))
	}
	return err
}

// Signer returns what signer.pem and signer.key hold.
func (a *Authority) Signer() (chain, key string, err error) {
	key, err = encodeKey(a.key)
	return encode(a.chain...), key, err
}

// Trusts reports whether a signer, as [Authority.Signer] returns it, chains to one of the roots.
func (a *Authority) Trusts(signer string) bool {
	return slices.ContainsFunc(a.roots, func(root *x509.Certificate) bool { return strings.Contains(signer, strings.TrimSpace(encode(root))) })
}
