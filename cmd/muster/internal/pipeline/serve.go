package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/page"
	"github.com/muster/muster/cmd/muster/internal/token"
	"github.com/muster/muster/internal/netaddr"
)

const adminShutdownGrace = 2 * time.Second

// Listeners are the server's open sockets.
type Listeners struct {
	xds   []net.Listener
	admin net.Listener
}

// CheckExposure refuses to listen beyond this machine, unless the operator has accepted that.
func CheckExposure(c *config.Config) error {
	if !c.AdminAddr.IsLocal() && c.AdminTokenFile == "" && !c.Insecure {
		return fmt.Errorf("%s is not a loopback address, and anyone who reaches the admin API could read the catalog: give it an --admin-token-file, or pass --insecure", c.AdminAddr)
	}
	return checkXDSExposure(c)
}

// Listen opens the configured addresses, and writes back the ports that were left to the system.
func Listen(ctx context.Context, c *config.Config) (_ *Listeners, err error) {
	if err := CheckExposure(c); err != nil {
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

// Close is harmless after Serve has closed the listeners.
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

// removeAbandonedSocket clears what a killed server left. If it fails, so does listening, and says why.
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

// Serve runs until ctx ends or a listener fails. It calls changed after each change it has applied.
func (p *Pipeline) Serve(ctx context.Context, listeners *Listeners, changed func()) error {
	if err := p.authority.open(); err != nil {
		return fmt.Errorf("built-in CA: %w", err)
	}
	if err := p.door.open(); err != nil {
		return err
	}
	p.door.recall()
	p.metrics.MustRegister(statusMetrics{p}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	// All else goes on while the streams are shed, so that the last of them is still kept up to date.
	group, accepting := errgroup.WithContext(ctx)
	ctx, shed := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error {
		defer shed()
		return p.serveXDS(accepting, listeners.xds)
	})
	p.logger.Info("serving the admin API", zap.Stringer("address", listeners.admin.Addr()))
	group.Go(func() error { return p.serveAdmin(ctx, listeners.admin, accepting.Done()) })
	group.Go(func() error {
		p.authority.follow(ctx)
		return nil
	})
	group.Go(func() error {
		p.door.follow(ctx)
		return nil
	})
	group.Go(func() error {
		p.fleets.follow(ctx)
		return nil
	})
	group.Go(func() error {
		p.watcher.Run(ctx, func(change watch.Change) {
			first := !p.isReady()
			if p.apply(change); first {
				p.logger.Info("ready", zap.Int("services", len(p.catalog.Services())))
			}
			p.journal.Record(change)
			changed()
		})
		return nil
	})
	return group.Wait()
}

func (p *Pipeline) serveXDS(ctx context.Context, listeners []net.Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		p.logger.Info("serving xDS", zap.Stringer("address", listener.Addr()))
		group.Go(func() error { return p.server.Serve(ctx, listener) })
	}
	return group.Wait()
}

func (p *Pipeline) serveAdmin(ctx context.Context, listener net.Listener, stopping <-chan struct{}) error {
	handler := admin.NewHandler(p, p.server.Ready(), stopping, promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{}), page.New(p, &p.catalog, &p.journal))
	handler = admin.WithRelease(handler, p.Release)
	if p.running.Pprof {
		handler = admin.WithProfiles(handler)
	}
	if path := p.running.AdminTokenFile; path != "" {
		source, err := token.Follow(path)
		if err != nil {
			return fmt.Errorf("--admin-token-file: %w", err)
		}
		handler = admin.Guard(handler, http.HandlerFunc(page.SignIn), source)
	} else {
		handler = admin.RefuseForeignHosts(handler, p.running.AdminNames())
	}
	server := &http.Server{
		Handler:           admin.RefuseForeignOrigins(handler),
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          zap.NewStdLog(p.logger),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return fmt.Errorf("admin API: %w", err)
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), adminShutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		return server.Close()
	}
	return nil
}
