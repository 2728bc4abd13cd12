package translate

import (
	"net/netip"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/mesh"
)

// This file has what clusters need for the services that are linked to terminating gateways.

// ThroughGateways returns the catalog as Consul's proxies see it, for which a linked service is in the mesh. Fleets and the
// upstreams of tags go on dialling its instances.
func (c Catalog) ThroughGateways() Catalog {
	own := c.Shape
	c.Shape = func(name catalog.ServiceName) Shape {
		shape := own(name)
		if shape.Terminated != nil {
			shape.Meshed, shape.Protocol = true, shape.Terminated.Protocol
		}
		return shape
	}
	return c
}

// linkSocket returns the socket of a terminating gateway's cluster that speaks TLS. Envoy reads the files itself.
func linkSocket(link catalog.LinkTLS) *corev3.TransportSocket {
	file := func(path string) *corev3.DataSource {
		return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
	}
	validation := &tlsv3.CertificateValidationContext{TrustedCa: file(link.CAFile)}
	context := &tlsv3.UpstreamTlsContext{Sni: link.SNI, CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams:             TLSParameters(mesh.TLSParameters{}),
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation},
	}}
	if link.SNI != "" {
		kind := tlsv3.SubjectAltNameMatcher_DNS
		if _, err := netip.ParseAddr(link.SNI); err == nil {
			kind = tlsv3.SubjectAltNameMatcher_IP_ADDRESS
		}
		validation.MatchTypedSubjectAltNames = []*tlsv3.SubjectAltNameMatcher{
			{SanType: kind, Matcher: envoyconf.Exactly(link.SNI)}, {SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: envoyconf.Exactly(link.SNI)},
		}
	}
	if link.CertFile != "" {
		context.CommonTlsContext.TlsCertificates = []*tlsv3.TlsCertificate{{CertificateChain: file(link.CertFile), PrivateKey: file(link.KeyFile)}}
	}
	return TransportSocket("tls", context)
}
