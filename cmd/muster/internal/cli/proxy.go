package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/metafile"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/text/suggest"
)

// proxyGroups are the flags of run and bootstrap. Rules are among them only so that the flags of serve can be passed as they
// are.
const proxyGroups = config.Sources | config.Rules | config.Identity | config.Bootstrap | config.Launch

// sourceReader is readSources or awaitSources.
type sourceReader func(context.Context, *config.Config) (*server.Server, error)

// proxyOptions gathers all that is known of one proxy. It reads the sources only if they can add to that.
func proxyOptions(ctx context.Context, c *config.Config, read sourceReader) (bootstrap.Options, error) {
	options, err := givenOptions(ctx, c)
	if err != nil {
		return options, err
	}
	if c.HasSource() && (c.Proxy.Gateway == "" || c.Proxy.Node != "") {
		// Fleets, the mesh and who may connect are the server's business, and a proxy's host need not have their files.
		// This reading serves nobody, and finds a sidecar whether or not there is a CA for it.
		lookup := *c
		lookup.Gateways, lookup.CA, lookup.Mesh = nil, config.CA{}, config.PlaintextMesh
		lookup.Auth, lookup.TLS = config.Auth{}, config.TLS{}
		lookup.Consul.TokenFile = catalogTokenFile(c)
		s, err := read(ctx, &lookup)
		if err != nil {
			return options, err
		}
		if err := addCatalog(&options, s); err != nil {
			return options, err
		}
	}
	// Outside a task, these variables only steer Nomad's own commands.
	if os.Getenv("NOMAD_ALLOC_ID") != "" {
		options.Region = cmp.Or(options.Region, os.Getenv("NOMAD_REGION"))
		options.Zone = cmp.Or(options.Zone, os.Getenv("NOMAD_DC"))
		options.NomadNamespace, options.NomadJob = os.Getenv("NOMAD_NAMESPACE"), os.Getenv("NOMAD_JOB_ID")
	}
	return options, nil
}

// givenOptions returns the options that come from the settings and the environment, with no catalog.
func givenOptions(ctx context.Context, c *config.Config) (options bootstrap.Options, err error) {
	options = bootstrap.Options{
		Identity:     c.Proxy.Identity(),
		Protocol:     c.Envoy.XDSProtocol,
		AdminAddress: c.Envoy.AdminAddr.String(),
		ReadyAddress: c.Envoy.ReadyAddr.String(),
		Region:       c.Envoy.Region,
		Zone:         c.Envoy.Zone,
		AllowRawJSON: c.Envoy.AllowJSON,
		HostIP:       os.Getenv("HOST_IP"),
	}
	for _, address := range c.XDSAddrs {
		options.Servers = append(options.Servers, address.String())
	}
	// Whatever is wrong so far is wrong usage, and is better said before a source is waited for.
	if _, err := bootstrap.New(options); err != nil {
		return options, config.Usagef("%w", err)
	}
	options.Explicit = bootstrap.Launch{Image: c.Envoy.Image, Concurrency: c.Envoy.Concurrency, LogLevel: c.Envoy.LogLevel}
	options.Meta, options.EnvoyVersion = c.Meta, string(c.Envoy.Version)
	options.AskEnvoyVersion = func() string { return c.EnvoyVersion(ctx) }
	if c.MetaFile != "" {
		if options.MetaFile, err = metafile.Read(c.MetaFile); err != nil {
			return options, fmt.Errorf("--meta-file: %w", err)
		}
	}
	return options, nil
}

// addCatalog adds what the catalog knows of the proxy: its registration, and its node's meta and datacenter.
func addCatalog(options *bootstrap.Options, s *server.Server) error {
	nodes, node := s.Nodes(), options.Identity.Node
	if options.Identity.Gateway == "" {
		sidecar, err := s.FindSidecar(options.Identity)
		if err != nil {
			return err
		}
		node, options.Service = sidecar.Node, sidecar.Service.String()
		options.Catalog.Keys = cmp.Or(sidecar.BootstrapKeys, &catalog.BootstrapKeys{})
		// In a file, two services on one node may use one ID; the name that was given then says more.
		exact := catalog.ProxyIdentity{ID: sidecar.ProxyID, Node: sidecar.Node}
		if _, err := s.FindSidecar(exact); err == nil && options.Identity.Allocation == "" {
			options.Identity = exact
		}
	} else if names := nodes.Names(); !slices.Contains(names, node) {
		if meant := suggest.Closest(node, names); meant != "" {
			return fmt.Errorf("node %q is in none of the sources: did you mean %q?", node, meant)
		}
		return fmt.Errorf("node %q is in none of the sources", node)
	}
	options.Catalog.Nodes = nodes.Meta(node)
	options.Zone = cmp.Or(options.Zone, nodes.Datacenter(node))
	return nil
}
