package admin

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster/muster/internal/netaddr"
)

var answerAll = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, http.StatusOK, Status{}) })

func TestForeignHostsAndOriginsAreRefused(t *testing.T) {
	handler := RefuseForeignOrigins(RefuseForeignHosts(answerAll, []string{"", "Muster.test"}))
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
	server := httptest.NewServer(RefuseForeignHosts(answerAll, nil))
	defer server.Close()
	client := NewClient(netaddr.Address{Host: "muster-1.test", Port: 18001}, "")
	client.http.Transport = &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", server.Listener.Addr().String())
	}}
	if _, err := client.Status(t.Context()); err != nil {
		t.Error(err)
	}
}
