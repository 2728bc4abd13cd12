// Package remotetest is a network in memory with faults, on which a synctest bubble's clock can run.
package remotetest

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// Network has a server for each host:port.
type Network map[string]*Server

// Server answers with its handler, unless it has a fault.
type Server struct {
	handler     http.Handler
	fault       atomic.Pointer[http.HandlerFunc]
	requests    atomic.Int64
	connections chan net.Conn
	stop        func()
}

// Serve starts a server, which stops with the test.
func (n Network) Serve(t *testing.T, address string, handler http.Handler) *Server {
	s := &Server{handler: handler, connections: make(chan net.Conn)}
	s.stop = sync.OnceFunc(func() { close(s.connections) })
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Hour}
	go func() { _ = server.Serve(listener{s}) }()
	t.Cleanup(func() {
		Pass(time.Second)
		_ = server.Close()
	})
	n[address] = s
	return s
}

// Dial is for an [http.Transport].
func (n Network) Dial(_ context.Context, _, address string) (net.Conn, error) {
	if n[address] == nil {
		return nil, fmt.Errorf("nothing listens at %s", address)
	}
	near, far := net.Pipe()
	n[address].connections <- far
	return near, nil
}

// SetFault answers each new request with the fault. Nil ends it.
func (s *Server) SetFault(fault http.HandlerFunc) { s.fault.Store(&fault) }

// TakeRequests returns how many have come since the last call.
func (s *Server) TakeRequests() int { return int(s.requests.Swap(0)) }

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.requests.Add(1)
	if fault := s.fault.Load(); fault != nil && *fault != nil {
		(*fault)(w, r)
		return
	}
	s.handler.ServeHTTP(w, r)
}

// Hang is the fault of a server that accepts and never answers.
func Hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

// Refuse is a fault with this status, and a Retry-After unless that is empty.
func Refuse(status int, retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if retryAfter != "" {
			w.Header().Set("Retry-After", retryAfter)
		}
		http.Error(w, "refused by the test", status)
	}
}

// Pass moves the bubble's clock on, and lets everything that is due by then finish.
func Pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

type listener struct{ *Server }

func (l listener) Accept() (net.Conn, error) {
	if connection, open := <-l.connections; open {
		return connection, nil
	}
	return nil, net.ErrClosed
}

func (l listener) Close() error {
	l.stop()
	return nil
}

func (listener) Addr() net.Addr { return &net.UnixAddr{} }
