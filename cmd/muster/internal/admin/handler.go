package admin

import (
	"errors"
	"io"
	"net/http"
	"net/http/pprof"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/files/secretfile"
)

// Options configure the handler of the admin port.
type Options struct {
	Inspector Inspector
	// Release lets held removals through.
	Release func() Released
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
}

// NewHandler returns the handler for the API, the probes, the metrics and the web page, behind its access checks.
func NewHandler(o Options) http.Handler {
	mux := http.NewServeMux()
	addInspector(mux, o.Inspector)
	mux.Handle("GET /{$}", o.Page)
	mux.Handle("GET /metrics", o.Metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		switch {
		case isClosed(o.Stopping):
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
		case isClosed(o.Ready):
			_, _ = io.WriteString(w, "ready\n")
		default:
			http.Error(w, ErrNotReady.Error(), http.StatusServiceUnavailable)
		}
	})
	// This is the one route that changes anything, so not even the server's own page may call it.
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
		return refuseForeignOrigins(requireToken(mux, o.SignIn, o.Token))
	}
	return refuseForeignOrigins(refuseForeignHosts(mux, o.Hosts))
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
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

// queued returns a handler that answers with the JSON of what ask returns, through a [queue] of its own.
func queued[T any](ask func(*http.Request) (T, error)) http.Handler {
	return newQueue(func(r *http.Request) reply {
		switch result, err := ask(r); {
		case errors.Is(err, ErrNotReady):
			return errorReply(http.StatusServiceUnavailable, "%v", err)
		case errors.As(err, new(explain.MalformedError)):
			return errorReply(http.StatusBadRequest, "%v", err)
		case err != nil:
			return errorReply(http.StatusNotFound, "%v", err)
		default:
			return replyOf(http.StatusOK, result)
		}
	})
}
