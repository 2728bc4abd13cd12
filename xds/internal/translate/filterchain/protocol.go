package filterchain

import (
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
)

// strictIdleStream is how long a request may be silent where idle streams are refused.
const strictIdleStream = 5 * time.Minute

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
		HeaderKeyFormat:       translate.PreservedCase,
	}
	// One bad request would otherwise end all that share its connection.
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{OverrideStreamErrorOnInvalidHttpMessage: wrapperspb.Bool(true)}
	setUpgrades(manager, options)
	if !options.Refuses(routing.StrictLargeHeaders) {
		manager.MaxRequestHeadersKb, manager.CommonHttpProtocolOptions.MaxHeadersCount = wrapperspb.UInt32(translate.MaxHeadersKiB), wrapperspb.UInt32(translate.MaxHeaders)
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

// SetDependentOptions makes the settings that follow from others, which a patch or the mesh may have changed.
func SetDependentOptions(manager *hcmv3.HttpConnectionManager) {
	// Envoy rejects a limit on one header that is above the limit on all.
	limit := min(manager.GetMaxRequestHeadersKb().GetValue(), translate.MaxHTTP2FieldKiB)
	if http2 := manager.GetHttp2ProtocolOptions(); http2 != nil && http2.GetMaxHeaderFieldSizeKb() == nil && limit > translate.MinHTTP2FieldKiB {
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
		matchers = append(matchers, envoyconf.Matching("(?is)"+strings.Join(group, "|")))
	}
	return matchers
}
