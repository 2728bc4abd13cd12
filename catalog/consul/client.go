package consul

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/files/secretfile"
)

const (
	// Consul refuses a client address its 201st connection, and with it every other program there.
	blockingQueries = 3
	parallelReads   = 4

	servicesPath     = "catalog/services"
	nodesPath        = "catalog/nodes"
	nodeServicesPath = "catalog/node-services/"

	requestTimeout = 20 * time.Second
	// blockingWait is also how often an idle catalog is compared in full.
	blockingWait = 2 * time.Minute
)

// client is an API client of the Consul in use, with a bounded number of connections.
type client struct {
	api    *api.Client
	http   *http.Client
	config *api.Config
	// servers prints as the one in use.
	servers    *remote.Servers
	datacenter string
	token      *remote.Token
	prober     *prober
	// wait is how long a blocking query lasts at most.
	wait time.Duration
}

// newClient returns a client with the connections that following the catalog takes, and its prober.
func newClient(options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{config: config, datacenter: options.Datacenter, wait: blockingWait}
	tokenFile := options.TokenFile
	if options.Token == "" {
		tokenFile = cmp.Or(tokenFile, config.TokenFile)
	}
	var err error
	c.token, err = remote.NewToken(cmp.Or(options.Token, config.Token), tokenFile)
	if err != nil {
		return nil, err
	}

	scheme := "http"
	if options.CAFile+options.CertFile+options.KeyFile+options.TLSServerName != "" {
		scheme = "https"
	}
	c.servers, err = remote.ParseServers(cmp.Or(options.Address, config.Address), scheme)
	if err != nil {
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
	c.prober = &prober{}
	c.prober.Prober = remote.NewProber(c.servers, c.prober.probe)
	c.prober.client, err = c.withConnections(1)
	if err != nil {
		return nil, err
	}
	return c.withConnections(blockingQueries + parallelReads)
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

// leaderReads is a transport that has the leader answer reads of the catalog, as it does by default. An agent's
// discovery_max_stale would hand them to any server, and one that lags would look like a fallen index or bring back what is
// gone. The API client has no option for this.
type leaderReads struct{ *remote.Transport }

func (t leaderReads) RoundTrip(request *http.Request) (*http.Response, error) {
	if path := request.URL.Path; strings.Contains(path, "/v1/catalog/") || strings.Contains(path, "/v1/health/") {
		request = request.Clone(request.Context())
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&leader", "&")
	}
	return t.Transport.RoundTrip(request)
}

// catalogHint is added to a 403 for a read of the catalog.
const catalogHint = " (the ACL token is unknown, or lacks read access to services and nodes)"

// call makes one request through the API client, with a timeout, and describes its error. With an index above 0, the
// request blocks until there is something newer. The hint is added to a 403.
func call[T any](ctx context.Context, c *client, index uint64, hint string,
	request func(*api.QueryOptions) (T, *api.QueryMeta, error),
) (T, api.QueryMeta, error) {
	options := &api.QueryOptions{Datacenter: c.datacenter, Token: c.token.Value(), WaitIndex: index}
	timeout := requestTimeout
	if index > 0 {
		options.WaitTime = c.wait
		// Consul adds up to a sixteenth as jitter.
		timeout += c.wait + c.wait/16
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	body, meta, err := request(options.WithContext(ctx))
	if err != nil {
		return body, api.QueryMeta{}, c.describe(ctx, err, hint)
	}
	return body, *meta, nil
}

// get reads an endpoint under /v1/ into a T. With an index above 0, it blocks until there is something newer.
func get[T any](ctx context.Context, c *client, endpoint string, index uint64) (T, api.QueryMeta, error) {
	return call(ctx, c, index, catalogHint, func(options *api.QueryOptions) (body T, meta *api.QueryMeta, err error) {
		meta, err = c.api.Raw().Query("/v1/"+endpoint, &body, options)
		return body, meta, err
	})
}

// catalogIndex returns the index of the last change to any service or node. It asks the leader for the
// services of no node, which takes no rights and costs the same in a catalog of any size.
func (c *client) catalogIndex(ctx context.Context) (uint64, error) {
	_, meta, err := call(ctx, c, 0, catalogHint, func(options *api.QueryOptions) (map[string][]string, *api.QueryMeta, error) {
		options.NodeMeta, options.RequireConsistent = map[string]string{"muster-probe": "no-such-node"}, true
		return c.api.Catalog().Services(options)
	})
	return meta.LastIndex, err
}

// readNodes returns the catalog's nodes, or an error if none is visible.
func (c *client) readNodes(ctx context.Context) ([]wireNode, error) {
	nodes, _, err := get[[]wireNode](ctx, c, nodesPath, 0)
	return nodes, cmp.Or(err, c.requireNodes(nodes))
}

// requireNodes returns an error for an empty list. Consul's servers are always in its catalog, and it answers a token
// that lacks the right to see them with such a list.
func (c *client) requireNodes(nodes []wireNode) error {
	if len(nodes) == 0 {
		return fmt.Errorf("no node is visible at %s: the ACL token lacks node:read, or the servers have only just started", c.servers)
	}
	return nil
}

// fitsInURL reports whether a name can be asked for. Consul registers some that it then refuses in a path, or redirects to
// another endpoint.
func fitsInURL(name string) bool {
	return name != "" && path.Clean("/"+name) == "/"+name &&
		!strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) })
}

var (
	errConnectOff  = errors.New("connect is off")
	errCAStarting  = errors.New("the Connect CA has not started")
	errUnknownKind = errors.New("this Consul has no such kind of entry")
)

// meaningOf turns the body of an error answer into a sentinel error, or nil. Nothing else reads such a body. Consul has no
// codes for these cases, and some versions pass on a server's 403 as their own 500. The texts are those of Consul 1.7 to 1.16.
func meaningOf(status api.StatusError) error {
	switch body := status.Body; {
	case strings.Contains(body, "ACL support disabled"):
		return auth.ErrNoACLs
	case strings.Contains(body, "ACL not found"), strings.Contains(body, "token does not exist"):
		return auth.ErrUnknownToken
	case strings.Contains(body, "Connect must be enabled"):
		return errConnectOff
	case strings.Contains(body, "not finished initializing"):
		return errCAStarting
	case strings.Contains(body, "invalid config entry kind"):
		return errUnknownKind
	}
	return nil
}

// describe turns an error of the API client into one that names the server. The hint is added to a 403.
func (c *client) describe(ctx context.Context, err error, hint string) error {
	status, answered := errors.AsType[api.StatusError](err)
	if !answered {
		return remote.Unreachable(c.servers.Label(ctx), err)
	}
	if status.Code != http.StatusForbidden {
		hint = ""
	}
	return remote.StatusError{
		Address: c.servers.Label(ctx), Code: status.Code, Body: strings.TrimSpace(status.Body), Hint: hint, Meaning: meaningOf(status),
	}
}

// lacksRights reports whether the error is about a token that Consul knows, and that may not do what was asked.
func lacksRights(err error) bool {
	return remote.StatusOf(err) == http.StatusForbidden && !errors.Is(err, auth.ErrUnknownToken)
}

// connectIsOff reports whether the error says that Connect is disabled, or that this Consul is too old for the endpoint.
func connectIsOff(err error) bool {
	return remote.StatusOf(err) == http.StatusNotFound || errors.Is(err, errConnectOff)
}

// prober is a [remote.Prober] with a connection of its own, so that no other work can make Consul look silent.
type prober struct {
	*remote.Prober
	client *client
	// index is the catalog's, as of the last probe.
	index atomic.Uint64
}

func (p *prober) probe(ctx context.Context) error {
	index, err := p.client.catalogIndex(ctx)
	p.index.Store(index)
	return err
}

// start probes until the function that it returns is called, and signals wake after each probe.
func (p *prober) start(ctx context.Context, wake chan<- struct{}) (stop func()) {
	return remote.Start(ctx, func(ctx context.Context) { p.Run(ctx, wake) })
}
