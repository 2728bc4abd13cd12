// Package pipeline wires sources, the watcher and the xDS server together from a configuration.
// The server and the commands that read once use the same wiring, so they cannot disagree.
package pipeline

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/internal/merged"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/xds"
)

// Pipeline runs once, by Read, AwaitSidecar or Serve.
type Pipeline struct {
	logger  *zap.Logger
	metrics *prometheus.Registry
	watcher *watch.Watcher
	server  *xds.Server
	catalog merged.Catalog
}

// New checks a configuration that has a source, and builds its pipeline.
func New(c *config.Config, logger *zap.Logger) (*Pipeline, error) {
	p := &Pipeline{logger: logger, metrics: prometheus.NewRegistry()}
	gateways, err := Gateways(c)
	if err != nil {
		return nil, err
	}
	if p.server, err = xds.NewServer(xds.Options{Gateways: gateways, Logger: logger, Metrics: p.metrics}); err != nil {
		return nil, err
	}
	sources, err := sourcesOf(c)
	if err != nil {
		return nil, err
	}
	own := ownAddresses(c)
	p.watcher, err = watch.New(watch.Options{
		Sources:       sources,
		AddressMode:   c.AddressMode,
		TaggedAddress: c.TaggedAddress,
		AllowLoopback: c.AllowLoopback || !slices.ContainsFunc(own, func(a netaddr.Address) bool { return !a.IsLocal() }),
		Reserved:      reserved(own),
		PlaintextMesh: c.Mesh == config.PlaintextMesh,
		DNSRefresh:    c.DNSRefresh,
		Logger:        logger,
	})
	return p, err
}

// Read reads the sources once.
func (p *Pipeline) Read(ctx context.Context) error {
	change, err := p.watcher.Read(ctx)
	if err == nil {
		p.apply(change)
	}
	return err
}

// AwaitSidecar follows the sources until a sidecar is registered.
func (p *Pipeline) AwaitSidecar(ctx context.Context, identity catalog.ProxyIdentity) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	p.watcher.Run(watching, func(change watch.Change) {
		p.catalog.Apply(change)
		if _, err := p.catalog.FindSidecar(identity); !errors.Is(err, merged.ErrNotRegistered) {
			stop()
		}
	})
	return ctx.Err()
}

func (p *Pipeline) apply(change watch.Change) {
	p.catalog.Apply(change)
	p.server.Apply(change)
}

// Gateways converts and checks the configured fleets.
func Gateways(c *config.Config) (gateways []xds.Gateway, err error) {
	for _, g := range c.Gateways {
		gateway := xds.Gateway{Name: g.Name, Default: g.Default, Namespaces: g.Namespaces}
		for _, listener := range g.Listeners {
			gateway.Listeners = append(gateway.Listeners, xds.GatewayListener{Name: listener.Name, Address: netip.AddrPort(listener.Address)})
		}
		gateways = append(gateways, gateway)
		// Checking after each one tells whose line the mistake is on.
		if _, err := xds.NewServer(xds.Options{Gateways: gateways}); err != nil {
			if g.File == "" {
				return nil, config.Usagef("--gateway: %w", err)
			}
			return nil, g.Errorf("%w", err)
		}
	}
	return gateways, nil
}

func ownAddresses(c *config.Config) []netaddr.Address {
	return append(slices.Clone(c.XDSAddrs), c.AdminAddr)
}

// reserved lists each IP and port at which the given listeners can be reached.
func reserved(listeners []netaddr.Address) (all []netip.AddrPort) {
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
