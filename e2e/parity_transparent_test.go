package e2e

import (
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// redirected is a request of the application behind the transparent sidecar.
func redirected(to, host, path string) rig.Request {
	return rig.Request{Network: rig.WorkloadNetwork, To: to, Host: host, Path: path}
}

// transparentWeb is the sidecar in the workload's namespace.
var transparentWeb = parity.Proxy{ID: "web-sidecar-proxy", Wrap: rig.AsWorkloadProxy, IP: rig.WorkloadIP}

// startWebWorkload makes the namespace, with the application web on its loopback.
func startWebWorkload(t *testing.T, outboundPort int) {
	t.Helper()
	rig.StartWorkload(t, 21000, outboundPort)
	rig.Check(t, rig.InNetwork(rig.WorkloadNetwork, func() { rig.StartBackendAt(t, "web", "0.0.0.0", 8000) }))
}

// knowsOf says whether the transparent sidecar has a cluster for a service.
func knowsOf(service string) func(*parity.World) string {
	return func(w *parity.World) string {
		return strconv.FormatBool(strings.Contains(w.Envoy(transparentWeb.ID).Admin(w.T, "/clusters"), service))
	}
}

// Consul gives out virtual IPs from 240.0.0.1, in the order in which it first meets each name.
func TestParityTransparent(t *testing.T) {
	parity.Run(t, parity.Case{
		ServerIP: rig.WorkloadHostIP, NoBackend: []string{"web"}, CertNames: []string{"pay.test", "docs.test"},
		Setup: func(t *testing.T, w *parity.World) {
			startWebWorkload(t, 15001)
			rig.SetHosts(t, "10.77.0.20 pay.test docs.test\n")
			rig.StartBackendAt(t, "outside", "10.77.0.99", 7000)
			rig.StartTLSBackendAt(t, "pay", "10.77.0.20", 443, w.Certificates)
			rig.StartTLSBackendAt(t, "docs", "10.77.0.20", 8080, w.Certificates)
			rig.StartTLSBackendAt(t, "queue", "10.77.0.21", 5672, w.Certificates)
		},
		Entries: `
- {Kind: mesh, AllowEnablingPermissiveMutualTLS: true}
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: service-defaults, Name: db, TransparentProxy: {DialedDirectly: true}}
- {Kind: service-defaults, Name: secret}
- {Kind: service-defaults, Name: alias, Protocol: http}
- {Kind: service-defaults, Name: billing, Protocol: http}
- {Kind: service-defaults, Name: web, MutualTLSMode: permissive}
- {Kind: service-resolver, Name: alias, Redirect: {Service: api}}
- {Kind: service-defaults, Name: pay, Destination: {Addresses: [pay.test], Port: 443}}
- {Kind: service-defaults, Name: docs, Protocol: http, Destination: {Addresses: [docs.test], Port: 8080}}
- {Kind: service-defaults, Name: queue, Destination: {Addresses: [10.77.0.21], Port: 5672}}
- Kind: terminating-gateway
  Name: out
  Services:
    - {Name: billing}
    - {Name: pay}
    - {Name: docs, CAFile: /run/parity/ca.pem, SNI: docs.test}
    - {Name: queue, CAFile: /run/parity/ca.pem, SNI: pay.test}
- {Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [{Action: allow, HTTP: {PathPrefix: /open}}, {Action: deny, HTTP: {PathPrefix: /}}]}]}
- {Kind: service-intentions, Name: docs, Sources: [{Name: web, Permissions: [{Action: allow, HTTP: {PathPrefix: /open}}, {Action: deny, HTTP: {PathPrefix: /}}]}]}
- {Kind: service-intentions, Name: secret, Sources: [{Name: '*', Action: deny}]}
- {Kind: service-intentions, Name: '*', Sources: [{Name: web, Action: allow}, {Name: '*', Action: deny}]}`,
		Services: `
- Name: web
  Address: 10.77.1.2
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Mode: transparent, Upstreams: [{DestinationName: billing, LocalBindPort: 9000}]}}}
- {Name: api, Address: 10.77.0.2, Port: 8001, Connect: {SidecarService: {Port: 21001, Proxy: {LocalServiceAddress: 10.77.0.2}}}}
- {Name: db, Address: 10.77.0.3, Port: 8002, Connect: {SidecarService: {Port: 21002, Proxy: {LocalServiceAddress: 10.77.0.3}}}}
- {Name: secret, Address: 10.77.0.4, Port: 8003, Connect: {SidecarService: {Port: 21003}}}
- {Name: billing, Address: 10.77.0.5, Port: 8004}
- {Kind: terminating-gateway, Name: out, Address: 10.77.0.6, Port: 8443}`,
		Proxies: []parity.Proxy{
			transparentWeb, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true}, {ID: "out", Gateway: "terminating", Far: true},
		},
		Probes: []parity.Probe{
			{Name: "an HTTP service by its virtual IP", Request: redirected("240.0.0.1:80", "api.virtual.consul", "/open"), Saw: []string{"Host"}, Want: "200 api /open"},
			{Name: "its permissions", Request: redirected("240.0.0.1:80", "", "/shut"), Want: "403"},
			{Name: "a TCP service on any port", Request: redirected("240.0.0.2:1", "", "/"), Want: "200 db"},
			{Name: "a virtual IP on the port of HTTPS", Request: redirected("240.0.0.2:443", "", "/"), Want: "refused", Differs: &parity.Difference{
				Muster: "200 db /", Documented: "A virtual IP works on the port of a `Destination` too",
			}},
			{Name: "a service that is denied", Request: redirected("240.0.0.3:80", "", "/"), Want: "refused"},
			{Name: "it is not sent that service", Observe: knowsOf("secret"), Want: "false"},
			{Name: "it is sent the others", Observe: knowsOf("billing"), Want: "true"},
			{Name: "a name that has only a resolver", Request: redirected("240.0.0.4:80", "", "/open"), Want: "200 api /open"},
			{Name: "a listed upstream", Request: redirected("127.0.0.1:9000", "", "/"), Want: "200 billing"},
			{Name: "its virtual IP", Request: redirected("240.0.0.5:80", "", "/"), Want: "refused", Differs: &parity.Difference{
				Muster: "200 billing /", Documented: "A virtual IP also works for a service that is a listed upstream",
			}},
			{Name: "an instance that is dialled directly", Request: redirected("10.77.0.3:21002", "", "/"), Want: "200 db"},
			{Name: "one that may not be", Request: redirected("10.77.0.2:21001", "", "/open"), Want: "refused"},
			{Name: "an address outside the mesh", Request: redirected("10.77.0.99:7000", "", "/"), Want: "200 outside"},
			{Name: "a plain caller of a permissive sidecar", Request: rig.Request{To: "10.77.1.2:8000"}, Want: "200 web"},
			{Name: "a plain caller of its own port", Request: rig.Request{To: "10.77.1.2:21000"}, Want: "refused"},
			// Nothing listens at the IPs of the next two, and the third's server speaks only TLS: they work only through the gateway.
			{Name: "a Destination by server name", Request: redirected("10.77.0.98:443", "pay.test", "/"), TLS: true, Want: "200 pay"},
			{Name: "a Destination by Host", Request: redirected("10.77.0.98:8080", "docs.test", "/open"), Saw: []string{"Host"}, Want: "200 docs /open"},
			{Name: "a Destination by IP", Request: redirected("10.77.0.21:5672", "", "/"), Want: "200 queue"},
			{Name: "a Destination's permissions", Request: redirected("10.77.0.98:8080", "docs.test", "/shut"), Want: "403"},
			{Name: "another host on its port", Request: redirected("10.77.0.98:8080", "other.test", "/"), Want: "404"},
			{Name: "its host with the port", Request: redirected("10.77.0.98:8080", "docs.test:8080", "/open"), Want: "404", Differs: &parity.Difference{
				Muster: "200 docs /open", Documented: "also matches a `Host` header that has its port",
			}},
			{Name: "another server name is passed through", Request: redirected("10.77.0.20:443", "docs.test", "/"), TLS: true, Want: "200 pay"},
		},
	})
}

func TestParityMeshDestinationsOnly(t *testing.T) {
	parity.Run(t, parity.Case{
		ServerIP: rig.WorkloadHostIP, NoBackend: []string{"web"},
		Setup: func(t *testing.T, _ *parity.World) {
			startWebWorkload(t, 15006)
			rig.StartBackendAt(t, "outside", "10.77.0.99", 7000)
		},
		Entries: `
- {Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}}
- Kind: proxy-defaults
  Name: global
  Mode: transparent
  TransparentProxy: {OutboundListenerPort: 15006}
  AccessLogs: {Enabled: true, TextFormat: "logged %RESPONSE_FLAGS% %DOWNSTREAM_LOCAL_ADDRESS%\n"}
- {Kind: service-defaults, Name: api, Mode: direct, Protocol: http}
- {Kind: service-defaults, Name: secret}
- {Kind: service-defaults, Name: billing}
- {Kind: service-defaults, Name: raw, Protocol: http}
- {Kind: service-defaults, Name: web, UpstreamConfig: {Overrides: [{Name: raw, Protocol: tcp}]}}
- {Kind: service-resolver, Name: raw, Redirect: {Service: api}}
- {Kind: service-router, Name: raw, Routes: [{Match: {HTTP: {PathPrefix: /}}, Destination: {Service: api, PrefixRewrite: /routed/}}]}
- {Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /old}}, Destination: {PrefixRewrite: /new}}]}
- {Kind: terminating-gateway, Name: out, Services: [{Name: billing}]}
- {Kind: service-intentions, Name: secret, Sources: [{Name: web, Action: deny}]}`,
		Services: `
- {Name: web, Address: 10.77.1.2, Port: 8000, Connect: {SidecarService: {Port: 21000}}}
- Name: api
  Address: 10.77.0.2
  Port: 8001
  Connect: {SidecarService: {Port: 21001, TaggedAddresses: {virtual: {Address: 10.96.0.7}}, Proxy: {LocalServiceAddress: 10.77.0.2}}}
- {Name: secret, Address: 10.77.0.4, Port: 8003, Connect: {SidecarService: {Port: 21003}}}
- {Name: billing, Address: 10.77.0.5, Port: 8004}
- {Kind: terminating-gateway, Name: out, Address: 10.77.0.6, Port: 8443}`,
		Proxies: []parity.Proxy{transparentWeb, {ID: "api-sidecar-proxy", Far: true}, {ID: "out", Gateway: "terminating", Far: true}},
		Probes: []parity.Probe{
			{Name: "the default policy allows", Request: redirected("240.0.0.1:80", "", "/"), Want: "200 api"},
			{Name: "a virtual IP that the registration chose", Request: redirected("10.96.0.7:80", "", "/"), Want: "200 api"},
			{Name: "an intention denies", Observe: knowsOf("secret"), Want: "false"},
			{Name: "a service behind a terminating gateway", Request: redirected("240.0.0.3:5432", "", "/"), Want: "200 billing"},
			{Name: "a router", Request: redirected("240.0.0.1:80", "", "/old"), Want: "200 api /new"},
			{Name: "an upstream's own protocol skips its router", Request: redirected("240.0.0.4:80", "", "/as-sent"), Want: "200 api /as-sent"},
			{Name: "an address outside the mesh", Request: redirected("10.77.0.99:7000", "", "/"), Want: "refused"},
			{Name: "the listener's own log of that", Want: "true", Observe: func(w *parity.World) string {
				envoy := w.Envoy(transparentWeb.ID)
				rig.Request{To: envoy.AdminAddr, Method: http.MethodPost, Path: "/reopen_logs"}.Expect(w.T, http.StatusOK)
				return strconv.FormatBool(strings.Contains(envoy.Output(), "logged NR 10.77.0.99:7000"))
			}},
			{Name: "the outbound listener itself", Request: redirected("127.0.0.1:15006", "", "/"), Want: "refused"},
			{Name: "a plain caller of a strict sidecar", Request: rig.Request{To: "10.77.1.2:8000"}, Want: "refused"},
		},
	})
}
