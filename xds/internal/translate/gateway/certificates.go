package gateway

import (
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/gateway/listeners"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// certificateUses gives each name to the certificate that is valid for longest.
func certificateUses(certificates []fleet.Certificate) (uses []listeners.CertificateUse) {
	best := map[string]int{}
	for i, certificate := range certificates {
		for _, host := range certificate.Hosts {
			if holder, taken := best[host]; !taken || certificate.NotAfter.After(certificates[holder].NotAfter) {
				best[host] = i
			}
		}
	}
	for i, certificate := range certificates {
		uses = append(uses, listeners.CertificateUse{Name: certificate.Name, Hosts: slices.DeleteFunc(slices.Clone(certificate.Hosts), func(host string) bool { return best[host] != i })})
	}
	return uses
}

// certificatesFor lists those that the server names of a TCP route's match could need, or else the
// default. It lists no more, since Envoy picks among them by name alone, whether or not they are valid.
func certificatesFor(match routing.Match, certificates []fleet.Certificate) (names []string) {
	domain := routetable.DomainOf(match)
	isPattern := domain[0] == '*'
	for _, use := range certificateUses(certificates) {
		if !isPattern && slices.Contains(use.Hosts, domain) {
			return []string{use.Name}
		}
		if slices.ContainsFunc(use.Hosts, func(host string) bool {
			return host == routing.Wider(domain) || isPattern && strings.HasSuffix(host, domain[1:])
		}) {
			names = append(names, use.Name)
		}
	}
	if len(names) == 0 && len(certificates) > 0 {
		return []string{certificates[0].Name}
	}
	return names
}
