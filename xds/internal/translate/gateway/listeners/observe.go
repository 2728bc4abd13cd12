package listeners

import (
	"cmp"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamlogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// The keys of a JSON log, with Envoy's words for their values. A log of HTTP has both sets.
var (
	tcpLogFields = map[string]string{
		"time": "%START_TIME%", "duration_ms": "%DURATION%", "flags": "%RESPONSE_FLAGS%",
		"client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%", "server_name": "%REQUESTED_SERVER_NAME%",
		"cluster": "%UPSTREAM_CLUSTER%", "instance": "%UPSTREAM_HOST%",
		"bytes_received": "%BYTES_RECEIVED%", "bytes_sent": "%BYTES_SENT%",
	}
	httpLogFields = map[string]string{
		"method": "%REQ(:method)%", "host": "%REQ(:authority)%", "path": "%PATH(NQ:PATH)%", "protocol": "%PROTOCOL%",
		"status": "%RESPONSE_CODE%", "details": "%RESPONSE_CODE_DETAILS%", "route": "%ROUTE_NAME%",
		"user_agent": "%REQ(user-agent)%", "request_id": "%REQ(x-request-id)%",
	}
)

// accessLog builds a listener's access log, if it has one. A text log keeps Envoy's default format, which log tools know.
func accessLog(log fleet.AccessLog, fields ...map[string]string) []*accesslogv3.AccessLog {
	if log.Format == "" {
		return nil
	}
	file, stdout := &filelogv3.FileAccessLog{Path: log.Path}, &streamlogv3.StdoutAccessLog{}
	if log.Format == fleet.JSONLog {
		object := &structpb.Struct{Fields: map[string]*structpb.Value{}}
		for _, set := range fields {
			for key, value := range set {
				object.Fields[key] = structpb.NewStringValue(value)
			}
		}
		format := &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: object}}
		file.AccessLogFormat = &filelogv3.FileAccessLog_LogFormat{LogFormat: format}
		stdout.AccessLogFormat = &streamlogv3.StdoutAccessLog_LogFormat{LogFormat: format}
	}
	var config envoyconf.Message = stdout
	if log.Path != "" {
		config = file
	}
	return []*accesslogv3.AccessLog{{Name: "access", ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}}
}

// CollectorName is the name of the cluster that traces are sent to.
const CollectorName = "~tracing"

// CollectorCluster returns the cluster that traces are sent to.
func CollectorCluster(address catalog.Address) translate.Cluster {
	return translate.Cluster{Name: CollectorName, Fixed: address, Upstream: routing.Upstream{Protocol: catalog.GRPC}}
}

// tracing returns the settings that export spans by OpenTelemetry, or nil if there is no collector.
func tracing(settings fleet.Tracing) *hcmv3.HttpConnectionManager_Tracing {
	if settings.Collector.Port == 0 {
		return nil
	}
	exporter := &tracev3.OpenTelemetryConfig{
		ServiceName: cmp.Or(settings.ServiceName, "gateway"),
		GrpcService: &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
			EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: CollectorName, Authority: settings.Collector.String()},
		}},
	}
	return &hcmv3.HttpConnectionManager_Tracing{
		RandomSampling: &typev3.Percent{Value: settings.SamplePercent},
		Provider: &tracev3.Tracing_Http{
			Name: "envoy.tracers.opentelemetry", ConfigType: &tracev3.Tracing_Http_TypedConfig{TypedConfig: envoyconf.MustPack(exporter)},
		},
	}
}
