package merged

import (
	"cmp"
	"net/netip"

	"github.com/muster/muster/catalog"
)

// Transparent is the outbound side of a sidecar in transparent mode. The fields are as in [catalog.Transparent].
type Transparent struct {
	Bind      netip.AddrPort
	Defaults  Upstream
	Upstreams []VirtualUpstream
}

// VirtualUpstream is a [catalog.VirtualUpstream].
type VirtualUpstream struct {
	Upstream
	Listed, Refused bool
}

// VirtualRange is where Consul's IPv4 virtual addresses are.
var VirtualRange = netip.MustParsePrefix("240.0.0.0/4")

// MeshAddress is an IP by which transparent sidecars reach a service, on any port.
type MeshAddress struct {
	IP   netip.Addr
	Kind MeshAddressKind
	// Sequence is the [catalog.Instance.Sequence] of a direct address.
	Sequence uint64
}

// MeshAddressKind says where a [MeshAddress] is from. Of two services with one IP, that with the lesser kind gets it.
type MeshAddressKind uint8

// The kinds of address.
const (
	// AssignedVirtual is a virtual IP from Consul.
	AssignedVirtual MeshAddressKind = iota
	// FormerVirtual is one from a registration that has gone and is held, which Consul may have assigned anew.
	FormerVirtual
	// ChosenVirtual is a virtual IP that a registration chose.
	ChosenVirtual
	// Direct is the address of one instance's sidecar, and leads to only that one.
	Direct
)

// Compare orders addresses by IP, and then the one with the better claim to it first. That is the newer of two direct ones,
// since an instance that has died may still be registered when its IP is reused.
func (a MeshAddress) Compare(b MeshAddress) int {
	return cmp.Or(a.IP.Compare(b.IP), cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.Sequence, a.Sequence))
}

// UpstreamOf returns an upstream that a sidecar asked for, on a listener. See [Upstream.Connect].
func UpstreamOf(asked catalog.Upstream, bind netip.AddrPort, connect bool) Upstream {
	return Upstream{
		Service:            asked.Service,
		Bind:               bind,
		Protocol:           asked.Protocol,
		ConnectTimeout:     asked.ConnectTimeout,
		Limits:             asked.Limits,
		ZeroLimits:         asked.ZeroLimits,
		PassiveHealthCheck: asked.PassiveHealthCheck,
		ExactBalance:       asked.ExactBalance,
		Socket:             asked.Socket,
		ListenerJSON:       asked.ListenerJSON,
		ClusterJSON:        asked.ClusterJSON,
		MeshGateway:        asked.MeshGateway,
		Connect:            connect,
	}
}
