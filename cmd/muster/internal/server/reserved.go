package server

import (
	"cmp"
	"net"
	"net/netip"
	"net/url"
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
		for address := range strings.SplitSeq(strings.Join(addresses, ","), ",") {
			if port := portOf(address); port != 0 {
				// Of two users of one port, the same is named each time.
				ports[port] = max(ports[port], user)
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

// portOf is the port of a URL or of HOST:PORT, and 0 if it has none.
func portOf(address string) uint16 {
	if address = strings.TrimSpace(address); !strings.Contains(address, "://") {
		address = "//" + address
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return 0
	}
	port, _ := strconv.ParseUint(cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme]), 10, 16)
	return uint16(port)
}
