package e2e

import (
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// connectMesh is a Consul that denies by default, and a server whose own token only reads.
type connectMesh struct {
	*rig.Consul
	server *rig.Server
	own    *api.ACLToken
	caFile string
	// batchFile has a token that is not Consul's, and proves the sidecars of batch.
	batchFile string
	// relay is where Muster reaches Consul.
	relay string
	// secrets are all the tokens that were made.
	secrets []string
}

const connectMeshConfig = `
auth:
  methods: [consul, token]
  tokens: [{name: batch, file: %q, source: consul, services: [batch]}]
gateways:
  - name: edge
    default: true
    mesh_name: entrance
    credentials: {consul_write: ["key:muster/gateways/edge"]}
    listeners: [{name: web, address: %q}]
`

func startConnectMesh(t *testing.T, gateway edge) *connectMesh {
	t.Helper()
	certificates := rig.NewCertificates(t)
	m := &connectMesh{Consul: rig.StartConsul(t, rig.ConsulOptions{ACL: true}), caFile: certificates.CAFile}
	m.own = m.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster"))
	m.secrets, m.relay = []string{m.own.SecretID, rand.Text()}, withPermissions(t, m.Consul)
	m.batchFile = rig.WriteFile(t, "token", m.secrets[1])
	m.server = rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(connectMeshConfig, m.batchFile, gateway)),
		"--consul", m.relay, "--consul-token-file", rig.WriteFile(t, "token", m.own.SecretID),
		"--tls-cert", certificates.CertFile, "--tls-key", certificates.KeyFile, "--verbosity", "debug", "--state-dir", t.TempDir())
	return m
}

// withPermissions relays to Consul, and lists an intention that has a description as a later version
// would list one with those permissions.
func withPermissions(t *testing.T, consul *rig.Consul) (address string) {
	t.Helper()
	return consulRelay{response: func(response *http.Response) error {
		if response.Request.URL.Path != "/v1/connect/intentions" {
			return nil
		}
		return editJSON(response, func(intentions []*api.Intention) {
			for _, intention := range intentions {
				if json.Unmarshal([]byte(intention.Description), &intention.Permissions) == nil {
					intention.Action = ""
				}
			}
		})
	}}.start(t, consul)
}

// tokenFor makes a new token with the least that a service's proxy needs, and any further rules.
func (m *connectMesh) tokenFor(t *testing.T, service string, rules ...string) string {
	t.Helper()
	token := m.NewToken(t, fmt.Sprint(service, len(m.secrets)), sidecarPolicy(t, service)+strings.Join(rules, ""))
	m.secrets = append(m.secrets, token.SecretID)
	return token.SecretID
}

// allowMuster gives Muster's token the least policy, and any further rules.
func (m *connectMesh) allowMuster(t *testing.T, rules string) {
	t.Helper()
	policy := &api.ACLPolicy{ID: m.own.Policies[0].ID, Name: "muster", Rules: documentedPolicy(t, "Consul, for Muster") + rules}
	_, _, err := m.API.ACL().PolicyUpdate(policy, nil)
	rig.Check(t, err)
}

// dropInSidecar is an instance behind an Envoy that has a bootstrap of Consul's kind.
type dropInSidecar struct {
	*rig.Envoy
	inbound int
}

func (m *connectMesh) startSidecar(t *testing.T, service, instance string, proxy api.AgentServiceConnectProxyConfig, tags ...string) dropInSidecar {
	t.Helper()
	app, inbound := rig.StartBackend(t, instance), rig.FreePort(t)
	registration := withSidecar(service, app, inbound, proxy, tags...)
	registration.Check.Status = api.HealthCritical
	m.Register(t, registration)
	envoy := m.server.StartDropIn(t, service, instance, m.tokenFor(t, service), m.caFile)
	envoy.AwaitReady(t)
	m.SetHealth(t, app, api.HealthPassing)
	return dropInSidecar{envoy, inbound}
}

// startBuiltInProxy runs Consul's own proxy, which finds its upstreams by itself.
func (m *connectMesh) startBuiltInProxy(t *testing.T, service string, args ...string) {
	t.Helper()
	command := rig.Command{Path: rig.Program("consul"), Args: append([]string{"connect", "proxy", "-http-addr", m.Addr, "-service", service}, args...)}
	t.Cleanup(command.With("CONSUL_HTTP_TOKEN=" + m.tokenFor(t, service, readServices, readNodes)).Start(t).Kill)
}

// intend makes or replaces an intention. The verdict is an action, or a list of permissions as JSON.
func (m *connectMesh) intend(t *testing.T, source, destination, verdict string) {
	t.Helper()
	intend(t, m.Consul, source, destination, verdict)
}

func intend(t *testing.T, consul *rig.Consul, source, destination, verdict string) {
	t.Helper()
	intention := &api.Intention{SourceName: source, DestinationName: destination, SourceType: api.IntentionSourceConsul, Action: api.IntentionAction(verdict)}
	if strings.HasPrefix(verdict, "[") {
		intention.Action, intention.Description = api.IntentionActionDeny, verdict
	}
	existing, _, err := consul.API.Connect().Intentions(nil)
	rig.Check(t, err)
	for _, earlier := range existing {
		if earlier.SourceName == source && earlier.DestinationName == destination {
			intention.ID = earlier.ID
		}
	}
	if intention.ID != "" {
		_, err = consul.API.Connect().IntentionUpdate(intention, nil) //nolint:staticcheck // Consul 1.7 has no other way.
	} else {
		_, _, err = consul.API.Connect().IntentionCreate(intention, nil) //nolint:staticcheck // As above.
	}
	rig.Check(t, err)
}

// leaf is a service's certificate, in the form that the rig's backends take.
func (m *connectMesh) leaf(t *testing.T, service string) *rig.Certificates {
	t.Helper()
	return leafOf(t, m.Consul, service)
}

func leafOf(t *testing.T, consul *rig.Consul, service string) *rig.Certificates {
	t.Helper()
	leaf, _, err := consul.API.Agent().ConnectCALeaf(service, nil)
	rig.Check(t, err)
	return &rig.Certificates{CertFile: rig.WriteFile(t, "leaf.pem", leaf.CertPEM), KeyFile: rig.WriteFile(t, "leaf.key", leaf.PrivateKeyPEM)}
}

// dial is a request straight to the inbound listener, with a client certificate unless that is nil.
func (s dropInSidecar) dial(t *testing.T, as *rig.Certificates) rig.Request {
	t.Helper()
	config := &tls.Config{InsecureSkipVerify: true}
	if as != nil {
		pair, err := tls.LoadX509KeyPair(as.CertFile, as.KeyFile)
		rig.Check(t, err)
		// Go would otherwise hold back a certificate whose signer the server does not ask for.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	return rig.Request{To: rig.Local(s.inbound), TLS: config}
}
