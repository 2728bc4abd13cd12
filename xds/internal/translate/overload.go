package translate

import (
	_ "embed" // The scripts.

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	matchingv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/matching/v3"
	matchactionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/matcher/action/v3"
	filterstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/common/set_filter_state/v3"
	httpstatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_filter_state/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	inputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/capacity"
)

// This file bounds what circuit breakers cannot: the bytes that one service's large requests hold,
// and the connections of the clients that a breaker has refused.

// The buffers of every proxy. Envoy's own are 1 MiB for a connection and 16 MiB for an HTTP/2
// stream, all of which a peer that has stopped reading would fill.
const (
	connectionBuffer = 32 << 10
	streamWindow     = 1 << 20
)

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

var sizeFilter = enabled("size", &httpstatev3.Config{OnRequestHeaders: []*filterstatev3.FilterStateValue{{
	Key:        &filterstatev3.FilterStateValue_ObjectKey{ObjectKey: sizeKey},
	FactoryKey: "envoy.string",
	Value: &filterstatev3.FilterStateValue_FormatString{FormatString: &corev3.SubstitutionFormatString{
		Format: &corev3.SubstitutionFormatString_TextFormatSource{TextFormatSource: inline(sizeFormat)},
	}},
}}})

// largeRequestFilter comes after the access rules, so that a request which they refuse costs its service nothing.
var largeRequestFilter = scriptUnless("large_requests", capacity.MeasureScript+largeRequestScript,
	valueTest(extension("size", &inputsv3.FilterStateInput{Key: sizeKey}), xdsRegex(smallRequest)))

var overflowFilter = scriptUnless("overflow", overflowScript, &predicate{MatchType: &xdsmatcherv3.Matcher_MatcherList_Predicate_NotMatcher{
	NotMatcher: valueTest(extension("overflow", &matcherv3.HttpResponseHeaderMatchInput{HeaderName: overflowHeader}), xdsExactly("true")),
}})

// scriptUnless keeps a script from the ordinary requests, whose cost it would raise by a sixth.
func scriptUnless(name, source string, ordinary *predicate) *hcmv3.HttpFilter {
	skip := &xdsmatcherv3.Matcher_OnMatch_Action{Action: extension("skip", &matchactionv3.SkipFilter{})}
	return enabled(name, &matchingv3.ExtensionWithMatcher{
		XdsMatcher:      firstOf([]*chainChoice{{Predicate: ordinary, OnMatch: &chainOutcome{OnMatch: skip}}}, nil),
		ExtensionConfig: &corev3.TypedExtensionConfig{Name: "envoy.filters.http.lua", TypedConfig: envoyconf.MustPack(script(source))},
	})
}

// markOverflow marks the answer of a circuit breaker, for overflowFilter to close its connection.
// Envoy would ignore a Connection header here.
var markOverflow = markLocalReplies("UO", overflowHeader)
