package admin

import (
	"errors"
	"io"
	"net/http"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
)

// NewHandler serves the API, the probes, the metrics and the web page.
func NewHandler(inspector Inspector, ready, stopping <-chan struct{}, metrics, page http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /{$}", page)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		select {
		case <-stopping:
			writeText(w, http.StatusServiceUnavailable, "shutting down")
			return
		default:
		}
		select {
		case <-ready:
			writeText(w, http.StatusOK, "ready")
		default:
			writeText(w, http.StatusServiceUnavailable, ErrNotReady.Error())
		}
	})
	mux.Handle("GET /metrics", metrics)
	mux.Handle("GET "+statusPath, answer(func(r *http.Request) (Status, error) {
		return inspector.Status(r.Context())
	}))
	mux.Handle("GET "+endpointsPath, answer(func(r *http.Request) ([]Endpoint, error) {
		return inspector.Endpoints(r.Context(), r.FormValue("service"))
	}))
	mux.Handle("GET "+digestsPath, answer(func(r *http.Request) ([]Digest, error) {
		return inspector.Digests(r.Context())
	}))
	mux.Handle("GET "+routesPath, answer(func(r *http.Request) ([]explain.Route, error) {
		return inspector.Routes(r.Context())
	}))
	mux.Handle("GET "+explainPath, answer(func(r *http.Request) (*explain.Answer, error) {
		return inspector.Explain(r.Context(), explain.QuestionOf(r.URL.Query()))
	}))
	mux.Handle("GET "+renderPath, answer(func(r *http.Request) (*render.Document, error) {
		return inspector.Render(r.Context(), catalog.ProxyIdentity{
			ID:         r.FormValue("proxy_id"),
			SidecarFor: r.FormValue("sidecar_for"),
			Gateway:    r.FormValue("gateway"),
			Node:       r.FormValue("node"),
			Allocation: r.FormValue("allocation"),
		})
	}))
	return mux
}

func answer[T any](ask func(*http.Request) (T, error)) http.Handler {
	return newQueue(func(r *http.Request) reply {
		switch result, err := ask(r); {
		case errors.Is(err, ErrNotReady):
			return replyOf(http.StatusServiceUnavailable, failure{err.Error()})
		case errors.As(err, new(explain.MalformedError)):
			return replyOf(http.StatusBadRequest, failure{err.Error()})
		case err != nil:
			return replyOf(http.StatusNotFound, failure{err.Error()})
		default:
			return replyOf(http.StatusOK, result)
		}
	})
}

func writeJSON[T any](w http.ResponseWriter, code int, body T) { replyOf(code, body).write(w) }

func writeText(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = io.WriteString(w, text+"\n") // The client may have gone.
}
