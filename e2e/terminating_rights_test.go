package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/model/traffic"
)

// withTerminatingEntries relays to Consul, and lists some terminating-gateway entries that never change, as the pinned version cannot.
func withTerminatingEntries(t *testing.T, consul *rig.Consul, entries string) (address string) {
	t.Helper()
	const path = "/v1/config/terminating-gateway"
	return consulRelay{
		request: func(request *http.Request) {
			if request.URL.Path == path && request.URL.Query().Has("index") {
				<-request.Context().Done()
			}
		},
		response: func(response *http.Response) error {
			if response.Request.URL.Path != path {
				return nil
			}
			original := response.Body
			response.StatusCode, response.Body = http.StatusOK, io.NopCloser(strings.NewReader(entries))
			response.Header = http.Header{"X-Consul-Index": {"1"}, "X-Consul-Lastcontact": {"0"}, "X-Consul-Knownleader": {"true"}}
			return original.Close()
		},
	}.start(t, consul)
}

func TestATerminatingGatewayGetsOnlyTheKeysThatItsTokenMayWrite(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	writes := func(services ...string) (rules string) {
		for _, service := range services {
			rules += fmt.Sprintf("service %q { policy = \"write\" }\n", service)
		}
		return rules
	}
	ports := map[string]int{"out": rig.FreePort(t), "other": rig.FreePort(t)}
	for name, port := range ports {
		consul.Register(t, api.AgentServiceRegistration{Kind: api.ServiceKindTerminatingGateway, Name: name, Address: "127.0.0.1", Port: port})
	}
	for _, name := range []string{"billing", "vault", "ledger"} {
		consul.RegisterBackend(t, name, rig.StartBackend(t, name))
		intend(t, consul, "web", name, "allow")
	}
	relay := withTerminatingEntries(t, consul, `[
		{"Name": "out", "Services": [{"Name": "billing"}, {"Name": "vault"}]}, {"Name": "other", "Services": [{"Name": "vault"}, {"Name": "ledger"}]}]`)
	server := rig.Serve(t, "--consul", relay, "--auth", "consul",
		"--consul-token-file", rig.WriteFile(t, "token", consul.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster")).SecretID))
	roots, _, err := consul.API.Agent().ConnectCARoots(nil)
	rig.Check(t, err)
	call := func(caller, gateway, service string) rig.Request {
		leaf := leafOf(t, consul, caller)
		pair, err := tls.LoadX509KeyPair(leaf.CertFile, leaf.KeyFile)
		rig.Check(t, err)
		return rig.Request{To: rig.Local(ports[gateway]), TLS: &tls.Config{
			ServerName: service + ".default.dc1.internal." + roots.TrustDomain, InsecureSkipVerify: true,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil },
		}}
	}
	start := func(gateway string, token *api.ACLToken) *rig.Envoy {
		return server.StartEnvoy(t, rig.Delta, "--proxy-id", gateway, "--token-file", rig.WriteFile(t, "token", token.SecretID))
	}

	// The other gateway has the server hold vault's key.
	start("other", consul.NewToken(t, "other", writes("other", "vault", "ledger")))
	call("web", "other", "vault").AwaitBackends(t, "vault")
	token := consul.NewToken(t, "out", writes("out", "billing", "ledger"))
	envoy := start("out", token)
	presented := call("web", "out", "billing").AwaitStatus(t, http.StatusOK).Certificate.URIs
	if len(presented) != 1 || !strings.HasSuffix(presented[0].Path, "/svc/billing") {
		t.Errorf("the gateway presents %v for billing", presented)
	}
	awaitNoAnswer(t, call("stranger", "out", "billing"))
	awaitNoAnswer(t, call("web", "out", "vault"))
	dump := envoy.Admin(t, "/config_dump?include_eds")
	if !strings.Contains(dump, "leaf:service:billing") || strings.Contains(dump, "vault") || strings.Contains(dump, "ledger") {
		t.Errorf("the gateway has not just billing:\n%s", dump)
	}
	server.AwaitProblem(t, "proxy", "may not write these services that are linked to it: vault")
	consul.Register(t, api.AgentServiceRegistration{Name: "web", Connect: &api.AgentServiceConnect{SidecarService: &api.AgentServiceRegistration{
		Port: rig.FreePort(t), Proxy: &api.AgentServiceConnectProxyConfig{Upstreams: []api.Upstream{{DestinationName: "vault", LocalBindPort: rig.FreePort(t)}}},
	}}})
	rig.Await(t, "explain to name the gateway that lacks the right", func() error {
		answer := server.Ask(t, "explain", "web", "vault")
		if !strings.Contains(answer, "Terminating gateway out fails its calls to vault") || strings.Contains(answer, "gateway other fails") {
			return fmt.Errorf("it says:\n%s", answer)
		}
		return nil
	})

	policy := &api.ACLPolicy{ID: token.Policies[0].ID, Name: "out", Rules: writes("out", "vault")}
	_, _, err = consul.API.ACL().PolicyUpdate(policy, nil)
	rig.Check(t, err)
	call("web", "out", "vault").AwaitBackends(t, "vault")
	awaitNoAnswer(t, call("web", "out", "billing"))
	server.AwaitProblem(t, "proxy", "may not write these services that are linked to it: billing")

	awaitFlow(t, server, traffic.Caller{Kind: "terminating-gateway", Name: "other"}, "vault")

	impostor := start("other", token)
	rig.Await(t, "the token to be refused as the other gateway", func() error {
		if output := server.Output(); !strings.Contains(output, `lacks service:write on \"other\"`) {
			return fmt.Errorf("the server has logged:\n%s", output)
		}
		return nil
	})
	if dump := impostor.Admin(t, "/config_dump"); strings.Contains(dump, "vault") {
		t.Errorf("the token got the other gateway's configuration:\n%s", dump)
	}
}
