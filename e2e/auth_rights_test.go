package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/e2e/internal/rig"
)

const borrowedNameConfig = `
auth:
  methods: [consul]
gateways:
  - name: edge
    default: true
    mesh_name: web
    credentials: {consul_write: ["key:muster/gateways/edge"]}
    listeners: [{name: web, address: %q}]
`

// withSharedLeaves is the address of an agent that gives any token any leaf, as Consul 1.16 does
// with the leaves of the sidecars that are registered with it.
func withSharedLeaves(t *testing.T, consul *rig.Consul) string {
	t.Helper()
	if rig.ConsulAtLeast(t, 1, 16) {
		return consul.Addr
	}
	signer := consul.NewToken(t, "signer", `service_prefix "" { policy = "write" }`)
	return consulRelay{request: func(r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/v1/agent/connect/ca/leaf/") {
			r.Header.Set("X-Consul-Token", signer.SecretID)
		}
	}}.start(t, consul)
}

func setRules(t *testing.T, consul *rig.Consul, token *api.ACLToken, rules string) {
	t.Helper()
	_, _, err := consul.API.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: token.Policies[0].Name, Rules: rules}, nil)
	rig.Check(t, err)
}

func TestAFleetNeedsTheRightToItsMeshName(t *testing.T) {
	t.Parallel()
	gateway, certificates := newEdge(t), rig.NewCertificates(t)
	m := &connectMesh{Consul: rig.StartConsul(t, rig.ConsulOptions{ACL: true}), caFile: certificates.CAFile}
	m.own = m.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster"))
	m.server = rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(borrowedNameConfig, gateway)),
		"--consul", withSharedLeaves(t, m.Consul), "--consul-token-file", rig.WriteFile(t, "token", m.own.SecretID),
		"--tls-cert", certificates.CertFile, "--tls-key", certificates.KeyFile)
	m.intend(t, "web", "api", "allow")
	m.RegisterBackend(t, "plain", rig.StartBackend(t, "plain-1"), "muster.host=plain.test")
	m.startSidecar(t, "web", "web-1", calling())

	joins := documentedPolicy(t, "Consul, for a gateway")
	member := m.NewToken(t, "member", joins)
	m.server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge", "--xds-ca", m.caFile, "--token-file", rig.WriteFile(t, "token", member.SecretID))
	gateway.request("plain.test", "/").AwaitBackends(t, "plain-1")
	// With this route from its start, the gateway would wait 15 s for the leaf before it served any.
	m.startSidecar(t, "api", "api-1", calling(), "muster.protocol=http", "muster.host=api.test")
	rig.Await(t, "the leaf to be refused", func() error {
		if response, _ := gateway.request("api.test", "/").Try(); response.Status == http.StatusOK {
			t.Fatal("the gateway calls as web")
		}
		if shown := m.server.Output(); !strings.Contains(shown, "needs service:write on web") {
			return errors.New("the server has not said so")
		}
		return nil
	})
	m.server.AwaitProblem(t, "gateway web", "service:write on web")

	setRules(t, m.Consul, member, joins+sidecarPolicy(t, "web"))
	gateway.request("api.test", "/").AwaitBackends(t, "api-1")
	m.server.AwaitNoProblems(t)
}

func TestListedCredentialsAdmitNobodyWhileConsulsACLsAreOff(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	const credentials = `consul_write: ["key:muster/gateways/edge"]`
	config := newEdge(t).admitting(t, credentials, "auth: {grpc_clients: [{upstreams: [api], credentials: {"+credentials+"}}]}")
	server := rig.Serve(t, "--consul", consul.Addr, "--config", config)
	for _, node := range []*corev3.Node{nodeWith("stranger", "muster_gateway", "edge"), {Id: "library", UserAgentName: "gRPC Go"}} {
		if err := (adsCaller{address: server.XDSAddr}).ask(t, node).receive(); status.Code(err) != codes.PermissionDenied {
			t.Fatalf("with no token, %s is answered with %v", node.GetId(), err)
		}
	}
	server.AwaitProblem(t, "stranger", "ACLs are off")
}

func TestTheClientCAFileRevokesCertificates(t *testing.T) {
	t.Parallel()
	serving, kept, stolen := rig.NewCertificates(t), rig.NewCertificates(t, "edge.test"), rig.NewCertificates(t, "edge.test")
	authorities := rig.ReadFile(t, kept.CAFile) + rig.ReadFile(t, stolen.CAFile)
	clientCAs := rig.WriteFile(t, "clients.pem", authorities)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", "services: []"), "--config", newEdge(t).admitting(t, "certificates: [edge.test]", ""),
		"--auth", "cert", "--tls-cert", serving.CertFile, "--tls-key", serving.KeyFile, "--tls-client-ca", clientCAs)
	join := func(as *rig.Certificates) *adsCall {
		return adsCaller{address: server.XDSAddr, authority: serving, certificate: as}.ask(t, nodeWith("proxy", "muster_gateway", "edge"))
	}
	open := join(stolen).awaitConfiguration(t)
	rig.Rewrite(t, clientCAs, authorities+stolen.Revocation)
	open.awaitEnd(t, codes.Unauthenticated, "not accepted")
	join(stolen).expectRefusal(t, codes.Unauthenticated, "not accepted")

	open = join(kept).awaitConfiguration(t)
	rig.Rewrite(t, clientCAs, authorities+kept.Revocation[:100])
	open.awaitEnd(t, codes.Unauthenticated, "not accepted")
	server.AwaitProblem(t, "client CA", "revocation list")
}

// Consul's ACLs deny by default here, and the relay adds the default_intention_policy of 1.18, which allows.
func TestWhatMustersTokenMayNotReadIsNeverGuessed(t *testing.T) {
	t.Parallel()
	certificates := rig.NewCertificates(t)
	m := &connectMesh{Consul: rig.StartConsul(t, rig.ConsulOptions{ACL: true}), caFile: certificates.CAFile}
	relay := consulRelay{response: func(r *http.Response) error {
		r.Header.Set("X-Consul-Default-ACL-Policy", "deny")
		if r.Request.URL.Path != "/v1/agent/self" {
			return nil
		}
		return editJSON(r, func(self map[string]map[string]any) { self["DebugConfig"]["DefaultIntentionPolicy"] = "allow" })
	}}.start(t, m.Consul)
	m.own = m.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster"))
	m.server = rig.Serve(t, "--consul", relay, "--consul-token-file", rig.WriteFile(t, "token", m.own.SecretID),
		"--tls-cert", certificates.CertFile, "--tls-key", certificates.KeyFile)

	t.Run("the agent's default policy", func(t *testing.T) {
		check := func(token *api.ACLToken, args ...string) rig.Result {
			return rig.Muster(append([]string{"check", "--consul", relay}, args...)...).With("CONSUL_HTTP_TOKEN=" + token.SecretID).Run(t)
		}
		narrow := m.NewToken(t, "narrow", readServices+readNodes)
		if result := check(narrow); result.Code != 1 || !strings.Contains(result.Stdout, "agent_prefix") {
			t.Errorf("without agent:read, muster check gives %+v", result)
		}
		for _, result := range []rig.Result{check(narrow, "--default-policy", "deny"), check(m.own)} {
			if result.Code != 0 {
				t.Errorf("muster check gives %+v", result)
			}
		}
		m.startSidecar(t, "db", "db-1", calling()).dial(t, m.leaf(t, "web")).AwaitBackends(t, "db-1")
	})

	t.Run("the intentions of a new service", func(t *testing.T) {
		m.allowMuster(t, `service "vault" { policy = "read" intentions = "deny" }`+"\n"+`service "web" { policy = "read" intentions = "deny" }`)
		m.intend(t, "web", "vault", "deny")
		vault := m.startSidecar(t, "vault", "vault-1", calling(), "muster.protocol=http")
		vault.dial(t, m.leaf(t, "web")).Expect(t, http.StatusForbidden)
		m.server.AwaitProblem(t, "intentions", "vault")

		m.allowMuster(t, "")
		m.intend(t, "cli", "vault", "allow")
		vault.dial(t, m.leaf(t, "anyone")).AwaitStatus(t, http.StatusOK)
		vault.dial(t, m.leaf(t, "web")).Expect(t, http.StatusForbidden)
		m.server.AwaitNoProblems(t)
	})
}

// The relay labels the answers as Consul Enterprise does, with the namespace of the token that asks.
func TestAnEnterpriseNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	consul, gateway := rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	var namespace atomic.Value
	namespace.Store("default")
	relay := consulRelay{response: func(r *http.Response) error {
		switch path := r.Request.URL.Path; {
		case path == "/v1/connect/intentions":
			return editJSON(r, func(intentions []*api.Intention) {
				for _, intention := range intentions {
					intention.SourceNS = namespace.Load().(string)
					intention.DestinationNS = intention.SourceNS
				}
			})
		case strings.HasPrefix(path, "/v1/health/service/"):
			return editJSON(r, func(entries []*api.ServiceEntry) {
				for _, entry := range entries {
					entry.Service.Namespace, entry.Service.Partition = namespace.Load().(string), "default"
				}
			})
		}
		return nil
	}}.start(t, consul)
	intend(t, consul, "edge", "api", "deny")
	consul.Register(t, withSidecar("api", rig.StartBackend(t, "api-1"), rig.FreePort(t), calling(), "muster.protocol=http", "muster.host=api.test"))
	server := rig.Serve(t, "--consul", relay, gateway.flag())
	server.RunEnvoy(t, rig.Delta, "--sidecar-for", "api-1")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway.request("api.test", "/").AwaitStatus(t, http.StatusForbidden)
	server.AwaitNoProblems(t)

	server.Stop()
	namespace.Store("team")
	server.Start(t)
	rig.Await(t, "the route to go", func() error {
		response, err := gateway.request("api.test", "/").Try()
		if response.Status == http.StatusOK {
			t.Fatal("the denied call is let through")
		}
		if err == nil && response.Status != http.StatusNotFound {
			err = fmt.Errorf("it is answered with %d", response.Status)
		}
		return err
	})
	server.AwaitProblem(t, "namespace team", "api")

	for _, variable := range []string{"CONSUL_NAMESPACE", "CONSUL_PARTITION"} {
		if result := rig.Muster("check", "--consul", relay).With(variable + "=team").Run(t); result.Code == 0 || !strings.Contains(result.Stdout, variable) {
			t.Errorf("with %s, muster check gives %+v", variable, result)
		}
	}
}

func TestTheLeastSidecarPolicyLetsConsulWriteABootstrap(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	consul.Register(t, withSidecar("web", rig.StartBackend(t, "web"), rig.FreePort(t), api.AgentServiceConnectProxyConfig{}))
	write := func(name, policy string, flags ...string) rig.Result {
		args := append([]string{"connect", "envoy", "-bootstrap", "-http-addr", consul.Addr, "-grpc-addr", rig.Local(rig.FreePort(t))}, flags...)
		return rig.Command{Path: rig.Program("consul"), Args: args}.With("CONSUL_HTTP_TOKEN=" + consul.NewToken(t, name, policy).SecretID).Run(t)
	}
	for flag, id := range map[string]string{"-sidecar-for": "web", "-proxy-id": "web-sidecar-proxy"} {
		if result := write("least"+flag, sidecarPolicy(t, "web"), flag, id); result.Code != 0 {
			t.Errorf("with %s, the documented policy does not do: %s", flag, result.Stderr)
		}
	}
	if write("less", `service "web" { policy = "write" }`, "-sidecar-for", "web").Code == 0 {
		t.Error("the policy's second rule is not needed")
	}
}
