package admin

import (
	"context"
	"net/http"
)

const releasePath = "/api/v1/release"

// Released has a line for people on each thing that was held back.
type Released struct {
	Released []string `json:"released"`
}

// WithRelease adds the one route that changes anything. No page in a browser can call it.
func WithRelease(next http.Handler, release func() Released) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", next)
	mux.HandleFunc("POST "+releasePath, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Origin") != "" {
			writeJSON(w, http.StatusForbidden, failure{"a web page may not ask for a release"})
			return
		}
		writeJSON(w, http.StatusOK, release())
	})
	return mux
}

// Release has the server let through what it holds back.
func (c *Client) Release(ctx context.Context) (Released, error) {
	return call[Released](ctx, c, http.MethodPost, releasePath, nil)
}
