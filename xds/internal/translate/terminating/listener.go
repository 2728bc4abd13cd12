package terminating

import (
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/sidecar"
)

// chain is the filter chain of a linked service, or of one of its subsets.
type chain struct {
	sidecar.Listener
	serverName string
	service    catalog.ServiceName
	ofSubset   bool
	// leaf is the secret that it presents.
	leaf string
}

// outranks reports whether the chain gets a server name that another has too. A service named v1.db has that of db's subset v1,
// and DB has that of db. Neither must take the other's calls by being registered.
func (c chain) outranks(other chain, services translate.Catalog) bool {
	if c.ofSubset != other.ofSubset {
		return c.ofSubset
	}
	return services.Seniority(c.service).Compare(services.Seniority(other.service)) < 0
}

// listener is the spec of a gateway's listener. It picks a chain by server name, so a change of one service drains no other's
// connections. It is open even with no service, for the gateway's TCP check.
type listener struct {
	bind   netip.AddrPort
	chains lists.Interned[chain]
}

// Encode builds the listener.
func (l listener) Encode(services translate.Catalog) (*resource.Resource, error) {
	result := &listenerv3.Listener{
		Name:                          "terminating:" + l.bind.String(),
		Address:                       envoyconf.IPAddress(l.bind),
		TrafficDirection:              corev3.TrafficDirection_INBOUND,
		ListenerFilters:               []*listenerv3.ListenerFilter{filterchain.TLSInspector()},
		FilterChains:                  []*listenerv3.FilterChain{{Name: filterchain.Closed}},
		PerConnectionBufferLimitBytes: wrapperspb.UInt32(translate.ConnectionBuffer),
		EnableReusePort:               wrapperspb.Bool(false),
		TcpKeepalive:                  translate.TCPKeepalive(),
	}
	var needs resource.Needs
	// A matcher needs one entry, and a connection with no server name is for no service.
	byName := map[string]*filterchain.Outcome{"": filterchain.ToChain(filterchain.Closed)}
	owners := map[string]chain{}
	for chain := range l.chains.All {
		chain.Bind = l.bind
		own, err := chain.AsChain(&needs)
		if err != nil {
			return nil, err
		}
		own.TransportSocket, own.TransportSocketConnectTimeout = translate.StandInSocket(chain.leaf, chain.TLS), durationpb.New(translate.HandshakeTimeout)
		result.FilterChains = append(result.FilterChains, own)
		if owner, taken := owners[chain.serverName]; !taken || chain.outranks(owner, services) {
			owners[chain.serverName], byName[chain.serverName] = chain, filterchain.ToChain(chain.Name)
		}
	}
	result.FilterChainMatcher = filterchain.ByValue(filterchain.ServerName, byName, filterchain.ToChain(filterchain.Closed)).GetMatcher()
	return resource.Encode(result.GetName(), result, needs)
}
