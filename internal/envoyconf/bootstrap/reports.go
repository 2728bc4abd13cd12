package bootstrap

import (
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/model/traffic"
	"github.com/muster/muster/internal/report"
)

const (
	// logBuffer is how many bytes of logs may wait on one stream. Envoy drops what comes after.
	logBuffer = 1 << 20
	// logPause is how long Envoy drops its logs after a server has had enough of them.
	logPause = 5 * time.Second
)

// addReports sets Envoy up to report its traffic, and says so in its node. It comes after the credentials, which it copies.
func addReports(config *bootstrapv3.Bootstrap, options Options) {
	logs := logCluster(config.GetStaticResources().GetClusters()[0], options.Token)
	config.StaticResources.Clusters = append(config.StaticResources.Clusters, logs)
	if options.Relayed {
		nodeid.SetReportLevel(config.GetNode(), traffic.Full)
		runtime := config.GetLayeredRuntime().GetLayers()[0].GetStaticLayer()
		runtime.Fields[report.SampleKey(report.RequestLog)] = structpb.NewNumberValue(report.SampleAll)
		return
	}
	nodeid.SetReportLevel(config.GetNode(), traffic.Basic)
	// A server ends the stream of a proxy that floods it, which counts as an error of that host.
	logs.OutlierDetection = &clusterv3.OutlierDetection{
		Consecutive_5Xx: wrapperspb.UInt32(1), MaxEjectionPercent: wrapperspb.UInt32(100), EnforcingSuccessRate: wrapperspb.UInt32(0),
		Interval: durationpb.New(time.Second), BaseEjectionTime: durationpb.New(logPause), MaxEjectionTime: durationpb.New(logPause),
	}
	// LRS shares the cluster of ADS, and so its connection where both pick the same replica.
	config.ClusterManager = &bootstrapv3.ClusterManager{LoadStatsConfig: &corev3.ApiConfigSource{
		ApiType: corev3.ApiConfigSource_GRPC, TransportApiVersion: corev3.ApiVersion_V3,
		GrpcServices: config.GetDynamicResources().GetAdsConfig().GetGrpcServices(),
	}}
}

// logCluster builds the cluster of Envoy's logs. It leads where the servers' cluster does, but has connections and
// ejections of its own, so that no flood of logs touches xDS.
func logCluster(servers *clusterv3.Cluster, token string) *clusterv3.Cluster {
	cluster := proto.CloneOf(servers)
	cluster.Name, cluster.LoadAssignment.ClusterName = report.ClusterName, report.ClusterName
	cluster.OutlierDetection = nil
	cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{}}
	// The script of the servers' cluster has done its work for both.
	filters := capacityFilters()[1:]
	if token != "" {
		// The server writes the logs' settings, and must not be the one to put a token in them.
		header := envoyconf.Adding(xdstoken.Header, token, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
		filters = append([]*hcmv3.HttpFilter{envoyconf.Enabled("token", envoyconf.RequestMutations(header))}, filters...)
	}
	http2 := &corev3.Http2ProtocolOptions{ConnectionKeepalive: serverPings(), InitialStreamWindowSize: wrapperspb.UInt32(logBuffer)}
	cluster.TypedExtensionProtocolOptions = map[string]*anypb.Any{string(proto.MessageName(&httpv3.HttpProtocolOptions{})): envoyconf.MustPack(
		&httpv3.HttpProtocolOptions{
			CommonHttpProtocolOptions: &corev3.HttpProtocolOptions{IdleTimeout: durationpb.New(logPause)},
			HttpFilters:               filters,
			UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
				ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: http2},
			}},
		})}
	return cluster
}
