package e2e

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	annsHash     = "ann:{SHA}W6ph5Mm5Pz8GgiULbPgzG37mj9g="
	annsPassword = "Authorization: Basic YW5uOnBhc3N3b3Jk"
	// cutOff is the status of a connection that ends with no answer.
	cutOff = -1
)

// exchange is a request, and what must come of it.
type exchange struct {
	// to defaults to the gateway's first listener. url is [METHOD ][https://]HOST[/PATH].
	to, url string
	// send is the request's headers, as "Name: value" joined by |.
	send string
	// status defaults to 200. target is the path and query that the backend got.
	status          int
	backend, target string
	// has is the response's headers, as "Name: value" joined by |. With no value, one is absent.
	has string
}

func (e exchange) roundTrip(ctx context.Context) (*http.Response, error) {
	method, url, found := strings.Cut(e.url, " ")
	if !found {
		method, url = http.MethodGet, e.url
	}
	if !strings.HasPrefix(url, "https://") {
		url = "http://" + url
	}
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return nil, err
	}
	for line := range strings.SplitSeq(e.send, "|") {
		if name, value, found := strings.Cut(line, ": "); found {
			request.Header.Set(name, value)
		}
	}
	return (&http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true},
		DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, e.to)
		},
	}).RoundTrip(request)
}

func (e exchange) try(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	response, err := e.roundTrip(ctx)
	if err != nil {
		if e.status == cutOff && ctx.Err() == nil {
			return nil
		}
		return err
	}
	_ = response.Body.Close()
	differs := func(line string) bool {
		name, value, _ := strings.Cut(line, ":")
		return response.Header.Get(name) != strings.TrimSpace(value)
	}
	if response.StatusCode != cmp.Or(e.status, http.StatusOK) || response.Header.Get(rig.BackendHeader) != e.backend ||
		e.target != "" && response.Header.Get(rig.TargetHeader) != e.target || slices.ContainsFunc(strings.Split(e.has, "|"), differs) {
		return fmt.Errorf("the answer is %d with %v", response.StatusCode, response.Header)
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

// startMirror starts a backend that returns each header of a request as Saw-NAME, over TLS if it
// is given certificates. Under /auth it admits only the header "Token: good".
func startMirror(t *testing.T, name string, certificates *rig.Certificates) *rig.Backend {
	t.Helper()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for key, values := range r.Header {
			w.Header()["Saw-"+key] = values
		}
		for key, value := range map[string]string{rig.BackendHeader: name, rig.TargetHeader: r.RequestURI, rig.ProtocolHeader: r.Proto, "Saw-Host": r.Host} {
			w.Header().Set(key, value)
		}
		if r.TLS != nil {
			w.Header().Set("Saw-Server-Name", r.TLS.ServerName)
		}
		if r.URL.Path == "/auth" && r.Header.Get("Token") != "good" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	// Some cases have Envoy break off the handshake.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	t.Cleanup(server.Close)
	if certificates == nil {
		server.Start()
	} else {
		pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
		rig.Check(t, err)
		server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}}, true
		server.StartTLS()
	}
	address := server.Listener.Addr().String()
	return &rig.Backend{Name: name, Address: address, IP: "127.0.0.1", Port: rig.Port(address)}
}

// startProxiedBackend answers one HTTP request on each connection, if the PROXY protocol came first.
func startProxiedBackend(t *testing.T, name string) *rig.Backend {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			reader := bufio.NewReader(connection)
			line, _ := reader.ReadString('\n')
			if _, err := http.ReadRequest(reader); err == nil && strings.HasPrefix(line, "PROXY TCP4 127.0.0.1 ") {
				_, _ = io.WriteString(connection, "HTTP/1.0 200 OK\r\n"+rig.BackendHeader+": "+name+"\r\n\r\n")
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
