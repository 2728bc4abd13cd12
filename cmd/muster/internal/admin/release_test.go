package admin

import (
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestOnlyAPostThatIsFromNoPageReleases(t *testing.T) {
	for _, c := range []struct {
		method, origin string
		releases       bool
	}{{http.MethodPost, "", true}, {http.MethodGet, "", false}, {http.MethodPost, "http://page.test", false}} {
		released := false
		request, answer := httptest.NewRequestWithContext(t.Context(), c.method, releasePath, nil), httptest.NewRecorder()
		request.Header.Set("Origin", c.origin)
		WithRelease(http.NotFoundHandler(), func() Released {
			released = true
			return Released{}
		}).ServeHTTP(answer, request)
		if released != c.releases || (answer.Code == http.StatusOK) != c.releases {
			t.Errorf("%+v: released is %t, with status %d", c, released, answer.Code)
		}
	}
}
