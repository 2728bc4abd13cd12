package admin

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/muster/muster/internal/netaddr"
)

func TestClientRecognisesAnotherKindOfServer(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"no such route": http.NotFound,
		"web page":      func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(handler)
			defer server.Close()
			address, err := netaddr.Parse(server.Listener.Addr().String())
			if err != nil {
				t.Fatal(err)
			}
			want := address.String() + " does not answer like Muster's admin API"
			if _, err := NewClient(address, "").Status(t.Context()); err == nil || !strings.HasPrefix(err.Error(), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		})
	}
}
