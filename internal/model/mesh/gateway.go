package mesh

import (
	"fmt"
	"strings"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/routing"
)

// GatewayName identifies an ingress or API gateway that is registered in Consul.
type GatewayName struct {
	Kind catalog.GatewayKind
	Name string
}

// Subject returns what the gateway's problems are about.
func (n GatewayName) Subject() catalog.Subject {
	return catalog.Subject{Kind: catalog.SubjectKind(n.Kind), Name: n.Name}
}

// Gateway is what Consul's entries ask of a registered ingress or API gateway.
type Gateway struct {
	// Listeners have different ports, and at least one route each.
	Listeners []GatewayListener
	// LeafHosts are the [Identity.Hosts] of its leaf, where a listener serves that.
	LeafHosts []string
}

// GatewayListener is one port of a gateway.
type GatewayListener struct {
	Port     uint16
	Protocol catalog.Protocol
	// Certificates are chosen by the server name, and the first is the default.
	Certificates []GatewayCertificate
	TLS          TLSParameters
	// MaxRequestHeadersKB replaces the default limit, unless it is 0.
	MaxRequestHeadersKB uint32
	// Routes are tried in order. A TCP listener has one.
	Routes []GatewayRoute
}

// GatewayRoute is what becomes of some of a listener's traffic.
type GatewayRoute struct {
	// Name is the same for the routes that one rule is made of, which have the same To.
	Name string
	// Origin names the part of an entry that asked for it, for messages.
	Origin string
	// Match and Steps are valid.
	Match routing.Match
	Steps []routing.Step
	// TLS says that it is for connections over TLS, and not for those in plain text.
	TLS bool
	// To is empty for a route whose steps answer or refuse.
	To []GatewayService
}

// GatewayService is a service that a route leads to, through its discovery chain.
type GatewayService struct {
	Name string
	// Weight is above 0. Steps change the headers of this service's share alone.
	Weight uint32
	Steps  []routing.Step
	// Protocol overrides the service's own.
	Protocol           catalog.Protocol
	Limits             catalog.Limits
	PassiveHealthCheck catalog.PassiveHealthCheck
}

// GatewayCertificate is a certificate that a listener serves. The zero value is the gateway's own leaf.
type GatewayCertificate struct {
	// Name is that of its entry, with the kind, or else its name on the SDS server.
	Name string
	// Chain is PEM, and is set for an inline certificate.
	Chain string
	// key is unexported, so that it is not saved, and a pointer, so that it is never printed.
	key *string
	// ChainPath and KeyPath are files on the gateway's host.
	ChainPath, KeyPath string
	// SDSCluster is a cluster of the gateway's bootstrap, whose server has the certificate.
	SDSCluster string
}

// InlineCertificate returns a certificate with its private key, both PEM.
func InlineCertificate(name, chain, key string) GatewayCertificate {
	return GatewayCertificate{Name: name, Chain: chain, key: &key}
}

// Key returns the private key of an inline certificate. It is empty for one that comes from the saved catalog.
func (c GatewayCertificate) Key() string {
	if c.key == nil {
		return ""
	}
	return *c.key
}

// IsLeaf reports whether it is the gateway's own leaf.
func (c GatewayCertificate) IsLeaf() bool { return c == GatewayCertificate{} }

// NoOtherPort holds for a request whose Host header has a listener's port, or none.
func NoOtherPort(port uint16) routing.Condition {
	return routing.HeaderMatches("host", fmt.Sprintf("%s%d)?$", noOtherPortPrefix, port))
}

const noOtherPortPrefix = "^[^:]*(?::"

// IsNoOtherPort reports whether a condition is one of [NoOtherPort], which goes without saying in the description of a route.
func IsNoOtherPort(c routing.Condition) bool {
	return c.Key == "host" && strings.HasPrefix(c.Value, noOtherPortPrefix)
}
