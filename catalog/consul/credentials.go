package consul

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/mesh"
)

// tokenConnections are two for new tokens, and two for those that are checked again.
const tokenConnections = 4

var _ auth.Consul = source{}

// tokenChecker asks Consul about the ACL tokens that proxies send.
type tokenChecker struct{ client *client }

// HasACLs reports whether Consul's ACLs are on, by asking about Muster's own token.
func (t tokenChecker) HasACLs(ctx context.Context) (bool, error) {
	token := t.client.token.Value()
	_, err := t.Accessor(ctx, token)
	switch {
	case err == nil, errors.Is(err, auth.ErrUnknownToken), errors.Is(err, auth.ErrForeignToken), lacksRights(err):
		return true, nil
	case errors.Is(err, auth.ErrNoACLs):
		return false, nil
	case token == "":
		return false, fmt.Errorf("%w: %w", auth.ErrProbablyNoACLs, err)
	}
	return false, fmt.Errorf("it is not known whether Consul's ACLs are on: %w", err)
}

// Accessor returns the public ID of a proxy's token. It takes no rights of Muster's own.
func (t tokenChecker) Accessor(ctx context.Context, token string) (string, error) {
	var self struct {
		wireScope
		AccessorID string
	}
	err := t.client.callAs(ctx, token, http.MethodGet, "acl/token/self", nil, &self)
	// Its rights are to the services of its own scope, whatever their names.
	if scope := self.foreign(); err == nil && scope != "" {
		return "", fmt.Errorf("%w: it is of %s", auth.ErrForeignToken, scope)
	}
	return self.AccessorID, err
}

// MayWrite reports whether a proxy's token has write access to a resource. It asks for the right itself, and not for a leaf:
// an agent serves that from its cache even to a deleted token.
func (t tokenChecker) MayWrite(ctx context.Context, token string, resource auth.Resource) (bool, error) {
	rights := []wireRight{{Resource: resource.Type, Segment: resource.Name, Access: "write"}}
	if resource.AndReadAll {
		rights = append(rights, wireRight{Resource: "service", Segment: unusedName, Access: "read"})
	}
	answers, err := t.client.authorize(ctx, token, rights...)
	switch {
	case err != nil:
		return false, err
	case len(answers) != len(rights):
		return false, fmt.Errorf("%s gave %d answers to %d questions about rights", t.client.servers, len(answers), len(rights))
	case slices.ContainsFunc(answers, func(answer wireRight) bool { return !answer.Allow }):
		// An agent that has lost its servers may deny everything, and only they can answer this.
		_, err = t.Accessor(ctx, token)
		return false, err
	}
	return true, nil
}

// wireRight is a question about one right of a token, or with Allow its answer.
type wireRight struct {
	Resource, Segment, Access string
	Allow                     bool `json:",omitempty"`
}

// authorize asks the agent which of some rights a token has.
func (c *client) authorize(ctx context.Context, token string, rights ...wireRight) (answers []wireRight, err error) {
	question, _ := json.Marshal(rights) // Strings always encode.
	err = c.callAs(ctx, token, http.MethodPost, "internal/acl/authorize", question, &answers)
	return answers, err
}

// callAs makes a request with any token, and keeps that token out of its errors. It goes around the API client, which cannot POST.
func (c *client) callAs(ctx context.Context, token, method, endpoint string, body []byte, answer any) error {
	target := url.URL{Scheme: c.config.Scheme, Host: c.config.Address, Path: "/v1/" + endpoint}
	if c.datacenter != "" {
		target.RawQuery = url.Values{"dc": {c.datacenter}}.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return c.describe(ctx, err, "")
	}
	request.Header.Set("X-Consul-Token", token)
	if basic := c.config.HttpAuth; basic != nil {
		request.SetBasicAuth(basic.Username, basic.Password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.describe(ctx, err, "")
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err != nil {
		return c.describe(ctx, err, "")
	}
	if response.StatusCode == http.StatusOK {
		if json.Unmarshal(data, answer) != nil {
			// The answer is not shown, since it may contain the token.
			return fmt.Errorf("%s answered %s with unexpected JSON", c.servers, endpoint)
		}
		return nil
	}
	status := api.StatusError{Code: response.StatusCode, Body: string(data)}
	if meaning := meaningOf(status); errors.Is(meaning, auth.ErrNoACLs) || errors.Is(meaning, auth.ErrUnknownToken) {
		return meaning
	}
	if token != "" {
		status.Body = strings.ReplaceAll(string(data), token, "<token>")
	}
	return c.describe(ctx, status, "")
}

// leafConnections are enough to reach Consul's default limit of 50 signatures a second.
const leafConnections = 2

var _ mesh.Issuer = source{}

// leafIssuer gets leaf certificates from Consul's authority.
type leafIssuer struct {
	client *client
	// turns keep the wait for a connection out of the timeout of a request.
	turns *semaphore.Weighted
}

// Issue returns a service's leaf, read with the proxy's token or else with Muster's. It needs no blocking query: Consul 1.7
// renews a cached leaf by itself, and later versions do when it is read, so a plain read gets the newest one.
func (s leafIssuer) Issue(ctx context.Context, id mesh.Identity, token string) (mesh.Leaf, error) {
	name := id.Service.Name
	if id.Service.Namespace != catalog.DefaultNamespace || !fitsInURL(name) || !plainName(name) {
		return mesh.Leaf{}, fmt.Errorf("the Connect CA has no identity for service %q", id.Service)
	}
	if err := s.turns.Acquire(ctx, 1); err != nil {
		return mesh.Leaf{}, err
	}
	defer s.turns.Release(1)

	c, whose := s.client, "the proxy's token"
	c.token.Reload()
	if token == "" {
		token = c.token.Value()
		whose = "Muster's token, which is used for a proxy that sends none,"
	}
	need := fmt.Sprintf("%s needs service:write on %s", whose, name)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	// The endpoint of leaves does not check the right. An agent serves a leaf from its cache to a token that has lost it,
	// and Consul 1.16 serves that of any sidecar on the agent to any token.
	may, err := tokenChecker{c}.MayWrite(ctx, token, auth.Resource{Type: "service", Name: name})
	if !may && !errors.Is(err, auth.ErrNoACLs) {
		return mesh.Leaf{}, fmt.Errorf("%s: %w", need, cmp.Or(err, fmt.Errorf("%s says that it lacks that right", c.servers)))
	}
	wire, _, err := call(ctx, c, 0, " ("+need+")", func(options *api.QueryOptions) (*api.LeafCert, *api.QueryMeta, error) {
		options.Token = token
		return c.api.Agent().ConnectCALeaf(name, options)
	})
	if err != nil {
		return mesh.Leaf{}, err
	}
	pair, err := tls.X509KeyPair([]byte(wire.CertPEM), []byte(wire.PrivateKeyPEM))
	if err != nil {
		return mesh.Leaf{}, fmt.Errorf("%s answered with no usable certificate and key for %s", c.servers, name)
	}
	names := pair.Leaf.URIs
	if len(names) != 1 || !strings.HasPrefix(names[0].Path, "/ns/default/dc/") || !strings.HasSuffix(names[0].Path, "/svc/"+name) {
		return mesh.Leaf{}, fmt.Errorf("%s answered with a certificate for %v, want one for %s in the default namespace and partition",
			c.servers, names, name)
	}
	leaf := mesh.Leaf{Chain: wire.CertPEM, Key: wire.PrivateKeyPEM, NotBefore: pair.Leaf.NotBefore, NotAfter: pair.Leaf.NotAfter}
	if id.Hosts == "" {
		return leaf, nil
	}
	withHosts, err := c.signWithHosts(ctx, token, names[0], strings.Fields(id.Hosts))
	if errors.Is(err, errCannotSign) {
		leaf.LacksHosts = err.Error()
		return leaf, nil // The leaf says so, and serves the clients that check no name.
	}
	// In an outage there is no leaf, since a gateway may still have one with hosts from before Muster started.
	return withHosts, err
}
