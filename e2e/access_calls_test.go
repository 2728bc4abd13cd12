package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster/muster/e2e/internal/rig"
)

// startHTTPS serves a handler with a certificate, and returns its port.
func startHTTPS(t *testing.T, certificates *rig.Certificates, handler http.Handler) int {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
	rig.Check(t, err)
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{pair}}, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return rig.Port(server.Listener.Addr().String())
}

// droppingFirst closes the connection of the first request with no answer, as a server does that has just ended an idle one.
func droppingFirst(next http.HandlerFunc) http.HandlerFunc {
	var hasDropped atomic.Bool
	return func(w http.ResponseWriter, r *http.Request) {
		if hasDropped.CompareAndSwap(false, true) {
			panic(http.ErrAbortHandler)
		}
		next(w, r)
	}
}

// The servers that a gateway calls are verified by the system's authorities, and a call outlasts a connection that fails.
func TestCallsForKeysAndForwardAuth(t *testing.T) {
	t.Parallel()
	issuer, mux := newTokenIssuer(t, jose.ES256), http.NewServeMux()
	keySet := keySetOf(t, issuer)
	keys := func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, keySet) }
	mux.HandleFunc("/keys", keys)
	mux.HandleFunc("/sso", singleSignOn)
	mux.HandleFunc("/dropping/keys", droppingFirst(keys))
	mux.HandleFunc("/dropping/sso", droppingFirst(singleSignOn))
	public, misnamed := rig.NewCertificates(t, "localhost"), rig.NewCertificates(t, "other.test")
	// The machine's own bundle, if it is at this place, makes the test's as large and as varied as a real one.
	bundle, _ := os.ReadFile("/etc/ssl/certs/ca-certificates.crt")
	for _, trusted := range []*rig.Certificates{public, misnamed} {
		authority, err := os.ReadFile(trusted.CAFile)
		rig.Check(t, err)
		bundle = append(bundle, authority...)
	}
	at := func(certificates *rig.Certificates) string {
		return fmt.Sprint("https://localhost:", startHTTPS(t, certificates, mux))
	}
	urls := map[string]string{"public": at(public), "misnamed": at(misnamed), "unknown": at(rig.NewCertificates(t, "localhost"))}
	urls["dropping"] = urls["public"] + "/dropping"

	gateway, tags, middlewares := newEdge(t), map[string]string{}, ""
	var answers []exchange
	for name, url := range urls {
		middlewares += fmt.Sprintf("\n      - {name: jwt-%s, jwt: {issuer: 'https://id.test', audience: api, jwks_url: '%s/keys'}}", name, url)
		middlewares += fmt.Sprintf("\n      - {name: sso-%s, forward_auth: {url: '%s/sso'}}", name, url)
		for kind, own := range map[string]string{
			"jwt":     "muster.middlewares=jwt-" + name,
			"sso":     "muster.middlewares=sso-" + name,
			"jwt-tag": "'muster.jwt.issuer=https://id.test', muster.jwt.audience=api, 'muster.jwt.jwks_url=" + url + "/keys'",
			"sso-tag": "'muster.forward_auth.url=" + url + "/sso'",
			"sso-traefik": fmt.Sprintf("traefik.enable=true, 'traefik.http.routers.%[1]s.rule=Host(`sso-traefik-%[1]s.test`)', "+
				"traefik.http.routers.%[1]s.middlewares=%[1]s, 'traefik.http.middlewares.%[1]s.forwardauth.address=%[2]s/sso'", name, url),
		} {
			service := kind + "-" + name
			if tags[service] = own; kind != "sso-traefik" {
				tags[service] += ", muster.host=" + service + ".test"
			}
			answer := exchange{url: service + ".test/", send: "X-A: secret|" + issuer.bearer(t, nil), backend: service}
			if name == "misnamed" || name == "unknown" {
				answer.backend, answer.status = "", map[string]int{"jwt": 401, "sso": 503}[kind[:3]]
			}
			answers = append(answers, answer)
		}
	}
	config := fmt.Sprintf("gateways:\n  - name: edge\n    default: true\n    dialects: [traefik]\n    listeners: [{name: web, address: %q}]\n    middlewares:%s\n",
		string(gateway), middlewares)
	server := rig.StartServer(t, rig.Muster("serve", "--config", rig.WriteFile(t, "muster.yaml", config),
		"--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags))).With("SSL_CERT_FILE="+rig.WriteFile(t, "bundle.pem", string(bundle))))
	server.AwaitReady(t)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	// Muster resolves a tag's host beside its first answers.
	for _, host := range []string{"sso-tag-public", "sso-traefik-public"} {
		gateway.request(host+".test", "/").AwaitStatus(t, http.StatusUnauthorized)
	}
	server.AwaitSynced(t, 1)
	expectExchanges(t, gateway, answers)
	server.AwaitNoProblems(t)
}
