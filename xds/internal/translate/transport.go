package translate

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"net/netip"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	proxysocketv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/proxy_protocol/v3"
	rawbufferv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/raw_buffer/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
)

var plainSocket = TransportSocket("raw_buffer", &rawbufferv3.RawBuffer{})

// socket returns the cluster's transport socket, or nil for plain TCP.
func (c Cluster) socket() (socket *corev3.TransportSocket) {
	switch {
	case c.Mesh.Peers != "":
		socket = c.Mesh.upstreamSocket()
	case c.Link.CAFile != "":
		socket = linkSocket(c.Link)
	case c.TLS.Enabled:
		socket = c.upstreamTLS()
	}
	if c.ProxyProtocol == 0 {
		return socket
	}
	return TransportSocket("upstream_proxy_protocol", &proxysocketv3.ProxyProtocolUpstreamTransport{
		Config:          &corev3.ProxyProtocolConfig{Version: corev3.ProxyProtocolConfig_Version(c.ProxyProtocol - 1)},
		TransportSocket: cmp.Or(socket, plainSocket),
	})
}

// setCheckSocket gives the cluster's check a socket of its own, where it is not encrypted as traffic is.
func (c Cluster) setCheckSocket(cluster *clusterv3.Cluster) {
	wantsTLS := c.Check.TLS == routing.CheckOverTLS
	// A check on another port does not go through the instance's sidecar.
	bypassesMesh := c.Mesh.Peers != "" && c.Check.Elsewhere
	if !bypassesMesh && (c.Mesh.Peers != "" || c.Check.TLS == routing.CheckLikeTraffic || wantsTLS == c.TLS.Enabled) {
		return
	}
	socket := plainSocket
	if wantsTLS {
		// Such a check carries nothing that a wrong peer could use.
		socket = Cluster{Upstream: routing.Upstream{TLS: routing.UpstreamTLS{Enabled: true, SkipVerify: true}}}.upstreamTLS()
	}
	criteria := &structpb.Struct{Fields: map[string]*structpb.Value{"check": structpb.NewBoolValue(true)}}
	match := &clusterv3.Cluster_TransportSocketMatch{Name: "check", Match: criteria, TransportSocket: socket}
	cluster.TransportSocketMatches = append(cluster.TransportSocketMatches, match)
	cluster.HealthChecks[0].TransportSocketMatchCriteria = criteria
}

// TransportSocket returns a socket of the named type. Its settings must be valid whatever text they have.
func TransportSocket(name string, config envoyconf.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{
		Name: "envoy.transport_sockets." + name, ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: envoyconf.MustPack(config)},
	}
}

// Verifies reports whether the cluster speaks TLS outside the mesh, and checks the certificates of its instances.
func (c Cluster) Verifies() bool { return c.TLS.Enabled && !c.TLS.SkipVerify }

// UpstreamSecrets lists the secrets with which the cluster speaks TLS outside the mesh.
func (c Cluster) UpstreamSecrets() (names []string) {
	if c.Verifies() {
		names = append(names, UpstreamSecret(c.TLS.CA))
	}
	if c.TLS.Enabled && c.TLS.Certificate != "" {
		names = append(names, UpstreamSecret(c.TLS.Certificate))
	}
	return names
}

// upstreamTLS returns the socket of a cluster that speaks TLS outside the mesh.
func (c Cluster) upstreamTLS() *corev3.TransportSocket {
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		// Towards upstreams, Envoy stops at TLS 1.2 unless told.
		TlsParams: &tlsv3.TlsParameters{
			TlsMinimumProtocolVersion: tlsVersions[c.TLS.MinVersion], TlsMaximumProtocolVersion: tlsVersions[cmp.Or(c.TLS.MaxVersion, tls.VersionTLS13)],
		},
	}}
	if c.TLS.CipherSuites != "" {
		context.CommonTlsContext.TlsParams.CipherSuites = strings.Split(c.TLS.CipherSuites, ":")
	}
	if c.TLS.Certificate != "" {
		context.CommonTlsContext.TlsCertificateSdsSecretConfigs = []*tlsv3.SdsSecretConfig{{Name: UpstreamSecret(c.TLS.Certificate), SdsConfig: envoyconf.ADS()}}
	}
	name, kind := c.TLS.ServerName, tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	if _, err := netip.ParseAddr(name); err != nil {
		const longestServerName = 255
		context.Sni, kind = name[:min(len(name), longestServerName)], tlsv3.SubjectAltNameMatcher_DNS
	}
	if c.TLS.PeerURI != "" {
		name, kind = c.TLS.PeerURI, tlsv3.SubjectAltNameMatcher_URI
	}
	if c.Verifies() {
		own := &tlsv3.CertificateValidationContext{}
		if name != "" {
			own.MatchTypedSubjectAltNames = []*tlsv3.SubjectAltNameMatcher{{SanType: kind, Matcher: envoyconf.Exactly(name)}}
		}
		context.CommonTlsContext.ValidationContextType = validatedBy(UpstreamSecret(c.TLS.CA), envoyconf.ADS(), own)
	}
	return TransportSocket("tls", context)
}

// validatedBy returns a validation of the peer against the roots in a secret, with further conditions.
func validatedBy(
	roots string, source *corev3.ConfigSource, conditions *tlsv3.CertificateValidationContext,
) *tlsv3.CommonTlsContext_CombinedValidationContext {
	return &tlsv3.CommonTlsContext_CombinedValidationContext{
		CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
			DefaultValidationContext:         conditions,
			ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: roots, SdsConfig: source},
		},
	}
}

// upstreamSocket returns the socket of a cluster in the mesh.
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
		uri := &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: envoyconf.Exactly(name)}
		peers.MatchTypedSubjectAltNames = append(peers.MatchTypedSubjectAltNames, uri)
	}
	// After its timeout, a cluster without its secrets fails its own connections and holds up no other.
	context := meshContext(m.Leaf, rootsSecret, peers, envoyconf.ADS(), m.Parameters)
	return TransportSocket("tls", &tlsv3.UpstreamTlsContext{CommonTlsContext: context, Sni: m.SNI})
}

// InboundSocket returns the mTLS socket of an inbound listener.
func InboundSocket(parameters mesh.TLSParameters) *corev3.TransportSocket {
	return downstreamSocket(LeafSecret+inboundSuffix, rootsSecret+inboundSuffix, envoyconf.PatientADS(), parameters)
}

// standInWait is how long a terminating gateway's listener waits for the leaf of one service. After that only that service's
// chain fails, until its leaf comes.
const standInWait = 5 * time.Second

// StandInSocket returns the mTLS socket with which a terminating gateway presents the leaf of a linked service.
func StandInSocket(leaf string, parameters mesh.TLSParameters) *corev3.TransportSocket {
	source := envoyconf.ADS()
	source.InitialFetchTimeout = durationpb.New(standInWait)
	return downstreamSocket(leaf, rootsSecret, source, parameters)
}

func downstreamSocket(leaf, roots string, source *corev3.ConfigSource, parameters mesh.TLSParameters) *corev3.TransportSocket {
	return TransportSocket("tls", &tlsv3.DownstreamTlsContext{
		CommonTlsContext:         meshContext(leaf, roots, &tlsv3.CertificateValidationContext{}, source, parameters),
		RequireClientCertificate: wrapperspb.Bool(true),
		// A resumed session would outlive the leaf that it began with.
		SessionTicketKeysType:            &tlsv3.DownstreamTlsContext_DisableStatelessSessionResumption{DisableStatelessSessionResumption: true},
		DisableStatefulSessionResumption: true,
	})
}

func meshContext(
	leaf, roots string, peers *tlsv3.CertificateValidationContext, source *corev3.ConfigSource, parameters mesh.TLSParameters,
) *tlsv3.CommonTlsContext {
	context := &tlsv3.CommonTlsContext{TlsParams: TLSParameters(parameters), ValidationContextType: validatedBy(roots, source, peers)}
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

// TLSParameters converts versions and ciphers. It states both versions, 1.2 to 1.3 by default, since Envoy as a client would stop
// at 1.2.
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

// TCPKeepalive returns the settings that find vanished peers, which no idle timeout does.
func TCPKeepalive() *corev3.TcpKeepalive {
	return &corev3.TcpKeepalive{KeepaliveTime: wrapperspb.UInt32(60), KeepaliveInterval: wrapperspb.UInt32(10)}
}

// keepalive returns [TCPKeepalive] with what a mesh gateway's registration chooses in its place.
func (c Cluster) keepalive() *corev3.TcpKeepalive {
	keepalive := TCPKeepalive()
	keepalive.KeepaliveTime.Value = cmp.Or(c.Keepalive.IdleSeconds, keepalive.GetKeepaliveTime().GetValue())
	keepalive.KeepaliveInterval.Value = cmp.Or(c.Keepalive.IntervalSeconds, keepalive.GetKeepaliveInterval().GetValue())
	if c.Keepalive.Probes > 0 {
		keepalive.KeepaliveProbes = wrapperspb.UInt32(c.Keepalive.Probes)
	}
	return keepalive
}

// HandshakeTimeout is how long a listener waits for a client's TLS handshake.
const HandshakeTimeout = 30 * time.Second
