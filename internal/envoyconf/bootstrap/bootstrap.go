// Package bootstrap writes what an Envoy needs to start: its bootstrap and its launch settings.
// The bootstrap records those settings, so that a server can tell when a restart would change them.
// The package is pure, and needs no running server.
package bootstrap

import (
	"cmp"
	"encoding/json"
	"errors"
	"net/netip"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/netaddr"
	"github.com/muster/muster/internal/text/choice"
)

// Protocol is a variant of xDS.
type Protocol string

// The variants. The zero value acts as Delta.
const (
	Delta           Protocol = "delta"
	StateOfTheWorld Protocol = "sotw"
)

// UnmarshalText reads a variant's name in any case.
func (p *Protocol) UnmarshalText(text []byte) error {
	return choice.Parse(p, text, "an xDS protocol", Delta, StateOfTheWorld)
}

// Options describe one proxy. Identity and Servers are required.
type Options struct {
	Identity catalog.ProxyIdentity
	// GatewayKind is set where the identity is that of one of Consul's gateways. It chooses the key of the image in node meta.
	GatewayKind catalog.GatewayKind
	// Service is a sidecar's service, where it is known. It only labels statistics and traces.
	Service string
	// SoleServer is for the [Record]. Servers cannot say it, as they may be a relay.
	SoleServer netip.AddrPort
	// Servers are Muster's xDS addresses: HOST:PORT, or unix:// and a path.
	Servers  []string
	Protocol Protocol
	TLS      TLS
	// Token proves the proxy to the servers. It must not expire, and needs TLS unless they are local.
	Token string
	// AdminAddress is where Envoy's admin interface listens. That interface has no access control,
	// so the default is a Unix socket in /tmp that only Envoy's user can open.
	AdminAddress string
	// ReadyAddress is an IP and a port on which Envoy shows the admin interface's /ready.
	ReadyAddress string
	// MetricsAddress is an IP and a port on which Envoy shows its metrics for Prometheus, at /metrics.
	MetricsAddress string
	// MetricsAdvertised is where Prometheus reaches that address, if it is behind a mapped port.
	MetricsAdvertised string
	// VerifierSocket is where muster run checks the passwords that Envoy cannot, if it does.
	VerifierSocket string
	// Relayed says that Servers is the socket of Muster's relay, which then reports Envoy's traffic in its place.
	Relayed      bool
	Region, Zone string
	// Descriptors and Memory, in bytes, are what Envoy will have, and size its overload manager.
	// Without them it accepts 50,000 connections, and does not watch its heap.
	Descriptors, Memory uint64

	// Explicit settings beat Meta, which beats MetaFile, which beats the catalog's node meta.
	Explicit       Launch
	Meta, MetaFile map[string]string
	Catalog        Catalog
	// EnvoyVersion fills the image's placeholder. If it is needed and empty, AskEnvoyVersion is
	// called. The last resort is the version that Muster is tested with.
	EnvoyVersion    string
	AskEnvoyVersion func() string

	// AllowRawJSON applies the keys that hold Envoy configuration, which can make Envoy do anything.
	AllowRawJSON bool
	// HostIP fills ${HOST_IP} in the URLs of statistics sinks.
	HostIP string
	// NomadNamespace and NomadJob are those of the proxy's allocation. They are only recorded.
	NomadNamespace, NomadJob string
}

// Catalog is what the sources say of one proxy. The zero value means that none was read.
type Catalog struct {
	// Nodes has an entry for each source, in order of precedence.
	Nodes []NodeMeta
	// Keys is nil unless the proxy's registration was read.
	Keys *catalog.BootstrapKeys
}

func (c Catalog) keys() catalog.BootstrapKeys { return *cmp.Or(c.Keys, &catalog.BootstrapKeys{}) }

// Plan is all that it takes to start one Envoy.
type Plan struct {
	Bootstrap json.RawMessage
	// Private says that the bootstrap may hold credentials.
	Private bool
	Launch  Launch
	Origins Origins
	// Skipped names the keys that were left out for want of AllowRawJSON.
	Skipped []string
}

// New works out a proxy's launch settings and its bootstrap.
func New(options Options) (*Plan, error) {
	config, err := baseConfig(options)
	if err != nil {
		return nil, err
	}
	plan, resolver := &Plan{Private: options.Token != ""}, options.resolver()
	if plan.Launch, plan.Origins, err = resolver.resolve(); err != nil {
		return nil, err
	}
	record, err := newRecord(options, resolver, plan.Launch)
	if err != nil {
		return nil, err
	}
	nodeid.SetLaunchRecord(config.GetNode(), record)
	if plan.Bootstrap, err = envoyconf.JSON(config); err != nil {
		return nil, err
	}
	raw := rawKeys(options.Catalog.keys())
	if options.AllowRawJSON && len(raw) > 0 {
		plan.Private = true
		if plan.Bootstrap, err = splice(plan.Bootstrap, raw); err != nil {
			return nil, err
		}
		return plan, nil
	}
	for _, key := range raw {
		plan.Skipped = append(plan.Skipped, key.name)
	}
	return plan, nil
}

// baseConfig builds the bootstrap without the launch record and the raw JSON keys.
func baseConfig(options Options) (*bootstrapv3.Bootstrap, error) {
	identity := options.Identity
	if cmp.Or(identity.ID, identity.SidecarFor, identity.Gateway, identity.Allocation) == "" {
		return nil, errors.New("the proxy has no identity")
	}
	var protocol Protocol
	if err := protocol.UnmarshalText([]byte(cmp.Or(options.Protocol, Delta))); err != nil {
		return nil, err
	}
	servers, err := parseServers(options.Servers)
	if err != nil {
		return nil, err
	}
	cluster, err := serverCluster(servers)
	if err != nil {
		return nil, err
	}
	// With a timeout, an Envoy that has had no configuration would start empty and report ready.
	source := envoyconf.PatientADS()
	config := &bootstrapv3.Bootstrap{
		Node:             nodeid.Node(identity, options.Service),
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{cluster}},
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: adsConfig(protocol), CdsConfig: source, LdsConfig: source},
		OverloadManager:  overloadManager(capacity.Capacity{Descriptors: options.Descriptors, Memory: options.Memory}),
		LayeredRuntime:   envoyconf.RegexRuntime(),
	}
	if err := addCredentials(config, servers, options); err != nil {
		return nil, err
	}
	addReports(config, options)
	if options.VerifierSocket != "" {
		config.StaticResources.Clusters = append(config.StaticResources.Clusters, verifierCluster(options.VerifierSocket))
	}
	if options.Region != "" || options.Zone != "" {
		config.Node.Locality = &corev3.Locality{Region: options.Region, Zone: options.Zone}
	}
	if err := addAdmin(config, options); err != nil {
		return nil, err
	}
	if err := addStats(config, options.Catalog.keys(), options.HostIP); err != nil {
		return nil, err
	}
	if err := addMetrics(config, options); err != nil {
		return nil, err
	}
	return config, config.ValidateAll()
}

// envoyAddress converts an address, and reports whether it needs no lookup.
func envoyAddress(address netaddr.Address) (converted *corev3.Address, fixed bool) {
	if address.Socket != "" {
		return envoyconf.PipeAddress(address.Socket, 0), true
	}
	if ip, ok := address.IP(); ok {
		return envoyconf.IPAddress(ip), true
	}
	return envoyconf.SocketAddress(address.Host, address.Port), false
}

// CheckKeys returns the error that [New] would for these keys on any host, with raw JSON left out.
func CheckKeys(keys catalog.BootstrapKeys) error {
	_, err := New(Options{
		Identity: catalog.ProxyIdentity{ID: "any"},
		Servers:  []string{"unix://any"},
		HostIP:   "192.0.2.1",
		Catalog:  Catalog{Keys: &keys},
	})
	return err
}
