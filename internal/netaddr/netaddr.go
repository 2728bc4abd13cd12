// Package netaddr reads the addresses that operators give: HOST:PORT, or unix:// and a path.
package netaddr

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const unixScheme = "unix://"

// Address is a TCP address or a Unix socket.
type Address struct {
	// Host is an IP or a name. Empty means every interface.
	Host string
	Port uint16
	// Socket is set in place of Host and Port.
	Socket string
}

// Parse reads an address.
func Parse(text string) (Address, error) {
	text = strings.TrimSpace(text)
	if path, ok := strings.CutPrefix(text, unixScheme); ok && path != "" {
		return Address{Socket: path}, nil
	}
	host, port, err := net.SplitHostPort(text)
	if err != nil || strings.ContainsAny(text, "/ \t\r\n\x00") {
		return Address{}, fmt.Errorf("%q is not an address: want HOST:PORT, [IPv6]:PORT or unix://PATH", text)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return Address{}, fmt.Errorf("the port of %q is not a number from 0 to 65535", text)
	}
	return Address{Host: host, Port: uint16(number)}, nil
}

// UnmarshalText is [Parse].
func (a *Address) UnmarshalText(text []byte) (err error) {
	*a, err = Parse(string(text))
	return err
}

func (a Address) String() string {
	if a.Socket != "" {
		return unixScheme + a.Socket
	}
	return net.JoinHostPort(a.Host, strconv.Itoa(int(a.Port)))
}

// Network returns the arguments for [net.Dial] and [net.Listen].
func (a Address) Network() (network, address string) {
	if a.Socket != "" {
		return "unix", a.Socket
	}
	return "tcp", a.String()
}

// IP returns the address as an IP and a port, if that takes no lookup.
func (a Address) IP() (netip.AddrPort, bool) {
	switch {
	case a.Socket != "":
		return netip.AddrPort{}, false
	case a.Host == "":
		return netip.AddrPortFrom(netip.IPv4Unspecified(), a.Port), true
	case strings.EqualFold(a.Host, "localhost"):
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), a.Port), true
	}
	ip, err := netip.ParseAddr(a.Host)
	return netip.AddrPortFrom(ip.Unmap(), a.Port), err == nil
}

// IsLocal reports whether only this machine can reach the address.
func (a Address) IsLocal() bool {
	ip, ok := a.IP()
	return a.Socket != "" || ok && ip.Addr().IsLoopback()
}

// DialableOnEnvoy is [Address.Dialable] for an address that Envoy has bound. It binds :: for IPv6 alone.
func (a Address) DialableOnEnvoy() Address {
	if ip, _ := a.IP(); ip.Addr() == netip.IPv6Unspecified() {
		a.Host = "::1"
	}
	return a.Dialable()
}

// Dialable turns an address that listens on every interface into one that reaches it from here,
// so that a server and its local clients can share one setting.
func (a Address) Dialable() Address {
	if ip, ok := a.IP(); ok && ip.Addr().IsUnspecified() {
		a.Host = "127.0.0.1"
	}
	return a
}

// metadataIPs are the cloud metadata addresses that are not link-local: EC2's for IPv6, and Alibaba Cloud's.
var metadataIPs = []netip.Addr{netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("100.100.100.200")}

// IsLinkLocalOrMetadata reports whether an IP may be where a cloud hands out the host's credentials.
func IsLinkLocalOrMetadata(ip netip.Addr) bool {
	return ip.IsLinkLocalUnicast() || slices.Contains(metadataIPs, ip.WithZone(""))
}

// ParseURL reads the address of an HTTP server: a URL, or a host and a port, which then get the given scheme.
func ParseURL(text, scheme string) (_ *url.URL, ok bool) {
	if !strings.Contains(text, "://") {
		text = scheme + "://" + text
	}
	u, err := url.Parse(text)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}

// URLPort returns the port of an HTTP or HTTPS URL, or else that of its scheme.
func URLPort(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}
