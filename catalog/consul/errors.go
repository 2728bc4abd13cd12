package consul

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog/internal/remote"
	"github.com/muster/muster/internal/auth"
)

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
