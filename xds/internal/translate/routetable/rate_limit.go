package routetable

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	descriptorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/local_ratelimit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	metadatav3 "github.com/envoyproxy/go-control-plane/envoy/type/metadata/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// Envoy refills the token buckets of a route table whenever any of its routes changes. So they are
// kept in filters that come by ECDS, and a route only names its buckets, in its metadata.

const (
	// rateTick is the shortest period that Envoy has, and the others must be multiples of it.
	rateTick = 50 * time.Millisecond
	// ratedClients is how many clients each limit keeps count of. Envoy's own number is 20.
	ratedClients = 10_000
	// ofRouteSuffix names the filter that counts for all filter chains of a listener, since one from ECDS counts for each apart.
	ofRouteSuffix = "_of_route"
)

// RateLimits is the spec of one of a fleet's rate limit filters.
type RateLimits struct {
	Name string
	// Buckets are sorted by ID.
	Buckets []Bucket
}

// Bucket is one rate limit of one route, shared by all of its hosts, paths and cases.
type Bucket struct {
	ID string
	// Key is that of the route's metadata which holds the ID. Limits that count alike have the same.
	Key string
	routing.RateLimit
}

func (b Bucket) filter() string {
	if b.AfterAuth {
		return lateRateFilter
	}
	return rateFilter
}

func (r Rule) buckets(steps []routing.Step) (buckets []Bucket) {
	for i, limit := range routing.StepsOf[routing.RateLimit](steps) {
		if limit.PerUser {
			limit.PerHeader = userHeader
		}
		b := Bucket{RateLimit: limit}
		b.Key = fmt.Sprint(b.filter(), " ", i)
		if limit.PerHeader != "" {
			b.Key += " header " + strings.ToLower(limit.PerHeader)
		} else if limit.PerClient {
			b.Key += " client"
		}
		b.ID = fmt.Sprintf("%q %q %s %d/%s+%d", r.Namespace, r.Name, b.Key, limit.Requests, limit.Per, limit.Burst)
		buckets = append(buckets, b)
	}
	return buckets
}

// RateLimitsOf collects the buckets of a fleet's tables. Both filters are there even with none, as the listeners wait for them.
func RateLimitsOf(tables []Table) (filters []RateLimits) {
	var all []Bucket
	for _, table := range tables {
		for i := range table.Rules {
			for _, outcome := range table.Rules[i].Outcomes {
				if len(outcome.Steps) > 0 {
					all = append(all, table.Rules[i].buckets(outcome.Steps)...)
				}
			}
		}
	}
	slices.SortStableFunc(all, func(a, b Bucket) int { return cmp.Compare(a.ID, b.ID) })
	all = slices.CompactFunc(all, func(a, b Bucket) bool { return a.ID == b.ID })
	for _, name := range []string{rateFilter, lateRateFilter} {
		if len(tables) > 0 {
			filters = append(filters, RateLimits{name, bucketsOf(name, all)})
		}
	}
	return filters
}

func bucketsOf(filter string, all []Bucket) []Bucket {
	return slices.DeleteFunc(slices.Clone(all), func(b Bucket) bool { return b.filter() != filter })
}

// Encode builds the filter's configuration.
func (r RateLimits) Encode() (*resource.Resource, error) {
	packed, err := envoyconf.Pack(r.config())
	if err != nil {
		return nil, err
	}
	return resource.Encode(r.Name, &corev3.TypedExtensionConfig{Name: r.Name, TypedConfig: packed}, resource.Needs{})
}

func (r RateLimits) config() *ratelimitv3.LocalRateLimit {
	if len(r.Buckets) == 0 {
		return &ratelimitv3.LocalRateLimit{StatPrefix: r.Name}
	}
	always := &corev3.RuntimeFractionalPercent{DefaultValue: &typev3.FractionalPercent{Numerator: 100}}
	config := &ratelimitv3.LocalRateLimit{
		StatPrefix:     r.Name,
		FilterEnabled:  always,
		FilterEnforced: always,
		// Envoy insists on a bucket for the requests that no descriptor is for. Those come only in
		// the moment between a change of the limits and that of the routes, and pass.
		TokenBucket:                     tokenBucket(routing.RateLimit{Requests: 1e6, Burst: 1e6, Per: rateTick}),
		AlwaysConsumeDefaultTokenBucket: wrapperspb.Bool(false),
		MaxDynamicDescriptors:           wrapperspb.UInt32(ratedClients),
	}
	read := map[string]bool{}
	for _, b := range r.Buckets {
		key, action := b.countsBy()
		id := &descriptorv3.RateLimitDescriptor_Entry{Key: "limit", Value: b.ID}
		config.Descriptors = append(config.Descriptors, b.descriptor(id))
		actions := []*routev3.RateLimit_Action{readingBucketID(b.Key)}
		if action != nil {
			// An entry with no value gives each value a bucket of its own.
			config.Descriptors, actions = append(config.Descriptors, b.descriptor(id, &descriptorv3.RateLimitDescriptor_Entry{Key: key})), append(actions, action)
		}
		if !read[b.Key] {
			read[b.Key], config.RateLimits = true, append(config.RateLimits, &routev3.RateLimit{Actions: actions})
		}
	}
	return config
}

func (b Bucket) descriptor(entries ...*descriptorv3.RateLimitDescriptor_Entry) *descriptorv3.LocalRateLimitDescriptor {
	return &descriptorv3.LocalRateLimitDescriptor{TokenBucket: tokenBucket(b.RateLimit), Entries: entries}
}

// countsBy gives the action that tells a limit's clients apart, and the key of its result. It is nil for one count of all.
func (b Bucket) countsBy() (key string, _ *routev3.RateLimit_Action) {
	switch {
	case b.PerHeader != "":
		return "header", &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_RequestHeaders_{
			RequestHeaders: &routev3.RateLimit_Action_RequestHeaders{HeaderName: envoyconf.HeaderName(b.PerHeader), DescriptorKey: "header", SkipIfAbsent: true},
		}}
	case b.PerClient:
		return "remote_address", &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_RemoteAddress_{RemoteAddress: &routev3.RateLimit_Action_RemoteAddress{}}}
	}
	return "", nil
}

// readingBucketID makes no descriptor for a route whose metadata lacks the key.
func readingBucketID(key string) *routev3.RateLimit_Action {
	return &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_Metadata{Metadata: &routev3.RateLimit_Action_MetaData{
		DescriptorKey: "limit",
		Source:        routev3.RateLimit_Action_MetaData_ROUTE_ENTRY,
		MetadataKey: &metadatav3.MetadataKey{Key: metadataNamespace, Path: []*metadatav3.MetadataKey_PathSegment{
			{Segment: &metadatav3.MetadataKey_PathSegment_Key{Key: key}},
		}},
	}}}
}

// bucketIDs is the metadata by which a route names its buckets, or nil.
func bucketIDs(buckets []Bucket) *corev3.Metadata {
	if len(buckets) == 0 {
		return nil
	}
	fields := scriptFields{}
	for _, b := range buckets {
		fields[b.Key] = structpb.NewStringValue(b.ID)
	}
	return &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{metadataNamespace: {Fields: fields}}}
}

// setRateLimits turns on the filters that have some buckets.
func (t Table) setRateLimits(buckets []Bucket, set func(filter string, config envoyconf.Message)) {
	for _, filter := range []string{rateFilter, lateRateFilter} {
		own := bucketsOf(filter, buckets)
		if len(own) == 0 {
			continue
		}
		set(filter, &routev3.FilterConfig{Config: &anypb.Any{}})
		if t.SeveralChains {
			set(filter+ofRouteSuffix, RateLimits{filter + ofRouteSuffix, own}.config())
		}
	}
}

// discoveredRateLimits is a filter that is off until a route turns it on.
func discoveredRateLimits(name string) *hcmv3.HttpFilter {
	filter := envoyconf.Discovered(name, &ratelimitv3.LocalRateLimit{})
	filter.Disabled = true
	return filter
}

func tokenBucket(limit routing.RateLimit) *typev3.TokenBucket {
	return &typev3.TokenBucket{MaxTokens: limit.Burst, TokensPerFill: wrapperspb.UInt32(limit.Requests), FillInterval: durationpb.New(limit.Per.Round(rateTick))}
}
