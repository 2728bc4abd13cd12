package watch

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"time"

	"github.com/muster/muster/internal/ca"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/options"
)

// CA is a certificate authority for mTLS between proxies. [OpenCA] and [NewCA] make one.
type CA = options.CA

// OpenCA reads the built-in authority from a folder that muster ca init has made. Its certificates last a day.
// To follow a rotation, call it again after each step, and pass the result to [Watcher.SetRules].
func OpenCA(folder string) (CA, error) {
	authority, err := ca.Folder{Path: folder}.Open(time.Now())
	if err != nil {
		return CA{}, fmt.Errorf("built-in CA: %w", err)
	}
	return options.CAOf(authority.Trust, &builtInIssuer{authority}), nil
}

type builtInIssuer struct{ authority *ca.Authority }

func (b *builtInIssuer) Issue(_ context.Context, id mesh.Identity, _ string) (mesh.Leaf, error) {
	return b.authority.Sign(id, time.Now(), ca.DefaultLeafTTL)
}

// IssueFunc returns a certificate chain and its private key, both PEM. The certificate has the SPIFFE ID as a
// URI, and is for servers and clients alike. The function is called from several goroutines at once, and
// again for each ID before half of the time until its certificate's expiry has passed.
type IssueFunc func(ctx context.Context, spiffeID *url.URL) (chain, key []byte, err error)

// NewCA returns an authority of the program's own. Proxies trust all of the roots. New certificates must
// chain to the first, and those that do not are replaced at once.
func NewCA(trustDomain string, roots []*x509.Certificate, issue IssueFunc) (CA, error) {
	if len(roots) == 0 || slices.Contains(roots, nil) || issue == nil {
		return CA{}, errors.New("a CA needs a root, and a function that issues certificates")
	}
	if err := ca.CheckDomain(trustDomain); err != nil {
		return CA{}, err
	}
	issuer := &ownIssuer{issue: issue, root: x509.NewCertPool()}
	issuer.root.AddCert(roots[0])
	issuer.trust = mesh.Trust{Domain: trustDomain, Roots: fleet.EncodePEM(roots), Active: fleet.EncodePEM(roots[:1])}
	return options.CAOf(issuer.trust, issuer), nil
}

// ownIssuer checks what a program issues, so that a mistake shows as a problem and not as failed handshakes.
type ownIssuer struct {
	issue IssueFunc
	trust mesh.Trust
	root  *x509.CertPool
}

func (o *ownIssuer) Issue(ctx context.Context, id mesh.Identity, _ string) (none mesh.Leaf, err error) {
	name := o.trust.URI(id, "")
	spiffeID, err := url.Parse(name)
	if err != nil {
		return none, err
	}
	chain, key, err := o.issue(ctx, spiffeID)
	if err != nil {
		return none, err
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return none, err
	}
	if !slices.ContainsFunc(pair.Leaf.URIs, func(uri *url.URL) bool { return uri.String() == name }) {
		return none, fmt.Errorf("the certificate lacks the URI %s", name)
	}
	intermediates := x509.NewCertPool()
	intermediates.AppendCertsFromPEM(chain)
	for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth} {
		demands := x509.VerifyOptions{Roots: o.root, Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{usage}}
		if _, err := pair.Leaf.Verify(demands); err != nil {
			return none, err
		}
	}
	// Its life is counted from now, or one that is far backdated would always be due for renewal.
	return mesh.Leaf{Chain: string(chain), Key: string(key), NotBefore: time.Now(), NotAfter: pair.Leaf.NotAfter}, nil
}
