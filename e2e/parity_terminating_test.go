package e2e

import (
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// startDemandingBackend starts a backend that admits only clients with a certificate from its own authority.
func startDemandingBackend(t *testing.T, name, address string, certificates *rig.Certificates) {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
	rig.Check(t, err)
	listener, err := tls.Listen("tcp", address, &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: rig.Trusting(t, certificates).RootCAs,
	})
	rig.Check(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: &rig.Backend{Name: name}, ErrorLog: log.New(io.Discard, "", 0)}}
	server.Start()
	t.Cleanup(server.Close)
}

func TestParityTerminatingGateway(t *testing.T) {
	upstream := func(port int, path string) rig.Request {
		return rig.Request{To: rig.Local(port), Host: "asked.test", Path: path}
	}
	parity.Run(t, parity.Case{
		ACL: true, CertNames: []string{"secure.test"}, NoBackend: []string{"secure", "misnamed", "untrusted", "mutual", "anonymous", "named"},
		Setup: func(t *testing.T, w *parity.World) {
			rig.SetHosts(t, "127.0.0.9 named.test\n")
			rig.StartBackendAt(t, "named", "127.0.0.9", 8009)
			rig.StartTLSBackendAt(t, "secure", "127.0.0.1", 8443, w.Certificates)
			rig.StartTLSBackendAt(t, "untrusted", "127.0.0.1", 8445, rig.NewCertificates(t, "secure.test"))
			startDemandingBackend(t, "mutual", "127.0.0.1:8444", w.Certificates)
		},
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: service-defaults, Name: db, Protocol: tcp}
- {Kind: service-defaults, Name: vault, Protocol: tcp}
- {Kind: service-defaults, Name: streams, Protocol: http2}
- Kind: service-resolver
  Name: api
  Subsets: {v1: {Filter: Service.Meta.version != 2}, v2: {Filter: Service.Meta.version == 2}}
- Kind: service-router
  Name: api
  Routes: [{Match: {HTTP: {PathPrefix: /v1}}, Destination: {ServiceSubset: v1}}, {Match: {HTTP: {PathPrefix: /v2}}, Destination: {ServiceSubset: v2}}]
- Kind: terminating-gateway
  Name: out
  Services:
    - {Name: api}
    - {Name: db}
    - {Name: vault}
    - {Name: streams}
    - {Name: named}
    - {Name: secure, CAFile: /run/parity/ca.pem, SNI: secure.test}
    - {Name: misnamed, CAFile: /run/parity/ca.pem, SNI: other.test}
    - {Name: untrusted, CAFile: /run/parity/ca.pem, SNI: secure.test}
    - {Name: mutual, CAFile: /run/parity/ca.pem, CertFile: /run/parity/cert.pem, KeyFile: /run/parity/key.pem, SNI: secure.test}
    - {Name: anonymous, CAFile: /run/parity/ca.pem}
- Kind: service-intentions
  Name: api
  Sources: [{Name: web, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {PathPrefix: /}}]}]
- {Kind: service-intentions, Name: vault, Sources: [{Name: web, Action: deny}]}
- {Kind: service-intentions, Name: '*', Sources: [{Name: web, Action: allow}]}`,
		Services: `
- {Name: api, ID: api-1, Port: 8001, Meta: {version: "1"}}
- {Name: api, ID: api-2, Port: 8002, Meta: {version: "2"}}
- {Name: api, ID: api-3, Port: 8003, Check: {TTL: 1h, Status: critical}}
- {Name: db, Port: 8004}
- {Name: vault, Port: 8005}
- {Name: streams, Port: 8006}
- {Name: named, Address: named.test, Port: 8009}
- {Name: secure, Port: 8443}
- {Name: misnamed, Port: 8443}
- {Name: untrusted, Port: 8445}
- {Name: mutual, Port: 8444}
- {Name: anonymous, Port: 8444}
- {Kind: terminating-gateway, Name: out, Address: 127.0.0.1, Port: 9443}
- Name: web
  Connect:
    SidecarService:
      Port: 21000
      Proxy:
        Upstreams:
          - {DestinationName: api, LocalBindPort: 9001}
          - {DestinationName: db, LocalBindPort: 9002}
          - {DestinationName: vault, LocalBindPort: 9003}
          - {DestinationName: streams, LocalBindPort: 9004}
          - {DestinationName: named, LocalBindPort: 9005}
          - {DestinationName: secure, LocalBindPort: 9006}
          - {DestinationName: misnamed, LocalBindPort: 9007}
          - {DestinationName: untrusted, LocalBindPort: 9008}
          - {DestinationName: mutual, LocalBindPort: 9009}
          - {DestinationName: anonymous, LocalBindPort: 9010}`,
		Proxies:  []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "out", Gateway: "terminating", Far: true}},
		Problems: []string{"service anonymous has no SNI"},
		Probes: []parity.Probe{
			{Name: "the healthy instances, with the Host as it came", Request: upstream(9001, "/"), Times: 30, Saw: []string{"Host"}, Want: "200 api-1 / saw:Host=asked.test | 200 api-2"},
			{Name: "a subset", Request: upstream(9001, "/v1"), Times: 10, Want: "200 api-1 /v1"},
			{Name: "a subset that the gateway's registration is not in", Request: upstream(9001, "/v2"), Times: 10, Want: "503", Differs: &parity.Difference{
				Muster: "200 api-2 /v2", Documented: "A caller sends a subset's traffic to every gateway of the service",
			}},
			{Name: "a permission denies", Request: upstream(9001, "/admin"), Want: "403"},
			{Name: "TCP", Request: upstream(9002, "/"), Want: "200 db"},
			{Name: "an intention denies", Request: upstream(9003, "/"), Want: "refused"},
			{Name: "HTTP/2", Request: upstream(9004, "/"), Headers: []string{rig.ProtocolHeader}, Want: "200 streams / X-Request-Protocol=HTTP/2"},
			{Name: "a host name becomes the Host", Request: upstream(9005, "/"), Saw: []string{"Host"}, Want: "200 named / saw:Host=named.test"},
			{Name: "TLS", Request: upstream(9006, "/"), Headers: []string{rig.ServerNameHeader}, Want: "200 secure / X-Server-Name=secure.test"},
			{Name: "a certificate with another name", Request: upstream(9007, "/"), Want: "503"},
			{Name: "a certificate of another authority", Request: upstream(9008, "/"), Want: "503"},
			{Name: "a client certificate", Request: upstream(9009, "/"), Want: "200 mutual"},
			{Name: "none where one is demanded", Request: upstream(9010, "/"), Want: "503"},
			{Name: "a caller outside the mesh", Request: rig.Request{To: "127.0.0.1:9443"}, Want: "refused"},
		},
	})
}

func TestParityTerminatingWildcard(t *testing.T) {
	parity.Run(t, parity.Case{
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: terminating-gateway, Name: out, Services: [{Name: '*'}]}
- {Kind: service-intentions, Name: vault, Sources: [{Name: web, Action: deny}]}`,
		Services: `
- {Name: billing, Port: 8001}
- {Name: vault, Port: 8002}
- {Name: moving, ID: moving-old, Port: 8003}
- {Name: moving, ID: moving-new, Port: 8004, Connect: {SidecarService: {Port: 21001}}}
- {Kind: terminating-gateway, Name: out, Address: 127.0.0.1, Port: 9443}
- Name: web
  Connect:
    SidecarService:
      Port: 21000
      Proxy:
        Upstreams:
          - {DestinationName: billing, LocalBindPort: 9001}
          - {DestinationName: vault, LocalBindPort: 9002}
          - {DestinationName: moving, LocalBindPort: 9003}
          - {DestinationName: archive, Datacenter: dc2, LocalBindPort: 9004}
          - {DestinationName: ledger, Datacenter: dc2, LocalBindPort: 9005, MeshGateway: {Mode: remote}}`,
		Remote: `
- {Name: ledger, Port: 8005}
- {Name: archive, Port: 8006}
- {Kind: terminating-gateway, Name: out, ID: out2, Address: 127.0.0.1, Port: 9444}
- {Kind: mesh-gateway, Name: border, Address: 127.0.0.1, Port: 9445}`,
		Proxies: []parity.Proxy{
			{ID: "web-sidecar-proxy"}, {ID: "moving-new-sidecar-proxy"}, {ID: "out", Gateway: "terminating", Far: true},
			{ID: "border", Gateway: "mesh", Remote: true, Far: true}, {ID: "out2", Gateway: "terminating", Remote: true},
		},
		Probes: []parity.Probe{
			{Name: "a service that the entry does not name", Request: rig.Request{To: "127.0.0.1:9001"}, Want: "200 billing"},
			{Name: "an intention denies", Request: rig.Request{To: "127.0.0.1:9002"}, Want: "403"},
			{Name: "a service of which only some instances have sidecars", Request: rig.Request{To: "127.0.0.1:9003"}, Times: 40, Want: "200 moving-new / | 200 moving-old /"},
			{Name: "another datacenter", Request: rig.Request{To: "127.0.0.1:9004"}, Want: "200 archive"},
			{Name: "through its mesh gateway", Request: rig.Request{To: "127.0.0.1:9005"}, Want: "200 ledger"},
		},
	})
}
