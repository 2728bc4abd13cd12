package consul

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// testAuthority signs certificates for an hour.
type testAuthority struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

func succeeded[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func pemOf(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func newTestAuthority(t *testing.T) testAuthority {
	t.Helper()
	key := succeeded(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	root := &x509.Certificate{Subject: pkix.Name{CommonName: t.Name()}, NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true}
	return testAuthority{succeeded(x509.ParseCertificate(succeeded(x509.CreateCertificate(rand.Reader, root, root, key.Public(), key)))), key}
}

func (a testAuthority) sign(request *x509.CertificateRequest) string {
	leaf := &x509.Certificate{DNSNames: request.DNSNames, URIs: request.URIs, NotAfter: time.Now().Add(time.Hour)}
	return pemOf("CERTIFICATE", succeeded(x509.CreateCertificate(rand.Reader, leaf, a.root, request.PublicKey, a.key)))
}

// issue returns a certificate for a host or a SPIFFE name, and its key.
func (a testAuthority) issue(t *testing.T, name string) (chain, key string) {
	t.Helper()
	private := succeeded(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	request := &x509.CertificateRequest{PublicKey: private.Public(), DNSNames: []string{name}}
	if strings.HasPrefix(name, "spiffe:") {
		request.DNSNames, request.URIs = nil, []*url.URL{succeeded(url.Parse(name))}
	}
	return a.sign(request), pemOf("PRIVATE KEY", succeeded(x509.MarshalPKCS8PrivateKey(private)))
}

// startSigner starts a gRPC port that signs every request, and notes the token of the last. Like Consul's, it has no ALPN.
func (a testAuthority) startSigner(t *testing.T, chain, key string, token *atomic.Value) (port int) {
	t.Helper()
	pair := succeeded(tls.X509KeyPair([]byte(chain), []byte(key)))
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		token.Store(strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "x-consul-token"), ","))
		var request wrapperspb.StringValue
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		block, _ := pem.Decode([]byte(request.GetValue()))
		var answer emptypb.Empty
		answer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 2, protowire.BytesType), a.sign(succeeded(x509.ParseCertificateRequest(block.Bytes)))))
		return stream.SendMsg(&answer)
	}))
	listener := succeeded(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
	go func() {
		_ = server.Serve(tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}}))
	}() // It ends when it is stopped.
	t.Cleanup(server.Stop)
	return listener.Addr().(*net.TCPAddr).Port
}

func TestOnlyConsulsServersAreAskedForALeafWithHosts(t *testing.T) {
	connect, stranger := newTestAuthority(t), newTestAuthority(t)
	const server = "spiffe://td.consul/agent/server/dc/dc1"
	for name, test := range map[string]struct {
		signer     testAuthority
		name, peer string
		asked      bool
	}{
		"a server":                      {connect, server, "127.0.0.1", true},
		"a service of the mesh":         {connect, "spiffe://td.consul/ns/default/dc/dc1/svc/web", "127.0.0.1", false},
		"a leaf with a server's host":   {connect, "server.dc1.consul", "127.0.0.1", false},
		"another authority's server":    {stranger, server, "127.0.0.1", false},
		"a registration that's no peer": {connect, server, "127.0.0.2", false},
	} {
		t.Run(name, func(t *testing.T) {
			var token atomic.Value
			chain, key := test.signer.issue(t, test.name)
			answers := map[string]string{
				"/v1/status/peers": fmt.Sprintf(`["%s:8300"]`, test.peer),
				"/v1/agent/self":   `{"DebugConfig": {"DNSDomain": "corp.", "DNSAltDomain": ""}}`,
				"/v1/health/service/consul": fmt.Sprintf(`[{"Node": {"Address": "127.0.0.1"}, "Service": {"Meta": {"grpc_tls_port": "%d"}}}]`,
					connect.startSigner(t, chain, key, &token)),
				"/v1/agent/connect/ca/roots": string(encode(api.CARootList{TrustDomain: "td.consul", Roots: []*api.CARoot{{RootCertPEM: pemOf("CERTIFICATE", connect.root.Raw)}}})),
			}
			agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, answers[r.URL.Path]) }))
			defer agent.Close()
			id := succeeded(url.Parse("spiffe://td.consul/ns/default/dc/dc1/svc/edge"))
			leaf, err := succeeded(newClient(Options{Address: agent.URL})).signWithHosts(t.Context(), "secret", id, []string{"*.ingress.", "shop.test"})
			if (err == nil) != test.asked || (token.Load() == "secret") != test.asked {
				t.Fatalf("it was sent the token %v, and the error is %v", token.Load(), err)
			}
			if !test.asked {
				return
			}
			got := succeeded(tls.X509KeyPair([]byte(leaf.Chain), []byte(leaf.Key))).Leaf
			if want := []string{"*.ingress.corp", "*.ingress.dc1.corp", "shop.test"}; !slices.Equal(got.DNSNames, want) || got.URIs[0].String() != id.String() {
				t.Errorf("the leaf is for %q and %v, want %q and %v", got.DNSNames, got.URIs, want, id)
			}
		})
	}
}
