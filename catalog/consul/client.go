package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog/internal/remote"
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
	api        *api.Client
	http       *http.Client
	config     *api.Config
	address    string
	datacenter string
	token      *remote.Token
}

func newClient(options Options) (*client, error) {
	return newClientWithin(blockingQueries+parallelReads, options)
}

// newClientWithin has connections of its own, so that no kind of work waits behind another.
func newClientWithin(connections int, options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{address: cmp.Or(options.Address, config.Address), datacenter: options.Datacenter}
	tokenFile := options.TokenFile
	if options.Token == "" {
		tokenFile = cmp.Or(tokenFile, config.TokenFile)
	}
	var err error
	if c.token, err = remote.NewToken(cmp.Or(options.Token, config.Token), tokenFile); err != nil {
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
	config.Transport.MaxConnsPerHost = connections
	config.Transport.MaxIdleConnsPerHost = connections
	config.Transport.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * time.Second}
	if c.api, err = api.NewClient(config); err != nil {
		return nil, err
	}
	c.http, c.config = config.HttpClient, config
	return c, nil
}

func (c *client) closeIdleConnections() { c.http.CloseIdleConnections() }

// query gives the options of one read. With an index above 0 it blocks until there is something newer.
func (c *client) query(ctx context.Context, index uint64) (*api.QueryOptions, context.CancelFunc) {
	options := &api.QueryOptions{Datacenter: c.datacenter, Token: c.token.Value(), WaitIndex: index}
	timeout := requestTimeout
	if index > 0 {
		options.WaitTime = blockingWait
		// Consul adds up to a sixteenth as jitter.
		timeout += blockingWait + blockingWait/16
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	return options.WithContext(ctx), cancel
}

func get[T any](ctx context.Context, c *client, endpoint string, index uint64) (body T, newIndex uint64, err error) {
	body, said, err := getStamped[T](ctx, c, endpoint, index)
	return body, said.index, err
}

func getStamped[T any](ctx context.Context, c *client, endpoint string, index uint64) (body T, said stamp, err error) {
	options, cancel := c.query(ctx, index)
	defer cancel()
	meta, err := c.api.Raw().Query("/v1/"+endpoint, &body, options)
	if err != nil {
		return body, said, c.explain(err)
	}
	return body, stamp{meta.LastIndex, meta.ResultsFilteredByACLs}, nil
}

// probe returns the index of the last change to any service or node. It asks the leader for the
// services of no node, which takes no rights and costs the same in a catalog of any size.
func (c *client) probe(ctx context.Context) (uint64, error) {
	options, cancel := c.query(ctx, 0)
	defer cancel()
	options.NodeMeta = map[string]string{"muster-probe": "no-such-node"}
	_, meta, err := c.api.Catalog().Services(options)
	if err != nil {
		return 0, c.explain(err)
	}
	return meta.LastIndex, nil
}

// fitsInURL rules out the names that Consul registers but then refuses in a path, or redirects
// to another endpoint.
func fitsInURL(name string) bool {
	return name != "" && path.Clean("/"+name) == "/"+name && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (c *client) explain(err error) error {
	if status, ok := errors.AsType[api.StatusError](err); ok {
		hint := ""
		if status.Code == http.StatusForbidden {
			hint = " (the ACL token is unknown, or lacks read access to services and nodes)"
		}
		return &refusal{c.address, status.Code, strings.TrimSpace(status.Body), hint}
	}
	return remote.Unreachable(c.address, err)
}

// refusal is an answer with an error status.
type refusal struct {
	address    string
	status     int
	text, hint string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("%s answered %d: %.200s%s", r.address, r.status, r.text, r.hint)
}

// lacksRights tells a token that may not do something from one that Consul does not know.
func lacksRights(err error) bool {
	r, ok := errors.AsType[*refusal](err)
	return ok && r.status == http.StatusForbidden && !strings.Contains(r.text, "ACL not found")
}
