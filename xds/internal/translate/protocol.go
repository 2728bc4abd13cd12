package translate

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	preservecasev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/header_formatters/preserve_case/v3"
	upstreamhttpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// This file sets Envoy's codecs, on both sides, to pass what Go's own proxies pass.

// The limits on the headers of a request or a response. Envoy's own are 60 KiB and 100.
const (
	maxHeadersKiB = 1024
	maxHeaders    = 2000
	// maxHTTP2FieldKiB is for one header as HPACK sends it. Envoy takes no more.
	maxHTTP2FieldKiB = 256
	// minHTTP2FieldKiB is the least that Envoy takes, and its default.
	minHTTP2FieldKiB = 64
)

// idleUpstream is how long an unused connection to an instance is kept, as in Go's client. With
// Envoy's hour, the connections of one burst after another would use up the descriptors.
const idleUpstream = 90 * time.Second

// strictIdleStream is how long a request may be silent where idle streams are refused.
const strictIdleStream = 5 * time.Minute

var (
	// properCase writes header names as Traefik and Fabio do. Envoy would write them in lower case.
	properCase = &corev3.Http1ProtocolOptions_HeaderKeyFormat{HeaderFormat: &corev3.Http1ProtocolOptions_HeaderKeyFormat_ProperCaseWords_{
		ProperCaseWords: &corev3.Http1ProtocolOptions_HeaderKeyFormat_ProperCaseWords{},
	}}
	// preservedCase writes them as they came, as if there were no sidecar.
	preservedCase = &corev3.Http1ProtocolOptions_HeaderKeyFormat{HeaderFormat: &corev3.Http1ProtocolOptions_HeaderKeyFormat_StatefulFormatter{
		StatefulFormatter: &corev3.TypedExtensionConfig{Name: "preserve_case", TypedConfig: envoyconf.MustPack(&preservecasev3.PreserveCaseFormatterConfig{})},
	}}
)

// setProtocolOptions says which requests a listener takes. Its address is the Host of an HTTP/1.0 request that has none.
func setProtocolOptions(manager *hcmv3.HttpConnectionManager, options routing.HTTPOptions, address netip.AddrPort) {
	manager.Proxy_100Continue = true
	manager.ServerHeaderTransformation = hcmv3.HttpConnectionManager_PASS_THROUGH
	manager.StreamIdleTimeout = durationpb.New(0)
	manager.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{}
	manager.HttpProtocolOptions = &corev3.Http1ProtocolOptions{
		AcceptHttp_10:         !options.Refuses(routing.StrictHTTP10),
		DefaultHostForHttp_10: address.String(),
		AllowCustomMethods:    !options.Refuses(routing.StrictMethods),
		EnableTrailers:        true,
		HeaderKeyFormat:       preservedCase,
	}
	// One bad request would otherwise end all that share its connection.
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{OverrideStreamErrorOnInvalidHttpMessage: wrapperspb.Bool(true)}
	setUpgrades(manager, options)
	if !options.Refuses(routing.StrictLargeHeaders) {
		manager.MaxRequestHeadersKb, manager.CommonHttpProtocolOptions.MaxHeadersCount = wrapperspb.UInt32(maxHeadersKiB), wrapperspb.UInt32(maxHeaders)
	}
	if options.Refuses(routing.StrictEscapedSlashes) {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_REJECT_REQUEST
	}
	if options.Refuses(routing.StrictUnderscores) {
		manager.CommonHttpProtocolOptions.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_REJECT_REQUEST
	}
	if options.Refuses(routing.StrictIdle) {
		manager.StreamIdleTimeout = durationpb.New(strictIdleStream)
	}
}

// setDependentOptions makes the settings that follow from others, which a patch or the mesh may have changed.
func setDependentOptions(manager *hcmv3.HttpConnectionManager) {
	// Envoy rejects a limit on one header that is above the limit on all.
	limit := min(manager.GetMaxRequestHeadersKb().GetValue(), maxHTTP2FieldKiB)
	if http2 := manager.GetHttp2ProtocolOptions(); http2 != nil && http2.GetMaxHeaderFieldSizeKb() == nil && limit > minHTTP2FieldKiB {
		http2.MaxHeaderFieldSizeKb = wrapperspb.UInt32(limit)
	}
	if manager.GetServerName() != "" && manager.GetServerHeaderTransformation() == hcmv3.HttpConnectionManager_PASS_THROUGH {
		manager.ServerHeaderTransformation = hcmv3.HttpConnectionManager_OVERWRITE
	}
}

// setUpgrades has any other offer ignored, as HTTP allows. Envoy would answer it with 403.
func setUpgrades(manager *hcmv3.HttpConnectionManager, options routing.HTTPOptions) {
	var names []string
	for _, upgrade := range options.Upgrades() {
		names = append(names, string(upgrade))
		manager.UpgradeConfigs = append(manager.UpgradeConfigs, &hcmv3.HttpConnectionManager_UpgradeConfig{UpgradeType: string(upgrade)})
	}
	if !options.Refuses(routing.StrictUpgrades) {
		manager.HttpProtocolOptions.IgnoreHttp_11Upgrade = anyTextBut(names)
	}
}

// patternsPerMatcher keeps each matcher within Envoy's own limit on the size of a regular expression,
// since a sidecar's bootstrap may come from a Consul that does not raise it. Envoy 1.37 and 1.38
// count up to twice the size that later versions do, so try a change with make test-oldest-envoy.
const patternsPerMatcher = 2

// anyTextBut matches all texts but the given ones, in any case, which RE2 has no operator for. Each
// prefix of a given text has a pattern for what departs from all of them there.
func anyTextBut(texts []string) (matchers []*matcherv3.StringMatcher) {
	followers := map[string]string{}
	for _, text := range texts {
		for i := range len(text) + 1 {
			followers[text[:i]] += text[i:min(i+1, len(text))]
		}
	}
	var patterns []string
	for _, prefix := range slices.Sorted(maps.Keys(followers)) {
		rest := ".+"
		if next := followers[prefix]; next != "" {
			rest = "[^" + strings.ReplaceAll(next, "-", `\-`) + "].*"
		}
		if !slices.Contains(texts, prefix) {
			rest = "(?:" + rest + ")?"
		}
		patterns = append(patterns, regexp.QuoteMeta(prefix)+rest)
	}
	for group := range slices.Chunk(patterns, patternsPerMatcher) {
		matchers = append(matchers, matching("(?is)"+strings.Join(group, "|")))
	}
	return matchers
}

// closeAfterDeclinedUpgrade keeps a request from being smuggled behind an upgrade that the service
// declines. But for WebSocket, Envoy before 1.40 sends the client's next bytes on without waiting
// for a 101, and the service would read them as a request that no route has seen.
var closeAfterDeclinedUpgrade = &corev3.HeaderValueOption{Header: &corev3.HeaderValue{Key: "connection", Value: cel(
	`'upgrade' in request.headers && xds.node.user_agent_build_version.version.minor_number < 40u && ` +
		`!request.headers['upgrade'].matches('^(?i:websocket)$') ? 'close' : ''`)}}

// cel is the format string of a CEL expression. Envoy adds no header whose value comes out empty.
func cel(expression string) string { return "%CEL(" + expression + ")%" }

// protocolOptions is nil for a cluster that Envoy speaks no HTTP to.
func (c Cluster) protocolOptions() map[string]*anypb.Any {
	if (c.TCP || c.Target.Proxyless) && !isHTTP2(c.Protocol) {
		return nil
	}
	options := &upstreamhttpv3.HttpProtocolOptions{
		CommonHttpProtocolOptions: &corev3.HttpProtocolOptions{
			MaxHeadersCount: wrapperspb.UInt32(maxHeaders), MaxResponseHeadersKb: wrapperspb.UInt32(maxHeadersKiB), IdleTimeout: durationpb.New(idleUpstream),
		},
		UpstreamProtocolOptions: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: c.codec()},
	}
	if c.TLS.Enabled && c.TLS.ServerName == "" {
		options.UpstreamHttpProtocolOptions = &corev3.UpstreamHttpProtocolOptions{AutoSni: true, AutoSanValidation: c.verifies()}
	}
	return map[string]*anypb.Any{string(proto.MessageName(options)): envoyconf.MustPack(options)}
}

func (c Cluster) codec() *upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig {
	if isHTTP2(c.Protocol) {
		http2 := &corev3.Http2ProtocolOptions{
			MaxHeaderFieldSizeKb: wrapperspb.UInt32(maxHTTP2FieldKiB), OverrideStreamErrorOnInvalidHttpMessage: wrapperspb.Bool(true),
			InitialStreamWindowSize: wrapperspb.UInt32(streamWindow),
		}
		if c.Edge {
			// A gateway's clients share this connection, so those that read slowly must not use up its window.
			http2.InitialStreamWindowSize, http2.InitialConnectionWindowSize = wrapperspb.UInt32(edgeStreamWindow), wrapperspb.UInt32(edgeConnectionWindow)
		}
		return &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{
			ProtocolConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: http2},
		}
	}
	// A response with both a length and chunks is framed anew, so the client sees no ambiguity.
	http1 := &corev3.Http1ProtocolOptions{EnableTrailers: true, AllowChunkedLength: true, HeaderKeyFormat: preservedCase}
	if c.Edge {
		http1.HeaderKeyFormat = properCase
	}
	return &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig{
		ProtocolConfig: &upstreamhttpv3.HttpProtocolOptions_ExplicitHttpConfig_HttpProtocolOptions{HttpProtocolOptions: http1},
	}
}

// forUpgrades returns the HTTP/1.1 cluster that takes the upgrades of an HTTP/2 one, since few
// servers take them over HTTP/2. A gRPC service has none, which halves what its callers are sent.
func (c Cluster) forUpgrades() (_ Cluster, needed bool) {
	if !isHTTP2(c.Protocol) || c.GRPC || c.TCP || c.Target.Proxyless {
		return c, false
	}
	c.Protocol, c.Target.HTTP1 = "", true
	c.Name += http1Suffix
	return c, true
}

// withUpgrades lists the cluster, and the one for its upgrades if it has one.
func (c Cluster) withUpgrades() []Cluster {
	if http1, needed := c.forUpgrades(); needed {
		return []Cluster{c, http1}
	}
	return []Cluster{c}
}
