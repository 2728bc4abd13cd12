package routetable

import (
	_ "embed"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	gzipv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/compression/gzip/compressor/v3"
	basicauthv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/basic_auth/v3"
	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// The names of a gateway's HTTP filters.
const (
	lookalikeFilter    = "lookalikes"
	addressFilter      = "addresses"
	forwardedForFilter = "forwarded_for"
	pathFilter         = "path"
	pathRewriteFilter  = "path_rewrite"
	urlFilter          = "url"
	urlRewriteFilter   = "url_rewrite"
	redirectFilter     = "redirect"
	rateFilter         = "rate_limit"
	corsFilter         = "cors"
	basicAuthFilter    = "basic_auth"
	forwardAuthFilter  = "forward_auth"
	lateRateFilter     = "rate_limit_after_auth"
	bodyFilter         = "body_limit"
	compressFilter     = "compress"
	stickyFilter       = "sticky"
)

// What the filters pass among themselves.
const (
	userHeader = "x-muster-user"
	pathHeader = "x-muster-path"
	urlHeader  = "x-muster-url"
	// SentForHeader is X-Forwarded-For as it came. It is also in forwarded_for.lua.
	SentForHeader = "x-muster-sent-for"
	// metadataNamespace is also in the scripts.
	metadataNamespace = "muster"
)

// The scripts are fixed. What a route asks of them comes as data, never as code.
var (
	//go:embed redirect.lua
	redirectScript string
	//go:embed forward_auth.lua
	forwardAuthScript string
	//go:embed forwarded_for.lua
	forwardedForScript string
	//go:embed body_limit.lua
	bodyScript string
)

// GatewayFilters are the same for every gateway, so that no tag changes a listener and drains it.
// Those that are disabled stay off until a route has settings for them.
var GatewayFilters = append([]*hcmv3.HttpFilter{
	dotSegmentFilter,
	disabled(lookalikeFilter, &mutationv3.HeaderMutation{}),
	disabled(addressFilter, &httprbacv3.RBAC{}),
	disabled(forwardedForFilter, envoyconf.Script(forwardedForScript)),
	disabled(pathFilter, &mutationv3.HeaderMutation{}),
	disabled(pathRewriteFilter, &tometadatav3.Config{}),
	disabled(urlFilter, &mutationv3.HeaderMutation{}),
	disabled(urlRewriteFilter, &tometadatav3.Config{}),
	disabled(redirectFilter, envoyconf.Script(redirectScript)),
	disabled(rateFilter+ofRouteSuffix, RateLimits{Name: rateFilter + ofRouteSuffix}.config()),
	discoveredRateLimits(rateFilter),
	disabled(corsFilter, &corsv3.Cors{}),
	disabled(basicAuthFilter, &basicauthv3.BasicAuth{Users: envoyconf.Inline("# Each route has its own."), ForwardUsernameHeader: userHeader}),
	disabled(forwardAuthFilter, envoyconf.Script(forwardAuthScript)),
	disabled(lateRateFilter+ofRouteSuffix, RateLimits{Name: lateRateFilter + ofRouteSuffix}.config()),
	discoveredRateLimits(lateRateFilter),
	disabled(bodyFilter, envoyconf.Script(bodyScript)),
	disabled(compressFilter, &compressorv3.Compressor{
		CompressorLibrary: &corev3.TypedExtensionConfig{Name: "gzip", TypedConfig: envoyconf.MustPack(&gzipv3.Gzip{})},
		ResponseDirectionConfig: &compressorv3.Compressor_ResponseDirectionConfig{
			CommonConfig: &compressorv3.Compressor_CommonDirectionConfig{MinContentLength: wrapperspb.UInt32(1024)},
		},
	}),
	disabled(stickyFilter, &sessionv3.StatefulSession{}),
}, filterchain.RoutingFilters...)

func disabled(name string, config envoyconf.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, Disabled: true, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}
}

// dotSegmentFilter refuses the paths that hide a dot segment from routes, on every route.
var dotSegmentFilter = envoyconf.Enabled("dot_segments", &httprbacv3.RBAC{Rules: &rbacv3.RBAC{Action: rbacv3.RBAC_DENY, Policies: map[string]*rbacv3.Policy{"dot_segments": {
	Permissions: []*rbacv3.Permission{RequestMeets(routing.Match{routing.HiddenDotSegment()})},
	Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
}}}})
