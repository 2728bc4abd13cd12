package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// Resolver is what planning must know of one way in which a fleet gets certificates by ACME.
type Resolver struct {
	Name string
	// Domains are those within which tags may cause orders. [routing.AnyHost] is all.
	Domains []string
	// Listeners answer its HTTP-01 challenges. It has none if it uses DNS-01.
	Listeners []string
}

// Resolver returns the resolver of that name in any case, or the first for [routing.FirstResolver].
func (f *Fleet) Resolver(name string) (_ Resolver, found bool) {
	for _, r := range f.Resolvers {
		if name == routing.FirstResolver || strings.EqualFold(r.Name, name) {
			return r, true
		}
	}
	return Resolver{}, false
}

// Allows reports whether tags may cause an order for a name.
func (r Resolver) Allows(name string) bool {
	return slices.ContainsFunc(r.Domains, func(domain string) bool {
		return domain == routing.AnyHost || strings.HasSuffix("."+name, "."+domain)
	})
}

// CheckName says why the resolver cannot get a certificate for a valid host or wildcard, if it cannot.
func (r Resolver) CheckName(name string) error {
	if _, err := netip.ParseAddr(name); err == nil {
		return fmt.Errorf("%s is an IP, and certificates are ordered only for names", name)
	}
	if strings.HasPrefix(name, "*") && len(r.Listeners) > 0 {
		return fmt.Errorf("%s is a wildcard, which needs DNS-01, and resolver %s has no dns", name, r.Name)
	}
	return nil
}

// CertificateRequest asks a resolver for one certificate.
type CertificateRequest struct {
	Resolver string
	// Names are sorted, and each is exact or "*." and a domain.
	Names []string
	// Service is the one whose tags ask. It is zero if the operator does.
	Service catalog.ServiceName
}

// CertificateDemand is what a fleet's routes need of ACME.
type CertificateDemand struct {
	Requests []CertificateRequest
	// Hosts are all that its routes serve over TLS, sorted. A certificate that serves one is renewed, whether or not it is asked for.
	Hosts []string
	// Default is a name of the certificate that is asked for as the default, if one is.
	Default string
	// Matched are those names of its certificates that a route for a pattern, or for any host, may serve over TLS.
	Matched []string
	// FromFiles are the names of its certificates that do not come by ACME. Nothing is ordered for those.
	FromFiles []string
}

// Covers reports whether a certificate with some names is valid for a host, or for all that a wildcard is.
func Covers(names []string, host string) bool {
	return slices.Contains(names, host) || slices.Contains(names, WildcardOver(host))
}

// WildcardOver returns the wildcard of a certificate that is valid for a host. For a wildcard, that is itself.
func WildcardOver(host string) string {
	_, parent, _ := strings.Cut(host, ".")
	return "*." + parent
}

// ACMESupply is what ACME has for a fleet's gateways.
type ACMESupply struct {
	Certificates []Certificate
	Answers      []ChallengeAnswer
	// Unknown says that the store has not been read, so that a gateway may have certificates that are not among these.
	Unknown bool
}

// ChallengeAnswer has some listeners answer HTTP-01 challenges for one account.
type ChallengeAnswer struct {
	Listeners []string
	// Hosts are those to answer for. "" is any.
	Hosts      []string
	Thumbprint string
}

// With returns the secrets together with what ACME supplies.
func (s Secrets) With(supply ACMESupply) Secrets {
	s.Certificates, s.ChallengeAnswers, s.Incomplete = slices.Concat(s.Certificates, supply.Certificates), supply.Answers, supply.Unknown
	return s
}
