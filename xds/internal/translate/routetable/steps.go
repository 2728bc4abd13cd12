package routetable

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	cookiev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/cookie/v3"
	typehttpv3 "github.com/envoyproxy/go-control-plane/envoy/type/http/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/routing"
)

// filterSettings turns on the filters that some steps need.
func (t Table) filterSettings(rule Rule, steps []routing.Step) (settings map[string]*anypb.Any, err error) {
	set := func(filter string, config envoyconf.Message) {
		if settings == nil {
			settings = map[string]*anypb.Any{}
		}
		packed, packErr := envoyconf.Pack(config)
		settings[filter], err = packed, errors.Join(err, packErr)
	}
	if removal := lookalikeSettings(slices.Concat(TestedHeaders(rule.Match), vouchedHeaders(steps))); removal != nil {
		set(lookalikeFilter, removal)
	}
	lists, forwardedLists := addressLists(steps)
	if len(lists) > 0 {
		set(addressFilter, &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: AddressRules(lists, t.TrustedHops)}})
	}
	if len(forwardedLists) > 0 {
		set(forwardedForFilter, forwardedForSettings(forwardedLists))
	}
	if most := bodyLimit(steps); most > 0 {
		set(bodyFilter, bodySettings(most))
	}
	t.setRateLimits(rule.buckets(steps), set)
	if edits := seenPathEdits(steps); len(edits) > 0 {
		set(pathFilter, intoHeaders(map[string]string{pathHeader: envoyconf.Facts[routing.RequestPath]}))
		set(pathRewriteFilter, pathRewrites(edits))
	}
	redirects, prefixes := routing.StepsOf[routing.RedirectRegex](steps), routing.StepsOf[routing.PrefixLocation](steps)
	if len(redirects) > 0 {
		set(urlFilter, t.urlsIntoHeaders(redirects))
		set(urlRewriteFilter, urlRewrites(redirects))
	}
	if len(redirects)+len(prefixes) > 0 {
		set(redirectFilter, redirectSettings(redirects, prefixes))
	}
	for _, step := range steps {
		switch s := step.(type) {
		case routing.CORS:
			set(corsFilter, corsPolicy(s))
		case routing.BasicAuth:
			set(basicAuthFilter, passwords(s))
		case routing.ForwardAuth:
			set(forwardAuthFilter, forwardAuthSettings(s, rule.AuthCluster))
		case routing.Compress:
			set(compressFilter, &compressorv3.CompressorPerRoute{Override: &compressorv3.CompressorPerRoute_Overrides{
				Overrides: &compressorv3.CompressorOverrides{ResponseDirectionConfig: &compressorv3.ResponseDirectionOverrides{}},
			}})
		case routing.Sticky:
			set(stickyFilter, stickyCookie(s))
		}
	}
	return settings, err
}

type scriptFields = map[string]*structpb.Value

func corsPolicy(cors routing.CORS) *corsv3.CorsPolicy {
	policy := &corsv3.CorsPolicy{
		AllowMethods:     strings.Join(cors.Methods, ","),
		AllowHeaders:     strings.Join(cors.Headers, ","),
		ExposeHeaders:    strings.Join(cors.ExposeHeaders, ","),
		AllowCredentials: wrapperspb.Bool(cors.Credentials),
		// The service may know nothing of CORS, and would answer a preflight as if it were a request.
		ForwardNotMatchingPreflights: wrapperspb.Bool(false),
	}
	if cors.MaxAge != 0 {
		policy.MaxAge = strconv.Itoa(int(cors.MaxAge.Seconds()))
	}
	for _, origin := range cors.Origins {
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, envoyconf.Exactly(origin))
	}
	for _, regex := range cors.OriginRegexes {
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, envoyconf.Matching(routing.SearchPattern(regex)))
	}
	return policy
}

func stickyCookie(sticky routing.Sticky) *sessionv3.StatefulSessionPerRoute {
	cookie := &typehttpv3.Cookie{Name: sticky.Cookie, Path: cmp.Or(sticky.Path, "/"), Ttl: durationpb.New(sticky.MaxAge)}
	cookie.Attributes = slices.DeleteFunc([]*typehttpv3.CookieAttribute{{Name: "Domain", Value: sticky.Domain}, {Name: "SameSite", Value: sticky.SameSite}},
		func(attribute *typehttpv3.CookieAttribute) bool { return attribute.GetValue() == "" })
	if sticky.Secure {
		cookie.Attributes = append(cookie.Attributes, &typehttpv3.CookieAttribute{Name: "Secure"})
	}
	// The step is valid, and so the cookie is.
	state := envoyconf.MustPack(&cookiev3.CookieBasedSessionState{Cookie: cookie})
	return &sessionv3.StatefulSessionPerRoute{Override: &sessionv3.StatefulSessionPerRoute_StatefulSession{
		StatefulSession: &sessionv3.StatefulSession{SessionState: &corev3.TypedExtensionConfig{Name: "envoy.http.stateful_session.cookie", TypedConfig: state}},
	}}
}
