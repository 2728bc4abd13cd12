package admin

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/muster/muster/internal/files/secretfile"
)

func TestWhoMaySteer(t *testing.T) {
	const drain, local, remote, client = "?kind=drain&node=n1", "127.0.0.1:9", "192.0.2.1:9", clientHeader + ": 1"
	for name, c := range map[string]struct {
		hasToken            bool
		peer, query, header string
		want                int
	}{
		"a local command":           {false, local, drain, client, http.StatusOK},
		"a form of another site":    {false, local, drain, "Origin: http://other.test", http.StatusForbidden},
		"a browser with no origin":  {false, local, drain, "", http.StatusForbidden},
		"another machine":           {false, remote, drain, client, http.StatusForbidden},
		"through a local proxy":     {false, local, drain, client + "\nX-Forwarded-For: 192.0.2.1", http.StatusForbidden},
		"the token":                 {true, remote, drain, client + "\nAuthorization: Bearer admin", http.StatusOK},
		"no token":                  {true, local, drain, client, http.StatusUnauthorized},
		"the token that only reads": {true, local, drain, client + "\nAuthorization: Bearer reader", http.StatusForbidden},
		"the page with the token":   {true, local, drain, "Origin: http://127.0.0.1:18001\nAuthorization: Bearer admin", http.StatusForbidden},
		"a misspelt parameter":      {false, local, drain + "&instnace=a", client, http.StatusBadRequest},
		"a drain of nothing":        {false, local, "?kind=drain", client, http.StatusBadRequest},
		"a freeze of one node":      {false, local, "?kind=freeze&node=n1", client, http.StatusBadRequest},
		"a time that has passed":    {false, local, drain + "&for=-1m", client, http.StatusBadRequest},
	} {
		steered := false
		options := Options{Page: answerAll, Metrics: answerAll, Steer: func(context.Context, OverrideRequest) OverrideResult {
			steered = true
			return OverrideResult{}
		}}
		if c.hasToken {
			options.Token, options.ReadToken = secretfile.FixedToken("admin"), secretfile.FixedToken("reader")
		}
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "http://127.0.0.1:18001"+overridesPath+c.query, nil)
		request.RemoteAddr = c.peer
		for line := range strings.Lines(c.header) {
			key, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
			request.Header.Set(key, value)
		}
		response := httptest.NewRecorder()
		NewHandler(options).ServeHTTP(response, request)
		if response.Code != c.want || steered != (c.want == http.StatusOK) {
			t.Errorf("%s: got %d, want %d; steered: %t", name, response.Code, c.want, steered)
		}
	}
}

func TestTheSecondTokenReads(t *testing.T) {
	handler := NewHandler(Options{Page: answerAll, Metrics: answerAll, Token: secretfile.FixedToken("admin"), ReadToken: secretfile.FixedToken("reader")})
	for token, want := range map[string]int{"admin": http.StatusOK, "reader": http.StatusOK, "other": http.StatusUnauthorized} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/metrics", nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(response, request)
		if response.Code != want {
			t.Errorf("the token %q: got %d, want %d", token, response.Code, want)
		}
	}
}
