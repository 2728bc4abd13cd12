package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestReadyOnlyBetweenTheFirstCatalogAndShutdown(t *testing.T) {
	ready, stopping := make(chan struct{}), make(chan struct{})
	handler := NewHandler(nil, ready, stopping, http.NotFoundHandler(), http.NotFoundHandler())
	expect := func(want int) {
		t.Helper()
		response := httptest.NewRecorder()
		if handler.ServeHTTP(response, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/readyz", nil)); response.Code != want {
			t.Errorf("/readyz answers %d, want %d", response.Code, want)
		}
	}
	expect(http.StatusServiceUnavailable)
	close(ready)
	expect(http.StatusOK)
	close(stopping)
	expect(http.StatusServiceUnavailable)
}
