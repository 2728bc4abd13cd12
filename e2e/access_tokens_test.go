package e2e

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster/muster/e2e/internal/rig"
)

// tokenIssuer signs tokens with one key.
type tokenIssuer struct{ key jose.JSONWebKey }

func newTokenIssuer(t *testing.T, algorithm jose.SignatureAlgorithm) tokenIssuer {
	t.Helper()
	key := jose.JSONWebKey{KeyID: string(algorithm), Algorithm: string(algorithm)}
	var err error
	switch algorithm {
	case jose.RS256:
		key.Key, err = rsa.GenerateKey(rand.Reader, 2048)
	case jose.ES256:
		key.Key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	default:
		_, key.Key, err = ed25519.GenerateKey(rand.Reader)
	}
	rig.Check(t, err)
	return tokenIssuer{key}
}

func keySetOf(t *testing.T, issuers ...tokenIssuer) string {
	t.Helper()
	var set jose.JSONWebKeySet
	for _, issuer := range issuers {
		set.Keys = append(set.Keys, issuer.key.Public())
	}
	text, err := json.Marshal(set)
	rig.Check(t, err)
	return string(text)
}

type claims = map[string]any

// token returns a valid token for the audience api, but for some changes. A nil value leaves its claim out.
func (i tokenIssuer) token(t *testing.T, changes claims) string {
	t.Helper()
	all := claims{"iss": "https://id.test", "aud": "api", "sub": "ann", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	payload, err := json.Marshal(all)
	rig.Check(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(i.key.Algorithm), Key: i.key}, nil)
	rig.Check(t, err)
	signed, err := signer.Sign(payload)
	rig.Check(t, err)
	token, err := signed.CompactSerialize()
	rig.Check(t, err)
	return token
}

func (i tokenIssuer) bearer(t *testing.T, changes claims) string {
	t.Helper()
	return "Authorization: Bearer " + i.token(t, changes)
}

const tokensConfiguration = `
gateways:
  - name: edge
    default: true
    listeners: [{name: web, address: %q}]
    middlewares:
      - name: local
        jwt: {issuer: "https://id.test", audience: "*", jwks_file: keys.json, cookie: session, claim_headers: {X-User: sub}}
      - name: sso
        forward_auth: {url: "%s/sso", response_headers: [X-B], response_cookies: [session]}
`

func TestTokensAndForwardAuthByURL(t *testing.T) {
	inBothProtocols(t, func(t *testing.T, protocol rig.Protocol) {
		issuer, elliptic, edwards := newTokenIssuer(t, jose.RS256), newTokenIssuer(t, jose.ES256), newTokenIssuer(t, jose.EdDSA)
		keys, mux := keySetOf(t, issuer), http.NewServeMux()
		mux.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, keys) })
		mux.HandleFunc("/garbage", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"keys": [{"kty": "RSA"`) })
		mux.HandleFunc("/sso", singleSignOn)
		mux.HandleFunc("/auth", telling("auth"))
		provider := httptest.NewServer(mux)
		t.Cleanup(provider.Close)

		gateway := newEdge(t)
		config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(tokensConfiguration, string(gateway), provider.URL))
		keyFile := filepath.Join(filepath.Dir(config), "keys.json")
		rig.Rewrite(t, keyFile, keySetOf(t, elliptic))
		jwt := func(name, keys string) string {
			return fmt.Sprintf("muster.host=%s.test, 'muster.jwt.issuer=https://id.test', 'muster.jwt.audience=api,web', 'muster.jwt.%s'", name, keys)
		}
		good := "jwks_url=" + provider.URL + "/keys"
		open := catalogOf(t, map[string]string{"open": "muster.host=open.test"})
		catalog := rig.WriteFile(t, "catalog.yaml", open)
		server := rig.Serve(t, "--config", config, "--file", catalog)
		envoy := server.RunEnvoy(t, protocol, "--gateway", "edge")
		rig.Rewrite(t, catalog, open+strings.TrimPrefix(catalogOf(t, map[string]string{
			"api": jwt("api", good) + ", muster.jwt.claim_headers.X-User=sub, muster.jwt.claim_headers.X-Roles=realm.roles",
			"admin": jwt("admin", good) + ", 'muster.jwt.claims.realm.roles=admin,root', muster.jwt.claims.scope=write, " +
				"'muster.jwt.claims.id.test/verified=true'",
			"rated": jwt("rated", good) + ", muster.jwt.claim_headers.X-User=sub, " +
				"muster.rate_limit.requests=1, muster.rate_limit.per=1h, muster.rate_limit.per_header=X-User",
			"garbage":  jwt("garbage", "jwks_url="+provider.URL+"/garbage"),
			"down":     jwt("down", "jwks_url=http://"+rig.Local(rig.FreePort(t))+"/keys"),
			"odd":      jwt("odd", "jwks_url=http://127.0.0.1:/keys"),
			"grabbing": jwt("grabbing", "jwks_file="+keyFile),
			"local":    "muster.host=local.test, muster.middlewares=local",
			"sso":      "muster.host=sso.test, muster.middlewares=sso, 'muster.forward_auth.url=" + provider.URL + "/auth', muster.forward_auth.response_headers=X-User",
		}), "services:\n"))

		valid := issuer.bearer(t, nil)
		answers := append(tokenExchanges(t, issuer),
			exchange{url: "garbage.test/", send: valid, status: 401},
			exchange{url: "down.test/", send: valid, status: 401},
			exchange{url: "grabbing.test/", send: elliptic.bearer(t, nil), status: 403},
			exchange{url: "odd.test/", send: valid, status: 403},
			exchange{url: "open.test/", backend: "open"},
			exchange{url: "sso.test/", status: 401},
			exchange{url: "sso.test/", send: "X-A: secret|X-User: root", backend: "sso",
				has: "Saw-X-B: from-sso|Saw-X-User: ann|Set-Cookie: session=renewed; Path=/sso; HttpOnly"})
		gateway.request("api.test", "/").AwaitStatus(t, http.StatusUnauthorized)
		server.AwaitSynced(t, 1)
		expectExchanges(t, gateway, answers)
		expectExchanges(t, gateway, []exchange{
			{url: "rated.test/", send: "X-User: ann", status: 401},
			{url: "rated.test/", send: valid + "|X-User: 1", backend: "rated"},
			{url: "rated.test/", send: valid + "|X-User: 2", status: 429},
			{url: "rated.test/", send: issuer.bearer(t, claims{"sub": "bob"}), backend: "rated"},
		})
		expectOnlyProblems(t, server, "a tag cannot name a file", "Envoy fetches keys only from")
		expectAll(t, server.Ask(t, "explain", "http://admin.test/"), "ask for a token from https://id.test for api or web", "401")

		inCookie := func(signer tokenIssuer) exchange {
			return exchange{to: string(gateway), url: "local.test/", send: "Cookie: a=b; session=" + signer.token(t, claims{"aud": nil}), backend: "local", has: "Saw-X-User: ann"}
		}
		expectExchanges(t, gateway, []exchange{inCookie(elliptic)})
		rig.Rewrite(t, keyFile, keySetOf(t, edwards, issuer))
		inCookie(elliptic).request().AwaitStatus(t, http.StatusUnauthorized)
		if changed := envoy.Sum(t, `^listener_manager\.listener_(modified|in_place_updated|removed)$`); changed > 0 {
			t.Errorf("listeners have changed %d times", changed)
		}
		server.Kill()
		expectExchanges(t, gateway, append(answers, inCookie(edwards), inCookie(issuer)))
	})
}

func tokenExchanges(t *testing.T, issuer tokenIssuer) []exchange {
	t.Helper()
	valid := issuer.token(t, nil)
	parts := strings.Split(valid, ".")
	unsigned := base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + "."
	altered := parts[0] + "." + strings.Split(issuer.token(t, claims{"sub": "root"}), ".")[1] + "." + parts[2]
	admin := func(changes claims) string {
		all := claims{"realm": claims{"roles": []string{"user", "admin"}}, "scope": "read write", "id.test/verified": true}
		maps.Copy(all, changes)
		return issuer.bearer(t, all)
	}
	exchanges := []exchange{
		{url: "api.test/", send: "Authorization: Bearer " + valid + "|X-User: root|X-Roles: admin|X_Roles: admin", backend: "api",
			has: "Saw-X-User: ann|Saw-X-Roles:|Saw-X_Roles:|Saw-Authorization: Bearer " + valid},
		{url: "api.test/", send: "Authorization: bearer " + valid, backend: "api"},
		{url: "api.test/", send: issuer.bearer(t, claims{"aud": []string{"other", "web"}}), backend: "api"},
		{url: "api.test/", send: issuer.bearer(t, claims{"sub": "a\r\nX-Roles: admin"}) + "|X-User: root", backend: "api", has: "Saw-X-User:|Saw-X-Roles:"},
		{url: "api.test/", send: admin(nil), backend: "api", has: "Saw-X-Roles: user,admin"},
		{url: "api.test/?access_token=" + valid, status: 401},
		{url: "admin.test/", send: admin(nil), backend: "admin"},
	}
	for _, lacking := range []claims{{"realm": nil}, {"realm": claims{"roles": "administrator"}}, {"scope": "read rewrite"}, {"id.test/verified": false}} {
		exchanges = append(exchanges, exchange{url: "admin.test/", send: admin(lacking), status: 403})
	}
	for _, refused := range []string{
		"", "Authorization: Bearer nonsense", "Authorization: Bearer " + unsigned, "Authorization: Bearer " + altered,
		newTokenIssuer(t, jose.RS256).bearer(t, nil),
		issuer.bearer(t, claims{"exp": time.Now().Add(-2 * time.Minute).Unix()}), issuer.bearer(t, claims{"nbf": time.Now().Add(time.Hour).Unix()}),
		issuer.bearer(t, claims{"aud": "other"}), issuer.bearer(t, claims{"aud": nil}),
		issuer.bearer(t, claims{"iss": "https://other.test"}), issuer.bearer(t, claims{"iss": nil}),
	} {
		exchanges = append(exchanges, exchange{url: "api.test/", send: refused, status: 401})
	}
	return exchanges
}
