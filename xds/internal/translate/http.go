package translate

import (
	"net/http"
	"net/netip"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// The settings that bound what one client of a gateway can hold.
const (
	edgeStreams      = 1024
	edgeStreamWindow = 64 << 10
	// edgeConnectionWindow keeps stalled streams from blocking a connection's other streams. Envoy
	// renews a window only once half of it has been read, so they must not be able to hold the other half.
	edgeConnectionWindow = 2 * edgeStreams * edgeStreamWindow
)

// The timeouts of a gateway's connections.
const (
	// edgeIdleConnection is for a connection with no request, and for the unread end of a response.
	edgeIdleConnection = time.Hour
	// edgeIdleWithoutKeepalive frees the connections of vanished clients, on a port that has no TCP keepalive.
	edgeIdleWithoutKeepalive = 7 * 24 * time.Hour
	// edgeHeadersTimeout stands in for a limit on a whole request, which would cut streams and slow uploads.
	edgeHeadersTimeout = time.Minute
)

var routerFilter = enabled("envoy.filters.http.router", &routerv3.Router{SuppressEnvoyHeaders: true})

// routingFilters end the HTTP filters of every Envoy's listener.
var routingFilters = []*hcmv3.HttpFilter{overflowFilter, sizeFilter, largeRequestFilter, routerFilter}

func enabled(name string, config envoyconf.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}
}

// routedManager is all that a gRPC client takes. It uses the route table of the listener's name.
func routedManager(listener string) *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix:     statPrefix(listener),
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: listener, ConfigSource: envoyconf.ADS()}},
		HttpFilters:    []*hcmv3.HttpFilter{routerFilter},
	}
}

// connectionManager is what the listeners of gateways and sidecars have in common.
func connectionManager(listener string, address netip.AddrPort, options routing.HTTPOptions) *hcmv3.HttpConnectionManager {
	manager := routedManager(listener)
	// A listener that gave up waiting for its routes would answer everything with 404.
	manager.GetRds().ConfigSource = patientADS()
	manager.LocalReplyConfig = &hcmv3.LocalReplyConfig{Mappers: []*hcmv3.ResponseMapper{answerServerOptions, markOverflow}}
	setProtocolOptions(manager, options, address)
	return manager
}

// answerServerOptions answers "OPTIONS *" as Go's servers do. Envoy cannot route it, and would answer 404.
var answerServerOptions = &hcmv3.ResponseMapper{
	Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_AndFilter{AndFilter: &accesslogv3.AndFilter{
		Filters: []*accesslogv3.AccessLogFilter{requestHas(":method", http.MethodOptions), requestHas(":path", "*")},
	}}},
	StatusCode: wrapperspb.UInt32(http.StatusOK),
}

func requestHas(header, value string) *accesslogv3.AccessLogFilter {
	matcher := &routev3.HeaderMatcher{Name: header, HeaderMatchSpecifier: &routev3.HeaderMatcher_StringMatch{StringMatch: exactly(value)}}
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_HeaderFilter{HeaderFilter: &accesslogv3.HeaderFilter{Header: matcher}}}
}

func (l Listener) connectionManager() *hcmv3.HttpConnectionManager {
	manager := connectionManager(l.Name, l.Bind, l.Options)
	manager.Http2ProtocolOptions.AllowConnect, manager.Http2ProtocolOptions.InitialStreamWindowSize = true, wrapperspb.UInt32(streamWindow)
	manager.HttpFilters = routingFilters
	if l.IdleTimeout != 0 {
		manager.StreamIdleTimeout = durationpb.New(l.IdleTimeout)
	}
	if l.Inbound {
		manager.LocalReplyConfig.Mappers = append(manager.LocalReplyConfig.Mappers, markFailedConnects())
	}
	if l.Mutual {
		manager.EarlyHeaderMutationExtensions = earlyMutations(removingLookalikes([]string{clientCertHeader}))
		manager.HttpFilters = append([]*hcmv3.HttpFilter{
			discovered(testedHeadersName, &mutationv3.HeaderMutation{}), discovered(gateName(true), &httprbacv3.RBAC{}),
		}, routingFilters...)
	}
	if l.Traced {
		// As under Consul, the application decides what is sampled.
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
	}
	l.applyMeshHTTP(manager)
	setDependentOptions(manager)
	return manager
}

// discovered is a filter whose configuration, of the given type, comes by ECDS.
func discovered(name string, config envoyconf.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_ConfigDiscovery{ConfigDiscovery: gateSource(config)}}
}

func (l GatewayListener) connectionManager() (*hcmv3.HttpConnectionManager, error) {
	manager := connectionManager(l.Name, l.Address, l.HTTP)
	manager.HttpFilters = gatewayFilters
	// Routes must see the host and the path that the service will.
	manager.NormalizePath, manager.MergeSlashes, manager.StripTrailingHostDot = wrapperspb.Bool(true), true, true
	manager.RequestHeadersTimeout = durationpb.New(edgeHeadersTimeout)
	manager.StreamFlushTimeout = durationpb.New(edgeIdleConnection)
	manager.CommonHttpProtocolOptions.IdleTimeout = durationpb.New(edgeIdleConnection)
	manager.HttpProtocolOptions.HeaderKeyFormat = properCase
	http2 := manager.GetHttp2ProtocolOptions()
	http2.MaxConcurrentStreams = wrapperspb.UInt32(edgeStreams)
	http2.InitialStreamWindowSize, http2.InitialConnectionWindowSize = wrapperspb.UInt32(edgeStreamWindow), wrapperspb.UInt32(edgeConnectionWindow)
	l.setForwardedHeaders(manager)
	manager.AccessLog, manager.Tracing = accessLog(l.AccessLog, httpLogFields), tracing(l.Tracing)
	if manager.GetTracing() != nil {
		// A client's own X-Request-Id is kept, so it must not be rewritten, or decide what is sampled.
		manager.RequestIdExtension = &hcmv3.RequestIDExtension{TypedConfig: envoyconf.MustPack(&uuidv3.UuidRequestIdConfig{
			PackTraceReason: wrapperspb.Bool(false), UseRequestIdForTraceSampling: wrapperspb.Bool(false),
		})}
	}
	err := applyPatch(manager, l.HTTPPatch)
	setDependentOptions(manager)
	return manager, err
}
