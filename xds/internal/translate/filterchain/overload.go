package filterchain

import (
	_ "embed"
	"strconv"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	matchingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	matchactionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	httpstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
)

// This file bounds what circuit breakers cannot: the bytes that one service's large requests take up,
// and the connections of the clients that a breaker has refused.

// The scripts know these too.
const (
	// sizeKey is where a request's size and cluster are kept, since Lua can ask for neither.
	sizeKey    = "muster.size"
	sizeFormat = "%REQUEST_HEADERS_BYTES% %REQ(CONTENT-LENGTH)% %REQ(:METHOD)% %PROTOCOL% %UPSTREAM_CLUSTER%"
	// overflowHeader marks an answer that refuses a request over its service's limits.
	overflowHeader = "x-muster-overflow"
)

// smallRequest matches the size of a request whose headers and body are each under 10,000 bytes. Of
// those that state no length, only POST, PUT and PATCH over HTTP/1 are taken to have a body.
const smallRequest = `\d{1,4} (?:\d{1,4} |- [^P]|- \w+ HTTP/2).*`

var (
	//go:embed large_requests.lua
	largeRequestScript string
	//go:embed overflow.lua
	overflowScript string
)

// sizeFilter keeps a request's size and cluster in filter state, for largeRequestFilter.
var sizeFilter = envoyconf.Enabled("size", &httpstatev3.Config{OnRequestHeaders: FilterState(sizeKey, "envoy.string", sizeFormat)})

// largeRequestFilter limits the bytes that one service's large requests take up. It comes after the access rules, so that a
// request which they refuse costs its service nothing.
var largeRequestFilter = scriptUnless("large_requests", capacity.MeasureScript+largeRequestScript,
	ValueTest(Input("size", &inputsv3.FilterStateInput{Key: sizeKey}), Regex(smallRequest)))

// overflowFilter closes the connection of a client whose request is over its service's limits.
var overflowFilter = scriptUnless("overflow", overflowScript, Not(
	ValueTest(Input("overflow", &matcherv3.HttpResponseHeaderMatchInput{HeaderName: overflowHeader}), Exactly("true"))))

// AnswerOverflowWith has a route give another status than 503 to the requests that are over its service's limits.
func AnswerOverflowWith(route *routev3.Route, status uint16) {
	if route.TypedPerFilterConfig == nil {
		route.TypedPerFilterConfig = map[string]*anypb.Any{}
	}
	settings := &structpb.Struct{Fields: map[string]*structpb.Value{"status": structpb.NewStringValue(strconv.Itoa(int(status)))}}
	route.TypedPerFilterConfig[overflowFilter.GetName()] = envoyconf.MustPack(&luav3.LuaPerRoute{FilterContext: settings})
}

// scriptUnless returns a Lua filter that skips the ordinary requests, whose cost it would raise by a sixth.
func scriptUnless(name, source string, ordinary *Predicate) *hcmv3.HttpFilter {
	skip := &xdsmatcherv3.Matcher_OnMatch_Action{Action: Input("skip", &matchactionv3.SkipFilter{})}
	return envoyconf.Enabled(name, &matchingv3.ExtensionWithMatcher{
		XdsMatcher:      FirstOf([]*Choice{{Predicate: ordinary, OnMatch: &Outcome{OnMatch: skip}}}, nil),
		ExtensionConfig: &corev3.TypedExtensionConfig{Name: "envoy.filters.http.lua", TypedConfig: envoyconf.MustPack(envoyconf.Script(source))},
	})
}

// markOverflow marks the answer of a circuit breaker, for overflowFilter to close its connection.
// Envoy would ignore a Connection header here.
var markOverflow = MarkLocalReplies("UO", overflowHeader)
