package e2e

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	annsHash     = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="
	annsPassword = "Authorization: Basic YW5uOnBhc3N3b3Jk"
	// cutOff is the status of a connection that is refused, or ends with no answer.
	cutOff = -1
)

// exchange is a request, and what must come of it.
type exchange struct {
	// to defaults to the gateway's first listener. url is [METHOD ][https://]HOST[/PATH].
	to, url string
	// from is the client's IP. In X-Forwarded-For, Envoy gives its host's own address for 127.0.0.1.
	from string
	// send is the request's headers, as "Name: value" joined by |.
	send string
	// status defaults to 200. target is the path and query that the backend got.
	status          int
	backend, target string
	// has is the response's headers, as "Name: value" joined by |. With no value, one is absent.
	has string
}

func (e exchange) request() rig.Request {
	method, url, found := strings.Cut(e.url, " ")
	if !found {
		method, url = http.MethodGet, e.url
	}
	url, secure := strings.CutPrefix(url, "https://")
	host, path, _ := strings.Cut(url, "/")
	request := rig.Request{To: e.to, From: e.from, Method: method, Host: host, Path: "/" + path, Header: http.Header{}}
	if secure {
		request.TLS = &tls.Config{InsecureSkipVerify: true}
	}
	for line := range strings.SplitSeq(e.send, "|") {
		if name, value, found := strings.Cut(line, ": "); found {
			request.Header.Set(name, value)
		}
	}
	return request
}

func (e exchange) try(ctx context.Context) error {
	response, err := e.request().TryWithin(ctx)
	if err != nil {
		if e.status == cutOff && !errors.Is(err, context.DeadlineExceeded) {
			return nil
		}
		return err
	}
	differs := func(line string) bool {
		name, value, _ := strings.Cut(line, ":")
		return response.Header.Get(name) != strings.TrimSpace(value)
	}
	if response.Status != cmp.Or(e.status, http.StatusOK) || response.Backend() != e.backend ||
		e.target != "" && response.Header.Get(rig.TargetHeader) != e.target || slices.ContainsFunc(strings.Split(e.has, "|"), differs) {
		return fmt.Errorf("the answer is %d with %v", response.Status, response.Header)
	}
	return nil
}

func expectExchanges(t *testing.T, gateway edge, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		e.to = cmp.Or(e.to, string(gateway))
		if err := e.try(t.Context()); err != nil {
			t.Errorf("%+v: %v", e, err)
		}
	}
}

// The starts of a PROXY header from 127.0.0.1, and the number of bytes that follow in version 2.
const (
	proxyV1     = "PROXY TCP4 127.0.0.1 "
	proxyV2     = "\r\n\r\n\x00\r\nQUIT\n\x21\x11\x00\x0c\x7f\x00\x00\x01"
	proxyV2Rest = 8
)

// startProxiedBackend answers one HTTP request on each connection, if the PROXY protocol came first.
// It tells the version in the header Proxy-Version.
func startProxiedBackend(t *testing.T, name string) *rig.Backend {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			reader := bufio.NewReader(connection)
			var version string
			if start, _ := reader.Peek(len(proxyV1)); string(start) == proxyV1 {
				version = "1"
				_, _ = reader.ReadString('\n')
			} else if strings.HasPrefix(string(start), proxyV2) {
				version = "2"
				_, _ = reader.Discard(len(proxyV2) + proxyV2Rest)
			}
			if _, err := http.ReadRequest(reader); err == nil && version != "" {
				_, _ = io.WriteString(connection, "HTTP/1.0 200 OK\r\nProxy-Version: "+version+"\r\n"+rig.BackendHeader+": "+name+"\r\n\r\n")
			}
			_ = connection.Close()
		}
	}()
	return &rig.Backend{Name: name, IP: "127.0.0.1", Port: rig.Port(listener.Addr().String())}
}

// expectOnlyProblems wants a problem for each text, and no other.
func expectOnlyProblems(t *testing.T, server *rig.Server, texts ...string) {
	t.Helper()
	problems := server.Status(t).Problems
	unexpected := slices.Clone(problems)
	for _, text := range texts {
		holds := func(p rig.Problem) bool { return strings.Contains(p.Cause, text) }
		if unexpected = slices.DeleteFunc(unexpected, holds); !slices.ContainsFunc(problems, holds) {
			t.Errorf("no problem says %q", text)
		}
	}
	if len(unexpected) > 0 {
		t.Errorf("there are further problems: %+v", unexpected)
	}
}
