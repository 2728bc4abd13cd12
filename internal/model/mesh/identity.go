// Package mesh describes the identities of proxies, their certificate authorities, who may call whom,
// and where Consul sends traffic. Its values are immutable.
package mesh

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/muster/muster/catalog"
)

// Authority is a certificate authority.
type Authority string

// The authorities.
const (
	Consul  Authority = "consul"
	BuiltIn Authority = "builtin"
)

// Identity is what a certificate says of the proxy that presents it.
type Identity struct {
	Authority Authority
	Service   catalog.ServiceName
	// Source is in the built-in authority's names of services, so that a right to register a name
	// in one catalog never gives the identity of another's service.
	Source string
	// Gateway marks a fleet's. The built-in authority keeps it apart from a service of that name.
	Gateway bool
	// Hosts are the names, with spaces between them, of a leaf that an ingress gateway serves to clients outside the mesh.
	// One that ends in a dot stands for its forms under each of Consul's DNS domains.
	Hosts string `json:",omitzero"`
}

// ConsulSource is the Source of a service in Consul.
const ConsulSource = "consul"

// ServiceIdentity returns the identity of a source's service. Catalog files all count as one source, since
// their paths may differ between replicas.
func ServiceIdentity(authority Authority, source string, service catalog.ServiceName) Identity {
	id := Identity{Authority: authority, Service: service}
	if authority == BuiltIn {
		id.Source, _, _ = strings.Cut(source, ":")
	}
	return id
}

// Trust is what peers need to know of an authority. The zero value means that there is none.
type Trust struct {
	// Domain is the host of its SPIFFE names.
	Domain string
	// Datacenter is Consul's own.
	Datacenter string
	// Roots are all that are trusted, and Active is the certificate that new leaves chain to. Both are PEM.
	Roots, Active string
}

// URI returns an identity's SPIFFE name. One of Consul's names a datacenter, for which "" means Consul's own.
func (t Trust) URI(id Identity, datacenter string) string {
	if id.Authority == Consul {
		if datacenter == "" {
			datacenter = t.Datacenter
		}
		path := fmt.Sprintf("/ns/%s/dc/%s/svc/%s", id.Service.Namespace, datacenter, id.Service.Name)
		return (&url.URL{Scheme: "spiffe", Host: t.Domain, Path: path}).String()
	}
	if id.Gateway {
		return "spiffe://" + t.Domain + "/gateway/" + url.PathEscape(id.Service.Name)
	}
	return t.Within(id.Service.Namespace) + "src/" + url.PathEscape(id.Source) + "/svc/" + url.PathEscape(id.Service.Name)
}

// Within returns the prefix of the built-in authority's SPIFFE names in a namespace.
func (t Trust) Within(namespace string) string {
	return "spiffe://" + t.Domain + "/ns/" + url.PathEscape(namespace) + "/"
}

// Leaf is a certificate with its intermediates, and its private key. Both are PEM.
type Leaf struct {
	Chain, Key          string
	NotBefore, NotAfter time.Time
	// LacksHosts, unless it is empty, says why the leaf does not have the [Identity.Hosts] that were asked for.
	LacksHosts string
}

// Issuer hands out one authority's leaves. It is safe for concurrent use, and limits its own connections.
type Issuer interface {
	// Issue returns the newest leaf that it can get now, which may be the one that it gave before.
	// The token is that of a proxy which has the identity, or empty for Muster's own.
	Issue(ctx context.Context, id Identity, token string) (Leaf, error)
}

// Issuers has the issuer of each authority that is in use.
type Issuers map[Authority]Issuer
