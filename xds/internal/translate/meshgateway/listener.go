package meshgateway

import (
	"errors"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	sniclusterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/sni_cluster/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// noCluster is the name of no cluster. A TCP proxy must have one, though the SNI replaces it.
const noCluster = "~nowhere"

// listener is the spec of a mesh gateway's listener. It has a filter chain for each datacenter and names no service, so
// that services come and go without a change to it.
type listener struct {
	bind netip.AddrPort
	// local is the end of the server names in the gateway's own datacenter. remote has those of the others, with spaces
	// between, each of which is also the name of a cluster.
	local, remote string
}

// Encode builds the listener.
func (l listener) Encode(translate.Catalog) (*resource.Resource, error) {
	name := "mesh:" + l.bind.String()
	// The filter takes any cluster's name, so it must get only those of services. Others lead to Envoy's admin interface and
	// to its xDS server.
	var local filterchain.NetworkFilters
	local.Add("sni_cluster", &sniclusterv3.SniCluster{})
	chain, err := chainFor(l.local, local, "mesh_gateway_local", noCluster)
	chains, remote := []*listenerv3.FilterChain{chain}, strings.Fields(l.remote)
	for _, cluster := range remote {
		datacenter, _, _ := strings.Cut(cluster, ".")
		chain, chainErr := chainFor(cluster, filterchain.NetworkFilters{}, "mesh_gateway_remote_"+datacenter, cluster)
		chains, err = append(chains, chain), errors.Join(err, chainErr)
	}
	if err != nil {
		return nil, err
	}
	return resource.Encode(name, &listenerv3.Listener{
		Name:    name,
		Address: envoyconf.IPAddress(l.bind),
		ListenerFilters: []*listenerv3.ListenerFilter{{
			Name:       "envoy.filters.listener.tls_inspector",
			ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&tlsinspectorv3.TlsInspector{})},
		}},
		FilterChains:                  chains,
		PerConnectionBufferLimitBytes: wrapperspb.UInt32(translate.ConnectionBuffer),
		TcpKeepalive:                  translate.TCPKeepalive(),
		// By default a second Envoy on the host could bind the same port, and take half of its traffic.
		EnableReusePort: wrapperspb.Bool(false),
		// By its direction, muster run closes this port first when it drains.
		TrafficDirection: corev3.TrafficDirection_INBOUND,
	}, resource.Needs{Clusters: remote})
}

// chainFor returns the filter chain for the server names that have some ending. It adds a TCP proxy to the filters.
func chainFor(ending string, filters filterchain.NetworkFilters, statPrefix, cluster string) (*listenerv3.FilterChain, error) {
	proxy := filterchain.RetryingTCPProxy(statPrefix, cluster)
	// Zero turns off Envoy's hour, which would cut the idle connections of a database pool.
	proxy.IdleTimeout = durationpb.New(0)
	filters.Add("tcp_proxy", proxy)
	return &listenerv3.FilterChain{
		FilterChainMatch: &listenerv3.FilterChainMatch{ServerNames: []string{"*." + ending}}, Filters: filters.Filters,
	}, filters.Err
}
