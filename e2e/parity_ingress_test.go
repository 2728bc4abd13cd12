package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	secretv3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/lists"
)

// toHost is a request to a port of 127.0.0.1. The headers are names and values in turn.
func toHost(port int, host, path string, headers ...string) rig.Request {
	request := rig.Request{To: rig.Local(port), Host: host, Path: path, Header: http.Header{}}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	return request
}

// overTLS observes a request over TLS, with the names in the certificate that it met: its SPIFFE path, or else its DNS names.
func overTLS(request rig.Request, serverName string, maxVersion uint16) func(*parity.World) string {
	request.TLS = &tls.Config{InsecureSkipVerify: true, ServerName: serverName, MaxVersion: maxVersion}
	return func(*parity.World) string {
		response, err := request.Try()
		if err != nil {
			return "refused"
		}
		names := strings.Join(response.Certificate.DNSNames, " ")
		if uris := response.Certificate.URIs; len(uris) > 0 {
			names = uris[0].Path
		}
		return fmt.Sprint(response.Status, " ", response.Backend(), " as ", names)
	}
}

// negotiated observes the protocol that a handshake ends with, given the choice of HTTP/2.
func negotiated(port int) func(*parity.World) string {
	return func(w *parity.World) string {
		dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"h2", "http/1.1"}}}
		connection, err := dialer.DialContext(w.T.Context(), "tcp", rig.Local(port))
		if err != nil {
			return "refused"
		}
		defer func() { _ = connection.Close() }()
		return "ALPN " + connection.(*tls.Conn).ConnectionState().NegotiatedProtocol
	}
}

var chosenLimit = regexp.MustCompile(`"(max_connections|max_pending_requests|max_requests|consecutive_5xx)": (4\d|50)\b`)

// chosenLimits observes the settings of the gateway's clusters that have a value from 40 to 50, as only those of the entry do.
func chosenLimits(w *parity.World) string {
	var found []string
	for _, match := range chosenLimit.FindAllStringSubmatch(w.Envoy("edge").Admin(w.T, "/config_dump?resource=dynamic_active_clusters"), -1) {
		found = append(found, match[1]+"="+match[2])
	}
	return strings.Join(lists.SortedSet(found), " ")
}

// secretServer is an operator's SDS server, which has certificates by name.
type secretServer struct {
	secretv3.UnimplementedSecretDiscoveryServiceServer
	secrets map[string]*anypb.Any
}

func startSecretServer(t *testing.T, port int, certificates map[string]*rig.Certificates) {
	t.Helper()
	source := func(path string) *corev3.DataSource {
		return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: rig.ReadFile(t, path)}}
	}
	service := &secretServer{secrets: map[string]*anypb.Any{}}
	for name, c := range certificates {
		secret, err := anypb.New(&tlsv3.Secret{Name: name, Type: &tlsv3.Secret_TlsCertificate{
			TlsCertificate: &tlsv3.TlsCertificate{CertificateChain: source(c.CertFile), PrivateKey: source(c.KeyFile)},
		}})
		rig.Check(t, err)
		service.secrets[name] = secret
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(port))
	rig.Check(t, err)
	server := grpc.NewServer()
	secretv3.RegisterSecretDiscoveryServiceServer(server, service)
	go func() { _ = server.Serve(listener) }() // It ends when it is stopped.
	t.Cleanup(server.Stop)
}

func (s *secretServer) StreamSecrets(stream secretv3.SecretDiscoveryService_StreamSecretsServer) error {
	for {
		request, err := stream.Recv()
		if err == nil && request.GetResponseNonce() == "" {
			secret := s.secrets[request.GetResourceNames()[0]]
			err = stream.Send(&discoveryv3.DiscoveryResponse{VersionInfo: "1", Nonce: "1", TypeUrl: request.GetTypeUrl(), Resources: []*anypb.Any{secret}})
		}
		if err != nil {
			return err
		}
	}
}

const ingressServices = `
- Kind: ingress-gateway
  Name: edge
  Address: 127.0.0.1
  Port: 7000
  Tags: [muster.host=gateway.test]
  Proxy:
    Config:
      envoy_gateway_bind_addresses: {second: {Address: 127.0.0.2, Port: 1}}
      envoy_extra_static_clusters_json: '{"name": "vault", "connect_timeout": "5s",
        "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
          "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions", "explicit_http_config": {"http2_protocol_options": {}}}},
        "load_assignment": {"cluster_name": "vault", "endpoints": [{"lb_endpoints": [
          {"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": 7200}}}}]}]}}'
- {Name: web, Port: 8001, Tags: [muster.host=tagged.test, muster.tcp_port=7099], Connect: {SidecarService: {Port: 21001}}}
- {Name: api, Port: 8002, Connect: {SidecarService: {Port: 21002}}}
- {Name: db, Port: 8003, Connect: {SidecarService: {Port: 21003}}}`

const ingressEntries = `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: service-defaults, Name: db, Protocol: tcp}
- {Kind: service-defaults, Name: db-alias, Protocol: tcp}
- {Kind: service-resolver, Name: db-alias, Redirect: {Service: db}}
- {Kind: service-resolver, Name: absent, Failover: {"*": {Service: api}}}
- {Kind: service-splitter, Name: both, Splits: [{Weight: 50, Service: web}, {Weight: 50, Service: api, RequestHeaders: {Set: {X-Split: api}}}]}
- Kind: service-router
  Name: shop
  Routes:
    - Match: {HTTP: {PathPrefix: /api/}}
      Destination:
        Service: api
        PrefixRewrite: /v2/
        RequestHeaders: {Set: {X-Set: router, X-Removed: router, X-Router: router}, Add: {X-Added: router}}
        ResponseHeaders: {Set: {X-Answer: router}}
    - {Match: {HTTP: {PathPrefix: /slow}}, Destination: {Service: api, RequestTimeout: 200ms}}
    - {Match: {HTTP: {Header: [{Name: X-Beta, Present: true, Invert: true}]}}, Destination: {Service: web}}
- {Kind: service-intentions, Name: db, Sources: [{Name: edge, Action: allow}]}
- {Kind: service-intentions, Name: api, Sources: [{Name: edge, Action: allow}]}
- Kind: service-intentions
  Name: web
  Sources: [{Name: edge, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {PathPrefix: /}}]}]
- Kind: ingress-gateway
  Name: edge
  Defaults: {PassiveHealthCheck: {MaxFailures: 50}}
  Listeners:
    - Port: 7001
      Protocol: http
      Services:
        - {Name: web, Hosts: [www.shop.test, "web.test:9999"]}
        - {Name: api, Hosts: ["*.shop.test", "web.test:9998"]}
        - {Name: both, Hosts: ["*.eu.shop.test"]}
        - {Name: absent}
        - {Name: nothing, MaxConnections: 41, MaxPendingRequests: 42, MaxConcurrentRequests: 43, PassiveHealthCheck: {MaxFailures: 44}}
        - Name: shop
          Hosts: [shop.test]
          RequestHeaders: {Set: {X-Set: ingress, X-Client: "%DOWNSTREAM_REMOTE_ADDRESS% to %REQ(:authority)%:%DOWNSTREAM_LOCAL_PORT%, 100%%"}, Add: {X-Added: ingress}, Remove: [X-Removed, X-Secret]}
          ResponseHeaders: {Set: {X-Answer: ingress}, Remove: [X-Request-Size]}
    - {Port: 7002, Protocol: http, Services: [{Name: "*"}]}
    - {Port: 7003, Protocol: http, Services: [{Name: web}, {Name: api, Hosts: ["*"]}]}
    - {Port: 7004, Protocol: tcp, Services: [{Name: db-alias}]}
    - {Port: 7005, Protocol: tcp, TLS: {Enabled: true}, Services: [{Name: db}]}
    - {Port: 7006, Protocol: http, TLS: {Enabled: true, TLSMinVersion: TLSv1_3}, Services: [{Name: web, Hosts: [secure.test]}]}
    - Port: 7007
      Protocol: http
      TLS: {SDS: {ClusterName: vault, CertResource: site}}
      Services:
        - {Name: web, Hosts: [site.test]}
        - {Name: api, Hosts: [api.test], TLS: {SDS: {ClusterName: vault, CertResource: api}}}
    - Port: 7008
      Protocol: http
      Services:
        - {Name: web, Hosts: [site.test]}
        - {Name: api, Hosts: [api.test], TLS: {SDS: {ClusterName: vault, CertResource: api}}}`

func TestParityIngressGateway(t *testing.T) {
	const leaf = "/ns/default/dc/dc1/svc/edge"
	forwarded := []string{"X-Forwarded-For", "X-Forwarded-Proto", "X-Forwarded-Host", "X-Real-Ip", "Host"}
	parity.Run(t, parity.Case{
		ACL: true, Services: ingressServices, Entries: ingressEntries,
		Setup: func(t *testing.T, _ *parity.World) {
			t.Helper()
			startSecretServer(t, 7200, map[string]*rig.Certificates{"site": rig.NewCertificates(t, "site.test"), "api": rig.NewCertificates(t, "api.test")})
		},
		// A fleet of the same name takes the routes of tags.
		Flags: []string{"--gateway", "edge=127.0.0.1:7098"},
		Proxies: []parity.Proxy{
			{ID: "edge", Gateway: "ingress", Flags: []string{"--allow-envoy-json"}, ReadsCatalog: true},
			{ID: "web-sidecar-proxy", Far: true}, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true},
		},
		Probes: []parity.Probe{
			{Name: "an exact host before a wildcard", Request: toHost(7001, "www.shop.test", "/a?b=c"), Want: "200 web /a?b=c"},
			{Name: "a host in capitals", Request: toHost(7001, "WWW.Shop.Test", "/"), Want: "200 web"},
			{Name: "a host with the listener's port", Request: toHost(7001, "www.shop.test:7001", "/"), Want: "200 web"},
			{Name: "a host with another port", Request: toHost(7001, "www.shop.test:80", "/"), Want: "404"},
			{Name: "a host with a final dot", Request: toHost(7001, "www.shop.test.", "/"), Want: "404"},
			{Name: "a host that is listed with a port", Request: toHost(7001, "web.test:9999", "/"), Want: "200 web"},
			{Name: "that host with another service's port", Request: toHost(7001, "web.test:9998", "/"), Want: "200 api"},
			{Name: "that host with no port", Request: toHost(7001, "web.test", "/"), Want: "404"},
			{Name: "a wildcard of any depth", Request: toHost(7001, "a.b.shop.test", "/"), Want: "200 api"},
			{Name: "a longer wildcard, to a splitter", Request: toHost(7001, "a.eu.shop.test", "/"), Saw: []string{"X-Split"}, Times: 24, Want: "200 api / saw:X-Split=api | 200 web"},
			{Name: "the default host, to a failover", Request: toHost(7001, "absent.ingress.dc1.consul:1234", "/"), Want: "200 api"},
			{Name: "no default host beside listed ones", Request: toHost(7001, "web.ingress.consul", "/"), Want: "404"},
			{Name: "a service with no instance", Request: toHost(7001, "nothing.ingress.consul", "/"), Want: "503"},
			{Name: "limits and passive health checks", Observe: chosenLimits, Want: "consecutive_5xx=44 consecutive_5xx=50 max_connections=41"},
			{Name: "a host from a service's tags", Request: toHost(7001, "tagged.test", "/"), Want: "404"},
			{Name: "a host from the gateway's tags", Request: toHost(7001, "gateway.test", "/"), Want: "404"},
			{Name: "a port from a service's tags", Request: local(7099), Want: "refused"},
			{
				Name: "a router's headers and the entry's", Request: toHost(7001, "shop.test", "/api/items", "X-Secret", "1", "X-Added", "client"),
				Saw: []string{"X-Set", "X-Added", "X-Removed", "X-Router", "X-Secret"}, Headers: []string{"X-Answer", "X-Request-Size"}, Want: "200 api /v2/items",
			},
			{Name: "variables in a header", Request: toHost(7001, "shop.test", "/", "X-Forwarded-For", "192.0.2.7"), Saw: []string{"X-Client"}, Want: "200 web / saw:X-Client=192.0.2.7"},
			{Name: "a router's timeout", Request: toHost(7001, "shop.test", "/slow?for=5s"), Want: "504"},
			{Name: "a router's inverted match", Request: toHost(7001, "shop.test", "/", "X_Beta", "1"), Want: "200 web"},
			{Name: "a router's last route", Request: toHost(7001, "shop.test", "/", "X-Beta", "1"), Want: "503"},
			{Name: "an intention on the gateway's name", Request: toHost(7001, "www.shop.test", "/admin"), Want: "403"},
			{Name: "a path as it was sent", Request: toHost(7001, "a.shop.test", "/a//b%2Fc"), Want: "200 api /a//b%2Fc"},
			{Name: "no forwarding headers", Request: toHost(7001, "a.shop.test", "/"), Saw: forwarded, Want: "200 api"},
			{
				Name: "a load balancer's forwarding headers", Saw: forwarded, Want: "200 api",
				Request: toHost(7001, "a.shop.test", "/", "X-Forwarded-For", "192.0.2.7", "X-Forwarded-Proto", "https", "X-Forwarded-Host", "b.test"),
			},
			{Name: "a further bind address", Request: rig.Request{To: "127.0.0.2:7001", Host: "www.shop.test"}, Want: "200 web"},
			{Name: "an address that is not bound", Request: rig.Request{To: "127.0.0.3:7001", Host: "www.shop.test"}, Want: "refused"},
			{Name: "every service", Request: toHost(7002, "api.ingress.consul", "/"), Want: "200 api"},
			{Name: "every service, but for those of another protocol", Request: toHost(7002, "db.ingress.consul", "/"), Want: "404"},
			{Name: "every service, but for those with no instance", Request: toHost(7002, "shop.ingress.consul", "/"), Want: "404"},
			{Name: "any host", Request: toHost(7003, "other.test:1", "/"), Want: "200 api"},
			{Name: "the default host before any host", Request: toHost(7003, "web.ingress.consul", "/"), Want: "200 web"},
			{Name: "any host before the default one with the port", Request: toHost(7003, "web.ingress.consul:7003", "/"), Want: "200 api"},
			{Name: "TCP, to a redirect", Request: local(7004), Want: "200 db"},
			{Name: "TCP over TLS", Observe: overTLS(local(7005), "", 0), Want: "200 db as " + leaf},
			{Name: "plain text to a port with TLS", Request: local(7005), Want: "refused"},
			{Name: "HTTPS", Observe: overTLS(toHost(7006, "secure.test", "/"), "", 0), Want: "200 web as " + leaf},
			{Name: "the protocol of HTTPS", Observe: negotiated(7006), Want: "ALPN http/1.1"},
			{Name: "a version below the minimum", Observe: overTLS(toHost(7006, "secure.test", "/"), "", tls.VersionTLS12), Want: "refused"},
			{Name: "a listener's certificate by SDS", Observe: overTLS(toHost(7007, "site.test", "/"), "other.test", 0), Want: "200 web as site.test"},
			{Name: "a service's certificate by SDS", Observe: overTLS(toHost(7007, "api.test", "/"), "", 0), Want: "200 api as api.test"},
			{
				Name: "a host on the connection of another's certificate", Observe: overTLS(toHost(7007, "site.test", "/"), "api.test", 0), Want: "404",
				Differs: &parity.Difference{Muster: "200 web as api.test", Documented: "whichever certificate its connection has"},
			},
			{Name: "plain text beside a service with TLS", Request: toHost(7008, "site.test", "/"), Want: "200 web"},
			{Name: "that service", Observe: overTLS(toHost(7008, "api.test", "/"), "", 0), Want: "200 api as api.test"},
			{Name: "that service in plain text", Request: toHost(7008, "api.test", "/"), Want: "404"},
		},
		Problems: []string{"a certificate of its own"},
	})
}

// TestParityIngressToOtherGateways has a service behind a terminating gateway, and one that only dc2's mesh gateway reaches.
func TestParityIngressToOtherGateways(t *testing.T) {
	check := rig.Request{
		To: rig.Local(7002), Host: "rpc.ingress.consul", Method: http.MethodPost, Path: "/grpc.health.v1.Health/Check",
		Header: http.Header{"Content-Type": {"application/grpc"}}, Body: make([]byte, 5),
	}
	parity.Run(t, parity.Case{
		Services: `
- {Kind: ingress-gateway, Name: edge, Address: 127.0.0.1, Port: 7000}
- {Kind: terminating-gateway, Name: way-out, Address: 127.0.0.1, Port: 7100}
- {Name: legacy, Port: 8001}
- {Name: rpc, Port: 8002}`,
		Remote: `
- {Kind: mesh-gateway, Name: way-in, Address: 127.0.0.2, Port: 8443}
- {Name: api, Port: 8101, Connect: {SidecarService: {Port: 21101, TaggedAddresses: {wan: {Address: 127.0.0.9, Port: 1}}}}}`,
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}, MeshGateway: {Mode: remote}}
- {Kind: service-defaults, Name: rpc, Protocol: grpc}
- {Kind: service-resolver, Name: far, Redirect: {Service: api, Datacenter: dc2}}
- {Kind: service-resolver, Name: absent, Failover: {"*": {Targets: [{Service: api, Datacenter: dc2}]}}}
- {Kind: terminating-gateway, Name: way-out, Services: [{Name: legacy}, {Name: rpc}]}
- Kind: ingress-gateway
  Name: edge
  Listeners:
    - {Port: 7001, Protocol: http, Services: [{Name: legacy}, {Name: far}, {Name: absent}]}
    - {Port: 7002, Protocol: grpc, Services: [{Name: rpc}]}
    - {Port: 7003, Protocol: grpc, TLS: {Enabled: true}, Services: [{Name: rpc}]}`,
		Proxies: []parity.Proxy{
			{ID: "edge", Gateway: "ingress"}, {ID: "way-out", Gateway: "terminating", Far: true},
			{ID: "way-in", Gateway: "mesh", Remote: true, Far: true}, {ID: "api-sidecar-proxy", Remote: true},
		},
		Probes: []parity.Probe{
			{Name: "a linked service", Request: toHost(7001, "legacy.ingress.consul", "/"), Want: "200 legacy"},
			{Name: "a redirect to another datacenter", Request: toHost(7001, "far.ingress.consul", "/"), Want: "200 api"},
			{Name: "a failover to another datacenter", Request: toHost(7001, "absent.ingress.consul", "/"), Want: "200 api"},
			{
				Name: "HTTP/2 all the way", Request: rig.Request{To: rig.Local(7002), Host: "rpc.ingress.consul", HTTP2: true},
				Headers: []string{rig.ProtocolHeader}, Want: "200 rpc / X-Request-Protocol=HTTP/2.0",
			},
			{Name: "gRPC over HTTP/1.1", Request: check, Headers: []string{"Grpc-Status"}, Want: "200 rpc  Grpc-Status=0"},
			{Name: "the protocol of gRPC over TLS", Observe: negotiated(7003), Want: "ALPN h2"},
		},
	})
}
