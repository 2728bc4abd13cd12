package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

// handlerWith fills in the options that a test has no use for. httptest's requests are for example.com.
func handlerWith(o Options) http.Handler {
	o.Metrics, o.Page, o.SignIn, o.Hosts = http.NotFoundHandler(), http.NotFoundHandler(), http.NotFoundHandler(), []string{"example.com"}
	return NewHandler(o)
}

func TestReadyOnlyBetweenTheFirstCatalogAndShutdown(t *testing.T) {
	ready, stopping := make(chan struct{}), make(chan struct{})
	handler := handlerWith(Options{Ready: ready, Stopping: stopping})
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

func TestOnlyAPostThatIsFromNoPageReleases(t *testing.T) {
	for _, c := range []struct {
		method, origin string
		releases       bool
	}{{http.MethodPost, "", true}, {http.MethodGet, "", false}, {http.MethodPost, "http://page.test", false}, {http.MethodPost, "http://example.com", false}} {
		released := false
		request, answer := httptest.NewRequestWithContext(t.Context(), c.method, releasePath, nil), httptest.NewRecorder()
		if c.origin != "" {
			request.Header.Set("Origin", c.origin)
		}
		handlerWith(Options{Release: func() Released {
			released = true
			return Released{}
		}}).ServeHTTP(answer, request)
		if released != c.releases || (answer.Code == http.StatusOK) != c.releases {
			t.Errorf("%+v: released is %t, with status %d", c, released, answer.Code)
		}
	}
}
