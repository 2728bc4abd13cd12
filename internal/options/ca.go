package options

import "github.com/muster/muster/internal/model/mesh"

// CA is a certificate authority for mTLS between proxies, beside any that Consul has. The zero value is none.
type CA struct {
	trust  mesh.Trust
	issuer mesh.Issuer
}

// CAOf returns the authority that has this trust and signs by this issuer, which must be a pointer.
func CAOf(trust mesh.Trust, issuer mesh.Issuer) CA { return CA{trust, issuer} }

// PartsOf returns what [CAOf] was given.
func PartsOf(ca CA) (mesh.Trust, mesh.Issuer) { return ca.trust, ca.issuer }
