package filters

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	jwtv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/jwt_authn/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/routespec"
	"github.com/muster/muster/internal/model/routing"
)

// Envoy's filter checks a token's signature and times, and the script of [authFilter] its claims. The filter comes by ECDS,
// and forgets all the keys that it has fetched when it changes. So it knows only where keys and tokens are, which seldom does.
const (
	jwtFilter = "jwt"
	// keysKept is how long Envoy uses the keys of a URL before it fetches them again.
	keysKept     = 5 * time.Minute
	keysTimeout  = 10 * time.Second
	keysRetries  = 3
	anyValue     = "*"
	bearerPrefix = "Bearer "
)

func init() {
	byECDS := envoyconf.Discovered(jwtFilter, &jwtv3.JwtAuthentication{})
	byECDS.Disabled = true
	register(routing.Kind[routing.JWT]{
		Name: "a JWT", Stage: routing.AuthStage, Role: routing.Guard, Once: true,
		Calls: keyServerOf, AdmitsAll: takesTheSameTokens, Describe: describeJWT, Predict: predictJWT,
	}, configureAuth, byECDS)
	routespec.Register("jwt", (*jwtKeys).step)
}

// jwtKeys are the keys under jwt.
type jwtKeys struct {
	Issuer       string              `yaml:"issuer"`
	Audience     []string            `yaml:"audience"`
	JWKSURL      string              `yaml:"jwks_url" secret:"true"`
	JWKSFile     string              `yaml:"jwks_file" path:"no"`
	Header       string              `yaml:"header"`
	Cookie       string              `yaml:"cookie"`
	Claims       map[string][]string `yaml:"claims"`
	ClaimHeaders map[string]string   `yaml:"claim_headers"`
}

func (k *jwtKeys) step(scope routespec.Scope) (routing.JWT, error) {
	step := routing.JWT{
		Issuer: k.Issuer, Audiences: unlessAny(k.Audience), Keys: routing.KeySet{File: k.JWKSFile},
		Header: strings.ToLower(k.Header), Cookie: k.Cookie,
	}
	var err error
	if k.JWKSURL != "" {
		var url routing.URL
		url, err = routing.ParseURL(k.JWKSURL)
		step.Keys = routing.KeySet{To: scope.DestinationOf(url), Host: url.Authority, Path: url.Target}
	}
	for _, name := range slices.Sorted(maps.Keys(k.Claims)) {
		step.Claims = append(step.Claims, routing.Claim{Name: name, Values: unlessAny(k.Claims[name])})
		err = cmp.Or(err, routing.Ensure(len(k.Claims[name]) > 0, "claim %.80q needs a value, or * for any", name))
	}
	for _, header := range slices.Sorted(maps.Keys(k.ClaimHeaders)) {
		step.ClaimHeaders = append(step.ClaimHeaders, routing.ClaimHeader{Header: strings.ToLower(header), Claim: k.ClaimHeaders[header]})
	}
	return step, cmp.Or(
		routing.Ensure(k.Issuer != "", "it needs jwt.issuer"),
		routing.Ensure(len(k.Audience) > 0, "it needs jwt.audience, or else a token for any other service of the issuer would pass"),
		routing.Ensure((k.JWKSURL == "") != (k.JWKSFile == ""), "it needs either jwt.jwks_url or jwt.jwks_file"),
		routing.Ensure(k.JWKSFile == "" || scope.AnyNamespace,
			"a tag cannot name a file of keys: use jwt.jwks_url, or a middleware of the gateway's"),
		err)
}

// unlessAny returns values as a sorted set, or nil if they allow any.
func unlessAny(values []string) []string {
	if slices.Contains(values, anyValue) {
		return nil
	}
	return lists.SortedSet(values)
}

func keyServerOf(jwt routing.JWT) routing.Call {
	return routing.Call{To: jwt.Keys.To, Host: jwt.Keys.Host}
}

// tokenStep enables Envoy's filter for a route, and returns the script's step.
func (r *route) tokenStep(jwt routing.JWT) table {
	provider := ProviderOf(jwt, r.ClusterOf)
	r.enable(jwtFilter, &jwtv3.PerRouteConfig{RequirementSpecifier: &jwtv3.PerRouteConfig_RequirementName{RequirementName: provider.name()}})
	claims, headers := []any{}, table{}
	for _, claim := range jwt.Claims {
		claims = append(claims, withoutEmpty(table{"name": claim.Name, "values": setOf(claim.Values, asWritten)}))
	}
	for _, each := range jwt.ClaimHeaders {
		headers[each.Header] = each.Claim
		r.trusted = append(r.trusted, each.Header)
	}
	r.trusted = append(r.trusted, jwt.Header)
	return table{"kind": "token", "issuer": jwt.Issuer, "audiences": setOf(jwt.Audiences, asWritten), "claims": claims, "claim_headers": headers}
}

// Provider is a set of keys, and the place in a request where the tokens are that they verify.
type Provider struct {
	// Cluster and URL are for keys that Envoy fetches, and File and JSON for those that it is given.
	Cluster, URL   string
	File, JSON     string
	Header, Cookie string
}

// ProviderOf returns the provider of a step. clusterOf is as in [Context].
func ProviderOf(jwt routing.JWT, clusterOf func(routing.Call) string) Provider {
	p := Provider{File: jwt.Keys.File, JSON: jwt.Keys.JSON, Header: jwt.Header, Cookie: jwt.Cookie}
	if p.File == "" {
		// Envoy takes only the host and the path from it. The cluster says whether TLS is spoken.
		p.Cluster, p.URL = clusterOf(keyServerOf(jwt)), "http://"+jwt.Keys.Host+jwt.Keys.Path
	}
	return p
}

// name is what routes call the provider. It leaves out a file's content, so that new keys change no route.
func (p Provider) name() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", []string{p.Cluster, p.URL, p.File, p.Header, p.Cookie})))
}

func (p Provider) config() *jwtv3.JwtProvider {
	// It has no cache of tokens, which would go on admitting those of a key that has been withdrawn.
	config := &jwtv3.JwtProvider{Forward: true, PayloadInMetadata: "payload"}
	switch {
	case p.Cookie != "":
		config.FromCookies = []string{p.Cookie}
	case p.Header != "" && p.Header != "authorization":
		config.FromHeaders = []*jwtv3.JwtHeader{{Name: p.Header}}
	default:
		config.FromHeaders = []*jwtv3.JwtHeader{
			{Name: "authorization", ValuePrefix: bearerPrefix}, {Name: "authorization", ValuePrefix: strings.ToLower(bearerPrefix)},
		}
	}
	if p.File != "" {
		config.JwksSourceSpecifier = &jwtv3.JwtProvider_LocalJwks{LocalJwks: envoyconf.Inline(p.JSON)}
		return config
	}
	// The keys are fetched when a request first needs them, so a server that is down holds up only its own routes.
	config.JwksSourceSpecifier = &jwtv3.JwtProvider_RemoteJwks{RemoteJwks: &jwtv3.RemoteJwks{
		HttpUri:       &corev3.HttpUri{Uri: p.URL, HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: p.Cluster}, Timeout: durationpb.New(keysTimeout)},
		CacheDuration: durationpb.New(keysKept),
		// The server has often closed the connection of the last fetch, or one of its addresses is dead.
		RetryPolicy: &corev3.RetryPolicy{
			NumRetries:   wrapperspb.UInt32(keysRetries),
			RetryBackOff: &corev3.BackoffStrategy{BaseInterval: durationpb.New(10 * time.Millisecond)},
		},
	}}
	return config
}

// KeySets is the filter that a fleet gets by ECDS, with the providers of all its routes by their names.
type KeySets struct {
	Name      string
	Providers map[string]Provider
}

// KeySetsOf returns the filter for some providers. It is there even with none, as the listeners wait for it.
func KeySetsOf(providers []Provider) KeySets {
	filter := KeySets{Name: jwtFilter, Providers: map[string]Provider{}}
	for _, p := range providers {
		filter.Providers[p.name()] = p
	}
	return filter
}

// Config returns the filter's configuration.
func (k KeySets) Config() *jwtv3.JwtAuthentication {
	config := &jwtv3.JwtAuthentication{Providers: map[string]*jwtv3.JwtProvider{}, RequirementMap: map[string]*jwtv3.JwtRequirement{}}
	for name, p := range k.Providers {
		config.Providers[name] = p.config()
		config.RequirementMap[name] = &jwtv3.JwtRequirement{RequiresType: &jwtv3.JwtRequirement_ProviderName{ProviderName: name}}
	}
	return config
}

// takesTheSameTokens reports whether a step has the issuer and the keys of an earlier one, all of its audiences, and no
// stricter claim. New content in a file of keys is a rotation, and does not count.
func takesTheSameTokens(jwt routing.JWT, earlier []routing.JWT) bool {
	covers := func(now, before []string) bool {
		return now == nil || before != nil && lists.Every(before, func(value string) bool { return slices.Contains(now, value) })
	}
	return slices.ContainsFunc(earlier, func(other routing.JWT) bool {
		wasRequired := func(now routing.Claim) bool {
			return slices.ContainsFunc(other.Claims, func(c routing.Claim) bool { return c.Name == now.Name && covers(now.Values, c.Values) })
		}
		other.Keys.JSON = jwt.Keys.JSON
		return other.Issuer == jwt.Issuer && other.Keys == jwt.Keys && other.Header == jwt.Header && other.Cookie == jwt.Cookie &&
			covers(jwt.Audiences, other.Audiences) && lists.Every(jwt.Claims, wasRequired)
	})
}

func describeJWT(jwt routing.JWT) string {
	words := "ask for a token from " + jwt.Issuer
	if len(jwt.Audiences) > 0 {
		words += " for " + strings.Join(jwt.Audiences, " or ")
	}
	if len(jwt.Claims) > 0 {
		words += ", and check its " + strings.Join(lists.Map(jwt.Claims, func(c routing.Claim) string { return c.Name }), " and ")
	}
	return words
}

// predictJWT looks only for the presence of a token, as the server may not have the keys.
func predictJWT(jwt routing.JWT, request routing.Request) routing.Prediction {
	header, mark := cmp.Or(jwt.Header, "authorization"), ""
	if jwt.Cookie != "" {
		header, mark = "cookie", jwt.Cookie+"="
	} else if header == "authorization" {
		mark = bearerPrefix[1:]
	}
	if !slices.ContainsFunc(request.Header(header), func(value string) bool { return strings.Contains(value, mark) }) {
		return routing.Prediction{Status: http.StatusUnauthorized, Reason: "the route asks for a token, and the request has none"}
	}
	return routing.Prediction{Assumption: "The token is taken to be valid, and to have the claims."}
}
