package filters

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
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// Envoy refills the token buckets of a route table whenever any of its routes changes. So they are
// kept in filters that come by ECDS, and a route only names its buckets, in its metadata.
const (
	rateFilter     = "rate_limit"
	lateRateFilter = "rate_limit_after_auth"
	// ofRouteSuffix names the twin of each that counts for all filter chains of a listener. One from ECDS counts for each apart.
	ofRouteSuffix = "_of_route"
	// rateTick is the shortest period that Envoy has, and the others must be multiples of it.
	rateTick = 50 * time.Millisecond
	// ratedClients is how many clients each limit keeps count of. Envoy's own number is 20.
	ratedClients = 10_000
)

func init() {
	const name = "a rate limit"
	register(routing.Kind[routing.RateLimit]{
		Name: name, Stage: routing.RateLimitStage, Role: routing.Limit, Describe: describeRateLimit,
		StageOf: func(s routing.RateLimit) routing.Stage {
			if s.AfterAuth {
				return routing.LateRateLimitStage
			}
			return routing.RateLimitStage
		},
	}, configureRateLimits, rateChain(rateFilter)...)
	install(routing.LateRateLimitStage, name, rateChain(lateRateFilter)...)
	routespec.Register("rate_limit", (*rateLimitKeys).step)
}

// rateChain returns the two filters of one stage: the one that a route configures, and the one that comes by ECDS.
func rateChain(name string) []*hcmv3.HttpFilter {
	byECDS := envoyconf.Discovered(name, &ratelimitv3.LocalRateLimit{})
	byECDS.Disabled = true
	return []*hcmv3.HttpFilter{disabled(name+ofRouteSuffix, RateLimits{Name: name + ofRouteSuffix}.Config()), byECDS}
}

// rateLimitKeys are the keys under rate_limit.
type rateLimitKeys struct {
	Requests  uint32        `yaml:"requests"`
	Per       time.Duration `yaml:"per"`
	Burst     uint32        `yaml:"burst"`
	PerClient bool          `yaml:"per_client"`
	PerHeader string        `yaml:"per_header"`
}

func (k *rateLimitKeys) step(routespec.Scope) (routing.RateLimit, error) {
	step := routing.RateLimit{
		Requests: k.Requests, Per: cmp.Or(k.Per, time.Second), Burst: cmp.Or(k.Burst, k.Requests),
		PerClient: k.PerClient, PerHeader: k.PerHeader,
	}
	return step, cmp.Or(
		routing.Ensure(k.Requests > 0, "it needs rate_limit.requests"),
		routing.Ensure(!k.PerClient || k.PerHeader == "", "it counts either per_client or per_header"))
}

func describeRateLimit(limit routing.RateLimit) string {
	words := fmt.Sprintf("admit %d requests in %s", limit.Requests, limit.Per)
	switch {
	case limit.PerUser:
		words += " from each user"
	case limit.PerHeader != "":
		words += " for each " + limit.PerHeader
	case limit.PerClient:
		words += " from each client"
	}
	return words
}

func configureRateLimits(r *route, limits []routing.RateLimit) {
	buckets, ids := BucketsOf(r.Namespace, r.Name, r.steps), map[string]*structpb.Value{}
	for i, b := range buckets {
		ids[b.Key] = structpb.NewStringValue(b.ID)
		r.trusted = append(r.trusted, limits[i].PerHeader)
		if b.countsByScript() {
			enableClientAddressScript(r)
		}
	}
	r.envoy.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{metadataNamespace: {Fields: ids}}}
	for _, filter := range byFilter(buckets) {
		if len(filter.Buckets) == 0 {
			continue
		}
		r.enable(filter.Name, &routev3.FilterConfig{Config: &anypb.Any{}})
		if r.SeveralChains {
			filter.Name += ofRouteSuffix
			r.enable(filter.Name, filter.Config())
		}
	}
}

// Bucket is one rate limit of one route, shared by all of its hosts, paths and cases.
type Bucket struct {
	ID string
	// Key is that of the route's metadata which holds the ID. Limits that count alike have the same.
	Key   string
	Limit routing.RateLimit
}

func (b Bucket) filter() string {
	if b.Limit.AfterAuth {
		return lateRateFilter
	}
	return rateFilter
}

// countsByScript reports whether [ClientAddressFilter] tells the limit's clients apart, in the metadata under the bucket's key.
func (b Bucket) countsByScript() bool {
	return b.Limit.PerHeader == "" && b.Limit.Client != nil && b.Limit.Client.Depth != routing.TrustedDepth
}

// BucketsOf returns a bucket for each rate limit among a route's steps.
func BucketsOf(namespace, route string, steps []routing.Step) (buckets []Bucket) {
	for i, limit := range routing.StepsOf[routing.RateLimit](steps) {
		if limit.PerUser {
			limit.PerHeader = UserHeader
		}
		b := Bucket{Limit: limit}
		b.Key = fmt.Sprint(b.filter(), " ", i)
		switch {
		case limit.PerHeader != "":
			b.Key += " header " + strings.ToLower(limit.PerHeader)
		case b.countsByScript():
			b.Key += " strategy"
		case limit.PerClient && limit.Client != nil:
			b.Key += fmt.Sprint(" subnet ", limit.Client.IPv6Subnet)
		case limit.PerClient:
			b.Key += " client"
		}
		b.ID = fmt.Sprintf("%q %q %s %d/%s+%d", namespace, route, b.Key, limit.Requests, limit.Per, limit.Burst)
		buckets = append(buckets, b)
	}
	return buckets
}

// RateLimits is one rate limit filter, with its buckets.
type RateLimits struct {
	Name    string
	Buckets []Bucket
}

// RateLimitsOf returns the filters that a fleet with these buckets gets by ECDS. It reorders the buckets.
// Both filters are there even with none, as the listeners wait for them.
func RateLimitsOf(buckets []Bucket) []RateLimits {
	slices.SortStableFunc(buckets, func(a, b Bucket) int { return cmp.Compare(a.ID, b.ID) })
	return byFilter(slices.CompactFunc(buckets, func(a, b Bucket) bool { return a.ID == b.ID }))
}

// byFilter divides buckets between the filter before authentication and the one after it.
func byFilter(buckets []Bucket) (filters []RateLimits) {
	for _, name := range []string{rateFilter, lateRateFilter} {
		own := slices.DeleteFunc(slices.Clone(buckets), func(b Bucket) bool { return b.filter() != name })
		filters = append(filters, RateLimits{name, own})
	}
	return filters
}

// Config returns the filter's configuration.
func (r RateLimits) Config() *ratelimitv3.LocalRateLimit {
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
		id := &descriptorv3.RateLimitDescriptor_Entry{Key: "limit", Value: b.ID}
		config.Descriptors = append(config.Descriptors, b.descriptor(id))
		actions := []*routev3.RateLimit_Action{readingMetadata("limit", routev3.RateLimit_Action_MetaData_ROUTE_ENTRY, b.Key)}
		if key, action := b.countsBy(); action != nil {
			// An entry with no value gives each value a bucket of its own.
			config.Descriptors = append(config.Descriptors, b.descriptor(id, &descriptorv3.RateLimitDescriptor_Entry{Key: key}))
			actions = append(actions, action)
		}
		if !read[b.Key] {
			read[b.Key] = true
			config.RateLimits = append(config.RateLimits, &routev3.RateLimit{Actions: actions})
		}
	}
	return config
}

func (b Bucket) descriptor(entries ...*descriptorv3.RateLimitDescriptor_Entry) *descriptorv3.LocalRateLimitDescriptor {
	return &descriptorv3.LocalRateLimitDescriptor{TokenBucket: tokenBucket(b.Limit), Entries: entries}
}

// countsBy gives the action that tells a limit's clients apart, and the key of its result. It is nil for one count of all.
func (b Bucket) countsBy() (key string, _ *routev3.RateLimit_Action) {
	switch {
	case b.Limit.PerHeader != "":
		return "header", &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_RequestHeaders_{
			RequestHeaders: &routev3.RateLimit_Action_RequestHeaders{
				HeaderName: envoyconf.HeaderName(b.Limit.PerHeader), DescriptorKey: "header", SkipIfAbsent: true,
			},
		}}
	case b.countsByScript():
		return "client", readingMetadata("client", routev3.RateLimit_Action_MetaData_DYNAMIC, b.Key)
	case b.Limit.PerClient && b.Limit.Client != nil:
		subnet := &routev3.RateLimit_Action_MaskedRemoteAddress{V6PrefixMaskLen: wrapperspb.UInt32(uint32(b.Limit.Client.IPv6Subnet))}
		return "masked_remote_address", &routev3.RateLimit_Action{
			ActionSpecifier: &routev3.RateLimit_Action_MaskedRemoteAddress_{MaskedRemoteAddress: subnet},
		}
	case b.Limit.PerClient:
		return "remote_address", &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_RemoteAddress_{
			RemoteAddress: &routev3.RateLimit_Action_RemoteAddress{},
		}}
	}
	return "", nil
}

// readingMetadata is the action that reads an entry of a descriptor from metadata. It makes no descriptor if the key is missing.
func readingMetadata(entry string, source routev3.RateLimit_Action_MetaData_Source, key string) *routev3.RateLimit_Action {
	return &routev3.RateLimit_Action{ActionSpecifier: &routev3.RateLimit_Action_Metadata{Metadata: &routev3.RateLimit_Action_MetaData{
		DescriptorKey: entry,
		Source:        source,
		MetadataKey: &metadatav3.MetadataKey{Key: metadataNamespace, Path: []*metadatav3.MetadataKey_PathSegment{
			{Segment: &metadatav3.MetadataKey_PathSegment_Key{Key: key}},
		}},
	}}}
}

func tokenBucket(limit routing.RateLimit) *typev3.TokenBucket {
	return &typev3.TokenBucket{
		MaxTokens: limit.Burst, TokensPerFill: wrapperspb.UInt32(limit.Requests), FillInterval: durationpb.New(limit.Per.Round(rateTick)),
	}
}
