package translate

import (
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
)

// Envoy's advice for edge proxies.
const (
	edgeConnectionBuffer = 32 << 10
	edgeIdleConnection   = time.Hour
	edgeIdleStream       = 5 * time.Minute
	edgeStreams          = 100
	edgeStreamWindow     = 64 << 10
	edgeConnectionWindow = 1 << 20
	// edgeHeadersTimeout stands in for the advised limit on a whole request, which would cut
	// streams and slow uploads.
	edgeHeadersTimeout = 30 * time.Second
)

// connectFailedHeader marks the 503 of a sidecar that could not reach its application. The request
// was never sent, so the caller's proxy may retry it, as it would a failed connect of its own.
const connectFailedHeader = "x-muster-connect-failed"

var routerFilter = &hcmv3.HttpFilter{
	Name:       "envoy.filters.http.router",
	ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(&routerv3.Router{SuppressEnvoyHeaders: true})},
}

// routedManager is all that a gRPC client takes. It uses the route table of the listener's name.
func routedManager(listener string) *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix:     statPrefix(listener),
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: listener, ConfigSource: envoyconf.ADS()}},
		HttpFilters:    []*hcmv3.HttpFilter{routerFilter},
	}
}

func connectionManager(listener string) *hcmv3.HttpConnectionManager {
	manager := routedManager(listener)
	// A listener that gave up waiting for its routes would answer everything with 404.
	manager.GetRds().ConfigSource = patientADS()
	manager.UpgradeConfigs = []*hcmv3.HttpConnectionManager_UpgradeConfig{{UpgradeType: "websocket"}}
	return manager
}

func (l Listener) connectionManager() *hcmv3.HttpConnectionManager {
	manager := connectionManager(l.Name)
	manager.StreamIdleTimeout = durationpb.New(l.IdleTimeout)
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{AllowConnect: true}
	if l.Role == Inbound {
		manager.LocalReplyConfig = markFailedConnects()
	}
	if l.Mutual {
		gate := &hcmv3.HttpFilter{Name: gateName(true), ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: gateSource(&httprbacv3.RBAC{})}}
		manager.HttpFilters = []*hcmv3.HttpFilter{gate, routerFilter}
	}
	if l.Traced {
		// As under Consul, the application decides what is sampled.
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
	}
	l.applyMeshHTTP(manager)
	return manager
}

func hardenForEdge(manager *hcmv3.HttpConnectionManager) {
	manager.UseRemoteAddress = wrapperspb.Bool(true)
	manager.NormalizePath = wrapperspb.Bool(true)
	manager.MergeSlashes = true
	manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_UNESCAPE_AND_REDIRECT
	manager.StripTrailingHostDot = true
	manager.StreamIdleTimeout = durationpb.New(edgeIdleStream)
	manager.RequestHeadersTimeout = durationpb.New(edgeHeadersTimeout)
	manager.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{
		IdleTimeout:                  durationpb.New(edgeIdleConnection),
		HeadersWithUnderscoresAction: corev3.HttpProtocolOptions_REJECT_REQUEST,
	}
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{
		MaxConcurrentStreams:        wrapperspb.UInt32(edgeStreams),
		InitialStreamWindowSize:     wrapperspb.UInt32(edgeStreamWindow),
		InitialConnectionWindowSize: wrapperspb.UInt32(edgeConnectionWindow),
	}
}

func markFailedConnects() *hcmv3.LocalReplyConfig {
	const upstreamConnectionFailure = "UF"
	return &hcmv3.LocalReplyConfig{Mappers: []*hcmv3.ResponseMapper{{
		Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
			ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{upstreamConnectionFailure}},
		}},
		HeadersToAdd: []*corev3.HeaderValueOption{{Header: &corev3.HeaderValue{Key: connectFailedHeader, Value: "true"}}},
	}}}
}
