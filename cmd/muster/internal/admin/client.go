package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/cmd/muster/internal/inspect/render"
	"github.com/muster/muster/internal/explain"
	"github.com/muster/muster/internal/files/secretfile"
	"github.com/muster/muster/internal/netaddr"
)

// Client is the [Inspector] that asks a running server.
type Client struct {
	address   netaddr.Address
	tokenFile string
	http      *http.Client
}

// NewClient returns a client for the server at an address. The token's file may be "".
func NewClient(address netaddr.Address, tokenFile string) *Client {
	address = address.Dialable()
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		network, target := address.Network()
		return new(net.Dialer).DialContext(ctx, network, target)
	}
	transport := &http.Transport{DialContext: dial, DisableKeepAlives: true}
	return &Client{address, tokenFile, &http.Client{Timeout: 30 * time.Second, Transport: transport}}
}

// Status asks for the server's state.
func (c *Client) Status(ctx context.Context) (Status, error) {
	return call[Status](ctx, c, http.MethodGet, statusPath, nil)
}

// Endpoints asks for instances.
func (c *Client) Endpoints(ctx context.Context, service string) ([]Endpoint, error) {
	return call[[]Endpoint](ctx, c, http.MethodGet, endpointsPath, url.Values{"service": {service}})
}

// Render asks for a proxy's resources.
func (c *Client) Render(ctx context.Context, proxy catalog.ProxyIdentity) (*render.Document, error) {
	return call[*render.Document](ctx, c, http.MethodGet, renderPath, url.Values{
		"proxy_id":    {proxy.ID},
		"sidecar_for": {proxy.SidecarFor},
		"gateway":     {proxy.Gateway},
		"node":        {proxy.Node},
		"allocation":  {proxy.Allocation},
	})
}

// Digests asks for the digests of all services.
func (c *Client) Digests(ctx context.Context) ([]Digest, error) {
	return call[[]Digest](ctx, c, http.MethodGet, digestsPath, nil)
}

// Routes asks for every route of every fleet.
func (c *Client) Routes(ctx context.Context) ([]explain.Route, error) {
	return call[[]explain.Route](ctx, c, http.MethodGet, routesPath, nil)
}

// RoutesFor asks for the routes that a request for a host would try.
func (c *Client) RoutesFor(ctx context.Context, host string) ([]explain.Route, error) {
	return call[[]explain.Route](ctx, c, http.MethodGet, routesPath, url.Values{"host": {host}})
}

// Explain asks a question about a URL, a service or a call.
func (c *Client) Explain(ctx context.Context, question explain.Question) (*explain.Answer, error) {
	return call[*explain.Answer](ctx, c, http.MethodGet, explainPath, question.Query())
}

// Release has the server let through the removals that it holds back.
func (c *Client) Release(ctx context.Context) (Released, error) {
	return call[Released](ctx, c, http.MethodPost, releasePath, nil)
}

// call sends one request, and decodes its answer or returns the server's error.
func call[T any](ctx context.Context, c *Client, method, path string, query url.Values) (result T, err error) {
	target := url.URL{Scheme: "http", Host: c.address.String(), Path: path, RawQuery: query.Encode()}
	if c.address.Socket != "" {
		target.Host = "localhost"
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), nil)
	if err != nil {
		return result, err
	}
	request.Header.Set(clientHeader, "1")
	if c.tokenFile != "" {
		secret, err := secretfile.ReadToken(c.tokenFile)
		if err != nil {
			return result, fmt.Errorf("--admin-token-file: %w", err)
		}
		request.Header.Set("Authorization", "Bearer "+secret)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return result, fmt.Errorf("no Muster server answers at %s (is it running, and is that its --admin-addr?): %w",
			c.address, errors.Unwrap(err))
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		err = json.NewDecoder(response.Body).Decode(&result)
	} else {
		var body errorBody
		if err := json.NewDecoder(response.Body).Decode(&body); err == nil && body.Error != "" {
			return result, errors.New(body.Error)
		}
		err = errors.New(response.Status)
	}
	if err != nil {
		return result, fmt.Errorf("%s does not answer like Muster's admin API: %w", c.address, err)
	}
	return result, nil
}

// Answer is what one replica said, or why it did not.
type Answer[T any] struct {
	Address netaddr.Address
	Value   T
	Err     error
}

// OnEach asks all replicas at once, and returns their answers in the order of the addresses.
func OnEach[T any](
	ctx context.Context, addresses []netaddr.Address, tokenFile string, ask func(*Client, context.Context) (T, error),
) []Answer[T] {
	answers := make([]Answer[T], len(addresses))
	var asking sync.WaitGroup
	for i, address := range addresses {
		asking.Go(func() {
			value, err := ask(NewClient(address, tokenFile), ctx)
			answers[i] = Answer[T]{address, value, err}
		})
	}
	asking.Wait()
	return answers
}
