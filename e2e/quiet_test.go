package e2e

import (
	"bufio"
	"flag"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

var quietFor = flag.Duration("quiet.for", 0, "how long streams are kept silent: Envoy's own timeouts are 5m for HTTP and 1h for TCP")

func TestQuietStreamsStayOpen(t *testing.T) {
	if *quietFor == 0 {
		t.Skip("it waits for real time to pass, so it needs -quiet.for")
	}
	t.Parallel()
	over := make(chan struct{})
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer func() { _ = conn.Close() }()
		head := "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close"
		if r.Header.Get("Upgrade") != "" {
			head = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket"
		}
		_, _ = io.WriteString(conn, head+"\r\n\r\ndata: first\n")
		<-over
		_, _ = io.WriteString(conn, "data: second\n")
	}))
	t.Cleanup(service.Close)
	overHTTP, overTCP := startEntrances(t, []int{rig.Port(service.Listener.Addr().String())})

	var streams sync.WaitGroup
	for i, entrance := range append(overHTTP, overTCP...) {
		for kind, upgrade := range map[string]string{"event stream": "", "WebSocket": "Connection: Upgrade\r\nUpgrade: websocket\r\n"} {
			conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", entrance)
			rig.Check(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			_, err = io.WriteString(conn, "GET / HTTP/1.1\r\nHost: a.test\r\n"+upgrade+"\r\n")
			rig.Check(t, err)
			lines := bufio.NewScanner(conn)
			await := func(text string) {
				for lines.Scan() {
					if strings.HasSuffix(lines.Text(), text) {
						return
					}
				}
				t.Errorf("the %s at entrance %d ended before its %s event", kind, i, text)
			}
			await("first")
			streams.Go(func() { await("second") })
		}
	}
	time.AfterFunc(*quietFor, func() { close(over) })
	streams.Wait()
}
