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
	// OwnHostsOnly leaves the challenges for the hosts that do not ask for this resolver to their routes.
	OwnHostsOnly bool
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
}

// Covers reports whether a certificate with some names is valid for a host, or for all that a wildcard is.
func Covers(names []string, host string) bool {
	_, parent, _ := strings.Cut(host, ".")
	return slices.Contains(names, host) || slices.Contains(names, "*."+parent)
}
