package observability

import (
	"strings"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/merged"
)

// unmatchedConnections are those that no filter chain takes, and so no filter logs.
var unmatchedConnections = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
	ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{"NR"}},
}}

// defaultFields have the keys of Consul's default format, so that whatever reads the logs goes on working.
var defaultFields = func() *structpb.Struct {
	commands := map[string]string{
		"authority": "REQ(:AUTHORITY)", "method": "REQ(:METHOD)", "path": "REQ(X-ENVOY-ORIGINAL-PATH?:PATH)",
		"request_id": "REQ(X-REQUEST-ID)", "user_agent": "REQ(USER-AGENT)", "x_forwarded_for": "REQ(X-FORWARDED-FOR)",
		// Consul takes it from a header that Muster's proxies do not add.
		"upstream_service_time": "COMMON_DURATION(US_TX_END:US_RX_BEG:ms)",
	}
	// Each of these is named after its command.
	for key := range strings.FieldsSeq(`bytes_received bytes_sent connection_termination_details downstream_local_address
		downstream_remote_address duration protocol requested_server_name response_code response_code_details response_flags route_name
		start_time upstream_cluster upstream_host upstream_local_address upstream_transport_failure_reason`) {
		commands[key] = strings.ToUpper(key)
	}
	fields := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for key, command := range commands {
		fields.Fields[key] = structpb.NewStringValue("%" + command + "%")
	}
	return fields
}()

func formatOf(logs catalog.AccessLogs) *corev3.SubstitutionFormatString {
	fields := &structpb.Struct{}
	switch {
	case logs.JSONFormat != "" && fields.UnmarshalJSON([]byte(logs.JSONFormat)) == nil:
	case logs.TextFormat != "":
		line := envoyconf.Inline(strings.TrimSuffix(logs.TextFormat, "\n") + "\n")
		return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: line}}
	default:
		fields = defaultFields
	}
	return &corev3.SubstitutionFormatString{Format: &corev3.SubstitutionFormatString_JsonFormat{JsonFormat: fields}}
}

// accessLogs returns the logger of a proxy, if it has one. filter may be nil.
func accessLogs(settings merged.Observability, filter *accesslogv3.AccessLogFilter) []*accesslogv3.AccessLog {
	if !settings.Logged {
		return nil
	}
	var sink envoyconf.Message
	switch logs, format := settings.AccessLogs, formatOf(settings.AccessLogs); {
	case logs.Path != "":
		sink = &filev3.FileAccessLog{Path: logs.Path, AccessLogFormat: &filev3.FileAccessLog_LogFormat{LogFormat: format}}
	case logs.Stderr:
		sink = &streamv3.StderrAccessLog{AccessLogFormat: &streamv3.StderrAccessLog_LogFormat{LogFormat: format}}
	default:
		sink = &streamv3.StdoutAccessLog{AccessLogFormat: &streamv3.StdoutAccessLog_LogFormat{LogFormat: format}}
	}
	return []*accesslogv3.AccessLog{{Name: "consul", Filter: filter, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: envoyconf.MustPack(sink)}}}
}
