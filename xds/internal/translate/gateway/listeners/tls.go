package listeners

import (
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/xds/internal/translate"
)

func withTLS(chain *listenerv3.FilterChain, certificates []string, parameters mesh.TLSParameters, protocols ...string) *listenerv3.FilterChain {
	common := &tlsv3.CommonTlsContext{AlpnProtocols: protocols}
	if parameters != (mesh.TLSParameters{}) {
		common.TlsParams = translate.TLSParameters(parameters)
	}
	for _, name := range certificates {
		// A chain that gave up waiting for its certificate would reset every connection.
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs, &tlsv3.SdsSecretConfig{Name: translate.CertificateSecret(name), SdsConfig: envoyconf.PatientADS()})
	}
	chain.TransportSocket = translate.TransportSocket("tls", &tlsv3.DownstreamTlsContext{CommonTlsContext: common})
	chain.TransportSocketConnectTimeout = durationpb.New(translate.HandshakeTimeout)
	return chain
}
