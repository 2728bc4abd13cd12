package e2e

import (
	"net/http"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

func TestParitySidecars(t *testing.T) {
	api := func(path string) rig.Request { return rig.Request{To: "127.0.0.1:9001", Host: "api", Path: path} }
	parity.Run(t, parity.Case{
		ACL: true,
		Services: `
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [
    {DestinationName: api, LocalBindPort: 9001}, {DestinationName: db, LocalBindPort: 9002}, {DestinationName: absent, LocalBindPort: 9003}]}}}
- {Name: api, Port: 8001, Connect: {SidecarService: {Port: 21001}}}
- {Name: db, Port: 8002, Connect: {SidecarService: {Port: 21002}}}`,
		Entries: `
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: service-defaults, Name: absent, Protocol: http}
- Kind: service-router
  Name: api
  Routes:
    - Match: {HTTP: {PathPrefix: /old/}}
      Destination: {PrefixRewrite: /new/, RequestHeaders: {Set: {X-Route: old}}, ResponseHeaders: {Add: {X-Served: router}}}
- Kind: service-intentions
  Name: api
  Sources:
    - Name: web
      Permissions:
        - {Action: deny, HTTP: {PathPrefix: /admin}}
        - {Action: allow, HTTP: {Methods: [GET]}}`,
		Proxies: []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "an allowed call", Request: api("/items?page=2"), Saw: []string{"Host"}, Want: "200 api /items?page=2"},
			{Name: "a route", Request: api("/old/items"), Saw: []string{"X-Route"}, Headers: []string{"X-Served"}, Want: "200 api /new/items"},
			{Name: "a denied path", Request: api("/admin/users"), Want: "403"},
			{Name: "a method that no permission has", Request: rig.Request{To: "127.0.0.1:9001", Method: http.MethodPost}, Want: "403"},
			{Name: "a TCP service with no intention", Request: local(9002), Want: "refused"},
			{Name: "a service with no instance", Request: local(9003), Want: "503"},
			{Name: "a caller outside the mesh", Request: local(21001), Want: "refused"},
		},
	})
}
