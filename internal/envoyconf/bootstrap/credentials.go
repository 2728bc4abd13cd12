package bootstrap

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/muster/muster/internal/envoyconf"
	"github.com/muster/muster/internal/envoyconf/xdstoken"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/netaddr"
)

// TLS protects the connection to the servers, unless those are Unix sockets. Envoy reads the files
// once, as it starts.
type TLS struct {
	// CAFile verifies the servers. Without it there is no TLS.
	CAFile string
	// ServerName is the name or the IP that a server's certificate must have. The default is the
	// host of any of the servers' addresses.
	ServerName string
	// CertFile and KeyFile are a client certificate.
	CertFile, KeyFile string
}

// addCredentials gives the servers' cluster its TLS, and the ADS stream its token.
func addCredentials(config *bootstrapv3.Bootstrap, servers []netaddr.Address, options Options) error {
	socket, err := options.TLS.socket(servers)
	if err != nil {
		return err
	}
	config.StaticResources.Clusters[0].TransportSocket = socket
	remote := slices.IndexFunc(servers, func(server netaddr.Address) bool { return !server.IsLocal() })
	switch token := options.Token; {
	case token == "":
	case !xdstoken.IsWord(token):
		return errors.New("the token is not one word of ASCII")
	case strings.Contains(token, "%"):
		// Doubling it does not get it through Envoy 1.40 unchanged.
		return errors.New("the token has a %, which Envoy may take for a format string: use muster run, or another token")
	case expires(token):
		return errors.New("the token expires, and Envoy would keep it for good: use muster run, which sends the renewed one")
	case socket == nil && remote >= 0:
		return fmt.Errorf("the token would reach %s in plain text: name the CA of the server's certificate", servers[remote])
	default:
		config.DynamicResources.AdsConfig.GrpcServices[0].InitialMetadata = []*corev3.HeaderValue{{Key: xdstoken.Header, Value: token}}
	}
	return nil
}

// expires reports whether a token is a JWT with an expiry.
func expires(token string) bool {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return false
	}
	var claims struct {
		Expiry json.RawMessage `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	return err == nil && json.Unmarshal(payload, &claims) == nil && claims.Expiry != nil
}

// socket builds the transport socket for these servers. It returns nil for plain text.
func (t TLS) socket(servers []netaddr.Address) (socket *corev3.TransportSocket, err error) {
	var names []string
	for _, server := range servers {
		if server.Socket == "" {
			names = append(names, server.Host)
		}
	}
	switch {
	case (t.CertFile == "") != (t.KeyFile == ""):
		return nil, errors.New("a client certificate needs both its files")
	case t.CAFile == "" && t != TLS{}:
		return nil, errors.New("TLS needs the CA of the server's certificate")
	case len(names) == 0 && t.CertFile != "":
		return nil, errors.New("a client certificate cannot be shown on a Unix socket, which has no TLS")
	case t.CAFile == "" || len(names) == 0:
		return nil, nil
	case len(names) < len(servers):
		return nil, errors.New("xDS addresses: Envoy cannot mix TLS with Unix sockets")
	case t.ServerName != "":
		names = []string{t.ServerName}
	}
	packed, err := envoyconf.Pack(t.context(lists.SortedSet(names)))
	config := &corev3.TransportSocket_TypedConfig{TypedConfig: packed}
	return &corev3.TransportSocket{Name: "envoy.transport_sockets.tls", ConfigType: config}, err
}

// context builds the TLS context, which accepts a certificate with any of the names.
func (t TLS) context(names []string) *tlsv3.UpstreamTlsContext {
	validation := &tlsv3.CertificateValidationContext{TrustedCa: fileSource(t.CAFile)}
	upstream := &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams:             &tlsv3.TlsParameters{TlsMaximumProtocolVersion: tlsv3.TlsParameters_TLSv1_3},
		AlpnProtocols:         []string{"h2"},
		ValidationContextType: &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation},
	}}
	for _, name := range names {
		kind := tlsv3.SubjectAltNameMatcher_DNS
		if ip, err := netip.ParseAddr(name); err == nil {
			kind, name = tlsv3.SubjectAltNameMatcher_IP_ADDRESS, ip.String()
		} else if len(names) == 1 {
			upstream.Sni = name
		}
		validation.MatchTypedSubjectAltNames = append(validation.MatchTypedSubjectAltNames, &tlsv3.SubjectAltNameMatcher{
			SanType: kind, Matcher: envoyconf.Exactly(name),
		})
	}
	if t.CertFile != "" {
		pair := &tlsv3.TlsCertificate{CertificateChain: fileSource(t.CertFile), PrivateKey: fileSource(t.KeyFile)}
		upstream.CommonTlsContext.TlsCertificates = []*tlsv3.TlsCertificate{pair}
	}
	return upstream
}

func fileSource(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}
