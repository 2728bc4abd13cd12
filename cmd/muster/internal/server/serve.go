package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page"
	"github.com/muster/muster/internal/files/secretfile"
)

const adminShutdownGrace = 2 * time.Second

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
	options := admin.Options{
		Inspector: p, Release: p.Release, Ready: p.server.Ready(), Stopping: stopping,
		Metrics: promhttp.HandlerFor(p.metrics, promhttp.HandlerOpts{CoalesceGather: true}),
		Page:    page.New(p, &p.catalog, &p.journal), SignIn: http.HandlerFunc(page.SignIn),
		Profiles: p.running.Pprof, Hosts: p.running.AdminNames(),
	}
	if path := p.running.AdminTokenFile; path != "" {
		var err error
		if options.Token, err = secretfile.FollowToken(path); err != nil {
			return fmt.Errorf("--admin-token-file: %w", err)
		}
	}
	server := &http.Server{
		Handler:           admin.NewHandler(options),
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
