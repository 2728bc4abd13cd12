package embedding_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

// webCallsAPI is a catalog in which web reaches api only through the sidecars of both, and a request from web.
func webCallsAPI(t *testing.T) (catalog.Source, rig.Request) {
	t.Helper()
	upstream := rig.FreePort(t)
	return catalogOf(t,
		service("api", rig.StartBackend(t, "api-1").Port, "muster.protocol=http", fmt.Sprint("muster.sidecar.port=", rig.FreePort(t))),
		service("web", rig.FreePort(t), fmt.Sprint("muster.upstream.api=", upstream)),
	), rig.Request{To: rig.Local(upstream)}
}

// expectCaller waits for a request to pass, and checks the SPIFFE ID that the application is told.
func expectCaller(t *testing.T, request rig.Request, want string) {
	t.Helper()
	if got := request.AwaitStatus(t, http.StatusOK).Saw("X-Forwarded-Client-Cert"); !strings.Contains(got, want) {
		t.Errorf("the caller is %q, want %s", got, want)
	}
}

func TestTheBuiltInCASignsForSidecars(t *testing.T) {
	t.Parallel()
	folder := filepath.Join(t.TempDir(), "ca")
	rig.Muster("ca", "init", "--ca-dir", folder, "--trust-domain", "built-in.test").Output(t)
	ca, err := watch.OpenCA(folder)
	rig.Check(t, err)
	source, request := webCallsAPI(t)
	p := start(t, source, watch.Rules{CA: ca}, xds.Options{})
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "api")
	p.envoys.RunEnvoy(t, rig.StateOfTheWorld, "--sidecar-for", "web")
	request.AwaitStatus(t, http.StatusForbidden)

	p.setRules(t, watch.Rules{CA: ca, DefaultPolicy: "allow"})
	expectCaller(t, request, "spiffe://built-in.test/ns/default/src/file/svc/web")
}

// authority is a CA of the program's own.
type authority struct {
	root *x509.Certificate
	key  *ecdsa.PrivateKey
}

func newAuthority(t *testing.T) authority {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: rand.Text()}, NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	rig.Check(t, err)
	root, err := x509.ParseCertificate(der)
	rig.Check(t, err)
	return authority{root, key}
}

func (a authority) issue(_ context.Context, id *url.URL) (chain, key []byte, err error) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		URIs: []*url.URL{id}, NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(time.Hour),
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	chain, chainErr := x509.CreateCertificate(rand.Reader, template, a.root, private.Public(), a.key)
	key, keyErr := x509.MarshalPKCS8PrivateKey(private)
	chain, key = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: chain}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	return chain, key, errors.Join(chainErr, keyErr)
}

func TestAProgramsOwnCASignsForSidecars(t *testing.T) {
	t.Parallel()
	own, other := newAuthority(t), newAuthority(t)
	trusting := func(root *x509.Certificate, issue watch.IssueFunc) watch.Rules {
		ca, err := watch.NewCA("own.test", []*x509.Certificate{root}, issue)
		rig.Check(t, err)
		return watch.Rules{CA: ca, DefaultPolicy: "allow"}
	}
	source, request := webCallsAPI(t)
	p := start(t, source, trusting(own.root, other.issue), xds.Options{})
	p.envoys.StartEnvoy(t, rig.Delta, "--sidecar-for", "api")
	p.awaitProblem(t, "unknown authority")

	p.setRules(t, trusting(own.root, func(ctx context.Context, _ *url.URL) (chain, key []byte, err error) {
		return own.issue(ctx, &url.URL{Scheme: "spiffe", Host: "own.test", Path: "/anyone"})
	}))
	p.awaitProblem(t, "lacks the URI spiffe://own.test/ns/default/src/file/svc/api")

	var issued atomic.Int32
	p.setRules(t, trusting(own.root, func(ctx context.Context, id *url.URL) (chain, key []byte, err error) {
		issued.Add(1)
		return own.issue(ctx, id)
	}))
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "web")
	expectCaller(t, request, "spiffe://own.test/ns/default/src/file/svc/web")
	if count := issued.Load(); count != 2 {
		t.Errorf("two sidecars took %d certificates, which were backdated by a year", count)
	}
}

// registerConnect registers web and api with sidecars, and returns a request from web to api.
func registerConnect(t *testing.T, agent *rig.Consul) rig.Request {
	t.Helper()
	upstream := rig.FreePort(t)
	for name, upstreams := range map[string][]api.Upstream{"api": nil, "web": {{DestinationName: "api", LocalBindPort: upstream}}} {
		registration := rig.Registration(name, rig.StartBackend(t, name+"-1"), "muster.protocol=http")
		registration.Connect = &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
			Port: rig.FreePort(t), Check: &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing},
			Proxy: &api.AgentServiceConnectProxyConfig{Upstreams: upstreams, Config: map[string]any{"protocol": "http"}},
		}}
		agent.Register(t, registration)
	}
	return rig.Request{To: rig.Local(upstream)}
}

func TestConnectSidecarsGetConsulsCertificatesWithNoOption(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{})
	request := registerConnect(t, agent)
	source, err := consul.New(consul.Options{Address: agent.Addr})
	rig.Check(t, err)
	p := start(t, source, watch.Rules{}, xds.Options{})
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "api")
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "web")
	expectCaller(t, request, ".consul/ns/default/dc/dc1/svc/web")
}
