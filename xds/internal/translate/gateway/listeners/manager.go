package listeners

import (
	"time"

	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/routetable"
)

// The timeouts of a gateway's connections.
const (
	// idleConnection is for a connection with no request, and for the unread end of a response.
	idleConnection = time.Hour
	// idleWithoutKeepalive frees the connections of vanished clients, on a port that has no TCP keepalive.
	idleWithoutKeepalive = 7 * 24 * time.Hour
	// headersTimeout stands in for a limit on a whole request, which would cut streams and slow uploads.
	headersTimeout = time.Minute
)

func (l Spec) connectionManager() (*hcmv3.HttpConnectionManager, error) {
	manager := filterchain.ConnectionManager(l.Name, l.Address, l.HTTP)
	manager.HttpFilters = routetable.GatewayFilters
	// Routes must see the host and the path that the service will.
	manager.NormalizePath, manager.MergeSlashes, manager.StripTrailingHostDot = wrapperspb.Bool(true), true, true
	manager.RequestHeadersTimeout = durationpb.New(headersTimeout)
	manager.StreamFlushTimeout = durationpb.New(idleConnection)
	manager.CommonHttpProtocolOptions.IdleTimeout = durationpb.New(idleConnection)
	manager.HttpProtocolOptions.HeaderKeyFormat = translate.ProperCase
	http2 := manager.GetHttp2ProtocolOptions()
	http2.MaxConcurrentStreams = wrapperspb.UInt32(translate.GatewayStreams)
	http2.InitialStreamWindowSize, http2.InitialConnectionWindowSize = wrapperspb.UInt32(translate.GatewayStreamWindow), wrapperspb.UInt32(translate.GatewayConnectionWindow)
	l.setForwardedHeaders(manager)
	manager.AccessLog, manager.Tracing = accessLog(l.AccessLog, httpLogFields), tracing(l.Tracing)
	if manager.GetTracing() != nil {
		// A client's own X-Request-Id is kept, so it must not be rewritten, or decide what is sampled.
		manager.RequestIdExtension = &hcmv3.RequestIDExtension{TypedConfig: envoyconf.MustPack(&uuidv3.UuidRequestIdConfig{
			PackTraceReason: wrapperspb.Bool(false), UseRequestIdForTraceSampling: wrapperspb.Bool(false),
		})}
	}
	err := translate.ApplyPatch(manager, l.HTTPPatch)
	filterchain.SetDependentOptions(manager)
	return manager, err
}
