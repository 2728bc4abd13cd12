package server

import (
	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/mesh"
)

// issuersOf finds Consul's authority, which is the only one that comes with a source.
func issuersOf(sources []catalog.Source) map[mesh.Authority]mesh.Issuer {
	issuers := map[mesh.Authority]mesh.Issuer{}
	for _, source := range sources {
		if issuer, ok := source.(mesh.Issuer); ok {
			issuers[mesh.Consul] = issuer
		}
	}
	return issuers
}
