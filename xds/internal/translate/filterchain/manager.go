// Package filterchain builds the parts of a listener that every kind of Envoy has: the HTTP
// connection manager, the TCP proxy and the matchers that choose among filters.
package filterchain

import (
	"maps"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	earlymutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

var routerFilter = envoyconf.Enabled("envoy.filters.http.router", &routerv3.Router{SuppressEnvoyHeaders: true})

// RoutingFilters are the last HTTP filters of every listener of an Envoy.
var RoutingFilters = []*hcmv3.HttpFilter{overflowFilter, sizeFilter, largeRequestFilter, routerFilter}

// RoutedManager returns a connection manager that only routes, by the table of the listener's name. It is all that a gRPC client
// takes.
func RoutedManager(listener string) *hcmv3.HttpConnectionManager {
	return &hcmv3.HttpConnectionManager{
		StatPrefix:     StatPrefix(listener),
		RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: listener, ConfigSource: envoyconf.ADS()}},
		HttpFilters:    []*hcmv3.HttpFilter{routerFilter},
	}
}

// answerServerOptions answers "OPTIONS *" as Go's servers do. Envoy cannot route it, and would answer 404.
var answerServerOptions = &hcmv3.ResponseMapper{
	Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_AndFilter{AndFilter: &accesslogv3.AndFilter{
		Filters: []*accesslogv3.AccessLogFilter{requestHas(":method", http.MethodOptions), requestHas(":path", "*")},
	}}},
	StatusCode: wrapperspb.UInt32(http.StatusOK),
}

func requestHas(header, value string) *accesslogv3.AccessLogFilter {
	matcher := envoyconf.HeaderMatchers(routing.Condition{Subject: routing.Header, Key: header, Test: routing.Is, Value: value})[0]
	return &accesslogv3.AccessLogFilter{
		FilterSpecifier: &accesslogv3.AccessLogFilter_HeaderFilter{HeaderFilter: &accesslogv3.HeaderFilter{Header: matcher}},
	}
}

// EarlyMutations returns the extension that changes a request's headers before it is routed.
func EarlyMutations(mutations ...*mutationrulesv3.HeaderMutation) []*corev3.TypedExtensionConfig {
	return []*corev3.TypedExtensionConfig{
		{Name: "forwarded", TypedConfig: envoyconf.MustPack(&earlymutationv3.HeaderMutation{Mutations: mutations})},
	}
}

// MarkLocalReplies returns a mapper that sets a header to "true" on those of Envoy's own answers that have a response flag.
func MarkLocalReplies(flag, header string) *hcmv3.ResponseMapper {
	return &hcmv3.ResponseMapper{
		Filter: &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_ResponseFlagFilter{
			ResponseFlagFilter: &accesslogv3.ResponseFlagFilter{Flags: []string{flag}},
		}},
		HeadersToAdd: []*corev3.HeaderValueOption{envoyconf.Appending(header, "true")},
	}
}

// strictIdleStream is how long a request may be silent where idle streams are refused.
const strictIdleStream = 5 * time.Minute

// ConnectionManager returns the connection manager that those of gateways and sidecars start from. By default it takes all the
// requests that Go's own proxies pass. The address is the Host of an HTTP/1.0 request that has none.
func ConnectionManager(listener string, address netip.AddrPort, options routing.HTTPOptions) *hcmv3.HttpConnectionManager {
	manager := RoutedManager(listener)
	// A listener that gave up waiting for its routes would answer everything with 404.
	manager.GetRds().ConfigSource = envoyconf.PatientADS()
	manager.LocalReplyConfig = &hcmv3.LocalReplyConfig{Mappers: []*hcmv3.ResponseMapper{answerServerOptions, markOverflow}}
	manager.Proxy_100Continue = true
	manager.ServerHeaderTransformation = hcmv3.HttpConnectionManager_PASS_THROUGH
	manager.StreamIdleTimeout = durationpb.New(0)
	manager.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{}
	manager.HttpProtocolOptions = &corev3.Http1ProtocolOptions{
		AcceptHttp_10:         !options.Refuses(routing.StrictHTTP10),
		DefaultHostForHttp_10: address.String(),
		AllowCustomMethods:    !options.Refuses(routing.StrictMethods),
		EnableTrailers:        true,
		HeaderKeyFormat:       translate.PreservedCase,
	}
	// One bad request would otherwise end all that share its connection.
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{OverrideStreamErrorOnInvalidHttpMessage: wrapperspb.Bool(true)}
	setUpgrades(manager, options)
	if !options.Refuses(routing.StrictLargeHeaders) {
		manager.MaxRequestHeadersKb = wrapperspb.UInt32(translate.MaxHeadersKiB)
		manager.CommonHttpProtocolOptions.MaxHeadersCount = wrapperspb.UInt32(translate.MaxHeaders)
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
	return manager
}

// SetDependentOptions makes the settings that follow from others, which a patch or the mesh may have changed.
func SetDependentOptions(manager *hcmv3.HttpConnectionManager) {
	// Envoy rejects a limit on one header that is above the limit on all.
	limit := min(manager.GetMaxRequestHeadersKb().GetValue(), translate.MaxHTTP2FieldKiB)
	http2 := manager.GetHttp2ProtocolOptions()
	if http2 != nil && http2.GetMaxHeaderFieldSizeKb() == nil && limit > translate.MinHTTP2FieldKiB {
		http2.MaxHeaderFieldSizeKb = wrapperspb.UInt32(limit)
	}
	if manager.GetServerName() != "" && manager.GetServerHeaderTransformation() == hcmv3.HttpConnectionManager_PASS_THROUGH {
		manager.ServerHeaderTransformation = hcmv3.HttpConnectionManager_OVERWRITE
	}
}

// setUpgrades sets the protocols that a request may upgrade to. Any other offer is ignored, as HTTP allows, where Envoy would
// answer it with 403.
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

// patternsPerMatcher is how many patterns share one regular expression. It keeps each within Envoy's own limit on their size,
// since a sidecar's bootstrap may come from a Consul that does not raise it. Envoy 1.37 and 1.38 count up to twice the size that
// later versions do, so try a change with make test-oldest-envoy.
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
		matchers = append(matchers, envoyconf.Matching("(?is)"+strings.Join(group, "|")))
	}
	return matchers
}
