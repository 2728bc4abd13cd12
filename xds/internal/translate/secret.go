package translate

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/xds/internal/resource"
)

// UpstreamCASecret is the name of the secret with the authorities that a gateway trusts outside the mesh.
const UpstreamCASecret = "upstream-ca"

// HandshakeTimeout is how long a listener waits for a client's TLS handshake.
const HandshakeTimeout = 30 * time.Second

// CertificateSecret returns the name of the secret for one of a gateway's certificates.
func CertificateSecret(name string) string { return "certificate:" + escape(name) }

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
	secret := &tlsv3.Secret{
		Name: s.Name, Type: &tlsv3.Secret_ValidationContext{ValidationContext: &tlsv3.CertificateValidationContext{TrustedCa: source(s.Chain)}},
	}
	if s.Key != (fleet.File{}) {
		secret.Type = &tlsv3.Secret_TlsCertificate{
			TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: source(s.Chain), PrivateKey: source(s.Key)},
		}
	}
	return resource.Encode(s.Name, secret, resource.Needs{})
}
