package consul

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/internal/auth"
)

// tokenConnections are two for new tokens, and two for those that are checked again.
const tokenConnections = 4

// tokenChecker asks Consul about the tokens of proxies. It needs no rights of its own.
type tokenChecker struct{ client *client }

var _ auth.Consul = source{}

func (j tokenChecker) HasACLs(ctx context.Context) (bool, error) {
	_, err := j.Accessor(ctx, j.client.token.Value())
	if refused, ok := errors.AsType[*refusal](err); err == nil || errors.Is(err, auth.ErrUnknownToken) || errors.Is(err, auth.ErrForeignToken) ||
		ok && refused.status == http.StatusForbidden {
		return true, nil
	}
	if errors.Is(err, auth.ErrNoACLs) {
		return false, nil
	}
	if j.client.token.Value() == "" {
		return false, fmt.Errorf("%w: %w", auth.ErrProbablyNoACLs, err)
	}
	return false, fmt.Errorf("it is not known whether Consul's ACLs are on: %w", err)
}

func (j tokenChecker) Accessor(ctx context.Context, token string) (string, error) {
	var self struct {
		wireScope
		AccessorID string
	}
	err := j.call(ctx, http.MethodGet, "acl/token/self", token, nil, &self)
	// Its rights are to the services of its own scope, whatever their names.
	if scope := self.foreign(); err == nil && scope != "" {
		return "", fmt.Errorf("%w: it is of %s", auth.ErrForeignToken, scope)
	}
	return self.AccessorID, err
}

type wireRight struct {
	Resource, Segment, Access string
	Allow                     bool `json:",omitempty"`
}

// MayWrite does not go by a leaf: an agent serves that from its cache even to a deleted token.
func (j tokenChecker) MayWrite(ctx context.Context, token string, resource auth.Resource) (bool, error) {
	question, err := json.Marshal([]wireRight{{Resource: resource.Type, Segment: resource.Name, Access: "write"}})
	if err != nil {
		return false, err
	}
	var answers []wireRight
	if err := j.call(ctx, http.MethodPost, "internal/acl/authorize", token, question, &answers); err != nil {
		return false, err
	}
	if len(answers) != 1 {
		return false, fmt.Errorf("%s gave %d answers about one right", j.client.servers, len(answers))
	}
	if !answers[0].Allow {
		// An agent that has lost its servers may deny everything, and only they can answer this.
		_, err = j.Accessor(ctx, token)
	}
	return answers[0].Allow, err
}

// call goes around the API client, which cannot POST.
func (j tokenChecker) call(ctx context.Context, method, endpoint, token string, body []byte, answer any) error {
	c := j.client
	target := url.URL{Scheme: c.config.Scheme, Host: c.config.Address, Path: c.config.PathPrefix + "/v1/" + endpoint}
	if c.datacenter != "" {
		target.RawQuery = url.Values{"dc": {c.datacenter}}.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return c.describe(err)
	}
	request.Header.Set("X-Consul-Token", token)
	if basic := c.config.HttpAuth; basic != nil {
		request.SetBasicAuth(basic.Username, basic.Password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return c.describe(err)
	}
	defer func() { _ = response.Body.Close() }()
	data, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	text := string(data)
	switch code := response.StatusCode; {
	case err != nil:
		return c.describe(err)
	case code == http.StatusOK && json.Unmarshal(data, answer) == nil:
		return nil
	case code == http.StatusOK:
		// The answer is not shown, since it may hold the token.
		return fmt.Errorf("%s answered %s with unexpected JSON", c.servers, endpoint)
	// Some versions pass on a server's refusal as their own failure.
	case strings.Contains(text, "ACL support disabled"):
		return auth.ErrNoACLs
	case strings.Contains(text, "ACL not found") || strings.Contains(text, "token does not exist"):
		return auth.ErrUnknownToken
	case token != "":
		text = strings.ReplaceAll(text, token, "<token>")
	}
	return c.describeWithHint(api.StatusError{Code: response.StatusCode, Body: text}, "")
}
