package e2e

import (
	"fmt"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// In these cases nothing listens at the WAN addresses of dc2's sidecars, so only a gateway there reaches them.
const parityRemoteMesh = `
- Kind: mesh-gateway
  Name: way-in
  Address: 127.0.0.2
  Port: 8443
  TaggedAddresses: {wan: {Address: 127.0.0.3, Port: 9443}}
  Proxy: {Config: {envoy_gateway_no_default_bind: true, envoy_gateway_bind_addresses: {outside: {address: 127.0.0.3, port: 9443}}}}
- Name: api
  ID: far-v1
  Port: 8101
  Tags: [v1]
  Connect: {SidecarService: {Port: 21101, TaggedAddresses: {wan: {Address: 127.0.0.9, Port: 1}}}}
- Name: api
  ID: far-v2
  Port: 8102
  Tags: [v2]
  Connect: {SidecarService: {Port: 21102, TaggedAddresses: {wan: {Address: 127.0.0.9, Port: 2}}}}`

// crossedLocalGateway observes whether a TCP upstream's connection passes the gateway of the caller's own datacenter.
func crossedLocalGateway(port int) func(*parity.World) string {
	return func(w *parity.World) string {
		const accepted = `^listener\.127.*downstream_cx_total$`
		before := w.Envoy("crossing").Sum(w.T, accepted)
		response, err := local(port).Try()
		if err != nil {
			return "refused"
		}
		return fmt.Sprintf("%s, by the local gateway: %t", response.Backend(), w.Envoy("crossing").Sum(w.T, accepted) > before)
	}
}

// parityMeshProxies alternate between the two servers along each path.
var parityMeshProxies = []parity.Proxy{
	{ID: "web-sidecar-proxy"}, {ID: "crossing", Gateway: "mesh", Far: true}, {ID: "way-in", Gateway: "mesh", Remote: true},
	{ID: "far-v1-sidecar-proxy", Remote: true, Far: true}, {ID: "far-v2-sidecar-proxy", Remote: true, Far: true},
}

func TestParityMeshGateways(t *testing.T) {
	parity.Run(t, parity.Case{
		Services: `
- {Kind: mesh-gateway, Name: crossing, Address: 127.0.0.1, Port: 8443}
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [
    {DestinationName: api, Datacenter: dc2, LocalBindPort: 9001, MeshGateway: {Mode: local}},
    {DestinationName: by-remote, LocalBindPort: 9002, MeshGateway: {Mode: remote}, Config: {protocol: tcp}},
    {DestinationName: by-local, LocalBindPort: 9003, MeshGateway: {Mode: local}, Config: {protocol: tcp}},
    {DestinationName: by-none, LocalBindPort: 9004, MeshGateway: {Mode: none}},
    {DestinationName: by-default, LocalBindPort: 9005, Config: {protocol: tcp}},
    {DestinationName: api, LocalBindPort: 9006, MeshGateway: {Mode: local}},
    {DestinationName: front, LocalBindPort: 9007, MeshGateway: {Mode: remote}},
    {DestinationName: absent, Datacenter: dc2, LocalBindPort: 9008, MeshGateway: {Mode: local}}]}}}
- {Name: api, ID: near-v1, Port: 8001, Tags: [v1], Check: {TTL: 1h, Status: critical}, Connect: {SidecarService: {Port: 21001}}}`,
		Remote: parityRemoteMesh,
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: service-defaults, Name: api, Protocol: http, MeshGateway: {Mode: local}}
- Kind: service-resolver
  Name: api
  DefaultSubset: v1
  Subsets: {v1: {Filter: v1 in Service.Tags}, v2: {Filter: v2 in Service.Tags}, v3: {Filter: v3 in Service.Tags}}
  Failover:
    v1: {Targets: [{Datacenter: dc2, ServiceSubset: v3}, {Datacenter: dc2, ServiceSubset: v2}]}
- {Kind: service-resolver, Name: by-remote, Redirect: {Service: api, ServiceSubset: v2, Datacenter: dc2}}
- {Kind: service-resolver, Name: by-local, Redirect: {Service: api, ServiceSubset: v2, Datacenter: dc2}}
- {Kind: service-resolver, Name: by-none, Redirect: {Service: api, ServiceSubset: v2, Datacenter: dc2}}
- {Kind: service-resolver, Name: by-default, Redirect: {Service: api, ServiceSubset: v2, Datacenter: dc2}}
- {Kind: service-resolver, Name: old, Redirect: {Service: api, Datacenter: dc2}}
- {Kind: service-splitter, Name: front, Splits: [{Weight: 50, Service: old}, {Weight: 50, Service: by-remote}]}
- Kind: service-intentions
  Name: api
  Sources: [{Name: web, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {PathPrefix: /}}]}]`,
		Proxies: parityMeshProxies,
		Probes: []parity.Probe{
			{Name: "the default subset, in mode local", Request: rig.Request{To: "127.0.0.1:9001", Host: "api", Path: "/x"}, Saw: []string{"Host"}, Want: "200 far-v1 /x"},
			{Name: "the caller's identity crosses", Request: rig.Request{To: "127.0.0.1:9001", Path: "/admin"}, Want: "403"},
			{Name: "a redirect in mode remote", Observe: crossedLocalGateway(9002), Want: "far-v2, by the local gateway: false"},
			{Name: "a redirect in mode local", Observe: crossedLocalGateway(9003), Want: "far-v2, by the local gateway: true"},
			{Name: "mode none dials the instance", Request: local(9004), Want: "503"},
			{Name: "the mode of the target's defaults", Observe: crossedLocalGateway(9005), Want: "far-v2, by the local gateway: true"},
			{Name: "failover past an empty subset", Request: local(9006), Times: 10, Want: "200 far-v2 /"},
			{Name: "a split", Request: local(9007), Times: 40, Want: "200 far-v1 / | 200 far-v2 /"},
			{Name: "a service that the other datacenter lacks", Request: local(9008), Want: "503"},
			{Name: "plain text at a gateway", Request: local(8443), Want: "refused"},
			{Name: "the address that a gateway does not bind", Request: rig.Request{To: "127.0.0.2:8443"}, Want: "refused"},
		},
	})
}
