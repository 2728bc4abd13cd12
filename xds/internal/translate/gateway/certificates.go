package gateway

import (
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// Secrets returns the specs of those of a fleet's secrets that the plan uses.
func (p Plan) Secrets(secrets fleet.Secrets) (specs []translate.Secret) {
	for _, c := range secrets.Certificates {
		specs = append(specs, translate.Secret{Name: translate.CertificateSecret(c.Name), Chain: c.Chain, Key: c.Key})
	}
	if slices.ContainsFunc(p.Clusters, translate.Cluster.Verifies) {
		specs = append(specs, translate.Secret{Name: translate.UpstreamCASecret, Chain: secrets.UpstreamCA})
	}
	return specs
}

// certificatesFor lists the certificates that a TCP route for a domain could need, or else the default. It lists no more, since
// Envoy picks among them by name alone, whether or not they are valid.
func certificatesFor(domain string, certificates []fleet.CertificateUse) (names []string) {
	isPattern := routetable.IsWildcard(domain)
	for _, use := range certificates {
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
