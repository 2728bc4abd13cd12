package translate

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

// The names of the mesh's secrets. A gateway may have a leaf from each authority, which then ends the name.
const (
	LeafSecret  = "leaf"
	rootsSecret = "roots"
	// inboundSuffix gives the inbound listener secrets of its own. It waits for them longer than a
	// cluster does, and Envoy never hands a secret that it has to a second subscription.
	inboundSuffix = ":inbound"
)

// NoPeer is a SPIFFE name that no authority signs. It stands for an empty list of peers, with which Envoy would take any.
const NoPeer = "spiffe://invalid/nobody"

// Authorities is the part of the mesh's state that clusters and listeners depend on. Rules on who may call are not in it.
type Authorities struct {
	Plaintext       bool
	Consul, BuiltIn mesh.Trust
	Config          mesh.Config
	HTTP            routing.HTTPOptions
	Sidecars        *mesh.Sidecars
}

// AuthoritiesOf returns the authorities of a mesh. It leaves out what only matters to the renewal of leaves.
func AuthoritiesOf(state mesh.State) Authorities {
	a := Authorities{
		Plaintext: state.Plaintext, Consul: state.Trust(mesh.Consul), BuiltIn: state.Trust(mesh.BuiltIn), Config: state.Config(),
		HTTP: state.HTTP, Sidecars: state.Sidecars,
	}
	a.Consul.Active, a.BuiltIn.Active = "", ""
	return a
}

// Trust returns the trust domain and the roots of one authority.
func (a Authorities) Trust(authority mesh.Authority) mesh.Trust {
	if authority == mesh.Consul {
		return a.Consul
	}
	return a.BuiltIn
}

// Roots returns the secret with the roots of both authorities, so that a service can move between them.
func (a Authorities) Roots() Secret {
	return Secret{Name: rootsSecret, Chain: fleet.File{Content: strings.TrimSpace(a.Consul.Roots+"\n"+a.BuiltIn.Roots) + "\n"}}
}

// IsRoots reports whether a secret's name is that of the roots, or of their copy.
func IsRoots(secret string) bool { return strings.TrimSuffix(secret, inboundSuffix) == rootsSecret }

// ForInbound returns the inbound listener's copy of a secret.
func (s Secret) ForInbound() Secret {
	s.Name += inboundSuffix
	return s
}

// LeafRef names a leaf certificate that a proxy needs, and the secret that carries it.
type LeafRef struct {
	Secret   string
	Identity mesh.Identity
}

// SidecarLeaf returns a sidecar's only leaf.
func SidecarLeaf(sidecar *merged.Sidecar) LeafRef { return LeafRef{LeafSecret, sidecar.Identity} }

// FleetLeaf returns a fleet's leaf from one authority.
func FleetLeaf(f *fleet.Fleet, authority mesh.Authority) LeafRef {
	return LeafRef{LeafSecret + ":" + string(authority), FleetIdentity(f, authority)}
}

// WithLeaf returns the secret, given the leaf that has been issued.
func (ref LeafRef) WithLeaf(leaf mesh.Leaf) Secret {
	return Secret{Name: ref.Secret, Chain: fleet.File{Content: leaf.Chain}, Key: fleet.File{Content: leaf.Key}}
}

// MutualTLS is how a cluster enters the mesh. The zero value is that it does not.
type MutualTLS struct {
	// Leaf is empty for a proxy that has no identity, which its peers then refuse.
	Leaf string
	// Peers are the SPIFFE names that instances may have, separated by spaces.
	Peers string
	// SNI is left to [Catalog.Complete], unless a planner has its own.
	SNI        string
	Parameters mesh.TLSParameters
}

// MutualTLS returns the settings of a cluster that presents a leaf, and accepts only the given identities.
func (a Authorities) MutualTLS(leaf string, peers []mesh.Identity) MutualTLS {
	if a.Plaintext {
		return MutualTLS{}
	}
	var names []string
	for _, id := range peers {
		if trust := a.Trust(id.Authority); trust.Domain != "" {
			names = append(names, trust.URI(id, id.Service.Datacenter))
		}
	}
	return MutualTLS{Leaf: leaf, Peers: cmp.Or(strings.Join(lists.SortedSet(names), " "), NoPeer), Parameters: a.Config.Outgoing}
}

// MeshName returns the name under which a fleet calls services.
func MeshName(f *fleet.Fleet) string { return cmp.Or(f.MeshName, f.Name) }

// NamesFleet reports whether a caller in muster.allow is a fleet.
func NamesFleet(caller catalog.ServiceName, fleets []*fleet.Fleet) bool {
	return slices.ContainsFunc(fleets, func(f *fleet.Fleet) bool { return MeshName(f) == caller.Name })
}

// FleetIdentity returns the identity of a fleet under one authority.
func FleetIdentity(f *fleet.Fleet, authority mesh.Authority) mesh.Identity {
	return mesh.Identity{
		Authority: authority, Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: MeshName(f)}, Gateway: true,
	}
}

// JoinPeers joins two lists of identities. It keeps Consul's authority first if either has it there: every peer trusts that one.
func JoinPeers(some, more []mesh.Identity) []mesh.Identity {
	if len(more) > 0 && more[0].Authority == mesh.Consul {
		return slices.Concat(more, some)
	}
	return slices.Concat(some, more)
}

// UpstreamCASecret is the name of the secret with the authorities that a gateway trusts outside the mesh.
const UpstreamCASecret = "upstream-ca"

// UpstreamSecret returns the name of the secret for one of [fleet.Secrets.Upstream], or with no name for the fleet's upstream CA.
func UpstreamSecret(name string) string {
	if name == "" {
		return UpstreamCASecret
	}
	return "upstream:" + escape(name)
}

// IsUpstreamSecret reports whether a name is one that [UpstreamSecret] gives for a name.
func IsUpstreamSecret(secret string) bool { return strings.HasPrefix(secret, "upstream:") }

// CertificateSecret returns the name of the secret for one of a gateway's certificates.
func CertificateSecret(name string) string { return "certificate:" + escape(name) }

// ClientCASecret returns the name of the secret with the authorities that some TLS options verify clients by.
func ClientCASecret(options string) string { return "client-ca:" + escape(options) }

// Secret is the spec of a certificate with its key or, with no key, of the authorities to trust.
type Secret struct {
	Name       string
	Chain, Key fleet.File
	// ByPath names the files, and leaves their content out.
	ByPath bool
}

// Encode builds the secret.
func (s Secret) Encode() (*resource.Resource, error) {
	source := func(file fleet.File) *corev3.DataSource {
		// Authorities that were gathered from several places have no one path, and are no secret.
		if s.ByPath && (file.Path != "" || s.Key != fleet.File{}) {
			return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: file.Path}}
		}
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(file.Content)}}
	}
	secret := &tlsv3.Secret{
		Name: s.Name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: source(s.Chain)}},
	}
	if s.Key != (fleet.File{}) {
		secret.Type = &tlsv3.Secret_TlsCertificate{
			TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: source(s.Chain), PrivateKey: source(s.Key)},
		}
	}
	encoded, err := resource.Encode(s.Name, secret, resource.Needs{})
	if err == nil {
		encoded.HasKey = secret.GetTlsCertificate() != nil
	}
	return encoded, err
}
