package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/admin"
	"github.com/muster/muster/cmd/muster/internal/page"
	"github.com/muster/muster/internal/files/filewatch"
	"github.com/muster/muster/internal/files/secretfile"
)

const adminShutdownGrace = 2 * time.Second

// Serve runs until ctx ends or a listener fails. It calls changed after each change that it has applied.
func (s *Server) Serve(ctx context.Context, listeners *Listeners, changed func()) error {
	if err := s.rules.ca.Open(s.rules.republish); err != nil {
		return fmt.Errorf("built-in CA: %w", err)
	}
	if err := s.credentials.Open(); err != nil {
		return err
	}
	if err := s.rules.checkTraefikFiles(s.running); err != nil {
		return err
	}
	// They may have become good only now.
	s.rules.scanTraefikFiles()
	keeper, err := s.openOverrides(ctx)
	if err != nil {
		return err
	}
	certificates, err := s.openACME(ctx)
	if err != nil {
		return err
	}
	s.metrics.MustRegister(s.Metrics(), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	// All else goes on until the xDS server has ended its streams, so that the last of them is still kept up to date.
	listening, accepting := errgroup.WithContext(ctx)
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	listening.Go(func() error {
		defer stop()
		return s.serveXDS(accepting, listeners.xds)
	})
	s.logger.Info("serving the admin API", zap.Stringer("address", listeners.admin.Addr()))
	listening.Go(func() error { return s.serveAdmin(ctx, listeners.admin, accepting.Done()) })

	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { s.rules.ca.Run(ctx, s.rules.republish) })
	following.Go(func() { s.credentials.Run(ctx) })
	following.Go(func() { s.Monitor(ctx, s.monitor) })
	following.Go(func() { certificates.Run(ctx) })
	following.Go(func() { keeper.Run(ctx) })
	following.Go(func() { filewatch.Follow(ctx, filewatch.PollInterval, s.rules.scanFiles) })
	logReady := sync.OnceFunc(func() { s.logger.Info("ready", zap.Int("services", len(s.catalog.Services()))) })
	s.watcher.Run(ctx, func(change watch.Change) {
		s.apply(change)
		logReady()
		s.journal.Record(change)
		changed()
	})
	return listening.Wait()
}

// release lets through what the watcher holds back.
func (s *Server) release() admin.Released {
	s.monitor.Release()
	released := append([]string{}, s.watcher.Release()...)
	waited := s.rules.acme.Load().Release()
	if waited {
		released = append(released, "store: gateways no longer keep the certificates that they came with")
	}
	s.logger.Info("release asked for", zap.Strings("released", released))
	return admin.Released{Released: released}
}

func (s *Server) serveXDS(ctx context.Context, listeners []net.Listener) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, listener := range listeners {
		s.logger.Info("serving xDS", zap.Stringer("address", listener.Addr()))
		group.Go(func() error { return s.xds.Serve(ctx, listener) })
	}
	return group.Wait()
}

// serveAdmin serves the admin API and the page until ctx ends. Once stopping is closed, they say that the server is not ready.
func (s *Server) serveAdmin(ctx context.Context, listener net.Listener, stopping <-chan struct{}) error {
	options := admin.Options{
		Inspector: s, Release: s.release, Steer: s.steer, Ready: s.xds.Ready(), Stopping: stopping,
		Metrics:        promhttp.HandlerFor(s.metrics, promhttp.HandlerOpts{CoalesceGather: true}),
		MetricsTargets: s.MetricsTargets,
		Page:           page.New(s, &s.catalog, &s.journal), SignIn: http.HandlerFunc(page.SignIn),
		Profiles: s.running.Pprof, Hosts: append(asStrings(s.running.AdminHosts), s.running.AdminAddr.Host),
	}
	if path := s.running.AdminTokenFile; path != "" {
		var err error
		if options.Token, err = secretfile.FollowToken(path); err != nil {
			return fmt.Errorf("--admin-token-file: %w", err)
		}
	}
	if path := s.running.AdminReadTokenFile; path != "" {
		var err error
		if options.ReadToken, err = secretfile.FollowToken(path); err != nil {
			return fmt.Errorf("--admin-read-token-file: %w", err)
		}
	}
	server := &http.Server{
		Handler:           admin.NewHandler(options),
		ReadHeaderTimeout: 10 * time.Second,
		ErrorLog:          zap.NewStdLog(s.logger),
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
