package admin

import (
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// clientHeader marks a request as not a web page's: browsers let no script set a header with this prefix.
const clientHeader = "Sec-Muster-Client"

// RefuseForeignOrigins keeps the pages of other sites from calling the server through a visitor's browser.
func RefuseForeignOrigins(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, origin := range r.Header.Values("Origin") {
			if site, err := url.Parse(origin); err != nil || site.Host == "" || !strings.EqualFold(site.Host, r.Host) {
				writeJSON(w, http.StatusForbidden, failure{fmt.Sprintf("the admin API does not answer pages of %.100q", origin)})
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// RefuseForeignHosts is for a server that has no token. Any site can point its own name at the
// server's IP, and would then be the same origin; so the only names taken are localhost and those given.
// Probes and metrics show nothing of the catalog, and are asked for under any name.
func RefuseForeignHosts(next http.Handler, names []string) http.Handler {
	names = append(slices.Clone(names), "localhost")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := strings.TrimSuffix((&url.URL{Host: r.Host}).Hostname(), ".")
		_, notIP := netip.ParseAddr(host)
		own := host == "" || notIP == nil || slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.TrimSuffix(name, "."), host) })
		if own || isProbe(r) || r.URL.Path == "/metrics" || r.Header.Get(clientHeader) != "" {
			next.ServeHTTP(w, r)
			return
		}
		writeJSON(w, http.StatusForbidden, failure{fmt.Sprintf("%.100q is not a name of this server: use its IP, or start it with that name as --admin-host, or with an --admin-token-file", host)})
	})
}
