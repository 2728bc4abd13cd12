package translate

import (
	"cmp"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	preservecasev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/header_formatters/preserve_case/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
)

// The settings that bound what one client of a gateway can hold.
const (
	GatewayStreams      = 1024
	gatewayStreamWindow = 64 << 10
	// gatewayConnectionWindow keeps stalled streams from blocking a connection's other streams. Envoy
	// renews a window only once half of it has been read, so they must not be able to hold the other half.
	gatewayConnectionWindow = 2 * GatewayStreams * gatewayStreamWindow
)

// The buffers of every proxy. Envoy's own are 1 MiB for a connection and 16 MiB for an HTTP/2
// stream, all of which a peer that has stopped reading would fill.
const (
	ConnectionBuffer = 32 << 10
	StreamWindow     = 1 << 20
)

// The limits on the headers of a request or a response. Envoy's own are 60 KiB and 100.
const (
	MaxHeadersKiB = 1024
	MaxHeaders    = 2000
	// MaxHTTP2FieldKiB is for one header as HPACK sends it. Envoy takes no more.
	MaxHTTP2FieldKiB = 256
	// MinHTTP2FieldKiB is the least that Envoy takes, and its default.
	MinHTTP2FieldKiB = 64
)

// idleUpstream is how long an unused connection to an instance is kept, as in Go's client. With
// Envoy's hour, the connections of one burst after another would use up the descriptors.
const idleUpstream = 90 * time.Second

// The ways to write the names of HTTP/1 headers.
var (
	// ProperCase writes header names as Traefik and Fabio do. Envoy would write them in lower case.
	ProperCase = &corev3.Http1ProtocolOptions_HeaderKeyFormat{HeaderFormat: &corev3.Http1ProtocolOptions_HeaderKeyFormat_ProperCaseWords_{
		ProperCaseWords: &corev3.Http1ProtocolOptions_HeaderKeyFormat_ProperCaseWords{},
	}}
	// PreservedCase writes them as they came, as if there were no sidecar.
	PreservedCase = &corev3.Http1ProtocolOptions_HeaderKeyFormat{HeaderFormat: &corev3.Http1ProtocolOptions_HeaderKeyFormat_StatefulFormatter{
		StatefulFormatter: &corev3.TypedExtensionConfig{
			Name: "preserve_case", TypedConfig: envoyconf.MustPack(&preservecasev3.PreserveCaseFormatterConfig{}),
		},
	}}
)

// protocolOptions returns the cluster's HTTP options, or nil if Envoy speaks no HTTP to it.
func (c Cluster) protocolOptions() map[string]*anypb.Any {
	if (c.TCP || c.Target.Proxyless) && !isHTTP2(c.Protocol) {
		return nil
	}
	// A response with both a length and chunks is framed anew, so the client sees no ambiguity.
	http1 := &corev3.Http1ProtocolOptions{EnableTrailers: true, AllowChunkedLength: true, HeaderKeyFormat: PreservedCase}
	http2 := &corev3.Http2ProtocolOptions{
		MaxHeaderFieldSizeKb: wrapperspb.UInt32(MaxHTTP2FieldKiB), OverrideStreamErrorOnInvalidHttpMessage: wrapperspb.Bool(true),
		InitialStreamWindowSize: wrapperspb.UInt32(StreamWindow),
	}
	if c.Gateway {
		http1.HeaderKeyFormat = ProperCase
		// A gateway's clients share this connection, so those that read slowly must not use up its window.
		SetGatewayWindows(http2)
	}
	codec := &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{}
	if isHTTP2(c.Protocol) {
		codec.ProtocolConfig = &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: http2}
	} else {
		codec.ProtocolConfig = &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions{HttpProtocolOptions: http1}
	}
	options := &upstreamhttpv3.HttpProtocolOptions{
		CommonHttpProtocolOptions: &corev3.HttpProtocolOptions{
			MaxHeadersCount: wrapperspb.UInt32(MaxHeaders), MaxResponseHeadersKb: wrapperspb.UInt32(MaxHeadersKiB),
			IdleTimeout: durationpb.New(cmp.Or(c.IdleTimeout, idleUpstream)),
		},
		UpstreamProtocolOptions: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: codec},
		HttpFilters:             c.upstreamFilters(),
	}
	if c.Target.Via == catalog.LocalGateway {
		options.CommonHttpProtocolOptions.MaxConnectionDuration = durationpb.New(relayedConnectionLifetime)
	}
	if c.negotiates() {
		options.UpstreamProtocolOptions = &upstreamhttpv3.HttpProtocolOptions_AutoConfig{
			AutoConfig: &upstreamhttpv3.HttpProtocolOptions_AutoHttpConfig{HttpProtocolOptions: http1, Http2ProtocolOptions: http2},
		}
	}
	// The operator's servers each have a name of their own.
	if c.TLS.Enabled && c.TLS.ServerName == "" && c.Servers == "" {
		options.UpstreamHttpProtocolOptions = &corev3.UpstreamHttpProtocolOptions{AutoSni: true, AutoSanValidation: c.Verifies() && c.TLS.PeerURI == ""}
	}
	return map[string]*anypb.Any{string(proto.MessageName(options)): envoyconf.MustPack(options)}
}

// negotiates reports whether each instance chooses the cluster's version of HTTP, in the TLS handshake.
func (c Cluster) negotiates() bool {
	return c.TLS.Enabled && c.TLS.OffersHTTP2 && c.Protocol == "" && !c.Target.HTTP1
}

// ForUpgrades returns the HTTP/1.1 cluster that takes the upgrades of an HTTP/2 one, since few
// servers take them over HTTP/2. A gRPC service has none, which halves what its callers are sent.
func (c Cluster) ForUpgrades() (_ Cluster, needed bool) {
	if !isHTTP2(c.Protocol) && !c.negotiates() || c.GRPC || c.TCP || c.Target.Proxyless || c.JSON != "" {
		return c, false
	}
	c.Protocol, c.Target.HTTP1 = "", true
	c.Name += http1Suffix
	return c, true
}

// WithUpgrades lists the cluster, and the one for its upgrades if it has one.
func (c Cluster) WithUpgrades() []Cluster {
	if http1, needed := c.ForUpgrades(); needed {
		return []Cluster{c, http1}
	}
	return []Cluster{c}
}

// The limits on retries.
const (
	// ConnectRetries is how many dead instances a request gets past, of those that are not ejected yet.
	// Envoy has one count for all causes, so it also bounds how often a GET that crashes its handler is resent.
	ConnectRetries = 10
	// AppRetries is for an inbound sidecar, whose application has closed some pooled connections.
	AppRetries = 4
	// RetryBuffer is how much of a body is kept for a retry.
	RetryBuffer = 1 << 20
)

// SetGatewayWindows sets the HTTP/2 flow control of a gateway, on either of its sides.
func SetGatewayWindows(http2 *corev3.Http2ProtocolOptions) {
	http2.InitialStreamWindowSize = wrapperspb.UInt32(gatewayStreamWindow)
	http2.InitialConnectionWindowSize = wrapperspb.UInt32(gatewayConnectionWindow)
}
