package listeners

import (
	"cmp"
	"math"
	"slices"
	"time"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	tracev3 "github.com/envoyproxy/go-control-plane/envoy/config/trace/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	uuidv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/request_id/uuid/v3"
	samplersv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/tracers/opentelemetry/samplers/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/filters"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
	"github.com/muster/muster/xds/internal/translate/rbac"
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

func (l Spec) connectionManager(c connections) (*hcmv3.HttpConnectionManager, error) {
	if l.Registered != nil {
		return l.registeredManager(), nil
	}
	manager := filterchain.ConnectionManager(l.Name, l.Address, l.HTTP)
	manager.HttpFilters = gatewayFilters
	if c.handshake != nil && c.handshake.ClientAuth.Asks() {
		prependFilter(manager, filters.ClientCertificateFilter)
	}
	if len(l.TrustedProxies) > 0 {
		prependFilter(manager, filters.ClientAddressFilter)
	}
	// Routes must see the host and the path that the service will.
	manager.NormalizePath, manager.MergeSlashes, manager.StripTrailingHostDot = wrapperspb.Bool(true), true, true
	manager.RequestHeadersTimeout = durationpb.New(headersTimeout)
	manager.StreamFlushTimeout = durationpb.New(idleConnection)
	manager.CommonHttpProtocolOptions.IdleTimeout = durationpb.New(cmp.Or(l.Timeouts.Idle, idleConnection))
	if l.Timeouts.Read != 0 {
		manager.RequestTimeout, manager.RequestHeadersTimeout = durationpb.New(l.Timeouts.Read), durationpb.New(l.Timeouts.Read)
	}
	manager.HttpProtocolOptions.HeaderKeyFormat = translate.ProperCase
	http2 := manager.GetHttp2ProtocolOptions()
	http2.MaxConcurrentStreams = wrapperspb.UInt32(translate.GatewayStreams)
	translate.SetGatewayWindows(http2)
	l.setForwardedHeaders(manager, c)
	manager.AccessLog, manager.Tracing = filterchain.AccessLog(l.AccessLog, filterchain.TCPLogFields, filterchain.HTTPLogFields), tracing(l.Tracing)
	for _, log := range manager.GetAccessLog() {
		log.Filter = filters.LoggedRequests()
	}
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

func prependFilter(manager *hcmv3.HttpConnectionManager, filter *hcmv3.HttpFilter) {
	manager.HttpFilters = slices.Concat([]*hcmv3.HttpFilter{filter}, manager.GetHttpFilters())
}

// gatewayFilters are the HTTP filters of every gateway: those that routes can enable, between those that are always on.
var gatewayFilters = slices.Concat([]*hcmv3.HttpFilter{dotSegmentFilter}, filters.Chain(), filterchain.RoutingFilters)

// dotSegmentFilter refuses the paths that hide a dot segment from routes.
var dotSegmentFilter = envoyconf.Enabled("dot_segments", &httprbacv3.RBAC{Rules: &rbacv3.RBAC{
	Action: rbacv3.RBAC_DENY,
	Policies: map[string]*rbacv3.Policy{"dot_segments": {
		Permissions: []*rbacv3.Permission{rbac.RequestMeets(routing.Match{routing.HiddenDotSegment()})},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
	}},
}})

// forwardedPort is the port that the client asked for: that of the Host header, or else the scheme's.
var forwardedPort = envoyconf.CEL(`request.host.matches(':[0-9]+$') ? re.extract(request.host, ':([0-9]+)$', r'\1') : ` +
	`request.headers['x-forwarded-proto'] in ['https', 'wss'] ? '443' : '80'`)

// setForwardedHeaders has the gateway say where a request came from, in place of what an untrusted client claims. That is done
// before routing, so that no route or filter sees a forged value.
func (l Spec) setForwardedHeaders(manager *hcmv3.HttpConnectionManager, c connections) {
	scheme := "http"
	if c.handshake != nil {
		scheme = "https"
	}
	mutations := []*mutationrulesv3.HeaderMutation{filters.RemovingLookalikes(filters.AlwaysTrusted)}
	if l.KeepsSentFor {
		keep := envoyconf.Adding(filters.SentForHeader, "%REQ(x-forwarded-for)%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)
		mutations = append(mutations, keep)
	}
	var removed []string
	if c.trusted {
		removed, mutations = edgeHeaders, append(mutations, addUnknownClient)
	} else if l.TrustedHops == 0 {
		removed = routing.ForwardedHeaders
	}
	for _, name := range removed {
		mutations = append(mutations, &mutationrulesv3.HeaderMutation{Action: &mutationrulesv3.HeaderMutation_Remove{Remove: name}})
	}
	// This early, the client's address is still the peer's.
	peer := envoyconf.Facts[routing.ClientAddress]
	mutations = append(mutations,
		envoyconf.Adding("x-forwarded-for", peer, corev3.HeaderValueOption_APPEND_IF_EXISTS_OR_ADD),
		envoyconf.Adding("x-real-ip", peer, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-proto", scheme, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-host", envoyconf.Facts[routing.RequestHost], corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-port", forwardedPort, corev3.HeaderValueOption_ADD_IF_ABSENT),
		envoyconf.Adding("x-forwarded-server", "%HOSTNAME%", corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD))
	manager.EarlyHeaderMutationExtensions = filterchain.EarlyMutations(mutations...)
	// Envoy's own entry in X-Forwarded-For would name its host for a peer on loopback.
	manager.UseRemoteAddress, manager.SkipXffAppend = wrapperspb.Bool(true), true
	manager.PreserveExternalRequestId = true
	if l.TrustedHops > 0 {
		// The peer's entry is there by the time that Envoy counts.
		manager.XffNumTrustedHops = l.TrustedHops + 1
		prependFilter(manager, realIPFilter)
	}
	if c.trusted {
		l.trustRanges(manager)
	}
}

// realIPFilter sets X-Real-Ip to the client that the trusted hops give. Many load balancers pass on a client's own value.
var realIPFilter = envoyconf.Enabled("real_ip", envoyconf.RequestMutations(
	envoyconf.Adding("x-real-ip", envoyconf.Facts[routing.ClientAddress], corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD)))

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
		ServiceName: cmp.Or(settings.ServiceName, "gateway"), Sampler: sampler(settings.SamplePercent),
		GrpcService: &corev3.GrpcService{TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{
			EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: CollectorName, Authority: settings.Collector.String()},
		}},
	}
	return &hcmv3.HttpConnectionManager_Tracing{
		Provider: &tracev3.Tracing_Http{
			Name: "envoy.tracers.opentelemetry", ConfigType: &tracev3.Tracing_Http_TypedConfig{TypedConfig: envoyconf.MustPack(exporter)},
		},
	}
}

// sampler follows a caller's decision, and else takes a share of the traces. The connection manager's own percentages
// count only where it samples by X-Request-Id.
func sampler(percent float64) *corev3.TypedExtensionConfig {
	share := &typev3.FractionalPercent{Numerator: uint32(math.Round(percent * 10_000)), Denominator: typev3.FractionalPercent_MILLION}
	byRatio := &corev3.TypedExtensionConfig{
		Name:        "envoy.tracers.opentelemetry.samplers.trace_id_ratio_based",
		TypedConfig: envoyconf.MustPack(&samplersv3.TraceIdRatioBasedSamplerConfig{SamplingPercentage: share}),
	}
	return &corev3.TypedExtensionConfig{
		Name:        "envoy.tracers.opentelemetry.samplers.parent_based",
		TypedConfig: envoyconf.MustPack(&samplersv3.ParentBasedSamplerConfig{WrappedSampler: byRatio}),
	}
}
