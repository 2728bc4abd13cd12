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
	"github.com/muster/muster/internal/files/secretfile"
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
	api    *api.Client
	http   *http.Client
	config *api.Config
	// servers prints as the one in use.
	servers    *remote.Servers
	datacenter string
	token      *remote.Token
}

func newClient(options Options) (*client, error) {
	return newClientWithConnections(blockingQueries+parallelReads, options)
}

func newClientWithConnections(connections int, options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{config: config, datacenter: options.Datacenter}
	tokenFile := options.TokenFile
	if options.Token == "" {
		tokenFile = cmp.Or(tokenFile, config.TokenFile)
	}
	var err error
	if c.token, err = remote.NewToken(cmp.Or(options.Token, config.Token), tokenFile); err != nil {
		return nil, err
	}

	scheme := "http"
	if options.CAFile+options.CertFile+options.KeyFile+options.TLSServerName != "" {
		scheme = "https"
	}
	if c.servers, err = remote.ParseServers(cmp.Or(options.Address, config.Address), scheme); err != nil {
		return nil, err
	}
	if config.Scheme == "https" {
		// CONSUL_HTTP_SSL overrules a URL, as in Consul's own commands.
		c.servers.RequireTLS()
	}
	env := config.TLSConfig
	config.Transport.TLSClientConfig, err = api.SetupTLSConfig(&api.TLSConfig{
		Address: cmp.Or(options.TLSServerName, env.Address), CAPath: env.CAPath, InsecureSkipVerify: env.InsecureSkipVerify,
	})
	if err != nil {
		return nil, err
	}
	err = secretfile.LoadClientTLS(config.Transport.TLSClientConfig,
		cmp.Or(options.CAFile, env.CAFile), cmp.Or(options.CertFile, env.CertFile), cmp.Or(options.KeyFile, env.KeyFile))
	if err != nil {
		return nil, err
	}
	config.Address, config.Transport.HTTP2 = remote.Host, &http.HTTP2Config{SendPingTimeout: 30 * time.Second}
	return c.withConnections(connections)
}

// withConnections returns a client of the same server with connections of its own, so that no kind of work
// waits behind another.
func (c client) withConnections(connections int) (_ *client, err error) {
	c.config = new(*c.config)
	transport := c.config.Transport.Clone()
	transport.MaxConnsPerHost, transport.MaxIdleConnsPerHost = connections, connections
	c.http = &http.Client{Transport: leaderReads{c.servers.Transport(transport)}}
	c.config.HttpClient = c.http
	c.api, err = api.NewClient(c.config)
	return &c, err
}

// leaderReads has the leader answer, as it does by default. An agent's discovery_max_stale would hand
// reads to any server, and one that lags would look like a fallen index or bring back what is gone.
// The API client has no option for this.
type leaderReads struct{ *remote.Transport }

func (t leaderReads) RoundTrip(request *http.Request) (*http.Response, error) {
	if path := request.URL.Path; strings.Contains(path, "/v1/catalog/") || strings.Contains(path, "/v1/health/") {
		request = request.Clone(request.Context())
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&leader", "&")
	}
	return t.Transport.RoundTrip(request)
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
		return body, said, c.describe(err)
	}
	return body, stamp{meta.LastIndex, meta.ResultsFilteredByACLs}, nil
}

// probe returns the index of the last change to any service or node. It asks the leader for the
// services of no node, which takes no rights and costs the same in a catalog of any size.
func (c *client) probe(ctx context.Context) (uint64, error) {
	options, cancel := c.query(ctx, 0)
	defer cancel()
	options.NodeMeta, options.RequireConsistent = map[string]string{"muster-probe": "no-such-node"}, true
	_, meta, err := c.api.Catalog().Services(options)
	if err != nil {
		return 0, explainAt(c.servers.Label(ctx), err)
	}
	return meta.LastIndex, nil
}

// fitsInURL rules out the names that Consul registers but then refuses in a path, or redirects
// to another endpoint.
func fitsInURL(name string) bool {
	return name != "" && path.Clean("/"+name) == "/"+name && !strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (c *client) describe(err error) error { return explainAt(c.servers.String(), err) }

func explainAt(address string, err error) error {
	if status, ok := errors.AsType[api.StatusError](err); ok {
		hint := ""
		if status.Code == http.StatusForbidden {
			hint = " (the ACL token is unknown, or lacks read access to services and nodes)"
		}
		return &refusal{address, status.Code, strings.TrimSpace(status.Body), hint}
	}
	return remote.Unreachable(address, err)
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
