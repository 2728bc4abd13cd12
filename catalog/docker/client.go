package docker

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
)

const (
	dialTimeout = 5 * time.Second
	// listTimeout bounds a request about the whole engine. Any other has shortTimeout, which is how long a container
	// whose lock the engine holds can delay the news of others.
	listTimeout, shortTimeout = 20 * time.Second, 5 * time.Second
	// fallbackVersion is for a socket proxy that hides the engine's API version. Docker 25 to 29 and Podman take it.
	fallbackVersion = "1.44"
)

var versionForm = regexp.MustCompile(`^\d+\.\d+$`)

// client makes the requests to one engine. It follows no redirect, and uses no HTTP proxy.
type client struct {
	// name is the engine's node name: its socket's path, or its host and port.
	name string
	// host is from the engine's address, and is empty for a Unix socket. statedHost is from [Options.Hosts].
	host, statedHost string
	server           *remote.Servers
	transport        *remote.Transport
	// pinnedVersion is from DOCKER_API_VERSION, and version is the one in use.
	pinnedVersion string
	version       atomic.Pointer[string]
}

func newClient(text string, options Options) (*client, error) {
	server, host, err := parseAddress(text, options.wantsTLS())
	if err != nil {
		return nil, err
	}
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if host != "" {
		if err := options.loadTLS(tlsConfig); err != nil {
			return nil, err
		}
	}
	pinned := strings.TrimPrefix(os.Getenv("DOCKER_API_VERSION"), "v")
	if pinned != "" && !versionForm.MatchString(pinned) {
		return nil, fmt.Errorf("DOCKER_API_VERSION is %q: want a version such as %s", pinned, fallbackVersion)
	}
	return &client{
		name: strings.TrimPrefix(server.Addresses()[0], "unix://"), host: host, statedHost: options.Hosts[text], server: server, pinnedVersion: pinned,
		transport: server.Transport(&http.Transport{
			DialContext:           (&net.Dialer{Timeout: dialTimeout}).DialContext,
			TLSClientConfig:       tlsConfig,
			TLSHandshakeTimeout:   dialTimeout,
			ResponseHeaderTimeout: listTimeout,
			MaxIdleConnsPerHost:   parallelInspects,
			IdleConnTimeout:       90 * time.Second,
		}),
	}, nil
}

// ping checks that the engine answers, and takes its API version for later requests. No fixed version suits all engines,
// and the few fields that are read are the same in all. It returns the IP that answered, if the connection has one.
func (c *client) ping(ctx context.Context) (peer netip.Addr, err error) {
	ctx, cancel := context.WithTimeout(ctx, shortTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) {
		if tcp, ok := got.Conn.RemoteAddr().(*net.TCPAddr); ok {
			peer = tcp.AddrPort().Addr().Unmap()
		}
	}})
	response, err := c.send(ctx, http.MethodHead, "/_ping")
	if err != nil {
		return peer, err
	}
	_ = response.Body.Close()
	if response.StatusCode >= http.StatusInternalServerError {
		return peer, remote.StatusError{Address: c.server.String(), Code: response.StatusCode, Body: http.StatusText(response.StatusCode)}
	}
	c.version.Store(new(cmp.Or(c.pinnedVersion, versionForm.FindString(response.Header.Get("Api-Version")), fallbackVersion)))
	return peer, nil
}

func (c *client) listContainers(ctx context.Context) ([]wireSummary, error) {
	return getJSON[[]wireSummary](ctx, c, "/containers/json?all=1", listTimeout)
}

func (c *client) listNetworks(ctx context.Context) ([]wireNetwork, error) {
	return getJSON[[]wireNetwork](ctx, c, "/networks", shortTimeout)
}

// inspect returns a container, or nil if it is gone. The ID must be safe in a path.
func (c *client) inspect(ctx context.Context, id string) (*wireContainer, error) {
	container, err := getJSON[wireContainer](ctx, c, "/containers/"+id+"/json", shortTimeout)
	switch {
	case remote.StatusOf(err) == http.StatusNotFound:
		return nil, nil
	case err != nil:
		return nil, err
	case container.ID != id || container.name() == "" || container.State.Status == "":
		return nil, fmt.Errorf("%s gave an answer without the container's ID, name or state", c.server)
	}
	return &container, nil
}

func getJSON[T any](ctx context.Context, c *client, path string, timeout time.Duration) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, err := c.get(ctx, path)
	if err != nil {
		return value, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	if err != nil {
		return value, c.unreachable(err)
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("%s gave an answer that is not of Docker's API: %w", c.server, err)
	}
	return value, nil
}

// get returns the body of a 200. It needs an earlier ping.
func (c *client) get(ctx context.Context, path string) (io.ReadCloser, error) {
	response, err := c.send(ctx, http.MethodGet, "/v"+*c.version.Load()+path)
	if err != nil {
		return nil, err
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	defer func() { _ = response.Body.Close() }()
	// An engine explains itself in JSON. A socket proxy's page of HTML says no more than its status.
	var answer struct{ Message string }
	_ = json.NewDecoder(response.Body).Decode(&answer)
	refusal := remote.StatusError{Address: c.server.String(), Code: response.StatusCode, Body: cmp.Or(answer.Message, http.StatusText(response.StatusCode))}
	switch path, _, _ = strings.Cut(path, "?"); {
	case response.StatusCode == http.StatusForbidden:
		refusal.Hint = " (a socket proxy must allow GET " + path + ")"
	case response.StatusCode == http.StatusBadRequest && answer.Message == "":
		refusal.Hint = " (if the engine wants TLS, set DOCKER_TLS_VERIFY and DOCKER_CERT_PATH)"
	}
	return nil, refusal
}

func (c *client) send(ctx context.Context, method, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+remote.Host+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, c.unreachable(err)
	}
	return response, nil
}

func (c *client) unreachable(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		err = errors.New("no answer in time")
	} else if errors.Is(err, os.ErrPermission) && c.host == "" {
		err = errors.New("permission denied (run Muster in the group that owns the socket)")
	}
	return remote.Unreachable(c.server.String(), err)
}
