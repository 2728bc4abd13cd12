package consul

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/internal/address"
	"github.com/muster/muster/internal/jwks"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// wireJWTProvider is a jwt-provider entry.
type wireJWTProvider struct {
	api.JWTProviderConfigEntry
	Hash unused
}

// tokenRules maps what an intention or a permission asks of a JWT, which may be nil.
func tokenRules(wire *api.IntentionJWTRequirement) (rules []mesh.TokenRule, err error) {
	for _, provider := range cmp.Or(wire, &api.IntentionJWTRequirement{}).Providers {
		if provider == nil || provider.Name == "" {
			return nil, errors.New("it requires a JWT, and names no provider")
		}
		rule := mesh.TokenRule{Provider: provider.Name}
		for _, claim := range provider.VerifyClaims {
			if claim == nil || len(claim.Path) == 0 || slices.Contains(claim.Path, "") {
				return nil, errors.New("it requires a claim of a JWT, and the claim's path or a part of it is empty")
			}
			rule.Claims = append(rule.Claims, mesh.Claim{Path: claim.Path, Value: claim.Value})
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

// jwtProviders maps the jwt-provider entries, by name. It leaves out one that it cannot map, whose tokens then prove nothing.
func (e entries) jwtProviders(problems *[]catalog.Problem) (providers map[string]*mesh.JWTProvider) {
	for key, entry := range e {
		if key.kind != api.JWTProvider {
			continue
		}
		report := reporter{entry.subject(), problems}
		provider, err := report.jwtProvider(entry.raw)
		if err != nil {
			report.problem(err.Error(), "correct the entry; until then no token of this provider is accepted")
			continue
		}
		if providers == nil {
			providers = map[string]*mesh.JWTProvider{}
		}
		providers[key.name] = provider
	}
	return providers
}

func (r reporter) jwtProvider(raw json.RawMessage) (*mesh.JWTProvider, error) {
	var wire wireJWTProvider
	switch unknown, err := decodeKnown(raw, &wire); {
	case err != nil:
		return nil, fmt.Errorf("it is not understood: %w", err)
	case len(unknown) > 0:
		return nil, fmt.Errorf("the field %s is not supported, and may be an access rule", unknown[0])
	case wire.Issuer == "":
		return nil, errors.New("it has no Issuer, without which Consul's own proxies accept no token either")
	}
	forwarding := cmp.Or(wire.Forwarding, &api.JWTForwardingConfig{})
	provider := &mesh.JWTProvider{
		Issuer: wire.Issuer, Audiences: wire.Audiences, PayloadHeader: forwarding.HeaderName, PadPayload: forwarding.PadForwardPayloadHeader,
		ClockSkewSeconds: clampCount(wire.ClockSkewSeconds), CachedTokens: clampCount(cmp.Or(wire.CacheConfig, &api.JWTCacheConfig{}).Size),
	}
	err := mapTokenLocations(provider, wire.Locations)
	if provider.PayloadHeader != "" {
		err = cmp.Or(err, routing.ValidateHeaderName(provider.PayloadHeader))
	}
	return provider, cmp.Or(err, r.mapKeys(provider, cmp.Or(wire.JSONWebKeySet, &api.JSONWebKeySet{})))
}

func mapTokenLocations(provider *mesh.JWTProvider, locations []*api.JWTLocation) (err error) {
	for _, location := range withoutNulls(locations) {
		if header := location.Header; header != nil {
			provider.Headers = append(provider.Headers, mesh.TokenHeader{Name: header.Name, Prefix: header.ValuePrefix})
			// Envoy has one setting for all headers. As under Consul, the last one decides.
			provider.Forward = header.Forward
			err = cmp.Or(err, routing.ValidateHeaderName(header.Name),
				routing.Ensure(fitsInURL("x"+header.ValuePrefix+"x"), "the prefix of header %.60q has a special character", header.Name))
		}
		if location.QueryParam != nil {
			provider.Parameters = append(provider.Parameters, location.QueryParam.Name)
		}
		if location.Cookie != nil {
			provider.Cookies = append(provider.Cookies, location.Cookie.Name)
		}
	}
	return err
}

// mapKeys maps where a provider's keys are. Of those in the entry it keeps only the public ones, since the catalog is saved and shown.
func (r reporter) mapKeys(provider *mesh.JWTProvider, wire *api.JSONWebKeySet) (err error) {
	local := cmp.Or(wire.Local, &api.LocalJWKS{})
	switch {
	case local.JWKS != "":
		text, err := base64.StdEncoding.DecodeString(local.JWKS)
		if err != nil {
			return errors.New("its JWKS is not base64")
		}
		provider.Keys, err = jwks.PublicKeys(string(text))
		if provider.Keys == "" {
			return fmt.Errorf("its JWKS cannot be used: %w", err)
		} else if err != nil {
			r.problem("its JWKS: "+err.Error(), "remove that key, or keep the set in a file on the proxies' hosts; until then its tokens are not accepted")
		}
	case local.Filename != "":
		provider.KeysFile = local.Filename
	case wire.Remote != nil:
		provider.Server, err = r.keyServer(wire.Remote)
	default:
		err = errors.New("it has no JSONWebKeySet")
	}
	return err
}

func (r reporter) keyServer(wire *api.RemoteJWKS) (server mesh.KeyServer, err error) {
	cluster, retry := cmp.Or(wire.JWKSCluster, &api.JWKSCluster{}), cmp.Or(wire.RetryPolicy, &api.JWKSRetryPolicy{})
	certificates, pauses := cmp.Or(cluster.TLSCertificates, &api.JWKSTLSCertificate{}), cmp.Or(retry.RetryPolicyBackOff, &api.RetryPolicyBackOff{})
	trusted := cmp.Or(certificates.TrustedCA, &api.JWKSTLSCertTrustedCA{})
	// Envoy takes none of these durations under a millisecond.
	settled := func(d time.Duration) time.Duration { return max(d, 0).Truncate(time.Millisecond) }
	server = mesh.KeyServer{
		URL: wire.URI, Async: wire.FetchAsynchronously, OneAddress: cluster.DiscoveryType == api.DiscoveryTypeLogicalDNS,
		CA: cmp.Or(trusted.InlineString, string(trusted.InlineBytes)), CAFile: trusted.Filename, CAVariable: trusted.EnvironmentVariable,
		ConnectTimeout: settled(cluster.ConnectTimeout), KeepFor: settled(wire.CacheDuration),
		RequestTimeout: time.Duration(clampCount(wire.RequestTimeoutMs)) * time.Millisecond,
		Retries:        clampCount(retry.NumRetries), FirstPause: settled(pauses.BaseInterval), LongestPause: settled(pauses.MaxInterval),
	}
	known := []api.ClusterDiscoveryType{"", api.DiscoveryTypeStrictDNS, api.DiscoveryTypeLogicalDNS, api.DiscoveryTypeStatic}
	r.ignored(!slices.Contains(known, cluster.DiscoveryType), fmt.Sprintf("the DiscoveryType %.60s", cluster.DiscoveryType))
	if certificates.CaCertificateProviderInstance != nil {
		return server, errors.New("CaCertificateProviderInstance is not supported, as Envoy does not implement it")
	}
	server.Address, server.TLS, err = keyServerAddress(wire.URI)
	if server.TLS && server.CA+server.CAFile+server.CAVariable == "" {
		r.warning("it has no TrustedCA, so its key server must have a certificate that the proxies' system trusts; Consul's proxies verify none",
			"set JWKSCluster.TLSCertificates.TrustedCA")
	}
	return server, err
}

// keyServerAddress returns the host and the port of a URL. Its errors leave the URL out, which may have a credential in it.
func keyServerAddress(text string) (to catalog.Address, tls bool, err error) {
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "http" && parsed.Scheme != "https" || parsed.User != nil || !address.IsHost(parsed.Hostname()) {
		return to, false, errors.New("its URI is not an http or https URL with a host and no user")
	}
	port, err := strconv.ParseUint(cmp.Or(parsed.Port(), map[string]string{"http": "80", "https": "443"}[parsed.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return to, false, fmt.Errorf("the port of its URI is not from 1 to %d", math.MaxUint16)
	}
	to = catalog.Address{Host: parsed.Hostname(), Port: uint16(port)}
	if ip, literal := address.ParseIP(to.Host); literal {
		err = address.Policy{}.CheckApp(netip.AddrPortFrom(ip, to.Port))
	}
	return to, parsed.Scheme == "https", err
}
