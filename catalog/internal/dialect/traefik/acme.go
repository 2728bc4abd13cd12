package traefik

import (
	"fmt"
	"slices"
	"strings"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// readACME reads certresolver and domains from the tls of a router that has one. Without a resolver nothing is ordered: in
// Traefik, a router's tls takes the place of all of its entry point's. A mistake costs only a certificate.
func readACME(tls *option) routing.ACME {
	acme := routing.ACME{Resolver: tls.at("certresolver").text()}
	acme.Off = acme.Resolver == ""
	for _, domain := range tls.children() {
		if !strings.HasPrefix(strings.ToLower(domain.name), "domains[") {
			continue
		}
		if names := certificateNames(domain); len(names) > 0 && !acme.Off {
			acme.Certificates = append(acme.Certificates, names)
		}
	}
	return acme
}

// readGeneratedCertificate reads a store's defaultGeneratedCert.
func readGeneratedCertificate(o *option) routing.ACME {
	resolver, names := o.at("resolver").text(), certificateNames(o.at("domain"))
	if resolver == "" || len(names) == 0 {
		o.ignore("it lacks a resolver or a domain, so nothing is ordered", "add both, or remove it")
		return routing.ACME{}
	}
	return routing.ACME{Resolver: resolver, Certificates: [][]string{names}}
}

// certificateNames returns the valid names among a domain's main and sans, sorted.
func certificateNames(domain *option) (names []string) {
	written := append(domain.at("sans").list(), domain.at("main").text())
	for _, item := range domain.items("sans") {
		written = append(written, item.text())
	}
	domain.skip()
	for _, text := range written {
		var host routespec.Host
		if err := host.UnmarshalText([]byte(text)); err != nil && text != "" || host == routing.AnyHost {
			domain.warn(fmt.Errorf("%.80q is neither a name nor a wildcard, so no certificate is ordered for it", text), "correct it")
		} else if text != "" {
			names = append(names, string(host))
		}
	}
	names = lists.SortedSet(names)
	if len(names) > routing.MaxCertificateNames {
		domain.warn(fmt.Errorf("it has more than %d names, so the rest get no certificate", routing.MaxCertificateNames), "divide it")
	}
	return slices.Clip(names[:min(len(names), routing.MaxCertificateNames)])
}
