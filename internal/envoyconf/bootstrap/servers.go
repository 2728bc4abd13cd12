package bootstrap

import (
	"errors"
	"fmt"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commondnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	codecv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/upstream_codec/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
	"github.com/muster/muster/internal/netaddr"
)

// serverClusterName is the name of the xDS servers' cluster. No service's cluster name starts with ~.
const serverClusterName = "~muster"

// parseServers reads the xDS addresses, in the form in which Envoy dials them.
func parseServers(texts []string) (servers []netaddr.Address, err error) {
	if len(texts) == 0 {
		return nil, errors.New("there is no xDS address to connect to")
	}
	for _, text := range texts {
		server, err := netaddr.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("xDS address: %w", err)
		}
		if server.Socket == "" && server.Port == 0 {
			return nil, fmt.Errorf("xDS address %q: Envoy cannot connect to port 0", text)
		}
		servers = append(servers, server.Dialable())
	}
	return servers, nil
}

// serverCluster builds the static cluster of the xDS servers.
func serverCluster(servers []netaddr.Address) (*clusterv3.Cluster, error) {
	var addresses []*corev3.Address
	var hasName, hasSocket bool
	for _, server := range servers {
		address, fixed := envoyAddress(server)
		addresses = append(addresses, address)
		hasName, hasSocket = hasName || !fixed, hasSocket || server.Socket != ""
	}
	if hasName && hasSocket {
		return nil, errors.New("xDS addresses: Envoy cannot mix DNS names with Unix sockets")
	}

	cluster := &clusterv3.Cluster{
		Name:           serverClusterName,
		ConnectTimeout: durationpb.New(5 * time.Second),
		// Every proxy would otherwise start on the first replica.
		LbPolicy:       clusterv3.Cluster_RANDOM,
		LoadAssignment: envoyconf.FixedAssignment(serverClusterName, addresses...),
		// The next stream stays away from the replica on which the last one failed.
		OutlierDetection: &clusterv3.OutlierDetection{
			Consecutive_5Xx:      wrapperspb.UInt32(1),
			MaxEjectionPercent:   wrapperspb.UInt32(100),
			BaseEjectionTime:     durationpb.New(30 * time.Second),
			MaxEjectionTime:      durationpb.New(30 * time.Second),
			EnforcingSuccessRate: wrapperspb.UInt32(0),
		},
		// Only when every replica has just failed are those that failed tried again.
		CommonLbConfig:                &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{Value: 1}},
		TypedExtensionProtocolOptions: envoyconf.HTTP2Upstream(&corev3.Http2ProtocolOptions{ConnectionKeepalive: serverPings()}, capacityFilters()...),
	}
	if hasName {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
			Name:        "envoy.cluster.dns",
			TypedConfig: envoyconf.MustPack(&dnsv3.DnsCluster{DnsLookupFamily: commondnsv3.DnsLookupFamily_V4_PREFERRED}),
		}}
	}
	return cluster, nil
}

// serverPings find a server that hangs, or that vanished without closing the connection. Envoy has no earlier deadline for
// one that accepts and never answers.
func serverPings() *corev3.KeepaliveSettings {
	return &corev3.KeepaliveSettings{Interval: durationpb.New(15 * time.Second), Timeout: durationpb.New(10 * time.Second)}
}

// adsConfig tells Envoy to open its ADS stream to the servers' cluster.
func adsConfig(protocol Protocol) *corev3.ApiConfigSource {
	apiType := corev3.ApiConfigSource_DELTA_GRPC
	if protocol == StateOfTheWorld {
		apiType = corev3.ApiConfigSource_GRPC
	}
	return &corev3.ApiConfigSource{
		ApiType:                   apiType,
		TransportApiVersion:       corev3.ApiVersion_V3,
		SetNodeOnFirstMessageOnly: true,
		GrpcServices: []*corev3.GrpcService{{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{
			ClusterName: serverClusterName,
			Authority:   "muster",
			// Envoy's own back-off grows to 30 s, all of which a proxy would spend out of date.
			RetryPolicy: &corev3.RetryPolicy{RetryBackOff: &corev3.BackoffStrategy{
				BaseInterval: durationpb.New(250 * time.Millisecond),
				MaxInterval:  durationpb.New(5 * time.Second),
			}},
		}}}},
	}
}

// capacityFilters are upstream filters for the servers' cluster, with which Envoy reports how many
// descriptors and how much memory it has. The server sizes each service's circuit breakers by that.
func capacityFilters() []*hcmv3.HttpFilter {
	script := envoyconf.Enabled("envoy.filters.http.lua", &luav3.Lua{DefaultSourceCode: envoyconf.Inline(capacity.ReportScript())})
	// The script is only loaded. If it ran on the xDS stream, which outlives Lua's state, Envoy would crash as it exits.
	script.Disabled = true
	header := envoyconf.Adding(capacity.Header, "%ENVIRONMENT("+capacity.Variable+")%", corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD)
	return []*hcmv3.HttpFilter{
		script,
		envoyconf.Enabled("envoy.filters.http.header_mutation", envoyconf.RequestMutations(header)),
		envoyconf.Enabled("envoy.filters.http.upstream_codec", &codecv3.UpstreamCodec{}),
	}
}
