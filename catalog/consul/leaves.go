package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/model/mesh"
)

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
		token, whose = c.token.Value(), "Muster's token, which is used for a proxy that sends none,"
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
	return mesh.Leaf{Chain: wire.CertPEM, Key: wire.PrivateKeyPEM, NotBefore: pair.Leaf.NotBefore, NotAfter: pair.Leaf.NotAfter}, nil
}
