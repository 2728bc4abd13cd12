// Package demo runs sample services, a gateway and a sidecar on loopback, through the same code as a real installation.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
	"github.com/muster/muster/cmd/muster/internal/launch/relay"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
)

const catalogTemplate = `# Muster follows this file. Save an edit, and the demo shows where requests go then.
services:
  - name: api
    tags: [muster.host=api.test, muster.protocol=http]
    instances:
      - {id: api-1, address: 127.0.0.1, port: %d}
      - {id: api-2, address: 127.0.0.1, port: %d}
      # - {id: api-3, address: 127.0.0.1, port: %d}
      # - {id: api-faulty, address: 127.0.0.1, port: %d}
  - name: web
    tags: [muster.host=web.test, muster.upstream.api=%d]
    instances:
      - {id: web-1, address: 127.0.0.1, port: %d}
`

// Run runs the demo until it is interrupted, or with once until the first requests have been shown.
func Run(interrupted context.Context, settings config.Envoy, once bool, stdout, stderr io.Writer) error {
	program, err := envoy.Find(settings.Path)
	if err != nil {
		return err
	}
	folder, err := os.MkdirTemp("", "muster-demo-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	ctx, finish := context.WithCancel(interrupted)
	defer finish()
	apps, err := startBackends(ctx)
	if err != nil {
		return err
	}

	c := config.Default()
	c.XDSAddrs[0].Port, c.AdminAddr.Port = 0, 0
	c.Files = []string{filepath.Join(folder, "catalog.yaml")}
	web := config.Listener{Name: "web", Address: config.BindAddress(apps.gateway)}
	c.Gateways = []config.Gateway{{Name: "edge", Default: true, Listeners: []config.Listener{web}}}
	text := fmt.Sprintf(catalogTemplate, apps.api[0].Port(), apps.api[1].Port(), apps.api[2].Port(), apps.faulty.Port(),
		apps.upstream.Port(), apps.web.Port())
	if err := os.WriteFile(c.Files[0], []byte(text), 0o600); err != nil {
		return err
	}
	listeners, err := server.Listen(interrupted, c)
	if err != nil {
		return err
	}
	defer listeners.Close()
	muster, err := server.New(c, zap.NewNop())
	if err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	guide := &guide{out: stdout, config: c, server: muster, backends: apps, changed: make(chan struct{}, 1)}
	group.Go(func() error { return muster.Serve(ctx, listeners, guide.noteChange) })
	// The Envoys are about to listen on these ports.
	_ = apps.listeners[apps.gateway].Close()
	_ = apps.listeners[apps.upstream].Close()
	launch := bootstrap.Launch{Concurrency: settings.Concurrency, LogLevel: cmp.Or(settings.LogLevel, "error")}
	for _, identity := range []catalog.ProxyIdentity{{Gateway: "edge"}, {SidecarFor: "web-1"}} {
		options := bootstrap.Options{Identity: identity, Servers: []string{c.XDSAddrs[0].String()}, Explicit: launch}
		group.Go(func() error {
			toServer := &relay.Relay{Upstream: relay.Upstream{Servers: c.XDSAddrs[:1]}, Logger: zap.NewNop()}
			err := envoy.Process{Program: program, Bootstrap: options, Relay: toServer, Stdout: stderr, Stderr: stderr}.Run(ctx, ctx)
			if err == nil && ctx.Err() == nil {
				return errors.New("envoy exited")
			}
			return err
		})
	}
	group.Go(func() error {
		defer finish()
		return guide.run(ctx, once)
	})
	err = group.Wait()
	if interrupted.Err() == nil {
		return err
	}
	return nil
}

func url(address netip.AddrPort) string { return "http://" + address.String() + "/" }

// backends are the sample applications, and the free ports that the proxies will take.
type backends struct {
	api                            [3]netip.AddrPort
	faulty, web, gateway, upstream netip.AddrPort
	// listeners has one for each of those addresses. Nothing is served on those of the proxies.
	listeners map[netip.AddrPort]net.Listener
}

// startBackends serves the sample applications on free ports of loopback, until ctx ends.
func startBackends(ctx context.Context) (*backends, error) {
	b := &backends{listeners: map[netip.AddrPort]net.Listener{}}
	for _, address := range []*netip.AddrPort{&b.api[0], &b.api[1], &b.api[2], &b.faulty, &b.web, &b.gateway, &b.upstream} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { _ = listener.Close() })
		*address = netip.MustParseAddrPort(listener.Addr().String())
		b.listeners[*address] = listener
	}
	serve := func(address netip.AddrPort, handler http.HandlerFunc) {
		server := &http.Server{Handler: handler, ReadHeaderTimeout: requestTimeout}
		_ = server.Serve(b.listeners[address]) // It ends when its listener is closed.
	}
	go serve(b.web, b.callAPI)
	for i, address := range b.api {
		go serve(address, apiInstance(fmt.Sprint("api-", i+1), 0))
	}
	go serve(b.faulty, apiInstance("api-faulty", 0.4))
	return b, nil
}

// callAPI is the web application: it knows the API only as a port on its own sidecar.
func (b *backends) callAPI(w http.ResponseWriter, r *http.Request) {
	status, body, err := get(r.Context(), b.upstream, "")
	if err != nil {
		status, body = http.StatusBadGateway, err.Error()
	}
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, "web-1, which called %s\n", body)
}

const requestTimeout = 5 * time.Second

var client = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true}}

// get requests / at an address, and returns the status and the start of the body.
func get(ctx context.Context, address netip.AddrPort, host string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url(address), nil)
	if err != nil {
		return 0, "", err
	}
	request.Host = host
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 200))
	return response.StatusCode, strings.TrimSpace(string(data)), err
}
