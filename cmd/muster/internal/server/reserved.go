package server

import (
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/netaddr"
)

// ownAddresses returns those on which the server listens.
func ownAddresses(c *config.Config) []netaddr.Address {
	return append(slices.Clone(c.XDSAddrs), c.AdminAddr)
}

// reservedAddresses lists each IP and port at which the given listeners can be reached.
func reservedAddresses(listeners []netaddr.Address) (all []netip.AddrPort) {
	for _, listener := range listeners {
		own, isIP := listener.IP()
		if listener.Socket != "" {
			continue
		}
		if isIP && !own.Addr().IsUnspecified() {
			all = append(all, own)
			continue
		}
		all = append(all, netip.AddrPortFrom(netip.IPv4Unspecified(), listener.Port))
		interfaces, _ := net.InterfaceAddrs() // Without them, loopback is still covered.
		for _, each := range interfaces {
			if prefix, err := netip.ParsePrefix(each.String()); err == nil {
				all = append(all, netip.AddrPortFrom(prefix.Addr(), listener.Port))
			}
		}
	}
	return all
}

// reservedPorts returns those of the server and of its catalogs, with what each is for. A gateway on the
// same host that took one during a restart would hand Muster's tokens to whichever service asked for it.
func reservedPorts(c *config.Config) map[uint16]string {
	ports := map[uint16]string{}
	for user, addresses := range c.SourceAddresses() {
		for _, address := range addresses {
			u, ok := netaddr.ParseURL(strings.TrimSpace(address), "http")
			// A bare host name does not tell whether it is dialled with TLS, and so on which port.
			if !ok || u.Port() == "" && !strings.Contains(address, "://") {
				continue
			}
			if port, err := strconv.ParseUint(netaddr.URLPort(u), 10, 16); err == nil {
				// Of two users of one port, the same is named each time.
				ports[uint16(port)] = max(ports[uint16(port)], user)
			}
		}
	}
	for _, own := range ownAddresses(c) {
		if own.Port != 0 {
			ports[own.Port] = "Muster"
		}
	}
	return ports
}
