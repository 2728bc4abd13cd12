package embedding_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"path/filepath"
	"slices"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/envoyconf/nodeid"
	"github.com/muster/muster/xds"
)

const fleetToken = "the-token-of-the-fleet"

// elsewhere is a listener on loopback that reports its clients to be on another machine.
type elsewhere struct{ net.Listener }

func (l elsewhere) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return farConn{conn}, err
}

type farConn struct{ net.Conn }

func (farConn) RemoteAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort("192.0.2.7:40000"))
}

func TestKeysLeaveTheMachineOnlyWithAuthAndTLSOrOnATrustedNetwork(t *testing.T) {
	t.Parallel()
	secure, caFile := serverTLS(t)
	overTLS, err := credentials.NewClientTLSFromFile(caFile, "")
	rig.Check(t, err)
	auth := &xds.Auth{Credentials: []xds.Credential{{Token: fleetToken, Gateways: []string{"edge"}}}}
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(t.TempDir(), "s"))
	rig.Check(t, err)
	own := rig.NewCertificates(t, "api.test")
	edge, _ := newEdge(t)
	edge.Listeners[0].HTTPS, edge.UpstreamCA = true, readFile(t, own.CAFile)
	edge.Certificates = []xds.GatewayCertificate{{Name: "api", Chain: readFile(t, own.CertFile), Key: readFile(t, own.KeyFile)}}

	for name, c := range map[string]struct {
		listener net.Listener
		options  xds.Options
		wantKey  bool
	}{
		"loopback":        {listen(t), xds.Options{}, true},
		"Unix socket":     {socket, xds.Options{}, true},
		"elsewhere":       {elsewhere{listen(t)}, xds.Options{}, false},
		"only TLS":        {elsewhere{listen(t)}, xds.Options{TLS: secure}, false},
		"only Auth":       {elsewhere{listen(t)}, xds.Options{Auth: auth}, false},
		"Auth and TLS":    {elsewhere{listen(t)}, xds.Options{Auth: auth, TLS: secure}, true},
		"trusted network": {elsewhere{listen(t)}, xds.Options{TrustNetwork: true}, true},
	} {
		t.Run(name, func(t *testing.T) {
			source := catalogOf(t, service("api", 9000, "muster.host=api.test", "muster.upstream_tls=true"))
			p := startOn(t, c.listener, source, watch.Rules{Gateways: []xds.Gateway{edge}}, c.options)
			target, transport := p.envoys.XDSAddr, insecure.NewCredentials()
			if c.listener == socket {
				target = "unix://" + target
			}
			if c.options.TLS != nil {
				transport = overTLS
			}
			secrets := fetchSecrets(t, target, transport, catalog.ProxyIdentity{Gateway: "edge"}, "certificate:api", "upstream-ca")
			if !slices.ContainsFunc(secrets, func(s *tlsv3.Secret) bool { return s.GetValidationContext() != nil }) {
				t.Error("the upstream CA, which has no key, was not sent")
			}
			gotKey := slices.ContainsFunc(secrets, hasKey)
			if problems := p.Problems(); gotKey != c.wantKey || (len(problems) == 0) != c.wantKey {
				t.Errorf("a key was sent: %t, want %t; the problems are %+v", gotKey, c.wantKey, problems)
			}
		})
	}
}

func hasKey(s *tlsv3.Secret) bool { return s.GetTlsCertificate() != nil }

// fetchSecrets asks for secrets as a proxy, and returns the first answer. The stream stays open.
func fetchSecrets(t *testing.T, target string, transport credentials.TransportCredentials, as catalog.ProxyIdentity, names ...string) []*tlsv3.Secret {
	t.Helper()
	connection, err := grpc.NewClient(target, grpc.WithNoProxy(), grpc.WithTransportCredentials(transport))
	rig.Check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+fleetToken)
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(connection).StreamAggregatedResources(ctx)
	rig.Check(t, err)
	rig.Check(t, stream.Send(&discoveryv3.DiscoveryRequest{
		Node:    nodeid.Node(as, ""),
		TypeUrl: "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret", ResourceNames: names,
	}))
	response, err := stream.Recv()
	rig.Check(t, err)
	secrets := make([]*tlsv3.Secret, len(response.GetResources()))
	for i, packed := range response.GetResources() {
		secrets[i] = &tlsv3.Secret{}
		rig.Check(t, packed.UnmarshalTo(secrets[i]))
	}
	return secrets
}

func TestASidecarElsewhereGetsNoLeafAndProxiesThatNeedNoneAreServed(t *testing.T) {
	t.Parallel()
	edge, api := newEdge(t)
	upstream := rig.FreePort(t)
	source := catalogOf(t,
		service("api", rig.StartBackend(t, "api-1").Port, "muster.host=api.test"),
		service("web", rig.FreePort(t), fmt.Sprint("muster.upstream.api=", upstream)),
		service("db", rig.FreePort(t), fmt.Sprint("muster.sidecar.port=", rig.FreePort(t))))
	own := newAuthority(t)
	ca, err := watch.NewCA("own.test", []*x509.Certificate{own.root}, own.issue)
	rig.Check(t, err)
	p := startOn(t, elsewhere{listen(t)}, source, watch.Rules{Gateways: []xds.Gateway{edge}, CA: ca, DefaultPolicy: "allow"}, xds.Options{})
	p.envoys.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	p.envoys.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "web")
	api.AwaitBackends(t, "api-1")
	rig.Request{To: rig.Local(upstream)}.AwaitBackends(t, "api-1")
	if problems := p.Problems(); len(problems) > 0 {
		t.Errorf("proxies that need no key have the problems %+v", problems)
	}

	// A sidecar on loopback has the leaf issued, which another of the same service must not be sent for all that.
	local := listen(t)
	served := make(chan error)
	go func() { served <- p.Serve(t.Context(), local) }()
	t.Cleanup(func() { rig.Check(t, <-served) })
	db := (&rig.Server{XDSAddr: local.Addr().String()}).RunEnvoy(t, rig.Delta, "--sidecar-for", "db")
	var dump struct{ Configs []struct{ Name string } }
	rig.Check(t, json.Unmarshal([]byte(db.Admin(t, "/config_dump?resource=dynamic_active_secrets")), &dump))
	var names []string
	for _, secret := range dump.Configs {
		names = append(names, secret.Name)
	}
	for target, wantKey := range map[string]bool{local.Addr().String(): true, p.envoys.XDSAddr: false} {
		secrets := fetchSecrets(t, target, insecure.NewCredentials(), catalog.ProxyIdentity{SidecarFor: "db"}, names...)
		if got := slices.ContainsFunc(secrets, hasKey); got != wantKey {
			t.Errorf("a key was sent: %t, want %t", got, wantKey)
		}
	}
	p.awaitProblem(t, "it needs a private key")
}
