package filterchain

import (
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	filelogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/file/v3"
	streamlogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/stream/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
)

// The keys of a JSON log, with Envoy's words for their values. A log of HTTP has both sets.
var (
	TCPLogFields = map[string]string{
		"time": "%START_TIME%", "duration_ms": "%DURATION%", "flags": "%RESPONSE_FLAGS%",
		"client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%", "server_name": "%REQUESTED_SERVER_NAME%",
		"cluster": "%UPSTREAM_CLUSTER%", "instance": "%UPSTREAM_HOST%",
		"bytes_received": "%BYTES_RECEIVED%", "bytes_sent": "%BYTES_SENT%",
	}
	HTTPLogFields = map[string]string{
		"method": "%REQ(:method)%", "host": "%REQ(:authority)%", "path": "%PATH(NQ:PATH)%", "protocol": "%PROTOCOL%",
		"status": "%RESPONSE_CODE%", "details": "%RESPONSE_CODE_DETAILS%", "route": "%ROUTE_NAME%",
		"user_agent": "%REQ(user-agent)%", "request_id": "%REQ(x-request-id)%",
	}
)

// AccessLog builds a listener's access log, if it has one. A text log keeps Envoy's default format, which log tools know.
func AccessLog(log fleet.AccessLog, fields ...map[string]string) []*accesslogv3.AccessLog {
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
