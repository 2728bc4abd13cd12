package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/internal/files/secretfile"
)

// requireToken refuses every request that lacks the token, but for the probes. A client on loopback is no exception, since
// it may be a proxy for others. One that asks for the page without the token gets signIn.
func requireToken(next, signIn http.Handler, source secretfile.TokenSource) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if isProbe(r) {
			next.ServeHTTP(w, r)
			return
		}
		scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		wanted, err := source()
		switch {
		case err != nil:
			errorReply(http.StatusServiceUnavailable, "the server cannot read a token from its --admin-token-file").write(w)
		case !strings.EqualFold(scheme, "Bearer") || !sameSecret(strings.TrimSpace(given), wanted):
			w.Header().Set("WWW-Authenticate", `Bearer realm="muster"`)
			if r.URL.Path == "/" {
				signIn.ServeHTTP(w, r)
				return
			}
			errorReply(http.StatusUnauthorized, "the admin API's token is missing or wrong: pass --admin-token-file").write(w)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func isProbe(r *http.Request) bool { return r.URL.Path == "/healthz" || r.URL.Path == "/readyz" }

// sameSecret reports whether two secrets are equal. It compares hashes, so that its time does not tell even their length.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

// clientHeader marks a request as not a web page's: browsers let no script set a header with this prefix.
const clientHeader = "Sec-Muster-Client"

// refuseForeignOrigins keeps the pages of other sites from calling the server through a visitor's browser.
func refuseForeignOrigins(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, origin := range r.Header.Values("Origin") {
			if site, err := url.Parse(origin); err != nil || site.Host == "" || !strings.EqualFold(site.Host, r.Host) {
				errorReply(http.StatusForbidden, "the admin API does not answer pages of %.100q", origin).write(w)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// refuseForeignHosts protects a server that has no token from DNS rebinding. Any site can point its own name at the server's
// IP, and would then be the same origin; so the only names accepted are localhost and those given. Probes and metrics show
// nothing of the catalog, and are served under any name.
func refuseForeignHosts(next http.Handler, names []string) http.Handler {
	names = append(slices.Clone(names), "localhost")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
		_, notIP := netip.ParseAddr(host)
		named := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSuffix(name, "."), host) })
		if host == "" || notIP == nil || named || isProbe(r) || r.URL.Path == "/metrics" || r.Header.Get(clientHeader) != "" {
			next.ServeHTTP(w, r)
			return
		}
		errorReply(http.StatusForbidden, "%.100q is not a name of this server: use its IP, "+
			"or start it with that name as --admin-host, or with an --admin-token-file", host).write(w)
	})
}
