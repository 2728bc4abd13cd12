package address

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/muster/muster/internal/netaddr"
)

// Policy says which addresses a registration may make a proxy dial. Without one, whoever can
// register a service could publish a proxy host's private ports through a gateway.
type Policy struct {
	AllowLoopback bool
	// Reserved are Muster's own listeners. An unspecified IP stands for all of loopback.
	Reserved []netip.AddrPort
}

// Check returns why a peer's address is refused, if it is.
func (p Policy) Check(target netip.AddrPort) error {
	if target.Addr().IsLoopback() && !p.AllowLoopback {
		return fmt.Errorf("%s is a loopback address, which needs --allow-loopback when Muster listens beyond loopback", target.Addr())
	}
	return p.CheckApp(target)
}

// CheckApp is Check for a sidecar's own application, which is expected on loopback.
func (p Policy) CheckApp(target netip.AddrPort) error {
	ip := target.Addr()
	switch {
	case netaddr.IsLinkLocalOrMetadata(ip):
		return fmt.Errorf("%s is a link-local or cloud metadata address", ip)
	case ip.IsUnspecified() || ip.IsMulticast():
		return fmt.Errorf("%s is not the address of one host", ip)
	case p.IsOwn(target):
		return fmt.Errorf("%s is one of Muster's own ports", target)
	}
	return nil
}

// IsOwn reports whether an address is that of one of this server's listeners.
func (p Policy) IsOwn(target netip.AddrPort) bool {
	return slices.ContainsFunc(p.Reserved, func(own netip.AddrPort) bool {
		return own == target || own.Port() == target.Port() && own.Addr().IsUnspecified() && target.Addr().IsLoopback()
	})
}
