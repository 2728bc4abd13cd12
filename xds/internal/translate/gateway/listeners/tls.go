package listeners

import (
	"crypto/tls"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	exprpb "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/mesh"
	"github.com/muster/muster/internal/model/routing"
	"github.com/muster/muster/xds/internal/translate"
	"github.com/muster/muster/xds/internal/translate/filterchain"
)

// Handshake is some [fleet.TLSOptions] without their CAs, which travel as a secret and so drain nothing when they change.
// The zero value is the defaults.
type Handshake struct {
	Name string
	fleet.TLSSettings
	// OfHosts says that the options are not the listener's own, and apply only where routes name them.
	OfHosts bool
}

// HostHandshake is the handshake for the server names of a domain, which is an exact name or a wildcard of any depth.
type HostHandshake struct {
	Domain string
	Handshake
}

// HTTPSHandshakes lists the distinct handshakes of HTTPS, with the listener's own first.
func (l Spec) HTTPSHandshakes() []Handshake {
	all := []Handshake{l.Handshake}
	for _, host := range l.Hosts {
		if !slices.ContainsFunc(all, func(h Handshake) bool { return h.Name == host.Name }) {
			all = append(all, host.Handshake)
		}
	}
	return all
}

// Handshakes lists all that the listener makes, some perhaps more than once.
func (l Spec) Handshakes() (all []Handshake) {
	if l.speaksHTTPS() {
		all = l.HTTPSHandshakes()
	}
	for _, tcp := range l.TCPRoutes {
		if len(tcp.Certificates) > 0 {
			all = append(all, tcp.Handshake)
		}
	}
	return all
}

// IsStrict reports whether any handshake needs a certificate for its server name.
func (l Spec) IsStrict() bool {
	return slices.ContainsFunc(l.Handshakes(), func(h Handshake) bool { return h.StrictSNI })
}

// HandshakeFor returns the handshake of an HTTPS connection with a server name, and reports whether that is completed.
func (l Spec) HandshakeFor(serverName string) (_ Handshake, completed bool) {
	handshake := l.Handshake
	if i := slices.IndexFunc(l.Hosts, func(h HostHandshake) bool { return Covers(h.Domain, serverName) }); i >= 0 {
		handshake = l.Hosts[i].Handshake
	}
	return handshake, !handshake.StrictSNI || serverName != "" && len(CertificatesFor(serverName, l.Certificates)) > 0
}

// Covers reports whether a domain is another, or is a wildcard over it.
func Covers(domain, other string) bool {
	suffix, isWildcard := strings.CutPrefix(domain, "*")
	return domain == other || isWildcard && strings.HasSuffix(other, suffix)
}

// CertificatesFor lists the certificates that the server names of a domain could need. It lists no more, since Envoy picks among
// those of one filter chain by name alone, whether or not they are valid.
func CertificatesFor(domain string, certificates []fleet.CertificateUse) (needed []fleet.CertificateUse) {
	isPattern := strings.HasPrefix(domain, routing.AnyHost)
	for _, use := range certificates {
		if !isPattern && slices.Contains(use.Hosts, domain) {
			return []fleet.CertificateUse{use}
		}
		if slices.ContainsFunc(use.Hosts, func(host string) bool { return host == routing.Wider(domain) || isPattern && Covers(domain, host) }) {
			needed = append(needed, use)
		}
	}
	return needed
}

// certificatesOf names the certificates that have a filter chain with some handshake of HTTPS. The default is always among them.
func (l Spec) certificatesOf(handshake Handshake) []string {
	if !handshake.OfHosts {
		return lists.Map(l.Certificates, func(use fleet.CertificateUse) string { return use.Name })
	}
	names := []string{l.Certificates[0].Name}
	for _, host := range l.Hosts {
		if host.Name == handshake.Name {
			for _, use := range CertificatesFor(host.Domain, l.Certificates) {
				names = append(names, use.Name)
			}
		}
	}
	return lists.SortedSet(names)
}

// endTLS makes a filter chain end TLS with the named certificates. It offers the protocols, unless the handshake has its own.
func (l Spec) endTLS(chain *listenerv3.FilterChain, certificates []string, h Handshake, protocols ...string) {
	common := &tlsv3.CommonTlsContext{AlpnProtocols: protocols, TlsParams: l.tlsParameters(h.TLSSettings)}
	if len(h.ALPN) > 0 {
		common.AlpnProtocols = h.ALPN
	}
	for _, name := range certificates {
		// A chain that gave up waiting for its certificate would reset every connection.
		common.TlsCertificateSdsSecretConfigs = append(common.TlsCertificateSdsSecretConfigs,
			&tlsv3.SdsSecretConfig{Name: translate.CertificateSecret(name), SdsConfig: envoyconf.PatientADS()})
	}
	if l.Registered != nil {
		l.Registered.setCertificates(common)
	}
	context := &tlsv3.DownstreamTlsContext{CommonTlsContext: common}
	switch {
	case h.ClientAuth.Verifies():
		common.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContextSdsSecretConfig{
			ValidationContextSdsSecretConfig: &tlsv3.SdsSecretConfig{Name: translate.ClientCASecret(h.Name), SdsConfig: envoyconf.PatientADS()},
		}
	case h.ClientAuth.Asks():
		common.ValidationContextType = &tlsv3.CommonTlsContext_ValidationContext{
			ValidationContext: &tlsv3.CertificateValidationContext{TrustChainVerification: tlsv3.CertificateValidationContext_ACCEPT_UNTRUSTED},
		}
	}
	if h.ClientAuth.Asks() {
		context.RequireClientCertificate = wrapperspb.Bool(h.ClientAuth.Requires())
	}
	if h.ClientAuth == fleet.RequireAny && len(chain.GetFilters()) > 0 {
		chain.Filters = slices.Concat(l.requireCertificate(), chain.GetFilters())
	}
	// A resumed session verifies nothing, and would outlive the client's certificate.
	if h.DisableSessionTickets || h.ClientAuth.Asks() {
		context.SessionTicketKeysType = &tlsv3.DownstreamTlsContext_DisableStatelessSessionResumption{DisableStatelessSessionResumption: true}
		context.DisableStatefulSessionResumption = true
	}
	chain.TransportSocket = translate.TransportSocket("tls", context)
	chain.TransportSocketConnectTimeout = durationpb.New(translate.HandshakeTimeout)
}

// requireCertificate returns the filter that closes a connection whose client has presented no certificate. With no CA, Envoy's
// handshake asks for one and does not insist.
func (l Spec) requireCertificate() []*listenerv3.Filter {
	presented := &exprpb.Expr{ExprKind: &exprpb.Expr_SelectExpr{SelectExpr: &exprpb.Expr_Select{Operand: celName("connection"), Field: "mtls"}}}
	var network filterchain.NetworkFilters
	network.Add("rbac", &networkrbacv3.RBAC{
		StatPrefix: filterchain.StatPrefix(l.Name) + "_client_certificate",
		Rules:      &rbacv3.RBAC{Policies: map[string]*rbacv3.Policy{"presented": admitIf(presented)}},
	})
	return network.Filters
}

// suitesSinceTLS10 are Envoy's default suites, which all need TLS 1.2, and then those that Go speaks the earlier versions with.
const suitesSinceTLS10 = "[ECDHE-ECDSA-AES128-GCM-SHA256|ECDHE-ECDSA-CHACHA20-POLY1305]:[ECDHE-RSA-AES128-GCM-SHA256|ECDHE-RSA-CHACHA20-POLY1305]:" +
	"ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-RSA-AES256-GCM-SHA384:" +
	"ECDHE-ECDSA-AES128-SHA:ECDHE-RSA-AES128-SHA:ECDHE-ECDSA-AES256-SHA:ECDHE-RSA-AES256-SHA"

// tlsParameters returns the versions, suites and curves of a handshake, or nil for Envoy's own. Those of an ingress-gateway
// entry count where the options state none.
func (l Spec) tlsParameters(s fleet.TLSSettings) *tlsv3.TlsParameters {
	chosen := l.TLS
	if s.MinVersion != 0 || s.MaxVersion != 0 || len(s.CipherSuites) > 0 {
		chosen.MinVersion, chosen.MaxVersion = s.Versions()
		chosen.CipherSuites = strings.Join(s.EnvoyCipherSuites(), ":")
		if chosen.CipherSuites == "" && chosen.MinVersion < tls.VersionTLS12 {
			chosen.CipherSuites = suitesSinceTLS10
		}
	}
	if chosen == (mesh.TLSParameters{}) && len(s.Curves) == 0 {
		return nil
	}
	parameters := translate.TLSParameters(chosen)
	for _, curve := range s.Curves {
		parameters.EcdhCurves = lists.AppendNew(parameters.EcdhCurves, string(curve))
	}
	return parameters
}
