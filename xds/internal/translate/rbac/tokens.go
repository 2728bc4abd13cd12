package rbac

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate"
)

// This file has the JWTs that intentions ask for. Envoy's JWT filter refuses nothing: it only keeps the payload of each valid
// token, which the RBAC filter then tests.

const (
	// TokensName is the name of the JWT filter of an inbound listener, under which its configuration comes by ECDS.
	TokensName = "callers:tokens"
	// payloads is the namespace of dynamic metadata in which that filter keeps them, each under its provider's name. The token's header
	// is there too, under the provider's version.
	payloads = "envoy.filters.http.jwt_authn"

	keyServerTimeout = 5 * time.Second
	// systemRoots is where Envoy's images have the system's authorities.
	systemRoots = "/etc/ssl/certs/ca-certificates.crt"
)

// hasToken returns the permission for the requests that meet any of some rules. With no rules, that is all of them.
//
// An Envoy that lacks a provider's file rejects the JWT filter, and keeps one with earlier keys and audiences. So where some provider has
// a file, a token counts only if its provider's present version has verified it. Elsewhere that would only cost the requests that
// come between the updates of the two filters.
func hasToken(rules []mesh.TokenRule, providers map[string]*mesh.JWTProvider) *rbacv3.Permission {
	if len(rules) == 0 {
		return anyRequest
	}
	either := &rbacv3.Permission_Set{}
	for _, rule := range rules {
		present := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_PresentMatch{PresentMatch: true}}
		all := []*rbacv3.Permission{payloadHas([]string{rule.Provider, "iss"}, present)}
		if readsFiles(providers) {
			all = append(all, payloadHas([]string{translate.ProviderVersion(rule.Provider, providers[rule.Provider]), "alg"}, present))
		}
		for _, claim := range rule.Claims {
			equal := &matcherv3.ValueMatcher{MatchPattern: &matcherv3.ValueMatcher_StringMatch{StringMatch: envoyconf.Exactly(claim.Value)}}
			all = append(all, payloadHas(slices.Concat([]string{rule.Provider}, claim.Path), equal))
		}
		either.Rules = append(either.Rules, allPermissions(all))
	}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_OrRules{OrRules: either}}
}

func readsFiles(providers map[string]*mesh.JWTProvider) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(providers)), func(p *mesh.JWTProvider) bool { return p != nil && p.KeysFile != "" })
}

func payloadHas(path []string, value *matcherv3.ValueMatcher) *rbacv3.Permission {
	matcher := &matcherv3.MetadataMatcher{Filter: payloads, Value: value, Path: lists.Map(path, func(key string) *matcherv3.MetadataMatcher_PathSegment {
		return &matcherv3.MetadataMatcher_PathSegment{Segment: &matcherv3.MetadataMatcher_PathSegment_Key{Key: key}}
	})}
	return &rbacv3.Permission{Rule: &rbacv3.Permission_SourcedMetadata{SourcedMetadata: &rbacv3.SourcedMetadata{MetadataMatcher: matcher}}}
}

// provided adds to an admission the tokens that it depends on, which only the proxy can check.
func provided(admission explain.Admission, required ...[]mesh.TokenRule) explain.Admission {
	for _, rules := range required {
		if len(rules) > 0 && admission.Allowed {
			providers := lists.SortedSet(lists.Map(rules, func(rule mesh.TokenRule) string { return rule.Provider }))
			admission.Rule += ", if it has a valid JWT from " + strings.Join(providers, " or ") + " with the claims that are asked for"
		}
	}
	return admission
}

// Tokens is the spec of the JWT filter before an HTTP listener's RBAC filter. It has the providers that a destination's intentions name.
type Tokens struct{ Destination, Scope string }

// Encode builds the filter's configuration.
func (t Tokens) Encode(c translate.Catalog) (*resource.Resource, error) {
	providers, config := c.Intentions(t.Destination).Providers, &jwtv3.JwtAuthentication{Providers: map[string]*jwtv3.JwtProvider{}}
	var each []*jwtv3.JwtRequirement
	for _, name := range slices.Sorted(maps.Keys(providers)) {
		if providers[name] == nil {
			continue
		}
		config.Providers[name] = providerConfig(name, providers[name])
		each = append(each, &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_RequiresAny{RequiresAny: &jwtv3.JwtRequirementOrList{
			Requirements: []*jwtv3.JwtRequirement{
				{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: name}}, {RequiresType: &jwtv3.JwtRequirement_AllowMissingOrFailed{AllowMissingOrFailed: &emptypb.Empty{}}},
			},
		}}})
	}
	if len(each) > 1 {
		each = []*jwtv3.JwtRequirement{{RequiresType: &jwtv3.JwtRequirement_RequiresAll{RequiresAll: &jwtv3.JwtRequirementAndList{Requirements: each}}}}
	}
	for _, requirement := range each {
		config.Rules = append(config.Rules, &jwtv3.RequirementRule{
			Match:           &routev3.RouteMatch{PathSpecifier: &routev3.RouteMatch_Prefix{}},
			RequirementType: &jwtv3.RequirementRule_Requires{Requires: requirement},
		})
	}
	filter, err := translate.EncodeFilter(Scoped(TokensName, t.Scope), config)
	if err == nil {
		filter.ReadsFiles = readsFiles(providers)
	}
	return filter, err
}

func providerConfig(name string, p *mesh.JWTProvider) *jwtv3.JwtProvider {
	config := &jwtv3.JwtProvider{
		Issuer: p.Issuer, Audiences: p.Audiences, PayloadInMetadata: name, HeaderInMetadata: translate.ProviderVersion(name, p), ClockSkewSeconds: p.ClockSkewSeconds,
		FromParams: p.Parameters, FromCookies: p.Cookies, Forward: p.Forward, ForwardPayloadHeader: p.PayloadHeader, PadForwardPayloadHeader: p.PadPayload,
		FromHeaders: lists.Map(p.Headers, func(h mesh.TokenHeader) *jwtv3.JwtHeader {
			return &jwtv3.JwtHeader{Name: h.Name, ValuePrefix: h.Prefix}
		}),
	}
	if p.CachedTokens > 0 {
		config.JwtCacheConfig = &jwtv3.JwtCacheConfig{JwtCacheSize: p.CachedTokens}
	}
	switch {
	case p.Keys != "":
		config.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{LocalJwks: envoyconf.Inline(p.Keys)}
	case p.KeysFile != "":
		config.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{LocalJwks: fileSource(p.KeysFile)}
	default:
		config.JwksSourceSpecifier = &jwtv3.JwtProvider_RemoteJwks{RemoteJwks: remoteKeys(keyServer{name, p.Server})}
	}
	return config
}

func fileSource(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}

func remoteKeys(s keyServer) *jwtv3.RemoteJwks {
	keys := &jwtv3.RemoteJwks{
		HttpUri: &corev3.HttpUri{
			Uri: s.URL, HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: s.name()}, Timeout: durationpb.New(cmp.Or(s.RequestTimeout, keyServerTimeout)),
		},
		AsyncFetch: &jwtv3.JwksAsyncFetch{FastListener: s.Async},
	}
	if s.KeepFor > 0 {
		keys.CacheDuration = durationpb.New(s.KeepFor)
	}
	if s.Retries > 0 {
		first := cmp.Or(s.FirstPause, time.Second)
		keys.RetryPolicy = &corev3.RetryPolicy{NumRetries: wrapperspb.UInt32(s.Retries), RetryBackOff: &corev3.BackoffStrategy{
			BaseInterval: durationpb.New(first), MaxInterval: durationpb.New(max(first, cmp.Or(s.LongestPause, 10*first))),
		}}
	}
	return keys
}

// KeyServers returns the specs of the clusters from which [Tokens] fetches keys.
func (t Tokens) KeyServers(c translate.Catalog) (clusters []translate.Spec) {
	for name, provider := range c.Intentions(t.Destination).Providers {
		if provider != nil && provider.Server.URL != "" {
			clusters = append(clusters, keyServer{name, provider.Server})
		}
	}
	return clusters
}

// keyServer is the spec of the cluster that leads to a provider's keys.
type keyServer struct {
	provider string
	mesh.KeyServer
}

func (s keyServer) name() string { return translate.KeyServerCluster(s.provider, s.KeyServer) }

// Encode builds the cluster.
func (s keyServer) Encode(translate.Catalog) (*resource.Resource, error) {
	discovery := clusterv3.Cluster_STRICT_DNS
	if s.OneAddress {
		discovery = clusterv3.Cluster_LOGICAL_DNS
	}
	cluster := &clusterv3.Cluster{
		Name: s.name(), ConnectTimeout: durationpb.New(cmp.Or(s.ConnectTimeout, keyServerTimeout)),
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: discovery}, DnsLookupFamily: clusterv3.Cluster_V4_PREFERRED,
		LoadAssignment: envoyconf.FixedAssignment(s.name(), envoyconf.SocketAddress(s.Address.Host, s.Address.Port)),
	}
	if s.TLS {
		cluster.TransportSocket = s.socket()
	}
	return resource.EncodeCluster(cluster, resource.Needs{})
}

// socket verifies the server's certificate and its name, since whoever answers here can make any token valid.
func (s keyServer) socket() *corev3.TransportSocket {
	roots := fileSource(cmp.Or(s.CAFile, systemRoots))
	if s.CA != "" {
		roots = envoyconf.Inline(s.CA)
	} else if s.CAVariable != "" {
		roots = &corev3.DataSource{Specifier: &corev3.DataSource_EnvironmentVariable{EnvironmentVariable: s.CAVariable}}
	}
	context, kind := &tlsv3.UpstreamTlsContext{}, tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	if _, err := netip.ParseAddr(s.Address.Host); err != nil {
		context.Sni, kind = s.Address.Host, tlsv3.SubjectAltNameMatcher_DNS
	}
	context.CommonTlsContext = &tlsv3.CommonTlsContext{
		TlsParams: translate.TLSParameters(mesh.TLSParameters{}),
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{
			TrustedCa: roots, MatchTypedSubjectAltNames: []*tlsv3.SubjectAltNameMatcher{{SanType: kind, Matcher: envoyconf.Exactly(s.Address.Host)}},
		}},
	}
	return translate.TransportSocket("tls", context)
}
