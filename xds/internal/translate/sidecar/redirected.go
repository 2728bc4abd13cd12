package sidecar

import (
	"net/netip"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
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
	// ips are a service's, on any port. A chain for Destinations has dialled in their place, whose host may be empty for any.
	ips     lists.Interned[netip.Addr]
	dialled catalog.Address
}

// BuildChain builds the chain. Sidecars that may call different services still have most of theirs in common.
func (c outboundChain) BuildChain() (built translate.BuiltChain) {
	built.FilterChain, built.Err = c.AsChain(&built.Needs)
	return built
}

// outboundListener is the spec of the listener that takes all of an application's connections. Its matcher stands apart from its
// chains, so Envoy drains only a chain that itself changes, and none for a new address.
type outboundListener struct {
	bind          netip.AddrPort
	chains        lists.Interned[outboundChain]
	passesThrough bool
}

// Encode builds the listener.
func (l outboundListener) Encode(c translate.Catalog) (*resource.Resource, error) {
	listener := &listenerv3.Listener{
		Name:                             "outbound:" + l.bind.String(),
		Address:                          envoyconf.IPAddress(l.bind),
		TrafficDirection:                 corev3.TrafficDirection_OUTBOUND,
		ListenerFilters:                  []*listenerv3.ListenerFilter{originalDestination, l.inspector()},
		ListenerFiltersTimeout:           durationpb.New(firstBytesWait),
		ContinueOnListenerFiltersTimeout: true,
		FilterChains:                     []*listenerv3.FilterChain{{Name: filterchain.Closed}},
		PerConnectionBufferLimitBytes:    wrapperspb.UInt32(translate.ConnectionBuffer),
		EnableReusePort:                  wrapperspb.Bool(false),
	}
	var needs resource.Needs
	assigned, claimed := map[string]*filterchain.Outcome{}, map[string]*filterchain.Outcome{}
	for chain := range l.chains.All {
		built := c.FilterChain(chain)
		if built.Err != nil {
			return nil, built.Err
		}
		listener.FilterChains = append(listener.FilterChains, built.FilterChain)
		needs.Clusters, needs.ChainTables = append(needs.Clusters, built.Needs.Clusters...), append(needs.ChainTables, built.Needs.ChainTables...)
		for ip := range chain.ips.All {
			if merged.VirtualRange.Contains(ip) {
				assigned[ip.String()] = filterchain.ToChain(chain.Name)
			} else {
				claimed[ip.String()] = filterchain.ToChain(chain.Name)
			}
		}
	}
	// A connection to the listener itself would be passed through to it for ever.
	assigned[l.bind.Addr().String()] = filterchain.ToChain(filterchain.Closed)
	listener.FilterChainMatcher = filterchain.ByValue(destinationIP, assigned, l.unassigned(claimed)).GetMatcher()
	return resource.Encode(listener.GetName(), listener, needs)
}

// firstBytesWait is how long a connection to a port with server names waits for its client to speak.
const firstBytesWait = 3 * time.Second

// httpsPort always has its server names read, since a change of those ports drains the whole listener.
const httpsPort = 443

// inspector returns the listener filter that reads server names. It is off on other ports, where the server may speak first.
func (l outboundListener) inspector() *listenerv3.ListenerFilter {
	ports := []uint16{httpsPort}
	for chain := range l.chains.All {
		if chain.isByServerName() {
			ports = append(ports, chain.dialled.Port)
		}
	}
	type predicate = listenerv3.ListenerFilterChainMatchPredicate
	each := lists.Map(lists.SortedSet(ports), func(port uint16) *predicate {
		only := &typev3.Int32Range{Start: int32(port), End: int32(port) + 1}
		return &predicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_DestinationPortRange{DestinationPortRange: only}}
	})
	inspected := each[0]
	if len(each) > 1 {
		set := &listenerv3.ListenerFilterChainMatchPredicate_MatchSet{Rules: each}
		inspected = &predicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_OrMatch{OrMatch: set}}
	}
	inspector := filterchain.TLSInspector()
	inspector.FilterDisabled = &predicate{Rule: &listenerv3.ListenerFilterChainMatchPredicate_NotMatch{NotMatch: inspected}}
	return inspector
}

var (
	destinationIP   = filterchain.Input("destination_ip", &inputsv3.DestinationIPInput{})
	destinationPort = filterchain.Input("destination_port", &inputsv3.DestinationPortInput{})
)

// unassigned picks the chain of a connection whose IP is not the virtual IP that Consul gave an upstream. Another of those is
// closed at once, where Consul passes it on to a network that does not have it. Any registration can claim any other IP, so the
// operator's Destinations go before the claimed ones.
func (l outboundListener) unassigned(claimed map[string]*filterchain.Outcome) *filterchain.Outcome {
	otherwise := filterchain.ToChain(filterchain.Closed)
	choices := []*filterchain.Choice{{Predicate: filterchain.IPWithin(destinationIP, "outbound", merged.VirtualRange), OnMatch: otherwise}}
	for chain := range l.chains.All {
		if chain.dialled.Port == 0 {
			continue
		}
		tests := []*filterchain.Predicate{filterchain.ValueTest(destinationPort, filterchain.Exactly(strconv.Itoa(int(chain.dialled.Port))))}
		if chain.isByServerName() {
			tests = append(tests, filterchain.ValueTest(filterchain.ServerName, filterchain.Exactly(chain.dialled.Host)))
		} else if chain.dialled.Host != "" {
			tests = append(tests, filterchain.ValueTest(destinationIP, filterchain.Exactly(chain.dialled.Host)))
		}
		choices = append(choices, &filterchain.Choice{Predicate: filterchain.AllOf(tests...), OnMatch: filterchain.ToChain(chain.Name)})
	}
	if l.passesThrough {
		otherwise = filterchain.ToChain(passthroughChain)
	}
	return filterchain.Nested(filterchain.FirstOf(choices, filterchain.ByValue(destinationIP, claimed, otherwise)))
}
