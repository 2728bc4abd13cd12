package filters

import (
	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	setmetadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/set_metadata/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/routing"
)

// An access log belongs to a listener. A route stays out of it by a filter that marks its requests in the metadata.
const (
	skipLogFilter = "skip_access_log"
	logNamespace  = "muster.access_log"
	loggedKey     = "logged"
)

func init() {
	mark := &structpb.Struct{Fields: map[string]*structpb.Value{loggedKey: structpb.NewBoolValue(false)}}
	// It comes before any filter that may answer.
	install(0, "", disabled(skipLogFilter, &setmetadatav3.Config{Metadata: []*setmetadatav3.Metadata{{MetadataNamespace: logNamespace, Value: mark}}}))
	register(routing.Kind[routing.SkipAccessLog]{
		Name: "no access log", Stage: routing.RouterStage, Role: routing.Tune,
		Describe: func(routing.SkipAccessLog) string { return "leave it out of the access log" },
	}, func(r *route, _ []routing.SkipAccessLog) {
		r.enable(skipLogFilter, &routev3.FilterConfig{Config: &anypb.Any{}})
	})
}

// LoggedRequests returns the filter of an HTTP access log, which passes all requests but those of a [routing.SkipAccessLog].
func LoggedRequests() *accesslogv3.AccessLogFilter {
	return &accesslogv3.AccessLogFilter{FilterSpecifier: &accesslogv3.AccessLogFilter_MetadataFilter{MetadataFilter: &accesslogv3.MetadataFilter{
		MatchIfKeyNotFound: wrapperspb.Bool(true),
		Matcher: &matcherv3.MetadataMatcher{
			Filter: logNamespace,
			Path:   []*matcherv3.MetadataMatcher_PathSegment{{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: loggedKey}}},
			Value:  &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_BoolMatch{BoolMatch: true}},
		},
	}}}
}
