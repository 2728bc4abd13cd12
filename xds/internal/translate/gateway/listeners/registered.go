package listeners

import (
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	bridgev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_http1_bridge/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Registered is what the listener of an ingress or API gateway that is registered in Consul has in place of a fleet's settings.
type Registered struct {
	// Certificates are all in one filter chain, where Envoy picks by their names. Muster cannot read those of some.
	Certificates []Certificate
	// Protocol is that of the entry's listener.
	Protocol catalog.Protocol
	// MaxRequestHeadersKB replaces the default limit, unless it is 0.
	MaxRequestHeadersKB uint32
	// Guarded says that some route refuses its traffic, and so that a path must not be spelt to get around it.
	Guarded bool
	// MoreIPs are bound beside that of the listener's address.
	MoreIPs []netip.Addr
	// Traced turns on the tracer of the proxy's bootstrap.
	Traced bool
}

// Certificate names a secret. It is Muster's, unless SDSCluster names a cluster of the proxy's bootstrap that has it.
type Certificate struct{ Secret, SDSCluster string }

// offeredProtocols are those of Consul's handshakes, by the protocol of the listener.
var offeredProtocols = map[catalog.Protocol][]string{
	catalog.HTTP: {"http/1.1"}, catalog.HTTP2: {"h2", "http/1.1"}, catalog.GRPC: {"h2", "http/1.1"},
}

// grpcBridgeFilter gives a client that calls gRPC over HTTP/1.1 the status of its call in the headers.
var grpcBridgeFilter = envoyconf.Enabled("envoy.filters.http.grpc_http1_bridge", &bridgev3.Config{})

// registeredManager returns the connection manager of a registered gateway. As under Consul, it leaves the path and the
// forwarding headers as they came, since the services behind it and the load balancers before it count on that.
func (l Spec) registeredManager() *hcmv3.HttpConnectionManager {
	manager := filterchain.ConnectionManager(l.Name, l.Address, l.HTTP)
	manager.HttpFilters = filterchain.RoutingFilters
	if l.Registered.Protocol == catalog.GRPC {
		prependFilter(manager, grpcBridgeFilter)
	}
	if l.Normalizes() {
		manager.NormalizePath, manager.MergeSlashes, manager.StripTrailingHostDot = wrapperspb.Bool(true), true, true
		prependFilter(manager, dotSegmentFilter)
	}
	manager.RequestHeadersTimeout, manager.StreamFlushTimeout = durationpb.New(headersTimeout), durationpb.New(idleConnection)
	manager.CommonHttpProtocolOptions.IdleTimeout = durationpb.New(idleConnection)
	manager.Http2ProtocolOptions.MaxConcurrentStreams = wrapperspb.UInt32(translate.GatewayStreams)
	translate.SetGatewayWindows(manager.GetHttp2ProtocolOptions())
	if limit := l.Registered.MaxRequestHeadersKB; limit > 0 {
		manager.MaxRequestHeadersKb = wrapperspb.UInt32(limit)
	}
	if l.Registered.Traced {
		manager.Tracing = &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
	}
	filterchain.SetDependentOptions(manager)
	return manager
}

// Normalizes reports whether the listener's routes see a request's path and host in their normal forms, and not as they were sent.
func (l Spec) Normalizes() bool { return l.Registered == nil || l.Registered.Guarded }

// setCertificates gives a handshake the listener's certificates and protocols, in place of a fleet's.
func (r *Registered) setCertificates(common *tlsv3.CommonTlsContext) {
	common.AlpnProtocols, common.TlsCertificateSdsSecretConfigs = offeredProtocols[r.Protocol], nil
	for _, certificate := range r.Certificates {
		source := envoyconf.PatientADS()
		if certificate.SDSCluster != "" {
			source = &corev3.ConfigSource{ResourceApiVersion: corev3.ApiVersion_V3, ConfigSourceSpecifier: &corev3.ConfigSource_ApiConfigSource{
				ApiConfigSource: &corev3.ApiConfigSource{
					ApiType: corev3.ApiConfigSource_GRPC, TransportApiVersion: corev3.ApiVersion_V3,
					GrpcServices: []*corev3.GrpcService{{
						TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: certificate.SDSCluster}},
					}},
				},
			}}
		}
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, &tlsv3.SdsSecretConfig{Name: certificate.Secret, SdsConfig: source})
	}
}

// additionalAddresses returns the addresses that a listener on some port binds beside its first.
func (r *Registered) additionalAddresses(port uint16) (addresses []*listenerv3.AdditionalAddress) {
	for _, ip := range r.MoreIPs {
		addresses = append(addresses, &listenerv3.AdditionalAddress{Address: envoyconf.IPAddress(netip.AddrPortFrom(ip, port))})
	}
	return addresses
}
