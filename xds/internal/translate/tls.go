package translate

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/resource"
)

const (
	upstreamCASecret = "upstream-ca"
	handshakeTimeout = 30 * time.Second
)

func certificateSecret(name string) string { return "certificate:" + escape(name) }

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
		if s.ByPath {
			return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: file.Path}}
		}
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineBytes{InlineBytes: []byte(file.Content)}}
	}
	secret := &tlsv3.Secret{Name: s.Name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: source(s.Chain)}}}
	if s.Key != (fleet.File{}) {
		secret.Type = &tlsv3.Secret_TlsCertificate{TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: source(s.Chain), PrivateKey: source(s.Key)}}
	}
	return resource.Encode(s.Name, secret, resource.Needs{})
}

// CertificateUse is a certificate and the server names that it is chosen for.
type CertificateUse struct {
	Name  string
	Hosts []string
}

// certificateUses gives each name to the certificate that is valid for longest.
func certificateUses(certificates []fleet.Certificate) (uses []CertificateUse) {
	best := map[string]int{}
	for i, certificate := range certificates {
		for _, host := range certificate.Hosts {
			if holder, taken := best[host]; !taken || certificate.NotAfter.After(certificates[holder].NotAfter) {
				best[host] = i
			}
		}
	}
	for i, certificate := range certificates {
		uses = append(uses, CertificateUse{certificate.Name, slices.DeleteFunc(slices.Clone(certificate.Hosts), func(host string) bool { return best[host] != i })})
	}
	return uses
}

// certificatesFor lists those that the server names of a TCP route's match could need, or else the
// default. It lists no more, since Envoy picks among them by name alone, whether or not they are valid.
func certificatesFor(match routing.Match, certificates []fleet.Certificate) (names []string) {
	domain := domainOf(match)
	isPattern := domain[0] == '*'
	for _, use := range certificateUses(certificates) {
		if !isPattern && slices.Contains(use.Hosts, domain) {
			return []string{use.Name}
		}
		if slices.ContainsFunc(use.Hosts, func(host string) bool {
			return host == routing.Wider(domain) || isPattern && strings.HasSuffix(host, domain[1:])
		}) {
			names = append(names, use.Name)
		}
	}
	if len(names) == 0 && len(certificates) > 0 {
		return []string{certificates[0].Name}
	}
	return names
}

func withTLS(chain *listenerv3.FilterChain, certificates []string, parameters mesh.TLSParameters, protocols ...string) *listenerv3.FilterChain {
	common := &tlsv3.CommonTlsContext{AlpnProtocols: protocols}
	if parameters != (mesh.TLSParameters{}) {
		common.TlsParams = tlsParameters(parameters)
	}
	for _, name := range certificates {
		// A chain that gave up waiting for its certificate would reset every connection.
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, &tlsv3.SdsSecretConfig{Name: certificateSecret(name), SdsConfig: patientADS()})
	}
	chain.TransportSocket = transportSocket("tls", &tlsv3.DownstreamTlsContext{CommonTlsContext: common})
	chain.TransportSocketConnectTimeout = durationpb.New(handshakeTimeout)
	return chain
}

// transportSocket is for settings that are valid whatever text they hold.
func transportSocket(name string, config envoyconf.Message) *corev3.TransportSocket {
	return &corev3.TransportSocket{Name: "envoy.transport_sockets." + name, ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: envoyconf.MustPack(config)}}
}

func (c Cluster) verifies() bool { return c.TLS.Enabled && !c.TLS.SkipVerify }

func (c Cluster) upstreamTLS() *corev3.TransportSocket {
	context := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		// Towards upstreams, Envoy stops at TLS 1.2 unless told.
		TlsParams: &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
	}}
	name, kind := c.TLS.ServerName, tlsv3.SubjectAltNameMatcher_IP_ADDRESS
	if _, err := netip.ParseAddr(name); err != nil {
		const longestServerName = 255
		context.Sni, kind = name[:min(len(name), longestServerName)], tlsv3.SubjectAltNameMatcher_DNS
	}
	if c.verifies() {
		own := &tlsv3.CertificateValidationContext{}
		if name != "" {
			own.MatchTypedSubjectAltNames = []*tlsv3.SubjectAltNameMatcher{{SanType: kind, Matcher: exactly(name)}}
		}
		context.CommonTlsContext.ValidationContextType = &tlsv3.CommonTlsContext_CombinedValidationContext{
			CombinedValidationContext: &tlsv3.CommonTlsContext_CombinedCertificateValidationContext{
				DefaultValidationContext:         own,
				ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: upstreamCASecret, SdsConfig: envoyconf.ADS()},
			},
		}
	}
	return transportSocket("tls", context)
}
