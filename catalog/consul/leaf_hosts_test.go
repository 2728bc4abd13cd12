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
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/muster/muster/internal/model/mesh"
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

// issue returns a certificate for some hosts and SPIFFE names, between spaces, and its key.
func (a testAuthority) issue(t *testing.T, names string) (chain, key string) {
	t.Helper()
	private := succeeded(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	request := &x509.CertificateRequest{PublicKey: private.Public()}
	for name := range strings.FieldsSeq(names) {
		if strings.HasPrefix(name, "spiffe:") {
			request.URIs = append(request.URIs, succeeded(url.Parse(name)))
		} else {
			request.DNSNames = append(request.DNSNames, name)
		}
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

// signingAgent is an agent whose only server is on loopback, with some meta. An answer that is a number is a status.
func signingAgent(t *testing.T, connect testAuthority, meta string, changes map[string]string) *httptest.Server {
	t.Helper()
	answers := map[string]string{
		"status/peers":           `["127.0.0.1:8300"]`,
		"agent/self":             `{"DebugConfig": {"DNSDomain": "corp.", "DNSAltDomain": ""}}`,
		"health/service/consul":  `[{"Node": {"Address": "127.0.0.1"}, "Service": {"Meta": {` + meta + `}}}]`,
		"agent/connect/ca/roots": string(encode(api.CARootList{TrustDomain: "td.consul", Roots: []*api.CARoot{{RootCertPEM: pemOf("CERTIFICATE", connect.root.Raw)}}})),
		"internal/acl/authorize": `[{"Allow": true}]`,
	}
	chain, key := connect.issue(t, edgeID)
	answers["agent/connect/ca/leaf/edge"] = string(encode(api.LeafCert{CertPEM: chain, PrivateKeyPEM: key}))
	maps.Copy(answers, changes)
	agent := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := answers[strings.TrimPrefix(r.URL.Path, "/v1/")]
		if status, err := strconv.Atoi(answer); err == nil {
			w.WriteHeader(status)
		}
		_, _ = io.WriteString(w, answer)
	}))
	t.Cleanup(agent.Close)
	return agent
}

const (
	serverID = "spiffe://td.consul/agent/server/dc/dc1"
	edgeID   = "spiffe://td.consul/ns/default/dc/dc1/svc/edge"
)

func issueWithHosts(t *testing.T, c *client) (mesh.Leaf, error) {
	t.Helper()
	id := mesh.Identity{Authority: mesh.Consul, Service: serviceName("edge"), Hosts: "*.ingress. shop.test"}
	return leafIssuer{c, semaphore.NewWeighted(1)}.Issue(t.Context(), id, "secret")
}

func TestOnlyConsulsServersAreAskedForALeafWithHosts(t *testing.T) {
	connect, operator := newTestAuthority(t), newTestAuthority(t)
	for name, test := range map[string]struct {
		signer testAuthority
		names  string
		// https is the authority that Muster trusts for Consul's HTTPS, and httpsName the name that it expects there.
		https     *x509.Certificate
		httpsName string
		changes   map[string]string
		asked     bool
	}{
		"a server":                      {signer: connect, names: serverID, asked: true},
		"a service of the mesh":         {signer: connect, names: edgeID},
		"a leaf with a server's host":   {signer: connect, names: "server.dc1.consul"},
		"another authority's server":    {signer: operator, names: serverID},
		"a registration that's no peer": {signer: connect, names: serverID, changes: map[string]string{"status/peers": `["127.0.0.2:8300"]`}},
		"the operator's server":         {signer: operator, names: "server.dc1.consul", https: operator.root, httpsName: "client.dc1.consul", asked: true},
		"the name of Consul's HTTPS":    {signer: operator, names: "consul.corp", https: operator.root, httpsName: "consul.corp", asked: true},
		"the operator's other host":     {signer: operator, names: "client.dc1.consul", https: operator.root},
		"a service, under auto_encrypt": {signer: connect, names: edgeID + " server.dc1.consul", https: connect.root},
	} {
		t.Run(name, func(t *testing.T) {
			var token atomic.Value
			chain, key := test.signer.issue(t, test.names)
			agent := signingAgent(t, connect, fmt.Sprintf(`"grpc_tls_port": "%d"`, connect.startSigner(t, chain, key, &token)), test.changes)
			options := Options{Address: agent.URL, TLSServerName: test.httpsName}
			if test.https != nil {
				options.CAFile = filepath.Join(t.TempDir(), "ca.pem")
				succeeded(0, os.WriteFile(options.CAFile, []byte(pemOf("CERTIFICATE", test.https.Raw)), 0o600))
			}
			leaf := succeeded(issueWithHosts(t, succeeded(newClient(options))))
			if (leaf.LacksHosts == "") != test.asked || (token.Load() == "secret") != test.asked {
				t.Fatalf("it was sent the token %v, and the error is %q", token.Load(), leaf.LacksHosts)
			}
			got := succeeded(tls.X509KeyPair([]byte(leaf.Chain), []byte(leaf.Key))).Leaf
			if want := []string{"*.ingress.corp", "*.ingress.dc1.corp", "shop.test"}; slices.Equal(got.DNSNames, want) != test.asked || got.URIs[0].String() != edgeID {
				t.Errorf("the leaf is for %q and %v", got.DNSNames, got.URIs)
			}
		})
	}
}

func TestAPlainPortOnLoopbackCountsOnlyForAConsulOnThisHost(t *testing.T) {
	agent := signingAgent(t, newTestAuthority(t), `"grpc_port": "8502"`, nil)
	// The second address is never used, as the first answers.
	for address, want := range map[string]int{agent.URL: 1, agent.URL + ",consul.invalid:8500": 0} {
		if got := succeeded(succeeded(newClient(Options{Address: address})).signingServers(t.Context(), "dc1")); len(got) != want {
			t.Errorf("for %s, the token may go to %v", address, got)
		}
	}
}

// An agent that has lost its servers still has a leaf with no hosts, which would replace the one that a running gateway serves.
func TestAnOutageOfConsulGivesNoLeafWithOtherHosts(t *testing.T) {
	connect := newTestAuthority(t)
	chain, key := connect.issue(t, serverID)
	meta := fmt.Sprintf(`"grpc_tls_port": "%d"`, connect.startSigner(t, chain, key, new(atomic.Value)))
	for _, path := range []string{"status/peers", "health/service/consul", "agent/self"} {
		agent := signingAgent(t, connect, meta, map[string]string{path: "500"})
		if leaf, err := issueWithHosts(t, succeeded(newClient(Options{Address: agent.URL}))); err == nil {
			t.Errorf("while %s fails, there is the leaf %s", path, leaf.Chain)
		}
	}
	agent := signingAgent(t, connect, meta, map[string]string{"agent/self": "403"})
	leaf := succeeded(issueWithHosts(t, succeeded(newClient(Options{Address: agent.URL}))))
	if got := succeeded(tls.X509KeyPair([]byte(leaf.Chain), []byte(leaf.Key))).Leaf.DNSNames; !slices.Contains(got, "*.ingress.consul") {
		t.Errorf("without agent:read, the leaf is for %q", got)
	}
}
