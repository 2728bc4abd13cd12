package admin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"io"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/wakeup"
)

// Options configure the handler of the admin port.
type Options struct {
	Inspector Inspector
	// Release lets held removals through.
	Release func() Released
	// MetricsTargets lists the proxies for Prometheus.
	MetricsTargets func() ([]MetricsTarget, error)
	// Steer carries out a request for an override.
	Steer func(context.Context, OverrideRequest) OverrideResult
	// Ready is closed once there is a catalog to serve, and Stopping once the server shuts down.
	Ready, Stopping <-chan struct{}
	// SignIn is served in place of Page to a browser that lacks the token.
	Metrics, Page, SignIn http.Handler
	// Profiles adds Go's profiles under /debug/pprof/.
	Profiles bool
	// Token is required of every client but the probes. If it is nil, browsers are served only under
	// an IP, localhost and these Hosts.
	Token secretfile.TokenSource
	Hosts []string
	// ReadToken, if it is not nil, stands in for Token in the requests that change nothing.
	ReadToken secretfile.TokenSource
}

// NewHandler returns the handler for the API, the probes, the metrics and the web page, behind its access checks.
func NewHandler(o Options) http.Handler {
	mux := http.NewServeMux()
	addInspector(mux, o.Inspector)
	addTraffic(mux, o.Inspector)
	mux.Handle("GET /{$}", o.Page)
	mux.Handle("GET /metrics", o.Metrics)
	mux.Handle("GET "+targetsPath, queued(func(*http.Request) ([]MetricsTarget, error) { return o.MetricsTargets() }))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case wakeup.IsClosed(o.Stopping):
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case wakeup.IsClosed(o.Ready):
			_, _ = io.WriteString(w, "ready\n")
		default:
			http.Error(w, ErrNotReady.Error(), http.StatusServiceUnavailable)
		}
	})
	// These two routes change what is served, so not even the server's own page may call them.
	mux.Handle("POST "+overridesPath, serveOverrides(o))
	mux.HandleFunc("POST "+releasePath, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Origin") != "" {
			errorReply(http.StatusForbidden, "a web page may not ask for a release").write(w)
			return
		}
		replyOf(http.StatusOK, o.Release()).write(w)
	})
	if o.Profiles {
		// The command line is left out, since a URL in it may hold a password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	if o.Token != nil {
		return refuseForeignOrigins(allowReaders(mux, requireToken(mux, o.SignIn, o.Token), o.ReadToken))
	}
	return refuseForeignOrigins(refuseForeignHosts(mux, o.Hosts))
}

// addInspector adds a route for each method of an [Inspector].
func addInspector(mux *http.ServeMux, inspector Inspector) {
	mux.Handle("GET "+statusPath, queued(func(r *http.Request) (Status, error) {
		return inspector.Status(r.Context())
	}))
	mux.Handle("GET "+endpointsPath, queued(func(r *http.Request) ([]Endpoint, error) {
		return inspector.Endpoints(r.Context(), r.FormValue("service"))
	}))
	mux.Handle("GET "+digestsPath, queued(func(r *http.Request) ([]Digest, error) {
		return inspector.Digests(r.Context())
	}))
	mux.Handle("GET "+routesPath, queued(func(r *http.Request) ([]explain.Route, error) {
		if host := r.FormValue("host"); host != "" {
			return inspector.RoutesFor(r.Context(), host)
		}
		return inspector.Routes(r.Context())
	}))
	mux.Handle("GET "+explainPath, queued(func(r *http.Request) (*explain.Answer, error) {
		return inspector.Explain(r.Context(), explain.QuestionOf(r.URL.Query()))
	}))
	mux.Handle("GET "+renderPath, queued(func(r *http.Request) (*render.Document, error) {
		return inspector.Render(r.Context(), catalog.ProxyIdentity{
			ID:         r.FormValue("proxy_id"),
			SidecarFor: r.FormValue("sidecar_for"),
			Gateway:    r.FormValue("gateway"),
			Node:       r.FormValue("node"),
			Allocation: r.FormValue("allocation"),
		})
	}))
}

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
