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

func TestParityTrafficRules(t *testing.T) {
	shop := func(path string, header ...string) rig.Request {
		request := rig.Request{To: "127.0.0.1:9001", Host: "shop", Path: path, Header: http.Header{}}
		if len(header) > 0 {
			request.Header.Set(header[0], header[1])
		}
		return request
	}
	parity.Run(t, parity.Case{
		Services: `
- {Name: web, Port: 8000, Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [{DestinationName: shop, LocalBindPort: 9001}]}}}}
- Name: shop
  Port: 8001
  Connect: {SidecarService: {Port: 21001, Proxy: {Expose: {Paths: [{Path: /health, ListenerPort: 21500, LocalPathPort: 8001}]}}}}
- {Name: spare, Port: 8002, Connect: {SidecarService: {Port: 21002}}}
- {Name: sick, Port: 8003, Connect: {SidecarService: {Port: 21003, Check: {Name: down, TTL: 1h, Status: critical}}}}`,
		Entries: `
- {Kind: proxy-defaults, Name: global, Config: {protocol: http}}
- {Kind: service-resolver, Name: sick, Failover: {"*": {Service: spare}}}
- {Kind: service-resolver, Name: renamed, Redirect: {Service: spare}}
- Kind: service-router
  Name: shop
  Routes:
    - {Match: {HTTP: {PathExact: /exact}}, Destination: {Service: spare, PrefixRewrite: /whole}}
    - {Match: {HTTP: {PathRegex: "/item/[0-9]+"}}, Destination: {Service: renamed}}
    - {Match: {HTTP: {PathPrefix: /sick}}, Destination: {Service: sick}}
    - {Match: {HTTP: {PathPrefix: /slow}}, Destination: {RequestTimeout: 50ms}}
    - {Match: {HTTP: {PathPrefix: /variable}}, Destination: {RequestHeaders: {Set: {X-Via: "%PROTOCOL%", X-Client: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% %REQ(:PATH)%"}}}}
    - {Match: {HTTP: {PathPrefix: /inverted, Header: [{Name: X-Tier, Exact: free, Invert: true}]}}, Destination: {Service: spare}}
    - {Match: {HTTP: {Header: [{Name: X-Team, Suffix: blue}]}}, Destination: {Service: spare}}
    - {Match: {HTTP: {QueryParam: [{Name: v, Regex: "2|3"}]}}, Destination: {Service: spare}}`,
		Proxies: []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "shop-sidecar-proxy", Far: true}, {ID: "spare-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "no route", Request: shop("/"), Saw: []string{"Host", "X-Forwarded-Proto", "X-Forwarded-For"}, Want: "200 shop /"},
			{Name: "an exact path", Request: shop("/exact?a=1"), Want: "200 spare /whole?a=1"},
			{Name: "more than that path", Request: shop("/exact/"), Want: "200 shop"},
			{Name: "a regular expression, and a redirect", Request: shop("/item/12"), Want: "200 spare"},
			{Name: "more than it matches", Request: shop("/item/12x"), Want: "200 shop"},
			{Name: "failover", Request: shop("/sick"), Want: "200 spare"},
			{Name: "a timeout", Request: shop("/slow?for=5s"), Want: "504"},
			{Name: "a header", Request: shop("/", "X-Team", "dark-blue"), Want: "200 spare"},
			{Name: "an inverted test", Request: shop("/inverted", "X-Tier", "paid"), Want: "200 spare"},
			{Name: "an inverted test, and no header", Request: shop("/inverted"), Want: "200 shop"},
			{Name: "a parameter", Request: shop("/?v=3"), Want: "200 spare"},
			{Name: "more than that parameter", Request: shop("/?v=23"), Want: "200 shop"},
			{Name: "an exposed path", Request: rig.Request{To: "127.0.0.1:21500", Path: "/health"}, Want: "200 shop /health"},
			{Name: "a path that is not exposed", Request: local(21500), Want: "404"},
			{Name: "variables that are filled in", Request: shop("/variable"), Saw: []string{"X-Client"}, Want: "200 shop /variable saw:X-Client=127.0.0.1 /variable"},
			{
				Name: "one that is not", Request: shop("/variable"), Saw: []string{"X-Via"}, Want: "200 shop /variable saw:X-Via=HTTP/1.1",
				Differs: &parity.Difference{Muster: "200 shop /variable saw:X-Via=%PROTOCOL%", Documented: "is sent as it is written, with a warning"},
			},
		},
		Problems: []string{"the variable %PROTOCOL% in header X-Via is not supported"},
	})
}
