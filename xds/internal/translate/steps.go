package translate

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	compressorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/compressor/v3"
	corsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/cors/v3"
	mutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_mutation/v3"
	tometadatav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/header_to_metadata/v3"
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	httprbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/rbac/v3"
	sessionv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/stateful_session/v3"
	cookiev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/stateful_session/cookie/v3"
	typehttpv3 "github.com/envoyproxy/go-control-plane/envoy/type/http/v3"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/routing"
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
	if removal := lookalikeSettings(slices.Concat(testedHeaders(rule.Match), vouchedHeaders(steps))); removal != nil {
		set(lookalikeFilter, removal)
	}
	if lists := routing.StepsOf[routing.AllowIPs](steps); len(lists) > 0 {
		set(addressFilter, &httprbacv3.RBACPerRoute{Rbac: &httprbacv3.RBAC{Rules: addressRules(lists, t.TrustedHops)}})
	}
	if limits := routing.StepsOf[routing.RateLimit](steps); len(limits) > 0 {
		set(rateFilter, rateLimits(limits))
	}
	redirects, prefixes := routing.StepsOf[routing.RedirectRegex](steps), routing.StepsOf[routing.PrefixLocation](steps)
	if len(redirects) > 0 {
		set(urlFilter, t.urlIntoHeader())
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

func (t Table) urlIntoHeader() *mutationv3.HeaderMutationPerRoute {
	scheme := "http"
	if t.TLS {
		scheme = "https"
	}
	url := format(routing.Template{{Text: scheme + "://"}, {Fact: routing.RequestHost}, {Fact: routing.RequestTarget}})
	return &mutationv3.HeaderMutationPerRoute{Mutations: &mutationv3.Mutations{RequestMutations: []*mutationrulesv3.HeaderMutation{{
		Action: &mutationrulesv3.HeaderMutation_Append{Append: overwriting(urlHeader, url)},
	}}}}
}

func redirectKey(i int) string { return "redirect" + strconv.Itoa(i) }

// urlRewrites borrows a filter that has RE2, which Lua lacks.
func urlRewrites(redirects []routing.RedirectRegex) *tometadatav3.Config {
	config := &tometadatav3.Config{}
	for i, redirect := range redirects {
		config.RequestRules = append(config.RequestRules, &tometadatav3.Config_Rule{Header: urlHeader, OnHeaderPresent: &tometadatav3.Config_KeyValuePair{
			MetadataNamespace: metadataNamespace, Key: redirectKey(i), RegexValueRewrite: substitution(redirect.Rewrite()),
		}})
	}
	config.RequestRules = append(config.RequestRules, &tometadatav3.Config_Rule{
		Header: urlHeader, Remove: true, OnHeaderPresent: &tometadatav3.Config_KeyValuePair{MetadataNamespace: metadataNamespace, Key: "url"},
	})
	return config
}

type scriptFields = map[string]*structpb.Value

func redirectSettings(redirects []routing.RedirectRegex, prefixes []routing.PrefixLocation) *luav3.LuaPerRoute {
	list := &structpb.ListValue{}
	for i, redirect := range redirects {
		list.Values = append(list.Values, structpb.NewStructValue(&structpb.Struct{Fields: scriptFields{
			"key":   structpb.NewStringValue(redirectKey(i)),
			"get":   structpb.NewStringValue(strconv.Itoa(int(redirect.Status.Get))),
			"other": structpb.NewStringValue(strconv.Itoa(int(redirect.Status.Other))),
		}}))
	}
	fields := scriptFields{"redirects": structpb.NewListValue(list)}
	if len(prefixes) > 0 {
		fields["location_prefix"] = structpb.NewStringValue(strings.TrimSuffix(prefixes[0].Prefix, "/"))
	}
	return &luav3.LuaPerRoute{FilterContext: &structpb.Struct{Fields: fields}}
}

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
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, exactly(origin))
	}
	for _, regex := range cors.OriginRegexes {
		policy.AllowOriginStringMatch = append(policy.AllowOriginStringMatch, matching(routing.SearchPattern(regex)))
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
