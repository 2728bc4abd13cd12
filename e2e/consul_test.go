package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const (
	readServices = `service_prefix "" { policy = "read" }` + "\n"
	readNodes    = `node_prefix "" { policy = "read" }` + "\n"
	readAgents   = `agent_prefix "" { policy = "read" }` + "\n"
)

func awaitService(t *testing.T, server *rig.Server, name string) {
	t.Helper()
	server.AwaitEndpoint(t, name, func(e rig.Endpoint) bool { return e.Serving })
}

func TestConsulTokenIsReadAgainWhenItsFileChanges(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	consul.RegisterBackend(t, "first", rig.StartBackend(t, "first-1"))
	blind, old, renewed := consul.NewToken(t, "blind", readServices), consul.NewToken(t, "old", readServices+readNodes+readAgents), consul.NewToken(t, "new", readServices+readNodes+readAgents)
	tokenFile := rig.WriteFile(t, "token", blind.SecretID+"\n")
	server := rig.StartServer(t, rig.Muster("serve", "--consul", consul.Addr, "--consul-token-file", tokenFile, "--verbosity", "debug"))

	// Consul answers this token with services that have no instances, which must not be served.
	server.AwaitProblem(t, "source consul", "node:read")
	rig.Request{To: server.AdminAddr, Path: "/readyz"}.Expect(t, http.StatusServiceUnavailable)

	rig.Rewrite(t, tokenFile, old.SecretID)
	awaitService(t, server, "first")

	_, err := consul.API.ACL().TokenDelete(old.AccessorID, nil)
	rig.Check(t, err)
	consul.RegisterBackend(t, "second", rig.StartBackend(t, "second-1"))
	server.AwaitProblem(t, "source consul", "")
	awaitService(t, server, "first")

	rig.Rewrite(t, tokenFile, renewed.SecretID)
	awaitService(t, server, "second")
	server.AwaitNoProblems(t)
	if shown := server.Output() + server.Ask(t, "status", "--json"); strings.Contains(shown, old.SecretID) || strings.Contains(shown, renewed.SecretID) {
		t.Errorf("a token shows in:\n%s", shown)
	}
}

func TestConsulOverMutualTLS(t *testing.T) {
	t.Parallel()
	certificates := rig.NewCertificates(t)
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: certificates})
	token := consul.NewToken(t, "muster", readServices+readNodes+readAgents)
	trusting := func(ca string, args ...string) rig.Command {
		return rig.Muster(append(args, "--consul", "https://"+consul.TLSAddr)...).With("CONSUL_HTTP_TOKEN="+token.SecretID,
			"CONSUL_CACERT="+ca, "CONSUL_CLIENT_CERT="+certificates.CertFile, "CONSUL_CLIENT_KEY="+certificates.KeyFile)
	}
	server := rig.StartServer(t, trusting(certificates.CAFile, "serve"))
	server.AwaitReady(t)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-1"))
	awaitService(t, server, "api")

	if result := trusting(rig.NewCertificates(t).CAFile, "endpoints").Run(t); result.Code != 1 || !strings.Contains(result.Stderr, "unknown authority") {
		t.Errorf("with another authority: %+v", result)
	}
}

func TestTrafficOutlivesAConsulOutage(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-1"), "muster.host=api.test")
	server := rig.Serve(t, "--consul", consul.Addr, gateway.flag(), "--state-dir=none")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	request := gateway.request("api.test", "/")
	stopLoad := request.KeepSending(t)

	consul.Kill()
	server.AwaitProblem(t, "source consul", "cannot read")
	request.AwaitBackends(t, "api-1")

	// A server that has never read the catalog must not tell Envoy that it is empty.
	server.Kill()
	server.Start(t)
	server.AwaitProxies(t, 1, "waiting")
	request.AwaitBackends(t, "api-1")
	stopLoad()

	consul.Start(t)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api-2"), "muster.host=api.test")
	request.AwaitBackends(t, "api-2")
	server.AwaitNoProblems(t)
}
