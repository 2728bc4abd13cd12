package consul

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/mesh"
)

// leafConnections are enough to reach Consul's default limit of 50 signatures a second.
const leafConnections = 2

// issuer holds no blocking query. Consul 1.7 renews a cached leaf by itself, and later versions
// do when it is read, so the newest one is always a plain read away.
type issuer struct {
	client *client
	// turns keep the wait for a connection out of a request's timeout.
	turns chan struct{}
}

var _ mesh.Issuer = source{}

func newIssuer(c *client) *issuer {
	return &issuer{client: c, turns: make(chan struct{}, leafConnections)}
}

func (i *issuer) Issue(ctx context.Context, id mesh.Identity, token string) (mesh.Leaf, error) {
	name := id.Service.Name
	if id.Service.Namespace != catalog.DefaultNamespace || !fitsInURL(name) || !plainName(name) {
		return mesh.Leaf{}, fmt.Errorf("the Connect CA has no identity for service %q", id.Service)
	}
	select {
	case i.turns <- struct{}{}:
		defer func() { <-i.turns }()
	case <-ctx.Done():
		return mesh.Leaf{}, ctx.Err()
	}

	i.client.token.Reload()
	options, cancel := i.client.query(ctx, 0)
	defer cancel()
	whose := "Muster's token, which is used for a proxy that sends none,"
	if token != "" {
		options.Token, whose = token, "the proxy's token"
	}
	if err := i.requireRight(options.Context(), options.Token, name); err != nil {
		return mesh.Leaf{}, fmt.Errorf("%s needs service:write on %s: %w", whose, name, err)
	}
	var wire struct{ CertPEM, PrivateKeyPEM string }
	if _, err := i.client.api.Raw().Query("/v1/agent/connect/ca/leaf/"+name, &wire, options); err != nil {
		return mesh.Leaf{}, i.client.describeWithHint(err, fmt.Sprintf(" (%s needs service:write on %s)", whose, name))
	}
	pair, err := tls.X509KeyPair([]byte(wire.CertPEM), []byte(wire.PrivateKeyPEM))
	if err != nil {
		return mesh.Leaf{}, fmt.Errorf("%s answered with no usable certificate and key for %s", i.client.servers, name)
	}
	if names := pair.Leaf.URIs; len(names) != 1 || !strings.HasPrefix(names[0].Path, "/ns/default/dc/") || !strings.HasSuffix(names[0].Path, "/svc/"+name) {
		return mesh.Leaf{}, fmt.Errorf("%s answered with a certificate for %v, want one for %s in the default namespace and partition", i.client.servers, names, name)
	}
	return mesh.Leaf{Chain: wire.CertPEM, Key: wire.PrivateKeyPEM, NotBefore: pair.Leaf.NotBefore, NotAfter: pair.Leaf.NotAfter}, nil
}

// requireRight checks what the endpoint of leaves does not. An agent serves a leaf from its cache to a
// token that has lost the right, and Consul 1.16 serves that of any sidecar on the agent to any token.
func (i *issuer) requireRight(ctx context.Context, token, service string) error {
	may, err := tokenChecker{i.client}.MayWrite(ctx, token, auth.Resource{Type: "service", Name: service})
	switch {
	case may || errors.Is(err, auth.ErrNoACLs):
		return nil
	case err != nil:
		return err
	}
	return fmt.Errorf("%s says that it lacks that right", i.client.servers)
}
