package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"
)

const (
	// Consul refuses a client address its 201st connection, and with it every other program there.
	blockingQueries = 3
	parallelReads   = 4

	requestTimeout = 20 * time.Second
	// blockingWait is also how often an idle catalog is compared in full.
	blockingWait = 2 * time.Minute
)

type client struct {
	raw        *api.Raw
	http       *http.Client
	address    string
	datacenter string
	tokenFile  string
	token      atomic.Pointer[string]
}

func newClient(options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{address: cmp.Or(options.Address, config.Address), datacenter: options.Datacenter, tokenFile: options.TokenFile}
	if options.Token == "" {
		c.tokenFile = cmp.Or(c.tokenFile, config.TokenFile)
	}
	c.token.Store(new(cmp.Or(options.Token, config.Token)))
	if _, err := c.reloadToken(); err != nil {
		return nil, err
	}

	config.Address = strings.TrimRight(c.address, "/")
	config.TLSConfig.CAFile = cmp.Or(options.CAFile, config.TLSConfig.CAFile)
	config.TLSConfig.CertFile = cmp.Or(options.CertFile, config.TLSConfig.CertFile)
	config.TLSConfig.KeyFile = cmp.Or(options.KeyFile, config.TLSConfig.KeyFile)
	config.TLSConfig.Address = cmp.Or(options.TLSServerName, config.TLSConfig.Address)
	if options.CAFile+options.CertFile+options.KeyFile+options.TLSServerName != "" && !strings.Contains(c.address, "://") {
		config.Scheme = "https"
	}
	config.Transport.MaxConnsPerHost = blockingQueries + parallelReads
	config.Transport.MaxIdleConnsPerHost = blockingQueries + parallelReads
	config.Transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second}
	consul, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	c.raw, c.http = consul.Raw(), config.HttpClient
	return c, nil
}

func (c *client) closeIdleConnections() { c.http.CloseIdleConnections() }

// reloadToken keeps the old token while the file is missing or empty, as it is during a rewrite.
func (c *client) reloadToken() (changed bool, err error) {
	if c.tokenFile == "" {
		return false, nil
	}
	data, err := os.ReadFile(c.tokenFile)
	if err != nil {
		return false, fmt.Errorf("token file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if token == "" {
		return false, fmt.Errorf("token file %s is empty", c.tokenFile)
	}
	return *c.token.Swap(&token) != token, nil
}

// get reads one endpoint. With an index above 0 it blocks until there is something newer.
func get[T any](ctx context.Context, c *client, endpoint string, index uint64) (body T, newIndex uint64, err error) {
	options := &api.QueryOptions{Datacenter: c.datacenter, Token: *c.token.Load(), WaitIndex: index}
	timeout := requestTimeout
	if index > 0 {
		options.WaitTime = blockingWait
		// Consul adds up to a sixteenth as jitter.
		timeout += blockingWait + blockingWait/16
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	meta, err := c.raw.Query("/v1/"+endpoint, &body, options.WithContext(ctx))
	if err != nil {
		return body, 0, c.explain(err)
	}
	return body, meta.LastIndex, nil
}

// fitsInURL rules out the names that Consul registers but then refuses in a path, or redirects
// to another endpoint.
func fitsInURL(name string) bool {
	return name != "" && path.Clean("/"+name) == "/"+name && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

// explain drops the request's URL and local port, so that one outage reads as one problem.
func (c *client) explain(err error) error {
	if status, ok := errors.AsType[api.StatusError](err); ok {
		hint := ""
		if status.Code == http.StatusForbidden {
			hint = " (the ACL token is unknown, or lacks read access to services and nodes)"
		}
		return fmt.Errorf("%s answered %d: %.200s%s", c.address, status.Code, strings.TrimSpace(status.Body), hint)
	}
	if socket, ok := errors.AsType[*net.OpError](err); ok {
		err = socket.Err
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("cannot read %s: %w", c.address, err)
}
