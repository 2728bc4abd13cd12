package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/credentials"
	"github.com/muster/muster/internal/netaddr"
)

// Listeners are the server's open sockets.
type Listeners struct {
	xds   []net.Listener
	admin net.Listener
}

// Listen opens the configured addresses, and writes back the ports that were left to the system.
func Listen(ctx context.Context, c *config.Config) (_ *Listeners, err error) {
	if err := credentials.CheckExposure(c); err != nil {
		return nil, config.Usagef("%w", err)
	}
	l := &Listeners{}
	defer func() {
		if err != nil {
			l.Close()
		}
	}()
	for i := range c.XDSAddrs {
		listener, err := listen(ctx, &c.XDSAddrs[i])
		if err != nil {
			return nil, fmt.Errorf("--xds-addr: %w", err)
		}
		l.xds = append(l.xds, listener)
	}
	if l.admin, err = listen(ctx, &c.AdminAddr); err != nil {
		return nil, fmt.Errorf("--admin-addr: %w", err)
	}
	return l, nil
}

// Close closes the listeners. It is harmless after Serve has done so.
func (l *Listeners) Close() {
	for _, listener := range append(l.xds, l.admin) {
		if listener != nil {
			_ = listener.Close()
		}
	}
}

func listen(ctx context.Context, address *netaddr.Address) (net.Listener, error) {
	network, target := address.Network()
	if address.Socket != "" {
		removeAbandonedSocket(ctx, target)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, target)
	if err != nil {
		return nil, err
	}
	if bound, ok := listener.Addr().(*net.TCPAddr); ok {
		address.Port = bound.AddrPort().Port()
	}
	return listener, nil
}

// removeAbandonedSocket removes the socket that a killed server left. If it fails, so does listening, and says why.
func removeAbandonedSocket(ctx context.Context, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	connection, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = connection.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path)
	}
}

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
