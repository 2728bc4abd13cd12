package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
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
