package cli

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/config"
	"github.com/muster/muster/cmd/muster/internal/launch/launcher"
	"github.com/muster/muster/cmd/muster/internal/launch/metafile"
	"github.com/muster/muster/cmd/muster/internal/launch/relay"
	"github.com/muster/muster/cmd/muster/internal/server"
	"github.com/muster/muster/internal/envoyconf/bootstrap"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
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
		lookup.Auth, lookup.TLS, lookup.Sidecars = config.Auth{}, config.TLS{}, config.Sidecars{}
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
		Identity:          c.Proxy,
		GatewayKind:       c.GatewayKind,
		Protocol:          c.Envoy.XDSProtocol,
		AdminAddress:      c.Envoy.AdminAddr.String(),
		ReadyAddress:      c.Envoy.ReadyAddr.String(),
		MetricsAddress:    c.Envoy.MetricsAddr.String(),
		MetricsAdvertised: c.Envoy.MetricsAdvertise.String(),
		Region:            c.Envoy.Region,
		Zone:              c.Envoy.Zone,
		AllowRawJSON:      c.Envoy.AllowJSON,
		HostIP:            os.Getenv("HOST_IP"),
	}
	if c.GatewayKind != "" && c.Proxy.Gateway != "" {
		return options, config.Usagef("--gateway-kind is for a gateway that is registered in Consul: name it with --proxy-id, not --gateway")
	}
	for _, address := range c.XDSAddrs {
		options.Servers = append(options.Servers, address.String())
	}
	if len(c.XDSAddrs) == 1 && c.XDSList == "" {
		if address, isIP := c.XDSAddrs[0].IP(); isIP {
			options.SoleServer = address
		}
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
		node, options.Service, options.GatewayKind = sidecar.Node, sidecar.Service.String(), sidecar.GatewayKind()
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

// xdsUpstream returns how the proxy reaches the xDS servers. It checks the flags for credentials against each other, and
// reads no file.
func xdsUpstream(c *config.Config) (relay.Upstream, error) {
	given := c.Envoy.XDS
	upstream := relay.Upstream{Servers: c.XDSAddrs, TLS: bootstrap.TLS{
		CAFile: given.CAFile, ServerName: given.ServerName, CertFile: given.CertFile, KeyFile: cmp.Or(given.KeyFile, given.CertFile),
	}}
	if c.XDSList != "" {
		upstream.Servers = nil
	}
	switch exposed := upstream.CheckPrivate(); {
	case given.KeyFile != "" && given.CertFile == "":
		return upstream, config.Usagef("--xds-key needs --xds-cert")
	case given.CAFile == "" && upstream.TLS != bootstrap.TLS{}:
		return upstream, config.Usagef("--xds-cert and --xds-server-name need --xds-ca, which turns TLS on")
	case given.TokenFile != "" && exposed != nil:
		return upstream, config.Usagef("--token-file: %w", exposed)
	}
	return upstream, nil
}

// relayFor returns the relay between Envoy and the xDS servers.
func relayFor(c *config.Config) (*relay.Relay, error) {
	upstream, err := xdsUpstream(c)
	if err != nil {
		return nil, err
	}
	if _, err := upstream.ReadTLS(); err != nil {
		return nil, err
	}
	logger := newLogger(c, c.Verbosity)
	switch origin, open := findToken(c.Envoy.XDS); {
	case open == nil:
	case upstream.CheckPrivate() != nil:
		logger.Warn("a token is not sent, since the xDS servers are neither on this machine nor reached with --xds-ca",
			zap.String("token", origin))
	default:
		upstream.TokenOptional = c.Envoy.XDS.TokenFile == ""
		if upstream.Token, err = open(); err != nil {
			return nil, fmt.Errorf("%s: %w", origin, err)
		}
	}
	return &relay.Relay{Upstream: upstream, ListFile: c.XDSList, Logger: logger}, nil
}

// findToken returns where the proxy's token comes from and a function that opens it, or nil if there is none. It looks in
// the environment only if no credential is given.
func findToken(given config.ProxyCredentials) (origin string, open func() (secretfile.TokenSource, error)) {
	file := func(path string) func() (secretfile.TokenSource, error) {
		return func() (secretfile.TokenSource, error) { return secretfile.FollowToken(path) }
	}
	switch {
	case given.TokenFile != "":
		return "--token-file", file(given.TokenFile)
	case given.CertFile != "":
		return "", nil
	}
	if secrets := os.Getenv("NOMAD_SECRETS_DIR"); secrets != "" {
		identity := filepath.Join(secrets, "nomad_"+launcher.IdentityName+".jwt")
		if _, err := os.Stat(identity); err == nil {
			return "the task's workload identity", file(identity)
		}
		if token := filepath.Join(secrets, launcher.ServiceTokenFile); exists(token) {
			return "the Consul token that Nomad gave the task", file(token)
		}
	}
	if path := os.Getenv("CONSUL_HTTP_TOKEN_FILE"); path != "" {
		return "CONSUL_HTTP_TOKEN_FILE", file(path)
	}
	if text := os.Getenv("CONSUL_HTTP_TOKEN"); text != "" {
		return "CONSUL_HTTP_TOKEN", func() (secretfile.TokenSource, error) {
			fixed, err := secretfile.ParseToken("it", text)
			return secretfile.FixedToken(fixed), err
		}
	}
	return "", nil
}

// embedCredentials puts the proxy's credentials into its bootstrap. It takes no token from the environment: that may be the
// operator's, and must not end up in a file unasked.
func embedCredentials(options *bootstrap.Options, upstream relay.Upstream, tokenFile string) (err error) {
	options.TLS = upstream.TLS
	for _, path := range []*string{&options.TLS.CAFile, &options.TLS.CertFile, &options.TLS.KeyFile} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return err
		}
	}
	if tokenFile == "" {
		return nil
	}
	if options.Token, err = secretfile.ReadToken(tokenFile); err != nil {
		return fmt.Errorf("--token-file: %w", err)
	}
	return nil
}

var consulToken = regexp.MustCompile(`^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$`)

// catalogTokenFile returns the token file for reading Consul. That is the proxy's own if Consul is given none, the token has
// the form of Consul's, and the way there is private.
func catalogTokenFile(c *config.Config) string {
	own := c.Envoy.XDS.TokenFile
	if cmp.Or(c.Consul.TokenFile, os.Getenv("CONSUL_HTTP_TOKEN_FILE"), os.Getenv("CONSUL_HTTP_TOKEN")) != "" || !isPrivate(c.Consul) {
		return c.Consul.TokenFile
	}
	if info, err := os.Stat(own); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	if text, err := secretfile.ReadToken(own); err != nil || !consulToken.MatchString(text) {
		return ""
	}
	return own
}

// isPrivate reports whether every address of Consul is local or is reached over TLS.
func isPrivate(consul config.Consul) bool {
	for host := range strings.SplitSeq(consul.Address, ",") {
		host, secure := strings.TrimSpace(host), consul.CAFile != ""
		if parsed, err := url.Parse(host); err == nil && strings.Contains(host, "://") {
			host, secure = parsed.Host, parsed.Scheme == "https" || parsed.Scheme == "unix"
		}
		if address, err := netaddr.Parse(host); !secure && (err != nil || !address.IsLocal()) {
			return false
		}
	}
	return true
}
