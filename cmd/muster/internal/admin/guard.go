package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"

	"github.com/muster/muster/internal/files/secretfile"
)

// Guard asks every client for the token, but for the probes. A client on loopback is no exception,
// since it may be a proxy for others. One that asks for the page without it gets signIn.
func Guard(next, signIn http.Handler, source secretfile.TokenSource) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isProbe(r) {
			next.ServeHTTP(w, r)
			return
		}
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		switch wanted, err := source(); {
		case err != nil:
			writeJSON(w, http.StatusServiceUnavailable, failure{"the server cannot read a token from its --admin-token-file"})
		case !strings.EqualFold(scheme, "Bearer") || !same(strings.TrimSpace(given), wanted):
			w.Header().Set("WWW-Authenticate", `Bearer realm="muster"`)
			if r.URL.Path == "/" {
				signIn.ServeHTTP(w, r)
				return
			}
			writeJSON(w, http.StatusUnauthorized, failure{"the admin API's token is missing or wrong: pass --admin-token-file"})
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isProbe(r *http.Request) bool { return r.URL.Path == "/healthz" || r.URL.Path == "/readyz" }

// same compares hashes, so that its time does not tell even the length.
func same(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}
