package rig

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/coder/websocket"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

// The headers in which a backend says who it is and what it was sent.
const (
	BackendHeader  = "X-Backend"
	TargetHeader   = "X-Request-Target"
	ProtocolHeader = "X-Request-Protocol"
	SizeHeader     = "X-Request-Size"
	// ServerNameHeader has the name that a TLS client asked for.
	ServerNameHeader = "X-Server-Name"
	// SawPrefix comes before the name of each header of the request, Host included.
	SawPrefix = "Saw-"
)

// Backend is an application that speaks HTTP/1.1, HTTP/2, gRPC's health service and WebSocket.
//
//	/auth    answers 401 without the header "Token: good"
//	/moved   redirects to /login
//	/health  answers 200, or 503 after SetHealthy(false)
//	/socket  echoes WebSocket messages
//	/slow    answers after the duration in the parameter "for"
type Backend struct {
	Name, Address, IP string
	Port              int
	// Checks counts the requests for /health.
	Checks atomic.Int64

	server     *http.Server
	grpc       *grpc.Server
	grpcHealth *health.Server
	failing    atomic.Bool
}

// StartBackend starts a backend on 127.0.0.1.
func StartBackend(tb testing.TB, name string) *Backend {
	tb.Helper()
	return StartBackendAt(tb, name, "127.0.0.1", FreePort(tb))
}

// StartBackendAt starts a backend on the given address.
func StartBackendAt(tb testing.TB, name, ip string, port int) *Backend {
	tb.Helper()
	return startBackend(tb, name, ip, port, nil)
}

// StartTLSBackend starts a backend on 127.0.0.1 that speaks only TLS.
func StartTLSBackend(tb testing.TB, name string, certificates *Certificates) *Backend {
	tb.Helper()
	return StartTLSBackendAt(tb, name, "127.0.0.1", FreePort(tb), certificates)
}

// StartTLSBackendAt starts a backend on the given address that speaks only TLS.
func StartTLSBackendAt(tb testing.TB, name, ip string, port int, certificates *Certificates) *Backend {
	tb.Helper()
	pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
	Check(tb, err)
	return startBackend(tb, name, ip, port, &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}})
}

func startBackend(tb testing.TB, name, ip string, port int, secure *tls.Config) *Backend {
	tb.Helper()
	b := &Backend{Name: name, IP: ip, Port: port, Address: Address(ip, port)}
	return b.start(tb, "tcp", secure)
}

// StartSocketBackend starts a backend on a Unix socket.
func StartSocketBackend(tb testing.TB, name, path string) *Backend {
	tb.Helper()
	return (&Backend{Name: name, Address: path}).start(tb, "unix", nil)
}

func (b *Backend) start(tb testing.TB, network string, secure *tls.Config) *Backend {
	tb.Helper()
	b.grpc, b.grpcHealth = grpc.NewServer(), health.NewServer()
	healthv1.RegisterHealthServer(b.grpc, b.grpcHealth)
	listener, err := new(net.ListenConfig).Listen(context.Background(), network, b.Address)
	Check(tb, err)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	// Handshakes that a test means to fail would otherwise be logged.
	b.server = &http.Server{Handler: b, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	b.server.Protocols.SetHTTP2(true)
	b.server.Protocols.SetHTTP1(true)
	b.server.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = b.server.Serve(listener) }() // It ends when Stop closes it.
	tb.Cleanup(b.Stop)
	return b
}

// Stop closes the port and every connection, as a crash would.
func (b *Backend) Stop() { _ = b.server.Close() }

// SetHealthy sets the answer to HTTP and gRPC health checks.
func (b *Backend) SetHealthy(healthy bool) {
	if b.failing.Store(!healthy); healthy {
		b.grpcHealth.Resume()
	} else {
		b.grpcHealth.Shutdown()
	}
}

func (b *Backend) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set(BackendHeader, b.Name)
	if strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		b.grpc.ServeHTTP(w, r)
		return
	}
	switch r.URL.Path {
	case "/socket":
		echoMessages(w, r)
		return
	case "/health":
		if b.Checks.Add(1); b.failing.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
	case "/slow":
		delay, _ := time.ParseDuration(r.FormValue("for"))
		select {
		case <-time.After(delay):
		case <-r.Context().Done():
		}
	}
	size, _ := io.Copy(io.Discard, r.Body)
	for name, values := range r.Header {
		w.Header()[SawPrefix+name] = values
	}
	w.Header().Set(SawPrefix+"Host", r.Host)
	w.Header().Set(TargetHeader, r.RequestURI)
	w.Header().Set(ProtocolHeader, r.Proto)
	w.Header().Set(SizeHeader, strconv.FormatInt(size, 10))
	if r.TLS != nil {
		w.Header().Set(ServerNameHeader, r.TLS.ServerName)
	}
	switch {
	case r.URL.Path == "/auth" && r.Header.Get("Token") != "good":
		w.WriteHeader(http.StatusUnauthorized)
	case r.URL.Path == "/moved":
		http.Redirect(w, r, "/login", http.StatusFound)
	}
	_, _ = fmt.Fprintln(w, b.Name)
}

func echoMessages(w http.ResponseWriter, r *http.Request) {
	socket, err := websocket.Accept(w, r, nil)
	if err != nil {
		return
	}
	defer func() { _ = socket.CloseNow() }()
	for {
		kind, message, err := socket.Read(r.Context())
		if err != nil || socket.Write(r.Context(), kind, message) != nil {
			return
		}
	}
}
