package admin

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster/muster/internal/files/secretfile"
)

func TestGuard(t *testing.T) {
	right, broken := secretfile.FixedToken("right"), func() (string, error) { return "", errors.New("gone") }
	signIn := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusTeapot) })
	for _, c := range []struct {
		source              secretfile.TokenSource
		path, authorization string
		want                int
	}{
		{right, "/metrics", "Bearer right", http.StatusOK},
		{right, "/metrics", "bearer right", http.StatusOK},
		{right, "/metrics", "", http.StatusUnauthorized},
		{right, "/", "Bearer right", http.StatusOK},
		{right, "/", "Bearer righ", http.StatusTeapot},
		{right, "/metrics", "Bearer righ", http.StatusUnauthorized},
		{right, statusPath, "Basic right", http.StatusUnauthorized},
		{right, "/healthz/../metrics", "", http.StatusUnauthorized},
		{broken, statusPath, "Bearer ", http.StatusServiceUnavailable},
		{broken, "/healthz", "", http.StatusOK},
		{broken, "/readyz", "", http.StatusOK},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", c.authorization)
		Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), signIn, c.source).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%s with %q: got %d, want %d", c.path, c.authorization, response.Code, c.want)
		}
	}
}
