package sidecar

import (
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// This file encodes the listeners that connections are redirected to, in transparent mode.

// originalDestination recovers the address that a client dialled.
var originalDestination = &listenerv3.ListenerFilter{
	Name:       "envoy.filters.listener.original_dst",
	ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&originaldstv3.OriginalDst{})},
}

// acceptRedirected completes an inbound listener that every port of its host is redirected to. It has the listener filter
// whether or not it is permissive, since a new one would drain the mesh's connections.
func (l Listener) acceptRedirected(listener *listenerv3.Listener) error {
	listener.ListenerFilters = append(listener.ListenerFilters, originalDestination)
	if l.PlainPort == 0 {
		return nil
	}
	plain := Listener{Name: "permissive", Inbound: true, TCPCluster: appCluster, MaxConnections: l.MaxConnections}
	filters, err := plain.filters()
	listener.FilterChains = append(listener.FilterChains, &listenerv3.FilterChain{
		Filters: filters, FilterChainMatch: &listenerv3.FilterChainMatch{DestinationPort: wrapperspb.UInt32(uint32(l.PlainPort))},
	})
	return err
}

// passthroughChain takes the connections that are for nothing in the mesh.
const passthroughChain = "passthrough"

// outboundChain is one filter chain of the outbound listener, and the connections that it takes.
type outboundChain struct {
	Listener
	ips lists.Interned[netip.Addr]
}

// outboundListener is the spec of the listener that takes all of an application's connections. Its matcher stands apart from its
// chains, so Envoy drains only a chain that itself changes, and none for a new address.
type outboundListener struct {
	bind          netip.AddrPort
	chains        lists.Interned[outboundChain]
	passesThrough bool
}

// Encode builds the listener.
func (l outboundListener) Encode(translate.Catalog) (*resource.Resource, error) {
	listener := &listenerv3.Listener{
		Name:                          "outbound:" + l.bind.String(),
		Address:                       envoyconf.IPAddress(l.bind),
		TrafficDirection:              corev3.TrafficDirection_OUTBOUND,
		ListenerFilters:               []*listenerv3.ListenerFilter{originalDestination},
		FilterChains:                  []*listenerv3.FilterChain{{Name: filterchain.Closed}},
		PerConnectionBufferLimitBytes: wrapperspb.UInt32(translate.ConnectionBuffer),
		EnableReusePort:               wrapperspb.Bool(false),
	}
	var needs resource.Needs
	byIP := map[string]*filterchain.Outcome{}
	for chain := range l.chains.All {
		filters, err := chain.filters()
		if err != nil {
			return nil, err
		}
		listener.FilterChains = append(listener.FilterChains, &listenerv3.FilterChain{Name: chain.Name, Filters: filters})
		chain.AddNeeds(&needs)
		for ip := range chain.ips.All {
			byIP[ip.String()] = filterchain.ToChain(chain.Name)
		}
	}
	// A connection to the listener itself would be passed through to it for ever.
	byIP[l.bind.Addr().String()] = filterchain.ToChain(filterchain.Closed)
	listener.FilterChainMatcher = filterchain.ByValue(destinationIP, byIP, l.outsideMesh()).GetMatcher()
	return resource.Encode(listener.GetName(), listener, needs)
}

var destinationIP = filterchain.Input("destination_ip", &inputsv3.DestinationIPInput{})

// outsideMesh picks the chain of a connection whose IP leads to no service. A virtual IP that the sidecar may not call is closed
// at once, where Consul passes it on to a network that does not have it.
func (l outboundListener) outsideMesh() *filterchain.Outcome {
	closed := filterchain.ToChain(filterchain.Closed)
	if !l.passesThrough {
		return closed
	}
	choices := []*filterchain.Choice{{Predicate: filterchain.IPWithin(destinationIP, "outbound", merged.VirtualRange), OnMatch: closed}}
	return filterchain.Nested(filterchain.FirstOf(choices, filterchain.ToChain(passthroughChain)))
}

// AddNeeds adds what a listener needs if it has this one's filters in one of its chains.
func (l Listener) AddNeeds(needs *resource.Needs) {
	if l.TCPCluster != "" {
		needs.Clusters = append(needs.Clusters, l.TCPCluster)
	} else {
		needs.ChainTables = append(needs.ChainTables, l.Name)
	}
}
