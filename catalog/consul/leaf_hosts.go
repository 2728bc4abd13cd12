package consul

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/mesh"
)

// An ingress gateway with TLS serves a leaf that has host names. The HTTP API gives none with those, so Muster has one
// of Consul's servers sign a request for it over gRPC.

// signMethod takes the request, as PEM, in field 1 of its message, and answers with the chain in field 2.
const (
	signMethod     = "/hashicorp.consul.connectca.ConnectCAService/Sign"
	signChainField = 2
)

// signTimeout is for one server, so that there is time to try the others.
const signTimeout = 3 * time.Second

// errCannotSign marks a failure that may last, since it comes from how Consul's servers are set up or reached.
var errCannotSign = errors.New("no server of Consul's has signed it")

// signWithHosts returns a new leaf for a SPIFFE name and some [mesh.Identity.Hosts]. An error other than [errCannotSign] is an
// outage of Consul's, which passes.
func (c *client) signWithHosts(ctx context.Context, token string, id *url.URL, hosts []string) (mesh.Leaf, error) {
	datacenter := strings.Split(id.Path, "/")[4] // The caller has checked that it is /ns/default/dc/DC/svc/NAME.
	servers, err := c.signingServers(ctx, datacenter)
	if err != nil {
		return mesh.Leaf{}, err
	}
	names, err := c.withDomains(ctx, hosts, datacenter)
	if err != nil {
		return mesh.Leaf{}, err
	}
	request, key, err := certificateRequest(id, names)
	if err != nil {
		return mesh.Leaf{}, err
	}
	err = errors.New("none has a gRPC port with TLS")
	for _, server := range servers {
		var chain string
		chain, err = server.sign(ctx, token, request)
		if status.Code(err) == codes.ResourceExhausted {
			// The limit on signatures is the leader's, whichever server is asked.
			return mesh.Leaf{}, err
		} else if err != nil {
			continue
		}
		pair, unusable := tls.X509KeyPair([]byte(chain), key)
		if unusable != nil {
			return mesh.Leaf{}, fmt.Errorf("%w: %s answered with no usable certificate", errCannotSign, server.address)
		}
		return mesh.Leaf{Chain: chain, Key: string(key), NotBefore: pair.Leaf.NotBefore, NotAfter: pair.Leaf.NotAfter}, nil
	}
	return mesh.Leaf{}, fmt.Errorf("%w: %w", errCannotSign, err)
}

// withDomains spells out the hosts that end in a dot under each DNS domain of Consul's, with and without the datacenter. A token
// that lacks agent:read is taken to be in the default domain.
func (c *client) withDomains(ctx context.Context, hosts []string, datacenter string) (names []string, err error) {
	agent, _, err := get[struct {
		DebugConfig struct{ DNSDomain, DNSAltDomain string }
	}](ctx, c, "agent/self", 0)
	if err != nil && !lacksRights(err) {
		return nil, err
	}
	domains := []string{cmp.Or(agent.DebugConfig.DNSDomain, "consul.")}
	if other := agent.DebugConfig.DNSAltDomain; other != "" {
		domains = append(domains, other)
	}
	for _, host := range hosts {
		if !strings.HasSuffix(host, ".") {
			names = append(names, host)
			continue
		}
		for _, domain := range domains {
			domain = strings.TrimSuffix(domain, ".")
			names = append(names, host+domain, host+datacenter+"."+domain)
		}
	}
	return names, nil
}

// certificateRequest returns a request for a leaf, and its new key. Both are PEM.
func certificateRequest(id *url.URL, hosts []string) (request string, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", nil, err
	}
	requestDER, requestErr := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{URIs: []*url.URL{id}, DNSNames: hosts}, private)
	keyDER, keyErr := x509.MarshalECPrivateKey(private)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: requestDER})),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}), cmp.Or(requestErr, keyErr)
}

// signingServer is the gRPC port of one of Consul's servers.
type signingServer struct {
	address string
	// tls is nil for plain text.
	tls *tls.Config
}

// signingServers lists the gRPC ports to which a token may be sent: those with TLS, and then those without on the loopback of a Consul
// that is on this host. Their hosts are Raft's, since anyone who may write the service "consul" could register another.
func (c *client) signingServers(ctx context.Context, datacenter string) (servers []signingServer, err error) {
	peers, _, peersErr := get[[]netip.AddrPort](ctx, c, "status/peers", 0)
	registered, _, catalogErr := get[[]wireEntry](ctx, c, "health/service/consul", 0)
	roots, _, rootsErr := get[api.CARootList](ctx, c, "agent/connect/ca/roots", 0)
	if err := cmp.Or(peersErr, catalogErr, rootsErr); err != nil {
		return nil, err
	}
	var plain []signingServer
	for _, entry := range registered {
		ip, _ := netip.ParseAddr(entry.Node.Address) // A host name is none of the peers.
		if !slices.ContainsFunc(peers, func(peer netip.AddrPort) bool { return peer.Addr() == ip }) {
			continue
		}
		if port := entry.Service.Meta["grpc_tls_port"]; port != "" {
			servers = append(servers, signingServer{net.JoinHostPort(ip.String(), port), c.serverTLS(roots, datacenter)})
		}
		if port := entry.Service.Meta["grpc_port"]; port != "" && ip.IsLoopback() && c.servers.AreLocal() {
			plain = append(plain, signingServer{net.JoinHostPort(ip.String(), port), nil})
		}
	}
	return append(servers, plain...), nil
}

// serverTLS returns the settings that accept only one of Consul's servers. That has the operator's certificate, from the authority
// that Muster trusts for HTTPS, or else one that it has given itself from the Connect CA.
func (c *client) serverTLS(roots api.CARootList, datacenter string) *tls.Config {
	config := c.config.Transport.TLSClientConfig.Clone()
	operators := x509.VerifyOptions{Roots: config.RootCAs, DNSName: "server." + datacenter + ".consul"}
	connect := x509.VerifyOptions{Roots: x509.NewCertPool()}
	for _, root := range withoutNulls(roots.Roots) {
		connect.Roots.AppendCertsFromPEM([]byte(root.RootCertPEM))
	}
	ownID := "spiffe://" + roots.TrustDomain + "/agent/server/dc/" + datacenter
	config.InsecureSkipVerify, config.NextProtos = true, []string{"h2"}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		leaf, options := state.PeerCertificates[0], operators
		switch {
		case len(leaf.URIs) == 1 && leaf.URIs[0].String() == ownID:
			options = connect
		case slices.ContainsFunc(leaf.URIs, func(id *url.URL) bool { return strings.EqualFold(id.Host, roots.TrustDomain) }):
			// With auto_encrypt, Muster trusts the Connect CA for HTTPS, and that signs any host name for any service.
			return fmt.Errorf("its certificate is that of %s, and not a server's", leaf.URIs[0])
		case config.ServerName != "" && leaf.VerifyHostname(config.ServerName) == nil:
			options.DNSName = config.ServerName
		}
		options.Intermediates = x509.NewCertPool()
		for _, intermediate := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		_, err := leaf.Verify(options)
		return err
	}
	return config
}

// dial makes the TLS handshake in gRPC's place, which would insist on ALPN. Consul's servers do not answer that.
func (s signingServer) dial(ctx context.Context, address string) (net.Conn, error) {
	if s.tls == nil {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	return (&tls.Dialer{Config: s.tls}).DialContext(ctx, "tcp", address)
}

// sign has the server sign a request, and returns the chain. Both are PEM.
func (s signingServer) sign(ctx context.Context, token, request string) (chain string, err error) {
	connection, err := grpc.NewClient("passthrough:///"+s.address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithContextDialer(s.dial))
	if err != nil {
		return "", err
	}
	defer func() { _ = connection.Close() }()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(ctx, "x-consul-token", token), signTimeout)
	defer cancel()
	// Consul's message types may not be linked, so the answer is read as unknown fields.
	var answer emptypb.Empty
	if err := connection.Invoke(ctx, signMethod, wrapperspb.String(request), &answer); err != nil {
		return "", fmt.Errorf("%s: %w", s.address, err)
	}
	fields := answer.ProtoReflect().GetUnknown()
	if number, kind, length := protowire.ConsumeTag(fields); number == signChainField && kind == protowire.BytesType {
		chain, _ = protowire.ConsumeString(fields[length:])
	}
	return chain, nil
}
