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
	"slices"
	"time"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/files/secretfile"
)

const maxRedirects = 3

var appsQuery = url.Values{"embed": {"apps.tasks", "apps.deployments", "apps.readiness"}}

type client struct {
	members        []member
	token          *remote.Token
	requestTimeout time.Duration
	maxAnswer      int64
	transport      *http.Transport
	http           *http.Client
}

func newClient(options Options) (*client, error) {
	members, err := parseMembers(options)
	if err != nil {
		return nil, err
	}
	token, err := remote.NewToken("", options.TokenFile)
	if err != nil {
		return nil, err
	}
	tlsConfig, err := loadTLS(options)
	if err != nil {
		return nil, err
	}
	c := &client{members: members, token: token, requestTimeout: options.RequestTimeout, maxAnswer: remote.MaxAnswer, transport: &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: options.DialTimeout, KeepAlive: options.KeepAlive}).DialContext,
		TLSClientConfig:       tlsConfig,
		TLSHandshakeTimeout:   options.DialTimeout,
		ResponseHeaderTimeout: options.RequestTimeout,
		IdleConnTimeout:       90 * time.Second,
	}}
	c.http = &http.Client{Transport: c.transport, CheckRedirect: c.followRedirect}
	return c, nil
}

func loadTLS(options Options) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	return config, secretfile.LoadClientTLS(config, options.CAFile, options.CertFile, options.KeyFile)
}

func (c *client) readApps(ctx context.Context, from member) ([]wireApp, error) {
	ctx, cancel := context.WithTimeout(ctx, c.requestTimeout)
	defer cancel()
	body, err := c.get(ctx, from, "v2/apps", appsQuery, "application/json")
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	data, err := io.ReadAll(io.LimitReader(body, c.maxAnswer+1))
	if err != nil {
		return nil, from.unreachable(err)
	}
	if int64(len(data)) > c.maxAnswer {
		return nil, from.unreachable(remote.TooLarge("the answer", c.maxAnswer))
	}
	apps, err := decodeApps(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", from.url, err)
	}
	return apps, nil
}

// get returns the body of a 200. No other body is read, so none can reach a log.
func (c *client) get(ctx context.Context, from member, path string, query url.Values, accept string) (io.ReadCloser, error) {
	if err := from.pause.Check(); err != nil {
		return nil, from.unreachable(err)
	}
	target := from.url.JoinPath(path)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", accept)
	c.authorize(request, from)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, from.unreachable(err)
	}
	if response.StatusCode == http.StatusOK {
		return response.Body, nil
	}
	_ = response.Body.Close()
	from.pause.Note(response)
	hint := ""
	if response.StatusCode == http.StatusUnauthorized || response.StatusCode == http.StatusForbidden {
		hint = " (the credentials are missing, wrong or expired)"
		if _, known := c.memberAt(response.Request.URL); !known {
			hint = fmt.Sprintf(" after a redirect to %s, which gets credentials only if it is among the URLs", origin(response.Request.URL))
		}
	}
	return nil, fmt.Errorf("%s answered %d%s", from.url, response.StatusCode, hint)
}

func (c *client) authorize(request *http.Request, to member) {
	if c.token.CanChange() {
		c.token.Reload()
		request.Header.Set("Authorization", "token="+c.token.Value())
	} else if to.user != nil {
		password, _ := to.user.Password()
		request.SetBasicAuth(to.user.Username(), password)
	}
}

// followRedirect goes where a standby says that the leader is, and takes credentials along only to
// a configured member. Go's own rule would drop them for another host, and keep them for another port.
func (c *client) followRedirect(request *http.Request, via []*http.Request) error {
	request.Header.Del("Authorization")
	to, known := c.memberAt(request.URL)
	switch {
	case len(via) > maxRedirects:
		return errors.New("too many redirects")
	case known:
		c.authorize(request, to)
	case via[0].URL.Scheme == "https" && request.URL.Scheme != "https":
		return fmt.Errorf("it redirects to %s, which has no TLS", origin(request.URL))
	}
	return nil
}

func (c *client) memberAt(target *url.URL) (member, bool) {
	if i := slices.IndexFunc(c.members, func(m member) bool { return origin(m.url) == origin(target) }); i >= 0 {
		return c.members[i], true
	}
	return member{}, false
}

func (m member) unreachable(err error) error {
	// Several timers may end one request, and each has its own words for it.
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		err = errors.New("no answer in time")
	}
	return remote.Unreachable(m.url.String(), err)
}
