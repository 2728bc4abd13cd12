// Package reportlog adds to an encoded listener the access logs from which a proxy's traffic is reported. It works on
// the listeners of any planner, so none of them has to know of reports.
package reportlog

import (
	"fmt"
	"net/http"
	"strconv"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	celv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/filters/cel/v3"
	grpclogv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/access_loggers/grpc/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	tracingv3 "github.com/envoyproxy/go-control-plane/envoy/type/tracing/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/internal/report"
	"github.com/muster/muster/xds/internal/resource"
)

// AddTo returns a listener with the logs. With onlyFailures it has none of the requests that succeed.
func AddTo(plain *resource.Resource, onlyFailures bool) (*resource.Resource, error) {
	var listener listenerv3.Listener
	if err := proto.Unmarshal(plain.Body, &listener); err != nil {
		return nil, err
	}
	if listener.GetAddress().GetSocketAddress().GetProtocol() == corev3.SocketAddress_UDP {
		return plain, nil
	}
	l := logs{listener: plain.Name, onlyFailures: onlyFailures}
	// A listener's own log sees each connection as it ends: those of its TCP proxies, and those that reached no filter.
	listener.AccessLog = append(listener.AccessLog, l.tcp(report.FailureLog, failedConnection))
	for _, chain := range append(listener.GetFilterChains(), listener.GetDefaultFilterChain()) {
		if len(chain.GetFilters()) == 0 && chain.GetName() != "" {
			closed := expression("xds.filter_chain_name == " + strconv.Quote(chain.GetName()))
			listener.AccessLog = append(listener.AccessLog, l.tcp(report.FailureLog, closed, tag(report.ClosedTag, "true")))
		}
		for _, filter := range chain.GetFilters() {
			if err := l.addToFilter(filter); err != nil {
				return nil, fmt.Errorf("%s: %w", plain.Name, err)
			}
		}
	}
	return resource.Encode(plain.Name, &listener, plain.Needs)
}

// logs builds the logs of one listener.
type logs struct {
	listener     string
	onlyFailures bool
}

// addToFilter adds logs to a network filter, if it is a connection manager or a TCP proxy.
func (l logs) addToFilter(filter *listenerv3.Filter) error {
	var config envoyconf.Message
	var err error
	manager, proxy := &hcmv3.HttpConnectionManager{}, &tcpproxyv3.TcpProxy{}
	switch packed := filter.GetTypedConfig(); {
	case packed.MessageIs(manager):
		config, err = manager, packed.UnmarshalTo(manager)
		manager.AccessLog = append(manager.AccessLog, l.http(report.FailureLog, failedRequest))
		if !l.onlyFailures {
			manager.AccessLog = append(manager.AccessLog, l.http(report.RequestLog, nil))
		}
	case packed.MessageIs(proxy) && !l.onlyFailures:
		config, err = proxy, packed.UnmarshalTo(proxy)
		proxy.AccessLog = append(proxy.AccessLog, l.tcp(report.RequestLog, nil))
	default:
		return nil
	}
	if err != nil {
		return err
	}
	packed, err := envoyconf.Pack(config)
	filter.ConfigType = &listenerv3.Filter_TypedConfig{TypedConfig: packed}
	return err
}

func (l logs) http(name string, filter *accesslogv3.AccessLogFilter) *accesslogv3.AccessLog {
	status := []string{report.GRPCStatusHeader}
	return accessLog(name, filter, &grpclogv3.HttpGrpcAccessLogConfig{
		CommonConfig: l.common(name), AdditionalResponseHeadersToLog: status, AdditionalResponseTrailersToLog: status,
	})
}

func (l logs) tcp(name string, filter *accesslogv3.AccessLogFilter, tags ...*tracingv3.CustomTag) *accesslogv3.AccessLog {
	return accessLog(name, filter, &grpclogv3.TcpGrpcAccessLogConfig{CommonConfig: l.common(name, tags...)})
}

func (l logs) common(name string, tags ...*tracingv3.CustomTag) *grpclogv3.CommonGrpcAccessLogConfig {
	return &grpclogv3.CommonGrpcAccessLogConfig{
		LogName: name, TransportApiVersion: corev3.ApiVersion_V3, CustomTags: append(tags, tag(report.ListenerTag, l.listener), clusterTag),
		GrpcService: &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
			EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: report.ClusterName, Authority: "muster"},
		}},
	}
}

var clusterTag = &tracingv3.CustomTag{Tag: report.ClusterTag, Type: &tracingv3.CustomTag_Value{Value: "%UPSTREAM_CLUSTER_RAW%"}}

func tag(name, value string) *tracingv3.CustomTag {
	return &tracingv3.CustomTag{Tag: name, Type: &tracingv3.CustomTag_Literal_{Literal: &tracingv3.CustomTag_Literal{Value: value}}}
}

// accessLog returns a log of what passes a filter, which may be nil. The proxy's runtime says how much of that is sent:
// unless it has the key, all of the failure log and nothing of the other.
func accessLog(name string, filter *accesslogv3.AccessLogFilter, config envoyconf.Message) *accesslogv3.AccessLog {
	share := &typev3.FractionalPercent{Denominator: typev3.FractionalPercent_MILLION}
	if name == report.FailureLog {
		share.Numerator = report.SampleAll
	}
	sampled := &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_RuntimeFilter{
		RuntimeFilter: &accesslogv3.RuntimeFilter{RuntimeKey: report.SampleKey(name), PercentSampled: share, UseIndependentRandomness: true},
	}}
	if filter != nil {
		sampled = allOf(filter, sampled)
	}
	return &accesslogv3.AccessLog{Name: name, Filter: sampled, ConfigType: &accesslogv3.AccessLog_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}
}

// failedRequest passes the errors, and the requests that the proxy refused. The cheap tests come first, so that a request
// which succeeds meets no expression.
var failedRequest = anyOf(
	statusFrom(http.StatusInternalServerError),
	flags("UT", "UC", "UR", "UPE"),
	allOf(statusFrom(http.StatusBadRequest), answeredByProxy),
	allOf(isGRPC, grpcStatus(true, accesslogv3.GrpcStatusFilter_OK), anyOf(grpcError, answeredByProxy)),
)

var failedConnection = anyOf(
	flags("UH", "UO", "NR", "NC", "URX"),
	expression(`connection.transport_failure_reason != ""`),
	expression(`connection.termination_details.startsWith("rbac_access_denied")`),
)

var (
	answeredByProxy = expression("response.code_details != " + strconv.Quote(report.ViaUpstream))
	grpcError       = grpcStatus(false, accesslogv3.GrpcStatusFilter_UNKNOWN, accesslogv3.GrpcStatusFilter_DEADLINE_EXCEEDED,
		accesslogv3.GrpcStatusFilter_UNIMPLEMENTED, accesslogv3.GrpcStatusFilter_INTERNAL, accesslogv3.GrpcStatusFilter_UNAVAILABLE,
		accesslogv3.GrpcStatusFilter_DATA_LOSS)
	isGRPC = &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_HeaderFilter{HeaderFilter: &accesslogv3.HeaderFilter{
		Header: envoyconf.HeaderMatchers(routing.Condition{
			Subject: routing.Header, Key: "content-type", Test: routing.StartsWith, Value: "application/grpc",
		})[0],
	}}}
)

func anyOf(filters ...*accesslogv3.AccessLogFilter) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_OrFilter{OrFilter: &accesslogv3.OrFilter{Filters: filters}}}
}

func allOf(filters ...*accesslogv3.AccessLogFilter) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_AndFilter{AndFilter: &accesslogv3.AndFilter{Filters: filters}}}
}

func statusFrom(status uint32) *accesslogv3.AccessLogFilter {
	least := &corev3.RuntimeUInt32{DefaultValue: status, RuntimeKey: report.SampleKey("unused")}
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_StatusCodeFilter{
		StatusCodeFilter: &accesslogv3.StatusCodeFilter{Comparison: &accesslogv3.ComparisonFilter{Op: accesslogv3.ComparisonFilter_GE, Value: least}},
	}}
}

func flags(names ...string) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
		ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: names},
	}}
}

func grpcStatus(exclude bool, statuses ...accesslogv3.GrpcStatusFilter_Status) *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_GrpcStatusFilter{
		GrpcStatusFilter: &accesslogv3.GrpcStatusFilter{Statuses: statuses, Exclude: exclude},
	}}
}

// expression returns a filter in CEL. One that names an attribute which the request lacks does not pass.
func expression(text string) *accesslogv3.AccessLogFilter {
	config := &accesslogv3.ExtensionFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&celv3.ExpressionFilter{Expression: text})}
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ExtensionFilter{
		ExtensionFilter: &accesslogv3.ExtensionFilter{Name: "envoy.access_loggers.extension_filters.cel", ConfigType: config},
	}}
}
