package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/http"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// meshIssuer signs the tokens of one of Consul's JWT providers.
type meshIssuer struct {
	name string
	key  *ecdsa.PrivateKey
}

func newMeshIssuer(t *testing.T, name string) meshIssuer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	return meshIssuer{name, key}
}

func (i meshIssuer) keySet(t *testing.T) []byte {
	t.Helper()
	set, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: i.key.Public(), Algorithm: "ES256"}}})
	rig.Check(t, err)
	return set
}

// token has the issuer's name and the audience shop, unless the claims say otherwise.
func (i meshIssuer) token(t *testing.T, claims map[string]any) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key}, nil)
	rig.Check(t, err)
	all := map[string]any{"iss": i.name, "aud": "shop"}
	maps.Copy(all, claims)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	rig.Check(t, err)
	return token
}

// serveKeys serves the issuer's keys over TLS.
func (i meshIssuer) serveKeys(t *testing.T, address string, certificates *rig.Certificates) {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
	rig.Check(t, err)
	listener, err := tls.Listen("tcp", address, &tls.Config{Certificates: []tls.Certificate{pair}})
	rig.Check(t, err)
	keys := i.keySet(t)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(keys) })}
	go func() { _ = server.Serve(listener) }() // It ends when it is closed.
	t.Cleanup(func() { _ = server.Close() })
}

func withBearer(port int, path, token string) rig.Request {
	return rig.Request{To: rig.Local(port), Path: path, Header: http.Header{"Authorization": {"Bearer " + token}}}
}

func TestParityTokens(t *testing.T) {
	staff, partner, forger := newMeshIssuer(t, "staff"), newMeshIssuer(t, "partner"), newMeshIssuer(t, "staff")
	valid, admin := staff.token(t, nil), staff.token(t, map[string]any{"realm": map[string]string{"role": "admin"}})
	spoofed := rig.Request{To: rig.Local(9001), Path: "/open", Header: http.Header{"X-Payload": {"made-up"}}}
	ofPartner := func(port int, header, value string) rig.Request {
		return rig.Request{To: rig.Local(port), Path: "/items", Header: http.Header{header: {value + partner.token(t, nil)}}}
	}
	filed, public, misnamed := meshIssuer{"filed", staff.key}, meshIssuer{"public", partner.key}, meshIssuer{"misnamed", partner.key}
	justExpired := func(w *parity.World) string {
		response, _ := withBearer(9001, "/keys", filed.token(w.T, map[string]any{"exp": time.Now().Add(-10 * time.Second).Unix()})).Try() // With no answer, the status is 0.
		return strconv.Itoa(response.Status)
	}
	onGateway := func(outcome string) *parity.Difference {
		return &parity.Difference{Muster: outcome, Documented: "A terminating gateway verifies tokens as a sidecar does"}
	}
	parity.Run(t, parity.Case{
		ACL:       true,
		Variables: map[string]string{"JWKS": base64.StdEncoding.EncodeToString(staff.keySet(t))},
		Setup: func(t *testing.T, w *parity.World) {
			t.Helper()
			partner.serveKeys(t, "127.0.0.1:8443", w.Certificates)
			// The certificate does not have this address.
			partner.serveKeys(t, "127.0.0.2:8443", w.Certificates)
			rig.Check(t, os.WriteFile(parity.Folder+"/keys.json", staff.keySet(t), 0o644))
			// Only the case's own mount namespace sees this.
			rig.Command{Path: "mount", Args: []string{"--bind", w.Certificates.CAFile, "/etc/ssl/certs/ca-certificates.crt"}}.Output(t)
		},
		Services: `
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [
    {DestinationName: api, LocalBindPort: 9001}, {DestinationName: orders, LocalBindPort: 9002}, {DestinationName: ledger, LocalBindPort: 9003}]}}}
- {Name: api, Port: 8001, Connect: {SidecarService: {Port: 21001}}}
- {Name: orders, Port: 8002, Connect: {SidecarService: {Port: 21002}}}
- {Name: ledger, Port: 8003}
- {Kind: terminating-gateway, Name: exit, Address: 127.0.0.1, Port: 21003}`,
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: jwt-provider, Name: staff, Issuer: staff, Audiences: [shop], JSONWebKeySet: {Local: {JWKS: "${JWKS}"}}, Forwarding: {HeaderName: X-Payload}}
- Kind: jwt-provider
  Name: partner
  Issuer: partner
  Locations: [{Header: {Name: X-Token, ValuePrefix: "Token "}}, {Cookie: {Name: session}}]
  JSONWebKeySet:
    Remote: {URI: "https://127.0.0.1:8443/keys", RequestTimeoutMs: 5000, JWKSCluster: {TLSCertificates: {TrustedCA: {InlineString: "${CA}"}}}}
- {Kind: jwt-provider, Name: filed, Issuer: filed, ClockSkewSeconds: 1, JSONWebKeySet: {Local: {Filename: /run/parity/keys.json}}}
- {Kind: jwt-provider, Name: public, Issuer: public, JSONWebKeySet: {Remote: {URI: "https://127.0.0.1:8443/keys", RequestTimeoutMs: 5000}}}
- {Kind: jwt-provider, Name: misnamed, Issuer: misnamed, JSONWebKeySet: {Remote: {URI: "https://127.0.0.2:8443/keys", RequestTimeoutMs: 5000}}}
- Kind: service-intentions
  Name: api
  Sources:
    - Name: web
      Permissions:
        - {Action: allow, HTTP: {PathPrefix: /open}}
        - {Action: allow, HTTP: {PathPrefix: /keys}, JWT: {Providers: [{Name: filed}, {Name: public}, {Name: misnamed}]}}
        - {Action: allow, HTTP: {PathPrefix: /admin}, JWT: {Providers: [{Name: staff, VerifyClaims: [{Path: [realm, role], Value: admin}]}]}}
        - {Action: deny, HTTP: {PathPrefix: /closed}, JWT: {Providers: [{Name: partner}]}}
        - {Action: allow, HTTP: {PathPrefix: /}, JWT: {Providers: [{Name: staff}, {Name: partner}]}}
- {Kind: service-intentions, Name: orders, JWT: {Providers: [{Name: staff}]}, Sources: [{Name: web, Action: allow}]}
- {Kind: service-intentions, Name: ledger, JWT: {Providers: [{Name: partner}]}, Sources: [{Name: web, Action: allow}]}
- {Kind: terminating-gateway, Name: exit, Services: [{Name: ledger}]}`,
		Proxies: []parity.Proxy{
			{ID: "web-sidecar-proxy"}, {ID: "api-sidecar-proxy", Far: true}, {ID: "orders-sidecar-proxy", Far: true},
			{ID: "exit", Gateway: "terminating", Far: true, OnlyMuster: true},
		},
		Probes: []parity.Probe{
			{Name: "a permission with no JWT", Request: spoofed, Saw: []string{"X-Payload"}, Want: "200 api /open"},
			{Name: "no token", Request: rig.Request{To: rig.Local(9001), Path: "/items"}, Want: "403"},
			{Name: "a valid token", Request: withBearer(9001, "/items", valid), Saw: []string{"X-Payload", "Authorization"}, Want: "200 api /items"},
			{Name: "a forged token", Request: withBearer(9001, "/items", forger.token(t, nil)), Want: "403"},
			{Name: "an expired token", Request: withBearer(9001, "/items", staff.token(t, map[string]any{"exp": time.Now().Add(-time.Hour).Unix()})), Want: "403"},
			{Name: "another audience", Request: withBearer(9001, "/items", staff.token(t, map[string]any{"aud": "bank"})), Want: "403"},
			{Name: "another issuer", Request: withBearer(9001, "/items", staff.token(t, map[string]any{"iss": "partner"})), Want: "403"},
			{Name: "no issuer", Request: withBearer(9001, "/items", staff.token(t, map[string]any{"iss": ""})), Want: "403"},
			{Name: "the claim", Request: withBearer(9001, "/admin", admin), Want: "200 api /admin"},
			{Name: "no claim, and a later permission that would allow", Request: withBearer(9001, "/admin", valid), Want: "403"},
			{Name: "a deny whose JWT the request lacks", Request: withBearer(9001, "/closed", valid), Want: "403"},
			{Name: "fetched keys, and a header", Request: ofPartner(9001, "X-Token", "Token "), Saw: []string{"X-Token"}, Want: "200 api /items"},
			{Name: "fetched keys, and a cookie", Request: ofPartner(9001, "Cookie", "session="), Want: "200 api /items"},
			{Name: "a place that the provider does not name", Request: ofPartner(9001, "Authorization", "Bearer "), Want: "403"},
			{Name: "keys in a file", Request: withBearer(9001, "/keys", filed.token(t, nil)), Want: "200 api /keys"},
			{Name: "a key server that the system trusts", Request: withBearer(9001, "/keys", public.token(t, nil)), Want: "200 api /keys"},
			{
				Name: "a key server with another's certificate", Request: withBearer(9001, "/keys", misnamed.token(t, nil)), Want: "200 api /keys",
				Differs: &parity.Difference{Muster: "403", Documented: "A key server's certificate is always verified, with its name"},
			},
			{Name: "the clock's skew", Observe: justExpired, Want: "200", Differs: &parity.Difference{Muster: "403", Documented: "allow 60 s whatever the entry says"}},
			{Name: "the whole intention's JWT", Request: withBearer(9002, "/", valid), Want: "200 orders /"},
			{Name: "without that JWT", Request: local(9002), Want: "403"},
			{Name: "a provider that it does not name", Request: ofPartner(9002, "X-Token", "Token "), Want: "403"},
			{Name: "a terminating gateway, and no token", Request: local(9003), Want: "503", Differs: onGateway("403")},
			{Name: "a terminating gateway, and the token", Request: ofPartner(9003, "X-Token", "Token "), Want: "503", Differs: onGateway("200 ledger /items")},
		},
		Notes: []string{"certificate is always verified", "ClockSkewSeconds", "a terminating gateway verifies tokens"},
	})
}

// Where the default is to allow, Consul's server drops every rule that allows, and their JWTs with them.
func TestParityTokensWhereTheDefaultAllows(t *testing.T) {
	staff := newMeshIssuer(t, "staff")
	parity.Run(t, parity.Case{
		Variables: map[string]string{"JWKS": base64.StdEncoding.EncodeToString(staff.keySet(t))},
		Services: `
- {Name: web, Port: 8000, Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [{DestinationName: api, LocalBindPort: 9001}]}}}}
- {Name: api, Port: 8001, Connect: {SidecarService: {Port: 21001}}}`,
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: jwt-provider, Name: staff, Issuer: staff, JSONWebKeySet: {Local: {JWKS: "${JWKS}"}}}
- Kind: service-intentions
  Name: api
  Sources:
    - Name: web
      Permissions:
        - {Action: allow, HTTP: {PathPrefix: /admin}, JWT: {Providers: [{Name: staff}]}}
        - {Action: deny, HTTP: {PathPrefix: /closed}, JWT: {Providers: [{Name: staff}]}}`,
		Proxies: []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "api-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "no permission", Request: local(9001), Want: "200 api /"},
			{Name: "an allow with its token", Request: withBearer(9001, "/admin", staff.token(t, nil)), Want: "200 api /admin"},
			{Name: "a deny with its token", Request: withBearer(9001, "/closed", staff.token(t, nil)), Want: "403"},
			{
				Name: "an allow without its token", Request: withBearer(9001, "/admin", "none"), Want: "200 api /admin",
				Differs: &parity.Difference{Muster: "403", Documented: "Muster asks for the token whatever the default policy"},
			},
			{
				Name: "a deny without its token", Request: withBearer(9001, "/closed", "none"), Want: "200 api /closed",
				Differs: &parity.Difference{Muster: "403", Documented: "a deny holds with or without the token"},
			},
		},
		Problems: []string{"asks for a JWT that Consul's own proxies do not check"},
	})
}
