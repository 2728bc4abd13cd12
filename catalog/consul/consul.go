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
	"sync"

	"github.com/muster/muster/catalog"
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

type source struct {
	client, accessClient, trafficClient *client
	prober                              *prober
	// The source is the [mesh.Issuer] of Consul's authority.
	*issuer
	tokenChecker
}

// New returns the source. It reads the files that the options name, and does not contact Consul.
func New(options Options) (catalog.Source, error) {
	client, err := newClient(options)
	if err == nil {
		err = client.requireDefaultScope()
	}
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	accessClient, accessErr := client.withConnections(accessConnections)
	leafClient, leafErr := client.withConnections(leafConnections)
	tokenClient, tokenErr := client.withConnections(tokenConnections)
	trafficClient, trafficErr := client.withConnections(trafficConnections)
	prober, proberErr := newProber(client)
	if err := cmp.Or(tokenErr, accessErr, leafErr, trafficErr, proberErr); err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	return source{client, accessClient, trafficClient, prober, newIssuer(leafClient), tokenChecker{tokenClient}}, nil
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

func (s source) Watch(ctx context.Context, sink catalog.Sink) {
	defer s.client.closeIdleConnections()
	defer s.accessClient.closeIdleConnections()
	defer s.trafficClient.closeIdleConnections()
	defer s.issuer.client.closeIdleConnections()
	defer s.tokenChecker.client.closeIdleConnections()
	defer s.prober.client.closeIdleConnections()
	services := newFollower(s.client, s.trafficClient, s.prober, sink)
	if meshSink, ok := sink.(mesh.Sink); ok {
		access := newAccessFollower(s.accessClient, meshSink)
		services.access = access
		attempt := func(ctx context.Context) error {
			// An old state comes to count once an outage has had it served.
			if memory, ok := sink.(mesh.Memory); ok {
				access.resume(memory.LastAccess())
			}
			return s.prober.Attempt(ctx, access.load)
		}
		if !persist(ctx, attempt, sink.Fail) {
			return
		}
		var following sync.WaitGroup
		defer following.Wait()
		following.Go(func() { access.run(ctx) })
	}
	services.run(ctx)
}
