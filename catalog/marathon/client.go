package marathon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/files/secretfile"
)

const maxRedirects = 3

var appsQuery = url.Values{"embed": {"apps.tasks", "apps.deployments", "apps.readiness"}}

// client makes the two requests that the source needs. Their context says which member is asked.
type client struct {
	members        *remote.Servers
	transport      *remote.Transport
	requestTimeout time.Duration
}

func newClient(options Options) (*client, error) {
	scheme := "http"
	if options.CAFile+options.CertFile+options.KeyFile != "" {
		scheme = "https"
	}
	members, err := remote.NewServers(options.URLs, scheme)
	if err != nil {
		return nil, err
	}
	hasUser := options.Username+options.Password != ""
	if options.TokenFile != "" && (hasUser || members.HaveUsers()) {
		return nil, errors.New("basic authentication and a token file are both given: want one of them")
	}
	token, err := remote.NewToken("", options.TokenFile)
	if err != nil {
		return nil, err
	}
	tlsConfig := &tls.Config{MinVersion: tls.VersionTLS12}
	if err := secretfile.LoadClientTLS(tlsConfig, options.CAFile, options.CertFile, options.KeyFile); err != nil {
		return nil, err
	}
	transport := members.Transport(&http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: options.DialTimeout, KeepAlive: options.KeepAlive}).DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   options.DialTimeout,
		ResponseHeaderTimeout: options.RequestTimeout,
		IdleConnTimeout:       90 * time.Second,
	})
	transport.Authorize = func(request *http.Request) {
		if token.CanChange() {
			token.Reload()
			request.Header.Set("Authorization", "token="+token.Value())
		} else if hasUser {
			request.SetBasicAuth(options.Username, options.Password)
		}
	}
	return &client{members, transport, options.RequestTimeout}, nil
}

func (c *client) readApps(ctx context.Context) ([]wireApp, error) {
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	body, err := c.get(ctx, "/v2/apps", appsQuery, "application/json")
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(body)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	apps, err := decodeApps(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.members.Label(ctx), err)
	}
	return apps, nil
}

// get returns the body of a 200. No other body is read, so none can reach a log.
func (c *client) get(ctx context.Context, path string, query url.Values, accept string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+remote.Host+path+"?"+query.Encode(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	response, err := (&http.Client{Transport: c.transport, CheckRedirect: c.checkRedirect}).Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	hint := ""
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		hint = " (the credentials are missing, wrong or expired)"
		if last := response.Request.URL; !c.members.Include(last) {
			hint = fmt.Sprintf(" after a redirect to %s://%s, which gets credentials only if it is among the URLs", last.Scheme, last.Host)
		}
	}
	return nil, fmt.Errorf("%s answered %d%s", c.members.Label(ctx), response.StatusCode, hint)
}

// checkRedirect lets a standby send a request on to the leader, unless that would lose TLS to a server
// that is not listed.
func (c *client) checkRedirect(next *http.Request, via []*http.Request) (err error) {
	if len(via) > maxRedirects {
		return errors.New("too many redirects")
	}
	// Package http has resolved a relative location against remote.Host, not against the member.
	if next.URL, err = next.Response.Location(); err != nil {
		return err
	}
	from, to := next.Response.Request.URL, next.URL
	if from.Scheme == "https" && to.Scheme != "https" && !c.members.Include(to) {
		return fmt.Errorf("it redirects to %s://%s, which has no TLS", to.Scheme, to.Host)
	}
	return nil
}

func (c *client) unreachable(ctx context.Context, err error) error {
	// Several timers may end one request, and each has its own words for it.
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		err = errors.New("no answer in time")
	}
	return remote.Unreachable(c.members.Label(ctx), err)
}
