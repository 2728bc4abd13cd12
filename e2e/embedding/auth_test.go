package embedding_test

import (
	"crypto/tls"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	grpcxds "google.golang.org/grpc/xds"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/catalog/consul"
	"github.com/muster/muster/catalog/watch"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/xds"
)

func serverTLS(t *testing.T) (config *tls.Config, caFile string) {
	t.Helper()
	files := rig.NewCertificates(t)
	pair, err := tls.LoadX509KeyPair(files.CertFile, files.KeyFile)
	rig.Check(t, err)
	return &tls.Config{Certificates: []tls.Certificate{pair}}, files.CAFile
}

// awaitCredentials waits until the connected proxies have exactly these kinds of credential.
func (p *program) awaitCredentials(t *testing.T, want ...string) {
	t.Helper()
	rig.Await(t, fmt.Sprint("proxies with ", want), func() error {
		var got []string
		for _, proxy := range p.Proxies() {
			got = append(got, proxy.Credential)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			return fmt.Errorf("they have %v", got)
		}
		return nil
	})
}

func TestTokensAndCertificatesAdmitOnlyTheirOwnProxies(t *testing.T) {
	t.Parallel()
	const token = "the-token-of-the-fleet"
	secure, caFile := serverTLS(t)
	client, upstream := rig.NewCertificates(t, "web.test"), rig.FreePort(t)
	edge, api := newEdge(t)
	auth := xds.Auth{ClientCAs: readFile(t, client.CAFile), Credentials: []xds.Credential{
		{CertificateName: "web.test", Source: "file", Services: []string{"web"}, Upstreams: []string{"api"}},
		{Token: token, Gateways: []string{"edge"}},
	}}
	source := catalogOf(t,
		service("api", rig.StartBackend(t, "api-1").Port, "muster.host=api.test"),
		service("web", rig.FreePort(t), fmt.Sprint("muster.upstream.api=", upstream)))
	p := start(t, source, watch.Rules{Gateways: []xds.Gateway{edge}}, xds.Options{TLS: secure, Auth: &auth})
	withToken := []string{"--xds-ca", caFile, "--token-file", rig.WriteFile(t, "token", token)}
	p.envoys.RunEnvoy(t, rig.Delta, append(withToken, "--gateway", "edge")...)
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "web", "--xds-ca", caFile, "--xds-cert", client.CertFile, "--xds-key", client.KeyFile)
	api.AwaitBackends(t, "api-1")
	rig.Request{To: rig.Local(upstream)}.AwaitBackends(t, "api-1")
	if left := p.metric(t, "muster_certificate_expiry_seconds"); left <= 0 {
		t.Errorf("the server's certificate expires in %g s", left)
	}

	misplaced := p.envoys.StartEnvoy(t, rig.Delta, append(withToken, "--sidecar-for", "web")...)
	p.awaitProblem(t, "not for this proxy")
	misplaced.Stop()
	anonymous := p.envoys.StartEnvoy(t, rig.Delta, "--gateway", "edge", "--xds-ca", caFile)
	p.awaitProblem(t, "a credential is required")
	anonymous.Stop()
	p.awaitCredentials(t, "cert", "token")

	auth.Credentials = auth.Credentials[:1]
	rig.Check(t, p.SetAuth(auth))
	p.awaitCredentials(t, "cert")

	pair := rig.WriteFile(t, "pair.pem", client.Combined(t))
	resolver, err := grpcxds.NewXDSResolverWithConfigForTesting(fmt.Appendf(nil, `{"node": {"id": "client"}, "xds_servers": [{
		"server_uri": %q, "server_features": ["xds_v3"],
		"channel_creds": [{"type": "tls", "config": {"ca_certificate_file": %q, "certificate_file": %q, "private_key_file": %q}}]
	}]}`, p.envoys.XDSAddr, caFile, pair, pair))
	rig.Check(t, err)
	connection, err := grpc.NewClient("xds:///api", grpc.WithResolvers(resolver), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	rig.Check(t, err)
	defer func() { _ = connection.Close() }()
	_, err = healthv1.NewHealthClient(connection).Check(t.Context(), &healthv1.HealthCheckRequest{})
	rig.Check(t, err)
}

func TestASidecarIsAdmittedByItsConsulTokenUntilThatIsDeleted(t *testing.T) {
	t.Parallel()
	agent := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	registerConnect(t, agent)
	own := agent.NewToken(t, "muster", `node_prefix "" { policy = "read" }
		service_prefix "" { policy = "read" intentions = "read" }`)
	web := agent.NewToken(t, "web", `service "web" { policy = "write" }`)
	source, err := consul.New(consul.Options{Address: agent.Addr, Token: own.SecretID})
	rig.Check(t, err)
	p := start(t, source, watch.Rules{}, xds.Options{Auth: &xds.Auth{Catalogs: []catalog.Source{source}}})
	tokenFile := rig.WriteFile(t, "token", web.SecretID)
	p.envoys.RunEnvoy(t, rig.Delta, "--sidecar-for", "web", "--token-file", tokenFile)
	p.envoys.StartEnvoy(t, rig.Delta, "--sidecar-for", "api", "--token-file", tokenFile)
	p.awaitProblem(t, `lacks service:write on "api"`)
	p.awaitCredentials(t, "consul")

	_, err = agent.API.ACL().TokenDelete(web.AccessorID, nil)
	rig.Check(t, err)
	p.awaitCredentials(t)
}
