package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/model/traffic"
)

// apiGatewaySite is two API gateways, edge and other, before one service. Its entries are those of a later Consul than any
// that the tests have, and Consul denies by default.
type apiGatewaySite struct {
	*laterConsul
	server       *rig.Server
	stateDir     string
	app          *rig.Backend
	inline       *rig.Certificates
	files        *rig.Certificates
	plain, tls   int
	edge, other  *rig.Envoy
	othersPort   int
	othersToken  string
	inlineSecret string
}

const laterRules = `"Rules": [
	{"Matches": [{"Path": {"Match": "prefix", "Value": "/admin"}}], "Filters": {"JWT": {"Providers": [{"Name": "okta"}]}}, "Services": [{"Name": "web"}]},
	{"Matches": [{"Path": {"Match": "prefix", "Value": "/slow"}}], "Filters": {"TimeoutFilter": {"RequestTimeout": 100000000}}, "Services": [{"Name": "web"}]},
	{"Matches": [{"Path": {"Match": "exact", "Value": "/health"}}], "Filters": {"RetryFilter": {"NumRetries": 2, "RetryOnStatusCodes": [503]}}, "Services": [{"Name": "web"}]},
	{"Matches": [{"Headers": [{"Match": "present", "Name": "X-Beta", "Invert": true}]}], "ResponseFilters": {"Headers": [{"Set": {"X-Rule": "stable"}}]},
		"Services": [{"Name": "web", "ResponseFilters": {"Headers": [{"Add": {"X-Service": "web"}}]}}]}]`

func startAPIGatewaySite(t *testing.T) *apiGatewaySite {
	t.Helper()
	s := &apiGatewaySite{
		laterConsul: asLaterConsul(t, rig.StartConsul(t, rig.ConsulOptions{ACL: true})), stateDir: t.TempDir(),
		files: rig.NewCertificates(t, "files.test"), plain: rig.FreePort(t), tls: rig.FreePort(t), othersPort: rig.FreePort(t),
	}
	s.renew(t)
	s.keep(api.FileSystemCertificate, "files", fmt.Sprintf(`"Certificate": %q, "PrivateKey": %q`, s.files.CertFile, s.files.KeyFile))
	s.keep(api.HTTPRoute, "shop", laterRules)
	s.keep(api.APIGateway, "edge", fmt.Sprintf(`"Listeners": [{"Name": "plain", "Port": %d, "Protocol": "http", "MaxRequestHeadersKB": 4},
		{"Name": "tls", "Port": %d, "Protocol": "http", "TLS": {"Certificates": [{"Name": "shop"}, {"Kind": "file-system-certificate", "Name": "files"}]}}]`, s.plain, s.tls))
	s.keep(api.APIGateway, "other", fmt.Sprintf(`"Listeners": [{"Name": "plain", "Port": %d, "Protocol": "http"}]`, s.othersPort))
	const shop = `"Routes": [{"Kind": "http-route", "Name": "shop"}]`
	for _, name := range []string{"edge", "other"} {
		s.keep("bound-api-gateway", name, `"Listeners": [{"Name": "plain", `+shop+`}, {"Name": "tls", `+shop+`}]`)
		s.Register(t, api.AgentServiceRegistration{Kind: api.ServiceKindAPIGateway, Name: name, Address: "127.0.0.1", Port: rig.FreePort(t)})
	}
	s.app = rig.StartBackend(t, "web-1")
	s.write(t, api.ServiceDefaults, "web", `"Protocol": "http"`)
	s.Register(t, withSidecar("web", s.app, rig.FreePort(t), calling()))
	intend(t, s.Consul, "edge", "web", "allow")

	own := rig.WriteFile(t, "token", s.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster")).SecretID)
	s.server = rig.Serve(t, "--consul", s.relay, "--consul-token-file", own, "--state-dir", s.stateDir, "--verbosity", "debug")
	s.server.StartEnvoy(t, rig.Delta, "--sidecar-for", "web-1", "--token-file", rig.WriteFile(t, "token", sidecarToken(t, s.Consul, "web").SecretID))
	s.othersToken = rig.WriteFile(t, "token", sidecarToken(t, s.Consul, "other").SecretID)
	s.edge = s.server.StartEnvoy(t, rig.Delta, "--proxy-id", "edge", "--token-file", rig.WriteFile(t, "token", sidecarToken(t, s.Consul, "edge").SecretID))
	s.other = s.server.RunEnvoy(t, rig.Delta, "--proxy-id", "other", "--token-file", s.othersToken)
	s.edge.AwaitReady(t)
	return s
}

// renew gives the inline certificate a new content, from another authority.
func (s *apiGatewaySite) renew(t *testing.T) {
	t.Helper()
	s.inline = rig.NewCertificates(t, "shop.test")
	key := rig.ReadFile(t, s.inline.KeyFile)
	pair, err := tls.LoadX509KeyPair(s.inline.CertFile, s.inline.KeyFile)
	rig.Check(t, err)
	sent, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	rig.Check(t, err)
	s.inlineSecret = base64.StdEncoding.EncodeToString(sent)[64:128]
	quoted := func(text string) []byte {
		data, err := json.Marshal(text)
		rig.Check(t, err)
		return data
	}
	s.keep(api.InlineCertificate, "shop", fmt.Sprintf(`"Certificate": %s, "PrivateKey": %s`, quoted(rig.ReadFile(t, s.inline.CertFile)), quoted(key)))
}

func (s *apiGatewaySite) https(t *testing.T, host string) rig.Request {
	t.Helper()
	return rig.Request{To: rig.Local(s.tls), Host: host, TLS: rig.Trusting(t, s.inline, s.files)}
}

func TestAnAPIGatewayOfALaterConsul(t *testing.T) {
	t.Parallel()
	s, whole := startAPIGatewaySite(t), t
	call := func(path string, headers ...string) rig.Request {
		return toHost(s.plain, "shop.test", path, headers...)
	}

	t.Run("filters", func(t *testing.T) {
		if got := call("/").AwaitStatus(t, http.StatusOK).Header; got.Get("X-Rule") != "stable" || got.Get("X-Service") != "web" {
			t.Errorf("the response has the headers %v", got)
		}
		call("/", "X-Beta", "1").Expect(t, http.StatusNotFound)
		call("/", "X-Large", strings.Repeat("x", 5000)).Expect(t, http.StatusRequestHeaderFieldsTooLarge)
		call("/slow?for=1m").Expect(t, http.StatusGatewayTimeout)
		s.app.SetHealthy(false)
		call("/health").Expect(t, http.StatusServiceUnavailable)
		if attempts := s.app.Checks.Load(); attempts != 3 {
			t.Errorf("the service saw %d attempts, want 3", attempts)
		}
	})

	t.Run("a rule with JWT refuses, however its path is spelt", func(t *testing.T) {
		for _, path := range []string{"/admin", "/admin/users", "/%61dmin", "//admin", "/x/../admin", "/x/..;/admin", "/x/..%2Fadmin"} {
			if response, err := call(path).Try(); err != nil || response.Backend() != "" {
				t.Errorf("%s has the status %d from %q, and the error %v", path, response.Status, response.Backend(), err)
			}
		}
		s.server.AwaitProblem(t, "api-gateway edge", "a JWT filter of http-route shop is not supported")
	})

	t.Run("explain, status and the page", func(t *testing.T) {
		address := fmt.Sprint("http://shop.test:", s.plain)
		expectSummary(t, s.server, address+"/admin", "403")
		expectSummary(t, s.server, address+"/items", "goes to web")
		call("/items").Expect(t, http.StatusOK)
		rig.Await(t, "explain to have the gateway's reports", func() error {
			ask := func(path string) diagnosed {
				return rig.Decode[diagnosed](t, s.server.Ask(t, "explain", address+path, "--json"))
			}
			if served, refused := ask("/items"), ask("/admin"); served.State == "unknown" || len(refused.Request.Arrivals[0].Failures) == 0 {
				return fmt.Errorf("it says %+v and %+v", served, refused)
			}
			return nil
		})
		expectSummary(t, s.server, fmt.Sprint("https://shop.test:", s.tls), "goes to web")
		expectSummary(t, s.server, fmt.Sprint("http://shop.test:", s.othersPort), "no intention is about the caller")
		expectSummary(t, s.server, "other", fmt.Sprint("is an API gateway: the one instance gets traffic. It listens on ", s.othersPort))
		for _, question := range []string{"edge", "http://shop.test:1"} {
			if answer := (rig.Request{To: s.server.AdminAddr, Path: "/api/v1/explain?q=" + question}).Expect(t, http.StatusOK).Body; !strings.Contains(answer, "remove it, or leave this gateway") {
				t.Errorf("the answer about %s lacks the gateway's problem: %s", question, answer)
			}
		}
		toHost(s.othersPort, "shop.test", "/").Expect(t, http.StatusForbidden)
		if proxy := lists.Find(s.server.AwaitSynced(t, 3), func(p rig.Proxy) bool { return p.ID == "edge" }); proxy.Kind != "api-gateway" {
			t.Errorf("the gateway is served as %+v", proxy)
		}
		if page := (rig.Request{To: s.server.AdminAddr, Path: "/?view=routes"}).Expect(t, http.StatusOK).Body; !strings.Contains(page, "rule 2 of http-route shop") {
			t.Errorf("the page lacks the route: %s", page)
		}
	})

	t.Run("certificates", func(t *testing.T) {
		s.https(t, "files.test").Expect(t, http.StatusOK)
		held := s.https(t, "shop.test").Hold(t)
		held.Expect(t, "web-1")
		s.renew(whole)
		s.https(t, "shop.test").AwaitStatus(t, http.StatusOK)
		held.Expect(t, "web-1")
		if drained := s.edge.Sum(t, `^listener_manager\.listener_(modified|in_place_updated)$`); drained != 0 {
			t.Errorf("a renewal changed %d listeners", drained)
		}
	})

	t.Run("reports", func(t *testing.T) { awaitFlow(t, s.server, traffic.Caller{Kind: "api-gateway", Name: "edge"}, "web") })

	t.Run("a gateway gets only its own", func(t *testing.T) {
		if dump := s.other.Admin(t, "/config_dump"); strings.Contains(dump, "inline-certificate") || strings.Contains(dump, s.files.KeyFile) {
			t.Errorf("the other gateway has a certificate: %s", dump)
		}
		impostor := s.server.StartEnvoy(t, rig.Delta, "--proxy-id", "edge", "--token-file", s.othersToken)
		rig.Await(t, "the refusal", func() error {
			if output := impostor.Output(); !strings.Contains(output, "write") {
				return fmt.Errorf("its output is %q", output)
			}
			return nil
		})
		if listeners := impostor.Sum(t, `^listener_manager\.lds\.update_success$`); listeners != 0 {
			t.Errorf("another gateway's token got %d updates of listeners", listeners)
		}
	})

	t.Run("a restart while Consul is down", func(t *testing.T) {
		shown := s.server.Ask(t, "render", "--proxy-id", "edge") + s.server.Ask(t, "status") + s.server.Ask(t, "explain", fmt.Sprint("https://shop.test:", s.tls))
		s.Stop()
		s.server.Stop()
		saved := rig.ReadFile(t, filepath.Join(s.stateDir, "catalog.state"))
		if !strings.Contains(saved, strings.Split(rig.ReadFile(t, s.inline.CertFile), "\n")[1]) {
			t.Error("the saved catalog lacks the certificate, so it says nothing of the key")
		}
		everything := shown + saved + s.server.Output()
		for _, mark := range append(keyMarks(), s.inlineSecret) {
			if strings.Contains(everything, mark) {
				t.Errorf("%q is shown, logged or saved", mark)
			}
		}
		defer s.https(t, "shop.test").KeepSending(t)()
		s.server.Start(t)
		rig.Await(t, "the gateway to reconnect", func() error {
			proxies := s.server.Status(t).Proxies
			if !slices.ContainsFunc(proxies, func(p rig.Proxy) bool { return p.ID == "edge" && p.Versions.Routes != "" }) {
				return fmt.Errorf("the proxies are %+v", proxies)
			}
			return nil
		})
		s.https(t, "shop.test").Expect(t, http.StatusOK)
	})
}

// The task is Nomad's own but for its driver. The path of Nomad's socket is relative to the allocation's folder.
const ingressJob = `
job "edge" {
  group "g" {
    network { mode = "bridge" }
    service {
      name = "edge"
      port = "8080"
      connect {
        gateway {
          proxy {}
          ingress {
            tls { enabled = true }
            listener {
              port     = 8080
              protocol = "http"
              service {
                name  = "web"
                hosts = ["shop.test"]
                request_headers {
                  set { X-Through = "nomad" }
                }
              }
            }
          }
        }
        sidecar_task {
          driver = "raw_exec"
          config {
            command = "/bin/sh"
            args    = ["-c", "b=$PWD/secrets/envoy_bootstrap.json; cd ..; exec $0 -c $b --concurrency 1 --disable-hot-restart", %q]
          }
        }
      }
    }
  }
}`

func TestANomadJobWithAnIngressGateway(t *testing.T) {
	t.Parallel()
	if !rig.ConsulAtLeast(t, 1, 16) {
		t.Skip("Nomad writes an entry that this Consul lacks, and Envoy cannot load its bootstrap")
	}
	rig.NeedBridge(t)
	// The server has no certificate for this port but the one that it gives itself.
	consul := rig.StartConsul(t, rig.ConsulOptions{Config: fmt.Sprintf("ports { grpc_tls = %d }\nalt_domain = \"corp\"", rig.FreePort(t))})
	_, _, err := consul.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: "http"}, nil)
	rig.Check(t, err)
	app := rig.StartTLSBackendAt(t, "web-1", "0.0.0.0", rig.FreePort(t), leafOf(t, consul, "web"))
	consul.Register(t, api.AgentServiceRegistration{Name: "web", Address: rig.BridgeHostIP, Port: app.Port, Connect: &api.AgentServiceConnect{Native: true}})
	server := rig.Serve(t, "--consul", consul.Addr)
	nomad := rig.StartNomad(t, rig.NomadOptions{ConsulAddr: asFitForNomad(t, consul), ConsulGRPCAddr: server.XDSAddr})
	nomad.Run(t, fmt.Sprintf(ingressJob, rig.Program("envoy")), "")
	address := rig.Address(nomad.AwaitAllocation(t, "edge", rig.Running).NetworkStatus.Address, 8080)

	response := rig.Request{To: address, Host: "shop.test", TLS: trustingConnect(t, consul)}.AwaitStatus(t, http.StatusOK)
	names := []string{"*.ingress.consul", "*.ingress.dc1.consul", "*.ingress.corp", "*.ingress.dc1.corp", "shop.test"}
	if response.Saw("X-Through") != "nomad" || !slices.Equal(response.Certificate.DNSNames, names) {
		t.Errorf("the service saw %v, and the certificate is for %q, want %q", response.Header, response.Certificate.DNSNames, names)
	}
	if proxy := server.AwaitSynced(t, 1)[0]; proxy.Kind != "ingress-gateway" || proxy.Service != "edge" {
		t.Errorf("the proxy is served as %+v", proxy)
	}
	server.AwaitNoProblems(t)
}

func TestALeafWithHostsFromAServerWithTheOperatorsCertificate(t *testing.T) {
	t.Parallel()
	if !rig.ConsulAtLeast(t, 1, 16) {
		t.Skip("this Consul signs nothing over gRPC")
	}
	certificates, port := rig.NewCertificates(t, "server.dc1.consul"), rig.FreePort(t)
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: certificates, Config: fmt.Sprintf("ports { grpc_tls = %d }", rig.FreePort(t))})
	_, _, err := consul.API.ConfigEntries().Set(&api.IngressGatewayConfigEntry{
		Kind: api.IngressGateway, Name: "edge", TLS: api.GatewayTLSConfig{Enabled: true},
		Listeners: []api.IngressListener{{Port: port, Protocol: "http", Services: []api.IngressService{{Name: "*"}}}},
	}, nil)
	rig.Check(t, err)
	_, _, err = consul.API.ConfigEntries().Set(&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: "http"}, nil)
	rig.Check(t, err)
	consul.Register(t, api.AgentServiceRegistration{Kind: api.ServiceKindIngressGateway, Name: "edge", Address: "127.0.0.1", Port: rig.FreePort(t)})
	server := rig.StartServer(t, rig.Muster("serve", "--consul", "https://"+consul.TLSAddr).With(
		"CONSUL_HTTP_TOKEN="+consul.NewToken(t, "muster", documentedPolicy(t, "Consul, for Muster")).SecretID,
		"CONSUL_CACERT="+certificates.CAFile, "CONSUL_CLIENT_CERT="+certificates.CertFile, "CONSUL_CLIENT_KEY="+certificates.KeyFile))
	server.RunEnvoy(t, rig.Delta, "--proxy-id", "edge", "--token-file", rig.WriteFile(t, "token", sidecarToken(t, consul, "edge").SecretID))

	// The port opens with the first service that its wildcard stands for.
	app := rig.StartTLSBackend(t, "web-1", leafOf(t, consul, "web"))
	consul.Register(t, api.AgentServiceRegistration{Name: "web", Address: app.IP, Port: app.Port, Connect: &api.AgentServiceConnect{Native: true}})
	rig.Request{To: rig.Local(port), Host: "web.ingress.dc1.consul", TLS: trustingConnect(t, consul)}.AwaitStatus(t, http.StatusOK)
	awaitFlow(t, server, traffic.Caller{Kind: "ingress-gateway", Name: "edge"}, "web")
	server.AwaitNoProblems(t)
}

// trustingConnect is a client's configuration that accepts the Connect CA alone.
func trustingConnect(t *testing.T, consul *rig.Consul) *tls.Config {
	t.Helper()
	roots, _, err := consul.API.Agent().ConnectCARoots(nil)
	rig.Check(t, err)
	return rig.Trusting(t, &rig.Certificates{CAFile: rig.WriteFile(t, "roots.pem", roots.Roots[0].RootCertPEM)})
}
