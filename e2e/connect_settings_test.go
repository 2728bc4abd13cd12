package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const clientCert = "X-Forwarded-Client-Cert"

// sidecarPair is two Connect sidecars, of which web calls api by HTTP.
type sidecarPair struct {
	*laterConsul
	server         *rig.Server
	web, api       *rig.Backend
	caller, callee *rig.Envoy
	// The ports are those of web's upstream, and of each inbound listener.
	outbound, webInbound, apiInbound int
}

func startSidecarPair(t *testing.T) *sidecarPair {
	t.Helper()
	p := &sidecarPair{
		laterConsul: startLaterConsul(t), web: rig.StartBackend(t, "web-1"), api: rig.StartBackend(t, "api-1"),
		outbound: rig.FreePort(t), webInbound: rig.FreePort(t), apiInbound: rig.FreePort(t),
	}
	p.write(t, api.ProxyDefaults, api.ProxyConfigGlobal, `"Config":{"protocol":"http"}`)
	p.Register(t, withSidecar("api", p.api, p.apiInbound, calling()))
	p.setUpstreamConfig(t, "")
	p.server = rig.Serve(t, "--consul", p.relay)
	p.caller, p.callee = p.startSidecar(t, "web-1"), p.startSidecar(t, "api-1")
	p.call("/").AwaitBackends(t, "api-1")
	return p
}

func (p *sidecarPair) startSidecar(t *testing.T, instance string) *rig.Envoy {
	t.Helper()
	return p.server.StartEnvoy(t, rig.Delta, append([]string{"--sidecar-for", instance}, noDrainTime...)...)
}

func (p *sidecarPair) setUpstreamConfig(t *testing.T, keys string) {
	t.Helper()
	toAPI := upstream("api", p.outbound)
	toAPI.Config = rig.Decode[map[string]any](t, "{"+keys+"}")
	p.Register(t, withSidecar("web", p.web, p.webInbound, calling(toAPI)))
}

func (p *sidecarPair) call(path string) rig.Request {
	return rig.Request{To: rig.Local(p.outbound), Path: path}
}

// dial is a request with web's certificate, straight to api's inbound listener.
func (p *sidecarPair) dial(t *testing.T, path string) rig.Request {
	t.Helper()
	request := dropInSidecar{inbound: p.apiInbound}.dial(t, leafOf(t, p.Consul, "web"))
	request.Path = path
	return request
}

// expectListed wants muster check to fail, with each text under the heading.
func (p *sidecarPair) expectListed(t *testing.T, heading string, texts ...string) {
	t.Helper()
	result := rig.Muster("check", "--consul", p.relay).Run(t)
	_, section, _ := strings.Cut(result.Stdout, heading+":")
	section, _, _ = strings.Cut(section, "Warnings:")
	for _, text := range texts {
		if result.Code != 1 || !strings.Contains(section, text) {
			t.Errorf("muster check lacks %q under %s: %+v", text, heading, result)
		}
	}
}

// awaitAnswer repeats a request until its answer passes a test.
func awaitAnswer(t *testing.T, what string, request rig.Request, passes func(rig.Response) bool) {
	t.Helper()
	rig.Await(t, what, func() error {
		response, err := request.Try()
		if err == nil && !passes(response) {
			err = fmt.Errorf("the answer is %d with %v", response.Status, response.Header)
		}
		return err
	})
}

func TestEnvoyExtensionsFailClosed(t *testing.T) {
	t.Parallel()
	p := startSidecarPair(t)
	const refusal = `"Script":"function envoy_on_request(h) h:respond({[':status']='403'}, 'no') end"`
	for _, test := range []struct{ name, kind, entry, fields, listed string }{
		{"a required Lua script", api.ServiceDefaults, "api", `"EnvoyExtensions":[{"Name":"builtin/lua","Required":true,
			"Arguments":{"ProxyType":"connect-proxy","Listener":"inbound",` + refusal + `}}]`, "builtin/lua"},
		{"an optional authorizer for all", api.ProxyDefaults, api.ProxyConfigGlobal, fmt.Sprintf(`"Config":{"protocol":"http"},"EnvoyExtensions":[{"Name":"builtin/ext-authz",
			"Arguments":{"ProxyType":"connect-proxy","Config":{"GrpcService":{"Target":{"URI":%q}}}}}]`, rig.Local(rig.FreePort(t))), "builtin/ext-authz"},
		{"a field of a later version", api.ServiceDefaults, "api", `"CallerRules":{"Deny":["web"]}`, "CallerRules"},
	} {
		t.Run(test.name, func(t *testing.T) {
			p.write(t, test.kind, test.entry, test.fields)
			p.call("/").AwaitStatus(t, http.StatusForbidden)
			p.expectListed(t, "Errors", test.listed)
			expectSummary(t, p.server, "web api", test.listed)

			p.write(t, api.ServiceDefaults, "api", "")
			p.write(t, api.ProxyDefaults, api.ProxyConfigGlobal, `"Config":{"protocol":"http"}`)
			p.call("/").AwaitStatus(t, http.StatusOK)
			p.server.AwaitNoProblems(t)
		})
	}

	t.Run("a script on outbound calls", func(t *testing.T) {
		p.write(t, api.ServiceDefaults, "web", `"EnvoyExtensions":[{"Name":"builtin/lua","Arguments":{"ProxyType":"connect-proxy","Listener":"outbound",`+refusal+`}}]`)
		rig.AwaitClosed(t, rig.Local(p.outbound))
		dropInSidecar{inbound: p.webInbound}.dial(t, leafOf(t, p.Consul, "api")).AwaitStatus(t, http.StatusOK)
	})

	t.Run("a TCP service", func(t *testing.T) {
		p.write(t, api.ServiceDefaults, "api", `"Protocol":"tcp"`)
		awaitAnswer(t, "a TCP listener", p.dial(t, "/"), func(r rig.Response) bool { return r.Status == http.StatusOK && r.Saw(clientCert) == "" })
		p.write(t, api.ServiceDefaults, "api", `"Protocol":"tcp","EnvoyExtensions":[{"Name":"builtin/lua","Required":true,
			"Arguments":{"ProxyType":"connect-proxy","Listener":"inbound",`+refusal+`}}]`)
		awaitRefused(t, p.dial(t, "/"))
	})
}

func TestMeshEntryIsApplied(t *testing.T) {
	t.Parallel()
	p := startSidecarPair(t)
	forwarded := p.dial(t, "/")
	forwarded.Header = http.Header{clientCert: {"URI=spiffe://earlier/hop"}}

	t.Run("the caller's certificate", func(t *testing.T) {
		earlier, last, _ := strings.Cut(forwarded.Expect(t, http.StatusOK).Saw(clientCert), ",")
		var keys []string
		for pair := range strings.SplitSeq(last, ";") {
			key, _, _ := strings.Cut(pair, "=")
			keys = append(keys, key)
		}
		if earlier != "URI=spiffe://earlier/hop" || !slices.Equal(keys, []string{"By", "Hash", "Cert", "Chain", "Subject", "URI"}) || !strings.HasSuffix(last, "/svc/web") {
			t.Errorf("the application is told of %q, and then of %q", earlier, last)
		}
		// What a client outside the mesh claims is not passed on.
		claiming := p.call("/")
		claiming.Header = forwarded.Header
		if saw := claiming.Expect(t, http.StatusOK).Saw(clientCert); strings.Contains(saw, "earlier") {
			t.Errorf("the application is told %q", saw)
		}
		p.write(t, api.MeshConfig, "", `"HTTP":{"SanitizeXForwardedClientCert":true}`)
		awaitAnswer(t, "the header to go", forwarded, func(r rig.Response) bool { return r.Status == http.StatusOK && r.Saw(clientCert) == "" })
	})

	t.Run("TLS", func(t *testing.T) {
		withSuite := func(suite uint16) rig.Request {
			request := p.dial(t, "/")
			request.TLS.MaxVersion, request.TLS.CipherSuites = tls.VersionTLS12, []uint16{suite}
			return request
		}
		short, long := withSuite(tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256), withSuite(tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384)
		short.AwaitStatus(t, http.StatusOK)
		p.write(t, api.MeshConfig, "", `"TLS":{"Incoming":{"TLSMinVersion":"TLSv1_2","CipherSuites":["TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"]}}`)
		awaitRefused(t, short)
		long.AwaitStatus(t, http.StatusOK)

		p.write(t, api.MeshConfig, "", `"TLS":{"Incoming":{"TLSMinVersion":"TLSv1_3"},"Outgoing":{"TLSMaxVersion":"TLSv1_3"}}`)
		awaitRefused(t, long)
		p.dial(t, "/").AwaitStatus(t, http.StatusOK)
		p.call("/").AwaitStatus(t, http.StatusOK)

		p.write(t, api.MeshConfig, "", `"TLS":{"Incoming":{"TLSMinVersion":"TLSv1_3"},"Outgoing":{"TLSMaxVersion":"TLSv1_2"}}`)
		p.call("/").AwaitStatus(t, http.StatusServiceUnavailable)
	})

	t.Run("normalization", func(t *testing.T) {
		normalize := func(fields string) {
			p.write(t, api.MeshConfig, "", `"HTTP":{"Incoming":{"RequestNormalization":{`+fields+`}}}`)
		}
		awaitTarget := func(path, want string) {
			t.Helper()
			awaitAnswer(t, path+" to arrive as "+want, p.call(path), func(r rig.Response) bool { return r.Header.Get(rig.TargetHeader) == want })
		}
		underscored := p.call("/")
		underscored.Header = http.Header{"Api_key": {"1"}}

		normalize(`"MergeSlashes":true,"PathWithEscapedSlashesAction":"UNESCAPE_AND_FORWARD","HeadersWithUnderscoresAction":"DROP_HEADER"`)
		awaitTarget("/a//b%2Fc/../d", "/a/b/d")
		if saw := underscored.Expect(t, http.StatusOK).Saw("Api_key"); saw != "" {
			t.Errorf("the header arrives as %q, want it dropped", saw)
		}

		normalize(`"InsecureDisablePathNormalization":true,"PathWithEscapedSlashesAction":"REJECT_REQUEST","HeadersWithUnderscoresAction":"REJECT_REQUEST"`)
		awaitTarget("/a//b/../c", "/a//b/../c")
		p.call("/a%2Fb").Expect(t, http.StatusBadRequest)
		underscored.Expect(t, http.StatusBadRequest)
		if said := askWhy(t, p.server, url.Values{"q": {"web api"}, "path": {"/a%2Fb"}}); said.Flows {
			t.Errorf("of a path that is rejected, explain says %q", said.Summary)
		}
	})
	p.server.AwaitNoProblems(t)
}

// awaitServed waits until six overlapping calls get this many answers, and 503 for the rest.
func (p *sidecarPair) awaitServed(t *testing.T, want int) {
	t.Helper()
	rig.Await(t, fmt.Sprint(want, " of 6 calls to be served"), func() error {
		statuses := make([]int, 6)
		var callers sync.WaitGroup
		for i := range statuses {
			callers.Go(func() {
				response, _ := p.call("/slow?for=300ms").Try()
				statuses[i] = response.Status
			})
		}
		callers.Wait()
		slices.Sort(statuses)
		if !slices.Equal(statuses, slices.Concat(slices.Repeat([]int{http.StatusOK}, want), slices.Repeat([]int{http.StatusServiceUnavailable}, 6-want))) {
			return fmt.Errorf("they get %v", statuses)
		}
		return nil
	})
}

func TestUpstreamConfigIsReadAsConsulDoes(t *testing.T) {
	t.Parallel()
	p := startSidecarPair(t)

	t.Run("spellings", func(t *testing.T) {
		p.setUpstreamConfig(t, `"Limits":{"MaxConcurrentRequests":2}`)
		p.awaitServed(t, 2)
	})

	t.Run("a limit of zero", func(t *testing.T) {
		p.setUpstreamConfig(t, `"limits":[{"max_concurrent_requests":0}]`)
		p.awaitServed(t, 0)
	})

	t.Run("an override replaces the defaults", func(t *testing.T) {
		const defaults = `"Defaults":{"Limits":{"MaxConcurrentRequests":3}}`
		p.setUpstreamConfig(t, "")
		p.write(t, api.ServiceDefaults, "web", `"UpstreamConfig":{`+defaults+`}`)
		p.awaitServed(t, 3)
		p.write(t, api.ServiceDefaults, "web", `"UpstreamConfig":{`+defaults+`,"Overrides":[{"Name":"api","Limits":{"MaxConnections":100}}]}`)
		p.awaitServed(t, 6)
	})

	t.Run("a registration merges with them", func(t *testing.T) {
		p.setUpstreamConfig(t, `"limits":{"max_connections":100}`)
		p.write(t, api.ServiceDefaults, "web", `"UpstreamConfig":{"Defaults":{"Limits":{"MaxConcurrentRequests":4}}}`)
		p.awaitServed(t, 4)
	})

	t.Run("a passive health check", func(t *testing.T) {
		p.setUpstreamConfig(t, `"PassiveHealthCheck":{"MaxFailures":1,"MaxEjectionPercent":100,"BaseEjectionTime":"1h"}`)
		rig.Await(t, "the check to reach Envoy", func() error {
			if !strings.Contains(p.caller.Admin(t, "/config_dump?resource=dynamic_active_clusters"), `"base_ejection_time": "3600s"`) {
				return errors.New("no cluster has it")
			}
			return nil
		})
		p.api.SetHealthy(false)
		p.call("/health").Expect(t, http.StatusServiceUnavailable)
		rig.Await(t, "one error to eject the instance", func() error {
			if p.caller.Sum(t, `ejections_enforced_consecutive_5xx$`) == 0 {
				return errors.New("none is ejected")
			}
			return nil
		})
	})
	p.server.AwaitNoProblems(t)
}

// splitChain is what a later Consul compiles from a splitter that sets headers.
const splitChain = `{"Chain":{"Protocol":"http","StartNode":"s","Targets":{"t":{"Service":"api","Datacenter":"dc1"}},"Nodes":{
	"s":{"Type":"splitter","Splits":[{"Weight":100,"NextNode":"r","Definition":%s}]},"r":{"Type":"resolver","Resolver":{"Target":"t"}}}}}`

func TestLaterEntriesAreAppliedOrListed(t *testing.T) {
	t.Parallel()
	p := startSidecarPair(t)

	t.Run("a resolver's timeout", func(t *testing.T) {
		slow := p.call("/slow?for=500ms")
		p.write(t, api.ServiceResolver, "api", `"RequestTimeout":"50ms"`)
		slow.AwaitStatus(t, http.StatusGatewayTimeout)
		p.write(t, api.ServiceRouter, "api", `"Routes":[{"Match":{"HTTP":{"PathExact":"/old"}},"Destination":{"PrefixRewrite":"/new"}}]`)
		awaitAnswer(t, "the router", p.call("/old"), func(r rig.Response) bool { return r.Header.Get(rig.TargetHeader) == "/new" })
		slow.Expect(t, http.StatusOK)
	})

	t.Run("a split's headers", func(t *testing.T) {
		const split = `{"Weight":100,"RequestHeaders":{"Set":{"X-Arm":"a"},"Remove":["X-Secret"]},"ResponseHeaders":{"Add":{"X-Served":"100%%"}}}`
		if !rig.ConsulAtLeast(t, 1, 11) {
			p.edit(func() { p.chains["api"] = fmt.Sprintf(splitChain, split) })
		}
		p.write(t, api.ServiceSplitter, "api", `"Splits":[`+split+`]`)
		request := p.call("/")
		request.Header = http.Header{"X-Arm": {"b"}, "X-Secret": {"1"}}
		awaitAnswer(t, "the headers to change", request, func(r rig.Response) bool {
			return r.Saw("X-Arm") == "a" && r.Saw("X-Secret") == "" && r.Header.Get("X-Served") == "100%"
		})
	})

	t.Run("a limit on headers", func(t *testing.T) {
		large := p.call("/")
		large.Header = http.Header{"X-Large": {strings.Repeat("x", 20<<10)}}
		large.Expect(t, http.StatusOK)
		p.write(t, api.ServiceDefaults, "api", `"MaxRequestHeadersKB":16`)
		large.AwaitStatus(t, http.StatusRequestHeaderFieldsTooLarge)
		p.call("/").Expect(t, http.StatusOK)
		p.server.AwaitNoProblems(t)
	})

	t.Run("what is not applied", func(t *testing.T) {
		p.write(t, api.ExportedServices, "default", `"Services":[{"Name":"api","Consumers":[{"Peer":"east"}]}]`)
		p.write(t, api.ServiceResolver, "db", `"Redirect":{"Datacenter":"dc2"}`)
		p.write(t, api.ServiceDefaults, "api", `"Protocol":"http","BalanceInboundConnections":"exact_balance"`)
		p.write(t, api.ProxyDefaults, api.ProxyConfigGlobal, `"Config":{"protocol":"http"},"PrioritizeByLocality":{"Mode":"failover"}`)
		proxy := calling(upstream("db", rig.FreePort(t)))
		proxy.MeshGateway.Mode, proxy.Upstreams[0].Datacenter = api.MeshGatewayModeLocal, "dc2"
		p.Register(t, withSidecar("far", rig.StartBackend(t, "far-1"), rig.FreePort(t), proxy))
		p.server.AwaitProblem(t, "far", "no mesh gateway is registered")
		p.expectListed(t, "Errors", "exporting service api", "no mesh gateway is registered")
		p.expectListed(t, "Warnings", "PrioritizeByLocality is not supported")
		p.call("/").AwaitStatus(t, http.StatusOK)
	})
}

// The agent sends each check to a port of its own choice, where the sidecar has to pass it on.
func TestExposedChecksReachTheApplication(t *testing.T) {
	t.Parallel()
	consul, app := rig.StartConsul(t, rig.ConsulOptions{}), rig.StartBackend(t, "api-1")
	registration := withSidecar("api", app, rig.FreePort(t), api.AgentServiceConnectProxyConfig{Expose: api.ExposeConfig{Checks: true}})
	registration.Check = &api.AgentServiceCheck{HTTP: "http://" + app.Address + "/health?full=1", Interval: "1s"}
	consul.Register(t, registration)
	server := rig.Serve(t, "--consul", consul.Addr)
	server.AwaitExcluded(t, "api", "critical")

	server.StartEnvoy(t, rig.Delta, "--sidecar-for", "api-1")
	server.AwaitEndpoint(t, "api", func(e rig.Endpoint) bool { return e.Serving })
	// This is the first port that an agent chooses. No other test uses it.
	rig.Request{To: rig.Local(21500), Path: "/admin"}.AwaitStatus(t, http.StatusNotFound)

	app.SetHealthy(false)
	server.AwaitExcluded(t, "api", "critical")
}
