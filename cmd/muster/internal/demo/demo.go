// Package demo runs sample services, a gateway and a sidecar on loopback, through the same code as a real installation.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"

	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/envoy"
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
	text := fmt.Sprintf(catalogTemplate, apps.api[0].Port(), apps.api[1].Port(), apps.api[2].Port(), apps.upstream.Port(), apps.web.Port())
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
	apps.releaseProxyPorts()
	launch := bootstrap.Launch{Concurrency: settings.Concurrency, LogLevel: cmp.Or(settings.LogLevel, "error")}
	for _, identity := range []catalog.ProxyIdentity{{Gateway: "edge"}, {SidecarFor: "web-1"}} {
		options := bootstrap.Options{Identity: identity, Servers: []string{c.XDSAddrs[0].String()}, Explicit: launch}
		group.Go(func() error {
			err := envoy.Process{Program: program, Bootstrap: options, Stdout: stderr, Stderr: stderr}.Run(ctx, ctx)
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
