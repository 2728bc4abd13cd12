package bootstrap

import (
	"errors"
	"fmt"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	commondnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/common/dns/v3"
	dnsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/dns/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/netaddr"
)

// serverClusterName starts with a character that no service's cluster name does.
const serverClusterName = "~muster"

func serverCluster(servers []string) (*clusterv3.Cluster, error) {
	if len(servers) == 0 {
		return nil, errors.New("there is no xDS address to connect to")
	}
	var addresses []*corev3.Address
	var hasName, hasSocket bool
	for _, text := range servers {
		server, err := netaddr.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("xDS address: %w", err)
		}
		if server.Socket == "" && server.Port == 0 {
			return nil, fmt.Errorf("xDS address %q: Envoy cannot connect to port 0", text)
		}
		address, fixed := envoyAddress(server.Dialable())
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
		LbPolicy:         clusterv3.Cluster_RANDOM,
		LoadAssignment:   envoyconf.FixedAssignment(serverClusterName, addresses...),
		OutlierDetection: passOverFailures(),
		// Only when every replica has just failed are those that failed tried again.
		CommonLbConfig:                &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{Value: 1}},
		TypedExtensionProtocolOptions: envoyconf.HTTP2Upstream(&corev3.Http2ProtocolOptions{ConnectionKeepalive: pings()}, capacityFilters()...),
	}
	if hasName {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
			Name:        "envoy.cluster.dns",
			TypedConfig: envoyconf.MustPack(&dnsv3.DnsCluster{DnsLookupFamily: commondnsv3.DnsLookupFamily_V4_PREFERRED}),
		}}
	}
	return cluster, nil
}

// passOverFailures keeps the next stream from the replica on which the last one failed.
func passOverFailures() *clusterv3.OutlierDetection {
	return &clusterv3.OutlierDetection{
		Consecutive_5Xx:      wrapperspb.UInt32(1),
		MaxEjectionPercent:   wrapperspb.UInt32(100),
		BaseEjectionTime:     durationpb.New(30 * time.Second),
		MaxEjectionTime:      durationpb.New(30 * time.Second),
		EnforcingSuccessRate: wrapperspb.UInt32(0),
	}
}

// pings find a server that hangs, or that vanished without closing the connection. Envoy has no
// earlier deadline for one that accepts and never answers.
func pings() *corev3.KeepaliveSettings {
	return &corev3.KeepaliveSettings{Interval: durationpb.New(15 * time.Second), Timeout: durationpb.New(10 * time.Second)}
}
