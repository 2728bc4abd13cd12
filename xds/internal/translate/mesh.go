package translate

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

// The names of the mesh's secrets. A gateway may have a leaf from each authority, which then ends the name.
const (
	LeafSecret  = "leaf"
	rootsSecret = "roots"
	// inboundSuffix gives the inbound listener secrets of its own. It waits for them longer than a
	// cluster does, and Envoy never hands a secret that it has to a second subscription.
	inboundSuffix = ":inbound"
)

// NoPeer is a name that no authority signs. With an empty list, Envoy would take any peer.
const NoPeer = "spiffe://invalid/nobody"

// Authorities is what clusters and listeners depend on of the mesh. Rules on who may call are not in it.
type Authorities struct {
	Plaintext       bool
	Consul, BuiltIn mesh.Trust
	Config          mesh.Config
	HTTP            routing.HTTPOptions
}

// AuthoritiesOf leaves out what only matters to the renewal of leaves.
func AuthoritiesOf(state mesh.State) Authorities {
	a := Authorities{Plaintext: state.Plaintext, Consul: state.Trust(mesh.Consul), BuiltIn: state.Trust(mesh.BuiltIn), Config: state.Config(), HTTP: state.HTTP}
	a.Consul.Active, a.BuiltIn.Active = "", ""
	return a
}

func (a Authorities) Trust(authority mesh.Authority) mesh.Trust {
	if authority == mesh.Consul {
		return a.Consul
	}
	return a.BuiltIn
}

// Roots is the secret that has those of both authorities, so that a service can move between them.
func (a Authorities) Roots() Secret {
	return Secret{Name: rootsSecret, Chain: fleet.File{Content: strings.TrimSpace(a.Consul.Roots+"\n"+a.BuiltIn.Roots) + "\n"}}
}

// IsRoots reports whether a secret's name is that of the roots, or of their copy.
func IsRoots(secret string) bool { return strings.TrimSuffix(secret, inboundSuffix) == rootsSecret }

// ForInbound is the inbound listener's copy of a secret.
func (s Secret) ForInbound() Secret {
	s.Name += inboundSuffix
	return s
}

// LeafRef is a leaf that a proxy needs, and the name of its secret.
type LeafRef struct {
	Secret   string
	Identity mesh.Identity
}

// SidecarLeaf is a sidecar's only leaf.
func SidecarLeaf(sidecar *merged.Sidecar) LeafRef { return LeafRef{LeafSecret, sidecar.Identity} }

// FleetLeaf is a fleet's leaf from one authority.
func FleetLeaf(f *fleet.Fleet, authority mesh.Authority) LeafRef {
	return LeafRef{LeafSecret + ":" + string(authority), FleetIdentity(f, authority)}
}

// WithLeaf is the secret, once the leaf has been issued.
func (ref LeafRef) WithLeaf(leaf mesh.Leaf) Secret {
	return Secret{Name: ref.Secret, Chain: fleet.File{Content: leaf.Chain}, Key: fleet.File{Content: leaf.Key}}
}

// MutualTLS is how a cluster enters the mesh. The zero value is that it does not.
type MutualTLS struct {
	// Leaf is empty for a proxy that has no identity, which its peers then refuse.
	Leaf string
	// Peers are the SPIFFE names that instances may have, separated by spaces.
	Peers      string
	Parameters mesh.TLSParameters
}

// MutualTLS makes a cluster present a leaf, and accept only the given identities.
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
	slices.Sort(names)
	return MutualTLS{Leaf: leaf, Peers: cmp.Or(strings.Join(slices.Compact(names), " "), NoPeer), Parameters: a.Config.Outgoing}
}

func (m MutualTLS) upstreamSocket() *corev3.TransportSocket {
	if m.Peers == NoPeer {
		// There may be no roots to send. A hash that no certificate has needs none.
		pinned := &tlsv3.CertificateValidationContext{VerifyCertificateHash: []string{strings.Repeat("00", sha256.Size)}}
		return TransportSocket("tls", &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
			ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: pinned},
		}})
	}
	peers := &tlsv3.CertificateValidationContext{}
	for name := range strings.FieldsSeq(m.Peers) {
		peers.MatchTypedSubjectAltNames = append(peers.MatchTypedSubjectAltNames, &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: envoyconf.Exactly(name)})
	}
	// After its timeout, a cluster without its secrets fails its own connections and holds up no other.
	return TransportSocket("tls", &tlsv3.UpstreamTlsContext{CommonTlsContext: meshContext(m.Leaf, rootsSecret, peers, envoyconf.ADS(), m.Parameters)})
}

func InboundSocket(parameters mesh.TLSParameters) *corev3.TransportSocket {
	return TransportSocket("tls", &tlsv3.DownstreamTlsContext{
		CommonTlsContext:         meshContext(LeafSecret+inboundSuffix, rootsSecret+inboundSuffix, &tlsv3.CertificateValidationContext{}, envoyconf.PatientADS(), parameters),
		RequireClientCertificate: wrapperspb.Bool(true),
		// A resumed session would outlive the leaf that it began with.
		SessionTicketKeysType:            &tlsv3.DownstreamTlsContext_DisableStatelessSessionResumption{DisableStatelessSessionResumption: true},
		DisableStatefulSessionResumption: true,
	})
}

func meshContext(leaf, roots string, peers *tlsv3.CertificateValidationContext, source *corev3.ConfigSource, parameters mesh.TLSParameters) *tlsv3.CommonTlsContext {
	context := &tlsv3.CommonTlsContext{
		TlsParams: TLSParameters(parameters),
		ValidationContextType: &tlsv3.CommonTlsContext_CombinedValidationContext{CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext:         peers,
			ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: roots, SdsConfig: source},
		}},
	}
	if leaf != "" {
		context.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{{Name: leaf, SdsConfig: source}}
	}
	return context
}

var tlsVersions = map[uint16]tlsv3.TlsParameters_TlsProtocol{
	tls.VersionTLS10: tlsv3.TlsParameters_TLSv1_0,
	tls.VersionTLS11: tlsv3.TlsParameters_TLSv1_1,
	tls.VersionTLS12: tlsv3.TlsParameters_TLSv1_2,
	tls.VersionTLS13: tlsv3.TlsParameters_TLSv1_3,
}

// TLSParameters states both versions, 1.2 to 1.3 by default, since Envoy as a client would stop at 1.2.
func TLSParameters(chosen mesh.TLSParameters) *tlsv3.TlsParameters {
	parameters := &tlsv3.TlsParameters{
		TlsMinimumProtocolVersion: tlsVersions[cmp.Or(chosen.MinVersion, tls.VersionTLS12)],
		TlsMaximumProtocolVersion: tlsVersions[cmp.Or(chosen.MaxVersion, tls.VersionTLS13)],
	}
	if chosen.CipherSuites != "" {
		parameters.CipherSuites = strings.Split(chosen.CipherSuites, ":")
	}
	return parameters
}

// MeshName is the name under which a fleet calls services.
func MeshName(f *fleet.Fleet) string { return cmp.Or(f.MeshName, f.Name) }

// NamesFleet reports whether a caller in muster.allow is a fleet.
func NamesFleet(caller catalog.ServiceName, fleets []*fleet.Fleet) bool {
	return slices.ContainsFunc(fleets, func(f *fleet.Fleet) bool { return MeshName(f) == caller.Name })
}

func FleetIdentity(f *fleet.Fleet, authority mesh.Authority) mesh.Identity {
	return mesh.Identity{Authority: authority, Service: catalog.ServiceName{Namespace: catalog.DefaultNamespace, Name: MeshName(f)}, Gateway: true}
}

// JoinPeers keeps Consul's authority first if either list has it there: every peer trusts that one.
func JoinPeers(some, more []mesh.Identity) []mesh.Identity {
	if len(more) > 0 && more[0].Authority == mesh.Consul {
		return slices.Concat(more, some)
	}
	return slices.Concat(some, more)
}
