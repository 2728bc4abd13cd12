package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// sampleSize is enough requests for round robin to visit every instance several times.
const sampleSize = 12

// Request is an HTTP request, which is sent on a connection of its own each time.
type Request struct {
	// To is the address to dial.
	To string
	// Socket is a Unix socket to dial in its place.
	Socket string
	// Host defaults to To, Path to / and Method to GET.
	Host, Path, Method string
	Header             http.Header
	Body               []byte
	HTTP2              bool
	// TLS turns on HTTPS, with Host as the server name unless it has one.
	TLS *tls.Config
	// From is the client's IP, any of loopback's.
	From string
	// Network is the path of the network namespace to dial from, if not that of the tests.
	Network string
	// Preamble is sent first on the connection, as the PROXY protocol is.
	Preamble string
}

// Response is an answer, read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
	// Certificate is the server's, under TLS.
	Certificate *x509.Certificate
}

// Saw is a header of the request as the backend got it.
func (r Response) Saw(header string) string {
	return strings.Join(r.Header.Values(SawPrefix+header), ", ")
}

// Backend is the name of the backend that answered, if one did.
func (r Response) Backend() string { return r.Header.Get(BackendHeader) }

// Try sends the request.
func (r Request) Try() (Response, error) { return r.TryWithin(context.Background()) }

// TryWithin sends the request, and gives it up when the context ends.
func (r Request) TryWithin(ctx context.Context) (Response, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, r.Method, "http://"+r.To+cmp.Or(r.Path, "/"), bytes.NewReader(r.Body))
	if err != nil {
		return Response{}, err
	}
	if request.Host = r.Host; r.TLS != nil {
		request.URL.Scheme = "https"
	}
	maps.Copy(request.Header, r.Header)
	transport := &http.Transport{Protocols: new(http.Protocols), TLSClientConfig: r.tlsConfig(), DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return r.dial(ctx) }}
	transport.Protocols.SetHTTP2(r.HTTP2)
	transport.Protocols.SetHTTP1(!r.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(r.HTTP2)
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Response{}, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	answer := Response{Status: response.StatusCode, Header: response.Header, Body: string(body)}
	if response.TLS != nil {
		answer.Certificate = response.TLS.PeerCertificates[0]
	}
	return answer, err
}

func (r Request) tlsConfig() *tls.Config {
	config := r.TLS.Clone()
	if config != nil && config.ServerName == "" {
		config.ServerName, _, _ = strings.Cut(r.Host, ":")
	}
	return config
}

func (r Request) dial(ctx context.Context) (connection net.Conn, err error) {
	if network := r.Network; network != "" {
		r.Network = ""
		entered := InNetwork(network, func() { connection, err = r.dial(ctx) })
		return connection, cmp.Or(entered, err)
	}
	var dialer net.Dialer
	if r.Socket != "" {
		return dialer.DialContext(ctx, "unix", r.Socket)
	}
	if r.From != "" {
		dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(r.From)}
	}
	connection, err = dialer.DialContext(ctx, "tcp", r.To)
	if err == nil && r.Preamble != "" {
		_, err = io.WriteString(connection, r.Preamble)
	}
	return connection, err
}

func (r Request) expect(status int) (Response, error) {
	response, err := r.Try()
	if err == nil && response.Status != status {
		err = fmt.Errorf("%s%s answered %d, not %d: %s", cmp.Or(r.Host, r.To), r.Path, response.Status, status, response.Body)
	}
	return response, err
}

// Expect sends the request once, and ends the test unless the answer has that status.
func (r Request) Expect(tb testing.TB, status int) Response {
	tb.Helper()
	response, err := r.expect(status)
	Check(tb, err)
	return response
}

// AwaitStatus repeats the request until the answer has that status.
func (r Request) AwaitStatus(tb testing.TB, status int) (response Response) {
	tb.Helper()
	Await(tb, "status "+http.StatusText(status), func() (err error) {
		response, err = r.expect(status)
		return err
	})
	return response
}

// Spread sends the request several times, and counts the answers of each backend.
func (r Request) Spread(times int) (map[string]int, error) {
	counts := map[string]int{}
	for range times {
		response, err := r.expect(http.StatusOK)
		if err != nil {
			return nil, err
		}
		counts[response.Backend()]++
	}
	return counts, nil
}

// AwaitBackends waits until a run of requests reaches these backends and no other.
func (r Request) AwaitBackends(tb testing.TB, names ...string) {
	tb.Helper()
	Await(tb, fmt.Sprintf("%s%s to reach %v", cmp.Or(r.Host, r.To), r.Path, names), func() error {
		counts, err := r.Spread(sampleSize)
		if err == nil && !slices.Equal(slices.Sorted(maps.Keys(counts)), slices.Sorted(slices.Values(names))) {
			err = fmt.Errorf("it reaches %v", counts)
		}
		return err
	})
}

// KeepSending repeats the request in the background until the returned function is called, which
// fails the test if any was not answered with 200.
func (r Request) KeepSending(tb testing.TB) (stop func()) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 5*time.Minute)
	var failures []error
	var sent int
	var sender sync.WaitGroup
	sender.Go(func() {
		for pace := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-pace {
			sent++
			if _, err := r.expect(http.StatusOK); err != nil {
				failures = append(failures, err)
			}
		}
	})
	return func() {
		tb.Helper()
		cancel()
		if sender.Wait(); len(failures) > 0 {
			tb.Errorf("%d of %d requests failed, the first with: %v", len(failures), sent, failures[0])
		}
	}
}

func dial(address string) (net.Conn, error) {
	return new(net.Dialer).DialContext(context.Background(), "tcp", address)
}

// AwaitClosed waits until nothing listens at an address.
func AwaitClosed(tb testing.TB, address string) {
	tb.Helper()
	Await(tb, address+" to close", func() error {
		connection, err := dial(address)
		if errors.Is(err, syscall.ECONNREFUSED) {
			return nil
		}
		if err == nil {
			err = errors.Join(errors.New("it accepts connections"), connection.Close())
		}
		return err
	})
}

// HeldConnection is one TCP connection that stays open between requests.
type HeldConnection struct {
	host       string
	connection net.Conn
	reader     *bufio.Reader
}

// HeldAnswer is what an answer says about its connection.
type HeldAnswer struct {
	// Close says that it was the last.
	Close bool
}

// Hold opens a connection for the rest of the test.
func Hold(tb testing.TB, address string) *HeldConnection {
	tb.Helper()
	return Request{To: address, Host: "held.test"}.Hold(tb)
}

// Hold opens the request's kind of connection for the rest of the test.
func (r Request) Hold(tb testing.TB) *HeldConnection {
	tb.Helper()
	connection, err := r.dial(tb.Context())
	Check(tb, err)
	tb.Cleanup(func() { _ = connection.Close() })
	if r.TLS != nil {
		connection = tls.Client(connection, r.tlsConfig())
	}
	return &HeldConnection{r.Host, connection, bufio.NewReader(connection)}
}

// Expect sends a request on the connection, which the named backend must answer.
func (h *HeldConnection) Expect(tb testing.TB, backend string) HeldAnswer {
	tb.Helper()
	Check(tb, h.connection.SetDeadline(time.Now().Add(patience)))
	_, err := io.WriteString(h.connection, "GET / HTTP/1.1\r\nHost: "+h.host+"\r\n\r\n")
	Check(tb, err)
	response, err := http.ReadResponse(h.reader, nil)
	if err != nil {
		tb.Fatalf("the held connection was cut: %v", err)
	}
	Check(tb, response.Body.Close())
	if got := response.Header.Get(BackendHeader); got != backend {
		tb.Fatalf("the held connection reaches %q, want %q", got, backend)
	}
	return HeldAnswer{Close: response.Close}
}

// AwaitCut waits until the other side ends the connection.
func (h *HeldConnection) AwaitCut(tb testing.TB) {
	tb.Helper()
	Check(tb, h.connection.SetDeadline(time.Now().Add(patience)))
	if _, err := h.reader.ReadByte(); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		tb.Fatalf("the held connection is still open: %v", err)
	}
}
