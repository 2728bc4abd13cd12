// Package wiring has the options that only Muster's own command sets. They travel sealed, so they are not promised.
package wiring

import (
	"crypto/tls"

	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/options/pacing"
)

// Server goes with xds.Options.
type Server struct {
	Issuers map[mesh.Authority]mesh.Issuer
	Guard   *auth.Guard
	// TLS is not used on Unix sockets.
	TLS    *tls.Config
	Pacing pacing.Settings
}

// Rules go with watch.Rules.
type Rules struct {
	// Fleets set the tag dialects.
	Fleets []*fleet.Fleet
	Mesh   mesh.Settings
}
