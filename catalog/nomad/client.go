package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog/internal/remote"
)

const (
	// Nomad refuses a client address its 101st connection, and with it every other program there.
	parallelReads = 4
	parallelPolls = 4
	maxStreams    = 8

	requestTimeout = 30 * time.Second
	pageSize       = 2000
	allNamespaces  = "*"
)

type client struct {
	raw     *api.Raw
	http    *http.Client
	address string
	token   *remote.Token
	// namespaces are the chosen ones, if any.
	namespaces []string
}

func newClient(options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{address: cmp.Or(options.Address, config.Address)}
	if !slices.Contains(options.Namespaces, allNamespaces) {
		c.namespaces = slices.Compact(slices.Sorted(slices.Values(options.Namespaces)))
	}
	var err error
	if c.token, err = remote.NewToken(cmp.Or(options.Token, config.SecretID), options.TokenFile); err != nil {
		return nil, err
	}

	files := config.TLSConfig
	files.CACert, files.TLSServerName = cmp.Or(options.CAFile, files.CACert), cmp.Or(options.TLSServerName, files.TLSServerName)
	files.ClientCert, files.ClientKey = cmp.Or(options.CertFile, files.ClientCert), cmp.Or(options.KeyFile, files.ClientKey)
	target, err := parseAddress(c.address, files.CACert+files.CAPath+files.ClientCert+files.TLSServerName != "")
	if err != nil {
		return nil, err
	}
	c.address = target.Redacted()
	c.http = &http.Client{Transport: newTransport(target, len(c.scopes())+parallelReads+parallelPolls)}
	if err := api.ConfigureTLS(c.http, files); err != nil {
		return nil, err
	}
	nomad, err := api.NewClient(&api.Config{Address: target.String(), Region: cmp.Or(options.Region, config.Region), HttpAuth: config.HttpAuth, HttpClient: c.http})
	if err != nil {
		return nil, err
	}
	c.raw = nomad.Raw()
	return c, nil
}

func parseAddress(address string, secure bool) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		scheme := "http://"
		if secure {
			scheme = "https://"
		}
		address = scheme + address
	}
	target, err := url.Parse(address)
	if err != nil || !slices.Contains([]string{"http", "https", "unix"}, target.Scheme) || target.Scheme != "unix" && target.Host == "" {
		return nil, errors.New("the address is not host:port, nor a URL with the scheme http, https or unix")
	}
	return target, nil
}

func newTransport(target *url.URL, connections int) *http.Transport {
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dialer.DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		MaxConnsPerHost:     connections,
		MaxIdleConnsPerHost: connections,
		IdleConnTimeout:     90 * time.Second,
	}
	if target.Scheme == "unix" {
		transport.Proxy = nil
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", target.Path)
		}
	}
	return transport
}

func (c *client) closeIdleConnections() { c.http.CloseIdleConnections() }

// scopes are the namespaces to name in lists and streams. Older versions of Nomad refuse a
// stream of all namespaces to a token that is for only some.
func (c *client) scopes() []string {
	if len(c.namespaces) == 0 || len(c.namespaces) > maxStreams {
		return []string{allNamespaces}
	}
	return c.namespaces
}

func (c *client) wants(namespace string) bool {
	return len(c.namespaces) == 0 || slices.Contains(c.namespaces, namespace)
}

func (c *client) options(ctx context.Context, namespace string) *api.QueryOptions {
	return (&api.QueryOptions{Namespace: namespace, AuthToken: c.token.Value()}).WithContext(ctx)
}

// get reads one endpoint. Reads go to the leader, so none is older than the event that prompted it.
func get[T any](ctx context.Context, c *client, endpoint, namespace string) (body T, index uint64, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	meta, err := c.raw.Query("/v1/"+endpoint, &body, c.options(ctx, namespace))
	if err != nil {
		return body, 0, c.explain(err)
	}
	return body, meta.LastIndex, nil
}

// find reads one object by its ID, and returns nil if there is none.
func find[T any](ctx context.Context, c *client, endpoint, namespace string) (*T, error) {
	found, _, err := get[*T](ctx, c, endpoint, namespace)
	if refused, ok := errors.AsType[refusal](err); ok && refused.code == http.StatusNotFound && strings.HasSuffix(refused.body, " not found") {
		return nil, nil
	}
	return found, err
}

// list reads every page of an endpoint.
func list[T any](ctx context.Context, c *client, endpoint, namespace string) (all []T, err error) {
	for next := ""; ; {
		var page []T
		reading, cancel := context.WithTimeout(ctx, requestTimeout)
		options := c.options(reading, namespace)
		options.PerPage, options.NextToken = pageSize, next
		meta, err := c.raw.Query("/v1/"+endpoint, &page, options)
		if cancel(); err != nil {
			return nil, c.explain(err)
		}
		if all, next = append(all, page...), meta.NextToken; next == "" {
			return all, nil
		}
	}
}

func (c *client) openEvents(ctx context.Context, namespace string) (io.ReadCloser, error) {
	body, err := c.raw.Response("/v1/event/stream?topic=Service&topic=Allocation&topic=Node", c.options(ctx, namespace))
	if err != nil {
		return nil, c.explain(err)
	}
	return body, nil
}

// refusal is an answer other than 200.
type refusal struct {
	address, body string
	code          int
}

func (r refusal) Error() string {
	hint := ""
	if r.code == http.StatusForbidden {
		hint = " (the ACL token is unknown, or lacks read-job on the namespaces or read access to nodes)"
	}
	return fmt.Sprintf("%s answered %d: %.200s%s", r.address, r.code, r.body, hint)
}

func (c *client) explain(err error) error {
	if status, ok := errors.AsType[api.UnexpectedResponseError](err); ok {
		return refusal{address: c.address, code: status.StatusCode(), body: strings.TrimSpace(status.Body())}
	}
	return remote.Unreachable(c.address, err)
}
