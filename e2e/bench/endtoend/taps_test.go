package endtoend

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

// crossing is what a tap can see go by.
type crossing int

const (
	// news is the answer to a blocking query.
	news crossing = iota
	// read is the answer to a request for one service or allocation.
	read
	toEnvoy
	fromEnvoy
)

type sighting struct {
	crossing
	at time.Time
	// service is that of a read, and empty for an allocation.
	service string
}

// taps are relays in front of the catalog and of xDS, which note when something has passed.
type taps struct {
	requests atomic.Int64

	mu        sync.Mutex
	sightings []sighting
}

func (t *taps) note(what crossing, service string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sightings = append(t.sightings, sighting{what, time.Now(), service})
}

func (t *taps) take() (taken []sighting) {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken, t.sightings = t.sightings, nil
	return taken
}

// beforeCatalog returns the address to use instead of the target. With no taps, that is the target.
func (t *taps) beforeCatalog(tb testing.TB, target string) string {
	tb.Helper()
	if t == nil {
		return target
	}
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	proxy := &httputil.ReverseProxy{
		Rewrite:      func(r *httputil.ProxyRequest) { r.SetURL(&url.URL{Scheme: "http", Host: target}) },
		Transport:    transport,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.requests.Add(1)
		proxy.ServeHTTP(w, r)
		switch folder, name := path.Split(r.URL.Path); {
		case strings.HasSuffix(folder, "/service/"):
			t.note(read, name)
		case strings.HasSuffix(folder, "/allocation/"):
			t.note(read, "")
		case r.URL.Query().Has("index"):
			t.note(news, "")
		}
	}))
	tb.Cleanup(func() {
		server.Close()
		transport.CloseIdleConnections()
	})
	return server.Listener.Addr().String()
}

// beforeXDS is like beforeCatalog.
func (t *taps) beforeXDS(tb testing.TB, target string) string {
	tb.Helper()
	if t == nil {
		return target
	}
	listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", rig.Local(rig.FreePort(tb)))
	rig.Check(tb, err)
	tb.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			envoy, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := new(net.Dialer).DialContext(tb.Context(), "tcp", target)
			if err != nil {
				_ = envoy.Close()
				continue
			}
			go t.passFrames(server, envoy, len("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"), fromEnvoy)
			go t.passFrames(envoy, server, 0, toEnvoy)
		}
	}()
	return listener.Addr().String()
}

// passFrames copies one direction of an HTTP/2 connection. It notes each DATA frame, and so leaves
// out pings and window updates.
func (t *taps) passFrames(to, from net.Conn, preface int, direction crossing) {
	defer func() { _ = to.Close() }()
	const headerSize, typeData = 9, 0
	frames := bufio.NewReaderSize(io.TeeReader(from, to), 64<<10)
	for _, err := frames.Discard(preface); err == nil; {
		var header [headerSize]byte
		if _, err = io.ReadFull(frames, header[:]); err != nil {
			return
		}
		if _, err = frames.Discard(int(header[0])<<16 | int(header[1])<<8 | int(header[2])); header[3] == typeData {
			t.note(direction, "")
		}
	}
}
