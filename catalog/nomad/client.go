package nomad

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/files/secretfile"
)

const (
	// Nomad refuses a client address its 101st connection, and with it every other program there.
	parallelReads = 4
	parallelPolls = 4
	maxStreams    = 8

	requestTimeout = 30 * time.Second
	// commitWait only ends the wait for a change that does not move the index of what is read.
	commitWait    = time.Second
	pageSize      = 2000
	allNamespaces = api.AllNamespacesNamespace
)

// client is an API client of the Nomad in use, with a bounded number of connections.
type client struct {
	raw       *api.Raw
	variables *api.Variables
	http      *http.Client
	// servers prints as the one in use.
	servers *remote.Servers
	token   *remote.Token
	// namespaces are the chosen ones, if any.
	namespaces []string
}

func newClient(options Options) (*client, error) {
	config := api.DefaultConfig()
	c := &client{}
	if !slices.Contains(options.Namespaces, allNamespaces) {
		c.namespaces = slices.Compact(slices.Sorted(slices.Values(options.Namespaces)))
	}
	var err error
	c.token, err = remote.NewToken(cmp.Or(options.Token, config.SecretID), options.TokenFile)
	if err != nil {
		return nil, err
	}

	files := config.TLSConfig
	files.CACert, files.TLSServerName = cmp.Or(options.CAFile, files.CACert), cmp.Or(options.TLSServerName, files.TLSServerName)
	files.ClientCert, files.ClientKey = cmp.Or(options.CertFile, files.ClientCert), cmp.Or(options.KeyFile, files.ClientKey)
	scheme := "http"
	if files.CACert+files.CAPath+files.ClientCert+files.TLSServerName != "" {
		scheme = "https"
	}
	c.servers, err = remote.ParseServers(cmp.Or(options.Address, config.Address), scheme)
	if err != nil {
		return nil, err
	}
	// Each kind of work keeps to its share, so the probe and the list of namespaces each find a connection.
	connections := len(c.scopes()) + parallelReads + parallelPolls + workloadReads + 2
	transport := &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: 10 * time.Second,
		MaxConnsPerHost:     connections,
		MaxIdleConnsPerHost: connections,
		IdleConnTimeout:     90 * time.Second,
	}
	checks := &api.TLSConfig{CAPath: files.CAPath, TLSServerName: files.TLSServerName, Insecure: files.Insecure}
	if err := api.ConfigureTLS(&http.Client{Transport: transport}, checks); err != nil {
		return nil, err
	}
	if err := secretfile.LoadClientTLS(transport.TLSClientConfig, files.CACert, files.ClientCert, files.ClientKey); err != nil {
		return nil, err
	}
	c.http = &http.Client{Transport: c.servers.Transport(transport)}
	nomad, err := api.NewClient(&api.Config{
		Address: "http://" + remote.Host, Region: cmp.Or(options.Region, config.Region), HttpAuth: config.HttpAuth, HttpClient: c.http,
	})
	if err != nil {
		return nil, err
	}
	c.raw, c.variables = nomad.Raw(), nomad.Variables()
	return c, nil
}

// probe asks the leader for next to nothing, with a right that everything else needs too.
func (c *client) probe(ctx context.Context) error {
	_, _, err := get[[]struct{}](ctx, c, request{path: "/v1/nodes", perPage: 1})
	return err
}

// scopes returns the namespaces to name in lists and streams. Older versions of Nomad refuse a stream of all namespaces to a
// token that is for only some.
func (c *client) scopes() []string {
	if len(c.namespaces) == 0 || len(c.namespaces) > maxStreams {
		return []string{allNamespaces}
	}
	return c.namespaces
}

// wants reports whether a namespace is among those to read.
func (c *client) wants(namespace string) bool {
	return len(c.namespaces) == 0 || slices.Contains(c.namespaces, namespace)
}

// request is one read. Reads go to the leader.
type request struct {
	path, namespace string
	// index is that of the event that prompted the read. Nomad publishes an event just before it
	// commits the change, so a read that does not wait for the index may miss it for good.
	index   uint64
	page    string
	perPage int32
}

func (c *client) options(ctx context.Context, r request) *api.QueryOptions {
	options := &api.QueryOptions{Namespace: r.namespace, AuthToken: c.token.Value(), NextToken: r.page, PerPage: r.perPage}
	if r.index > 1 {
		options.WaitIndex, options.WaitTime = r.index-1, commitWait
	}
	return options.WithContext(ctx)
}

// get makes one read into a T, with a timeout.
func get[T any](ctx context.Context, c *client, r request) (body T, _ api.QueryMeta, _ error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	meta, err := c.raw.Query(r.path, &body, c.options(ctx, r))
	if err != nil {
		return body, api.QueryMeta{}, c.describe(ctx, err)
	}
	return body, *meta, nil
}

// find reads one object by its ID, and returns nil if there is none.
func find[T any](ctx context.Context, c *client, r request) (*T, error) {
	found, _, err := get[*T](ctx, c, r)
	if errors.Is(err, errNotFound) {
		return nil, nil
	}
	return found, err
}

// listing is all pages of a list, with the index of the last.
type listing[T any] struct {
	items []T
	index uint64
}

// listItem is an entry of one of Nomad's lists. A page's token ends in the ID of its first entry.
type listItem interface{ id() string }

// list reads every page of an endpoint. If a page does not start where its token says, it reads the
// list in one piece: up to 1.10.1 Nomad compares the indexes in tokens as text, and so may repeat
// or skip any number of entries.
func list[T listItem](ctx context.Context, c *client, r request) (all listing[T], err error) {
	paged := r
	paged.perPage = pageSize
	for {
		page, meta, err := get[[]T](ctx, c, paged)
		if err != nil {
			return listing[T]{}, err
		}
		if token := paged.page; token != "" && (len(page) == 0 || !strings.HasSuffix(token, page[0].id()) || meta.NextToken == token) {
			whole, meta, err := get[[]T](ctx, c, r)
			return listing[T]{whole, meta.LastIndex}, err
		}
		all.items, all.index = append(all.items, page...), meta.LastIndex
		paged.page = meta.NextToken
		if paged.page == "" {
			return all, nil
		}
	}
}

func (c *client) openEvents(ctx context.Context, namespace string) (io.ReadCloser, error) {
	const path = "/v1/event/stream?topic=Service&topic=Allocation&topic=Node&topic=Evaluation"
	body, err := c.raw.Response(path, c.options(remote.Endless(ctx), request{namespace: namespace}))
	if err != nil {
		return nil, c.describe(ctx, err)
	}
	return body, nil
}

// describe turns an error of the API client into one that names the server. Nothing else reads the body of an error answer.
func (c *client) describe(ctx context.Context, err error) error {
	answer, ok := errors.AsType[api.UnexpectedResponseError](err)
	if !ok {
		return remote.Unreachable(c.servers.Label(ctx), err)
	}
	status := remote.StatusError{Address: c.servers.Label(ctx), Code: answer.StatusCode(), Body: strings.TrimSpace(answer.Body())}
	switch {
	case status.Code == http.StatusForbidden:
		status.Hint = " (the ACL token is unknown, or lacks read-job on the namespaces or read access to nodes)"
	case status.Code == http.StatusNotFound && strings.HasSuffix(status.Body, " not found"):
		// Nomad 1.6 to 1.11 answer "alloc not found" and the like. Any other 404 is from something in front of it.
		status.Meaning = errNotFound
	}
	return status
}

var errNotFound = errors.New("there is no such object")
