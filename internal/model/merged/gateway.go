package merged

import (
	"net/netip"
	"time"

	"github.com/muster/muster/catalog"
)

// Gateway is what a [Sidecar] has that is one of Consul's gateways, and so has no instance and no upstreams.
type Gateway struct {
	Kind catalog.GatewayKind
	// Binds are the addresses to listen on, of which no two overlap. Their ports are 0 for a kind that has its own from
	// a configuration entry. A gateway that has a rule which cannot be applied has none.
	Binds          []netip.AddrPort
	ConnectTimeout time.Duration
	StrictDNS      bool
	Keepalive      catalog.Keepalive
}

// GatewayKind returns the kind of gateway that the proxy is, or "" for a sidecar proper.
func (s *Sidecar) GatewayKind() catalog.GatewayKind {
	if s.Gateway == nil {
		return ""
	}
	return s.Gateway.Kind
}
