// Package consul is the source that follows a Consul catalog, Connect proxies included.
//
// It uses a fixed number of connections, whatever the size of the catalog. Its blocking queries
// only say where to look: a service is always read whole from its health endpoint, so that an
// instance never appears ahead of its failing check.
package consul

import (
	"cmp"
	"context"
	"fmt"

	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/model/mesh"
)

// Options configure the source. An empty field falls back on its CONSUL_* variable, as in
// Consul's own commands.
type Options struct {
	// Address is host:port, or a URL with the scheme http, https or unix. Several agents of one
	// datacenter are separated by commas, and one of them is used until it fails.
	Address string `yaml:"address" flag:"consul" help:"Consul at <ADDR>: host:port or URL, or several with commas; token and TLS also come from CONSUL_*"`
	// Datacenter defaults to that of the agent.
	Datacenter string `yaml:"datacenter"`
	// Token needs read access to services, nodes and agents.
	Token string
	// TokenFile holds the token and may change. It wins over Token.
	TokenFile string `yaml:"token_file" path:"yes" flag:"consul-token-file" help:"<FILE> with Consul's ACL token, read again when it changes"`
	// CAFile, CertFile, KeyFile and TLSServerName each imply HTTPS, unless Address has a scheme.
	CAFile        string `yaml:"ca_file" path:"yes"`
	CertFile      string `yaml:"cert_file" path:"yes"`
	KeyFile       string `yaml:"key_file" path:"yes"`
	TLSServerName string `yaml:"tls_server_name"`
}

// source has a client for each kind of work. It is also the [mesh.Issuer] of Consul's authority, and the [auth.Consul]
// that checks proxies' tokens.
type source struct {
	client, accessClient, trafficClient *client
	leafIssuer
	tokenChecker
}

// New returns the source. It reads the files that the options name, and does not contact Consul.
func New(options Options) (catalog.Source, error) {
	c, err := newClient(options)
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	access, accessErr := c.withConnections(accessConnections)
	traffic, trafficErr := c.withConnections(trafficConnections)
	leaves, leavesErr := c.withConnections(leafConnections)
	tokens, tokensErr := c.withConnections(tokenConnections)
	if err := cmp.Or(c.requireDefaultScope(), accessErr, trafficErr, leavesErr, tokensErr); err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	return source{c, access, traffic, leafIssuer{leaves, semaphore.NewWeighted(leafConnections)}, tokenChecker{tokens}}, nil
}

func (source) Name() string { return "consul" }

func (s source) Location() catalog.Location { return s.client.location() }

func (c *client) location() catalog.Location {
	location := catalog.Location{Addresses: c.servers.Addresses()}
	if c.datacenter != "" {
		location.Scope = "datacenter " + c.datacenter
	}
	return location
}

// Watch reads the roots and the intentions before the services, so that no service is reported ahead of its access rules.
func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	defer s.client.servers.CloseIdleConnections()
	services := newFollower(s.client, s.trafficClient, sink)
	if meshSink, ok := sink.(mesh.Sink); ok {
		services.access = newAccessFollower(s.accessClient, meshSink)
		services.traffic.access = services.access
		load := func(ctx context.Context) error {
			// A saved state is asked for at each attempt, since an outage may have put it into use.
			if memory, ok := sink.(mesh.Memory); ok {
				services.access.resume(memory.LastAccess())
			}
			return services.access.load(ctx)
		}
		if !s.client.prober.ReadUntilGood(ctx, load, sink.Fail) {
			return
		}
		stop := remote.Start(ctx, services.access.run)
		defer stop()
	}
	services.run(ctx)
}

// EnvoyVersion returns the newest Envoy that the agent supports, such as "1.39.1". It is empty for
// a Consul before 1.9, which has no such list. The token needs agent:read.
func (s source) EnvoyVersion(ctx context.Context) (string, error) {
	defer s.client.servers.CloseIdleConnections()
	var agent wireAgent
	err := s.client.prober.Attempt(ctx, func(ctx context.Context) (err error) {
		agent, _, err = get[wireAgent](ctx, s.client, "agent/self", 0)
		return err
	})
	if err != nil {
		return "", fmt.Errorf("consul: %w", err)
	}
	return cmp.Or(agent.XDS.SupportedProxies.Envoy...), nil
}
