package admin

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

func TestRequireToken(t *testing.T) {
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
		requireToken(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), signIn, c.source).ServeHTTP(response, request)
		if response.Code != c.want {
			t.Errorf("%s with %q: got %d, want %d", c.path, c.authorization, response.Code, c.want)
		}
	}
}

var answerAll = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { replyOf(http.StatusOK, Status{}).write(w) })

func TestForeignHostsAndOriginsAreRefused(t *testing.T) {
	handler := refuseForeignOrigins(refuseForeignHosts(answerAll, []string{"", "Muster.test"}))
	for _, c := range []struct {
		host, origin, path string
		want               int
	}{
		{"127.0.0.1:18001", "", "/", http.StatusOK},
		{"[::1]:18001", "http://[::1]:18001", statusPath, http.StatusOK},
		{"localhost:9000", "", statusPath, http.StatusOK},
		{"muster.test.", "", statusPath, http.StatusOK},
		{"MUSTER.test", "https://muster.test", statusPath, http.StatusOK},
		{"other.test:18001", "", "/healthz", http.StatusOK},
		{"other.test:18001", "", "/readyz", http.StatusOK},
		{"other.test:18001", "", "/metrics", http.StatusOK},
		{"other.test:18001", "", "/", http.StatusForbidden},
		{"other.test:18001", "http://other.test:18001", statusPath, http.StatusForbidden},
		{"other.test", "", "/metrics/../api/v1/status", http.StatusForbidden},
		{"localhost.other.test", "", statusPath, http.StatusForbidden},
		{"127.0.0.1.other.test", "", statusPath, http.StatusForbidden},
		{"127.0.0.1:18001", "http://other.test", statusPath, http.StatusForbidden},
		{"127.0.0.1:18001", "http://127.0.0.1:8080", statusPath, http.StatusForbidden},
		{"127.0.0.1:18001", "null", "/metrics", http.StatusForbidden},
	} {
		request, response := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		if request.Host = c.host; c.origin != "" {
			request.Header.Set("Origin", c.origin)
		}
		if handler.ServeHTTP(response, request); response.Code != c.want {
			t.Errorf("%s%s from %q: got %d, want %d", c.host, c.path, c.origin, response.Code, c.want)
		}
	}
}

func TestTheClientMayUseAnyName(t *testing.T) {
	server := httptest.NewServer(refuseForeignHosts(answerAll, nil))
	defer server.Close()
	client := NewClient(netaddr.Address{Host: "muster-1.test", Port: 18001}, "")
	client.http.Transport = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}}
	if _, err := client.Status(t.Context()); err != nil {
		t.Error(err)
	}
}
