package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const needsJWT = `[{"Action":"allow","HTTP":{"PathPrefix":"/"},"JWT":{"Providers":[{"Name":"issuer"}]}}]`

func expectRefused(t *testing.T, who string, request rig.Request) {
	t.Helper()
	if response, err := request.Try(); err == nil {
		t.Errorf("%s is answered with %d", who, response.Status)
	}
}

// The steps share one mesh, in which web calls all the others.
func TestConnectMesh(t *testing.T) {
	t.Parallel()
	gateway := newEdge(t)
	m := startConnectMesh(t, gateway)
	ports := map[string]int{}
	var upstreams []api.Upstream
	for _, name := range []string{"db", "api", "echo", "native", "impostor", "former"} {
		ports[name] = rig.FreePort(t)
		upstreams = append(upstreams, upstream(name, ports[name]))
	}
	ports["self_admin"] = rig.FreePort(t)
	to := func(service string) rig.Request { return local(ports[service]) }

	m.intend(t, "web", "*", "allow")
	echo, echoPort, cliPort := rig.StartBackend(t, "echo-1"), rig.FreePort(t), rig.FreePort(t)
	m.Register(t, withSidecar("echo", echo, echoPort, calling()))
	m.startBuiltInProxy(t, "echo", "-service-addr", echo.Address, "-listen", rig.Local(echoPort))
	m.startBuiltInProxy(t, "cli", "-upstream", fmt.Sprint("db:", cliPort))
	for service, identity := range map[string]string{"native": "native", "impostor": "native"} {
		registration := rig.Registration(service, rig.StartTLSBackend(t, service+"-1", m.leaf(t, identity)))
		registration.Connect = &api.AgentServiceConnect{Native: true}
		m.Register(t, registration)
	}
	m.RegisterBackend(t, "self_admin", rig.StartBackend(t, "namesake"))
	checked := rig.StartBackend(t, "api-check")
	db := m.startSidecar(t, "db", "db-1", calling())
	apiSidecar := m.startSidecar(t, "api", "api-1", calling(), "muster.protocol=http", "muster.host=api.test",
		"muster.check.path=/health", "muster.check.interval=100ms", "muster.check.timeout=5s", fmt.Sprint("muster.check.port=", checked.Port))
	web := m.startSidecar(t, "web", "web-1", calling(upstreams...), upstreamTag("self_admin", ports["self_admin"]))

	t.Run("a resolver's redirect", func(t *testing.T) {
		expectRefused(t, "a call to a name that leads nowhere yet", to("former"))
		setEntry(t, m.Consul, &api.ServiceResolverConfigEntry{Kind: api.ServiceResolver, Name: "former", Redirect: &api.ServiceResolverRedirect{Service: "db"}})
		to("former").AwaitBackends(t, "db-1")
	})

	t.Run("upstreams of every kind", func(t *testing.T) {
		for service, backend := range map[string]string{"db": "db-1", "api": "api-1", "echo": "echo-1", "native": "native-1", "self_admin": "namesake"} {
			to(service).AwaitBackends(t, backend)
		}
		expectRefused(t, "a call to a peer with another service's certificate", to("impostor"))
		if web.Sum(t, `impostor.*fail_verify_san$`) == 0 {
			t.Error("the call to the impostor failed, but not for its name")
		}
	})

	t.Run("intentions on Consul's own proxy", func(t *testing.T) {
		cli := local(cliPort)
		expectRefused(t, "a caller with no intention", db.dial(t, m.leaf(t, "cli")))
		m.intend(t, "cli", "db", "allow")
		cli.AwaitBackends(t, "db-1")
		held := cli.Hold(t)
		held.Expect(t, "db-1")

		m.intend(t, "cli", "db", "deny")
		awaitRefused(t, cli)
		held.Expect(t, "db-1")
		to("db").Expect(t, http.StatusOK)
		expectSummary(t, m.server, "web db", "web may call db: intention web => * allows it")

		m.intend(t, "cli", "db", "allow")
		cli.AwaitBackends(t, "db-1")
		held.Expect(t, "db-1")
		if replaced := db.Sum(t, `listener_manager\.listener_(modified|in_place_updated|removed)$`); replaced > 0 {
			t.Errorf("listeners were replaced %d times", replaced)
		}
	})

	t.Run("strangers", func(t *testing.T) {
		m.intend(t, "*", "db", "allow")
		db.dial(t, m.leaf(t, "anyone")).AwaitBackends(t, "db-1")
		expectRefused(t, "plain text", local(db.inbound))
		expectRefused(t, "a client with no certificate", db.dial(t, nil))
		expectRefused(t, "a client of another authority", db.dial(t, rig.NewCertificates(t)))

		m.intend(t, "loud", "DB", "deny")
		if allowed, _, err := m.API.Connect().IntentionCheck(&api.IntentionCheck{Source: "loud", Destination: "db"}, nil); allowed || err != nil {
			t.Fatalf("Consul minds the case of a destination, or fails: %v", err)
		}
		awaitRefused(t, db.dial(t, m.leaf(t, "loud")))
	})

	t.Run("a check on another port", func(t *testing.T) {
		checked.SetHealthy(false)
		to("api").AwaitStatus(t, http.StatusServiceUnavailable)
		checked.SetHealthy(true)
		to("api").AwaitBackends(t, "api-1")
	})

	t.Run("a gateway", func(t *testing.T) {
		token := m.tokenFor(t, "entrance", documentedPolicy(t, "Consul, for a gateway"))
		m.server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "edge", "--xds-ca", m.caFile, "--token-file", rig.WriteFile(t, "token", token))
		gateway.request("api.test", "/").AwaitStatus(t, http.StatusForbidden)
		expectSummary(t, m.server, "http://api.test/", "is answered 403: api refuses the gateway, as no intention is about the caller")
		m.intend(t, "entrance", "api", "allow")
		gateway.request("api.test", "/").AwaitBackends(t, "api-1")
		expectSummary(t, m.server, "edge api", "may call api: intention entrance => api allows it")
	})

	t.Run("permissions", func(t *testing.T) { testPermissions(t, m, apiSidecar) })

	t.Run("lost rights", func(t *testing.T) {
		m.intend(t, "cli", "db", "deny")
		awaitRefused(t, local(cliPort))
		// The token no longer sees that deny. It still sees, by their sources, a wildcard that allows and the new deny.
		m.allowMuster(t, `service "db" { policy = "read" intentions = "deny" }`+"\n"+`service "cli" { policy = "read" intentions = "deny" }`)
		m.intend(t, "late", "db", "deny")
		m.server.AwaitProblem(t, "intentions", "for db, ")
		awaitRefused(t, db.dial(t, m.leaf(t, "late")))
		expectRefused(t, "the denied caller", local(cliPort))
		to("db").Expect(t, http.StatusOK)

		m.allowMuster(t, "")
		m.server.AwaitNoProblems(t)
	})

	t.Run("a leaf by Muster's own token", func(t *testing.T) {
		port := rig.FreePort(t)
		m.Register(t, withSidecar("batch", rig.StartBackend(t, "batch-1"), rig.FreePort(t), calling(upstream("db", port))))
		m.server.StartEnvoy(t, rig.Delta, "--sidecar-for", "batch-1", "--xds-ca", m.caFile, "--token-file", m.batchFile)
		m.server.AwaitProblem(t, "batch", "Muster's token")
		added := documentedPolicy(t, "Consul, added to Muster's for a proxy that sends no Consul token")
		m.allowMuster(t, strings.ReplaceAll(added, `"web"`, `"batch"`))
		local(port).AwaitBackends(t, "db-1")
	})

	t.Run("root rotation", func(t *testing.T) { testRootRotation(t, m, db, web, to("db")) })

	t.Run("what cannot move", func(t *testing.T) {
		far := calling(api.Upstream{DestinationName: "db", Datacenter: "dc2", LocalBindPort: rig.FreePort(t), MeshGateway: api.MeshGatewayConfig{Mode: api.MeshGatewayModeLocal}})
		m.Register(t, withSidecar("far", rig.StartBackend(t, "far-1"), rig.FreePort(t), far))
		m.intend(t, "signed", "api", needsJWT)
		m.server.AwaitProblem(t, "far", "no mesh gateway is registered")
		result := rig.Muster("check", "--consul", m.relay).With("CONSUL_HTTP_TOKEN=" + m.own.SecretID).Run(t)
		for _, want := range []string{"no mesh gateway is registered", "a JWT from issuer", "cut it after 15 s", "muster_stats_names"} {
			if result.Code != 1 || !strings.Contains(result.Stdout, want) {
				t.Errorf("muster check lacks %q: %+v", want, result)
			}
		}
	})

	shown := m.server.Output() + m.server.Ask(t, "status", "--json") + m.server.Ask(t, "render", "--sidecar-for", "web-1") +
		rig.Request{To: m.server.AdminAddr, Path: "/metrics"}.Expect(t, http.StatusOK).Body
	if slices.ContainsFunc(append(m.secrets, keyMarks()...), func(secret string) bool { return strings.Contains(shown, secret) }) {
		t.Errorf("a token or a key shows in:\n%s", shown)
	}

	m.server.Stop()
	m.allowMuster(t, `service "db" { policy = "read" intentions = "deny" }`+"\n"+`service "late" { policy = "read" intentions = "deny" }`)
	m.intend(t, "fresh", "api", "allow")
	m.server.Start(t)
	m.server.AwaitProblem(t, "intentions", "for db, ")
	// Restarted with fewer rights, it follows the intentions that it sees, and keeps the saved others.
	apiSidecar.dial(t, m.leaf(t, "fresh")).AwaitStatus(t, http.StatusOK)
	if rules := m.server.Ask(t, "render", "--sidecar-for", "db-1"); !strings.Contains(rules, "/svc/late") {
		t.Errorf("the saved deny is missing from:\n%s", rules)
	}
	db.dial(t, m.leaf(t, "anyone")).Expect(t, http.StatusOK)
}

func testPermissions(t *testing.T, m *connectMesh, sidecar dropInSidecar) {
	m.intend(t, "reader", "api", `[
{"Action":"deny","HTTP":{"PathPrefix":"/v1/admin"}},
{"Action":"allow","HTTP":{"PathPrefix":"/v1/","Methods":["GET","HEAD"]}},
{"Action":"allow","HTTP":{"PathRegex":"/item/[0-9]+","Header":[{"Name":"X-Team","Prefix":"blue","IgnoreCase":true}]}},
{"Action":"allow","HTTP":{"PathExact":"/tier","Header":[{"Name":"X-Tier","Exact":"free","Invert":true}]}}]`)
	m.intend(t, "signed", "api", needsJWT)
	m.server.AwaitProblem(t, "api", "a JWT from issuer")
	request := sidecar.dial(t, m.leaf(t, "reader"))
	request.Path = "/v1/x"
	request.AwaitStatus(t, http.StatusOK)
	for exchange, status := range map[string]int{
		"POST /v1/x":                 http.StatusForbidden,
		"GET /v1/admin/x":            http.StatusForbidden,
		"GET /v1/x/../admin":         http.StatusForbidden,
		"GET /v1//admin":             http.StatusForbidden,
		"GET /v1/%61dmin":            http.StatusForbidden,
		"GET /v1/x/..%2Fadmin":       http.StatusForbidden,
		"GET /v1/x?to=http://a%2Fb":  http.StatusOK,
		"GET /other":                 http.StatusForbidden,
		"PUT /item/7?a X-Team Blue1": http.StatusOK,
		"PUT /item/7x X-Team blue":   http.StatusForbidden,
		"PUT /item/7 X-Team unblue":  http.StatusForbidden,
		"GET /tier?a X-Tier paid":    http.StatusOK,
		"GET /tier X-Tier free":      http.StatusForbidden,
		"GET /tier":                  http.StatusForbidden,
	} {
		words := strings.Fields(exchange)
		if request.Method, request.Path, request.Header = words[0], words[1], nil; len(words) > 2 {
			request.Header = http.Header{words[2]: {words[3]}}
		}
		if response, err := request.Try(); response.Status != status {
			t.Errorf("%s: got %d and %v, want %d", exchange, response.Status, err, status)
		}
	}
	sidecar.dial(t, m.leaf(t, "signed")).Expect(t, http.StatusForbidden)
	m.intend(t, "signed", "api", "deny")
}

func testRootRotation(t *testing.T, m *connectMesh, db, web dropInSidecar, request rig.Request) {
	m.intend(t, "*", "web", "allow")
	early, held := m.leaf(t, "early"), request.Hold(t)
	held.Expect(t, "db-1")
	defer request.KeepSending(t)()

	spare := rig.NewCertificates(t)
	config, _, err := m.API.Connect().CAGetConfig(nil)
	rig.Check(t, err)
	config.Config["PrivateKey"] = rig.ReadFile(t, spare.KeyFile)
	_, err = m.API.Connect().CASetConfig(config, nil)
	rig.Check(t, err)
	roots, _, err := m.API.Connect().CARoots(nil)
	rig.Check(t, err)
	block, _ := pem.Decode([]byte(roots.Roots[slices.IndexFunc(roots.Roots, func(root *api.CARoot) bool { return root.Active })].RootCertPEM))
	active, err := x509.ParseCertificate(block.Bytes)
	rig.Check(t, err)

	// The agent spreads its renewals over 30 s, but signs at once for a token that it has not seen.
	for _, step := range []struct {
		service string
		sidecar dropInSidecar
	}{{"db", db}, {"web", web}} {
		m.startSidecar(t, step.service, step.service+"-2", calling())
		rig.Await(t, step.service+" to have a leaf of the new root", func() error {
			response, err := step.sidecar.dial(t, early).Try()
			if err != nil {
				return err
			}
			return response.Certificate.CheckSignatureFrom(active)
		})
		held.Expect(t, "db-1")
	}
	request.AwaitBackends(t, "db-1", "db-2")
	db.dial(t, m.leaf(t, "new")).Expect(t, http.StatusOK)
}
