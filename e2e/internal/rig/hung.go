package rig

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

const floodHeader = "X-Flood"

// HungBackend takes requests over HTTP/1 and HTTP/2, and answers none of a flood until it is
// released. It accepts WebSockets, and then says nothing.
type HungBackend struct {
	Backend
	released chan struct{}
	// arrivals has a channel for each request of a flood that is on its way, by its number.
	arrivals sync.Map
	numbers  atomic.Int64
}

// StartHungBackend starts one on 127.0.0.1.
func StartHungBackend(tb testing.TB, name string) *HungBackend {
	tb.Helper()
	b := &HungBackend{Backend: Backend{Name: name, IP: "127.0.0.1", Port: FreePort(tb)}, released: make(chan struct{})}
	b.Address, b.server = Local(b.Port), &http.Server{Handler: b, Protocols: new(http.Protocols), MaxHeaderBytes: 2 << 20}
	b.server.Protocols.SetHTTP1(true)
	b.server.Protocols.SetUnencryptedHTTP2(true)
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", b.Address)
	Check(tb, err)
	go func() { _ = b.server.Serve(listener) }() // It ends when Stop closes it.
	tb.Cleanup(b.Stop)
	return b
}

// Release answers the requests that wait, and all later ones at once.
func (b *HungBackend) Release() { close(b.released) }

func (b *HungBackend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.Header().Set(BackendHeader, b.Name)
	if r.Header.Get(floodHeader) == "" {
		return
	}
	if arrived, awaited := b.arrivals.LoadAndDelete(r.Header.Get(floodHeader)); awaited {
		close(arrived.(chan struct{}))
	}
	if r.Header.Get("Upgrade") != "" {
		if connection, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(connection, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(io.Discard, connection)
			_ = connection.Close()
		}
		return
	}
	select {
	case <-b.released:
	case <-r.Context().Done():
	}
}

// Flood is HTTP/1 requests to a [HungBackend], each on a connection that its client keeps open
// until the proxy says that it is closing it.
type Flood struct {
	// Held requests have reached the backend. Refused ones got an error or a closed connection.
	Held, Refused atomic.Int64
	// Answered counts the answers of 200.
	Answered atomic.Int64

	mu          sync.Mutex
	connections []net.Conn
}

// Flood sends a request many times, a few at a time, until each is held or refused. It gives up
// on a proxy that does neither. Of the request it uses To, Host, Header and Body.
func (b *HungBackend) Flood(tb testing.TB, request Request, times int) *Flood {
	tb.Helper()
	const senders = 8
	f := &Flood{}
	tb.Cleanup(f.End)
	var sent atomic.Int64
	var sending sync.WaitGroup
	for range senders {
		sending.Go(func() {
			for sent.Add(1) <= int64(times) {
				if !f.send(b, request) {
					return
				}
			}
		})
	}
	sending.Wait()
	return f
}

func (f *Flood) send(b *HungBackend, request Request) (settled bool) {
	number, arrived, refused := strconv.FormatInt(b.numbers.Add(1), 10), make(chan struct{}), make(chan struct{})
	b.arrivals.Store(number, arrived)
	connection, err := dial(request.To)
	if err != nil {
		return false
	}
	f.mu.Lock()
	f.connections = append(f.connections, connection)
	f.mu.Unlock()
	go func() { _ = writeRequest(connection, request, number) }() // The answer says whether it was taken.
	go func() {
		response, err := http.ReadResponse(bufio.NewReaderSize(connection, 512), nil) //nolint:bodyclose // End closes the connection.
		if err != nil || response.StatusCode >= http.StatusBadRequest {
			if err != nil || response.Close {
				_ = connection.Close()
			}
			close(refused)
		} else if response.StatusCode == http.StatusOK {
			f.Answered.Add(1)
		}
	}()
	select {
	case <-arrived:
		f.Held.Add(1)
	case <-refused:
		f.Refused.Add(1)
	case <-time.After(patience):
		return false
	}
	return true
}

func writeRequest(connection net.Conn, request Request, number string) error {
	w := bufio.NewWriterSize(connection, 512)
	method, framing, end := http.MethodGet, "\r\n", ""
	if request.Header.Get("Transfer-Encoding") != "" {
		method, framing, end = http.MethodPost, fmt.Sprintf("\r\n%x\r\n", len(request.Body)), "\r\n0\r\n\r\n"
	} else if len(request.Body) > 0 {
		method, framing = http.MethodPost, fmt.Sprintf("Content-Length: %d\r\n\r\n", len(request.Body))
	}
	// The writer keeps its first error for Flush.
	_, _ = fmt.Fprintf(w, "%s / HTTP/1.1\r\nHost: %s\r\n%s: %s\r\n", method, request.Host, floodHeader, number)
	_ = request.Header.Write(w)
	_, _ = w.WriteString(framing)
	_, _ = w.Write(request.Body)
	_, _ = w.WriteString(end)
	return w.Flush()
}

// End closes the flood's connections.
func (f *Flood) End() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, connection := range f.connections {
		_ = connection.Close()
	}
	f.connections = nil
}
