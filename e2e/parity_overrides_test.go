package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/parity"
	"github.com/muster/muster/e2e/internal/rig"
)

// listenerJSON is an HTTP listener that marks its answers, and sends all requests to a cluster. Muster does not link its
// first filter, which refuses a request that has passed it before.
func listenerJSON(port int, mark, cluster string) string {
	return strings.Join(strings.Fields(fmt.Sprintf(`{
		"@type": "type.googleapis.com/envoy.config.listener.v3.Listener", "name": "own-%[1]d",
		"address": {"socket_address": {"address": "127.0.0.1", "port_value": %[1]d}},
		"filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": {
			"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager", "stat_prefix": "own",
			"route_config": {"response_headers_to_add": [{"header": {"key": "x-listener", "value": %q}}],
				"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": %q}}]}]},
			"http_filters": [
				{"name": "loops", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.cdn_loop.v3.CdnLoopConfig", "cdn_id": %[2]q}},
				{"name": "envoy.filters.http.router", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}]}}]}]}`,
		port, mark, cluster)), " ")
}

// clusterJSON is a cluster with one address.
func clusterJSON(name string, port int) string {
	return fmt.Sprintf(`{"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster", "name": %q, "connect_timeout": "5s", "load_assignment": `+
		`{"cluster_name": %[1]q, "endpoints": [{"lb_endpoints": [{"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}}}}]}]}}`,
		name, port)
}

// tracingJSON samples every request, and exports to a port where nothing listens.
const tracingJSON = `{"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.Tracing", ` +
	`"provider": {"name": "otel", "typed_config": {"@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig", ` +
	`"service_name": "web", "grpc_service": {"google_grpc": {"target_uri": "127.0.0.1:4317", "stat_prefix": "otel"}}}}}`

const apiUnderConsul = "api.default.dc1.internal.11111111-2222-3333-4444-555555555555.consul"

func TestParityEnvoyJSON(t *testing.T) {
	seen := []string{"Cdn-Loop"}
	parity.Run(t, parity.Case{
		Flags: []string{"--allow-envoy-json"},
		Setup: func(t *testing.T, _ *parity.World) { t.Helper(); rig.StartBackendAt(t, "other-app", "127.0.0.1", 8101) },
		Services: fmt.Sprintf(`
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Config: {envoy_listener_tracing_json: %q}, Upstreams: [
    {DestinationName: traced, LocalBindPort: 9003},
    {DestinationName: api, LocalBindPort: 9001, Config: {envoy_listener_json: %q}},
    {DestinationName: db, LocalBindPort: 9002, Config: {envoy_cluster_json: %q}}]}}}
- {Name: api, Port: 8001, Connect: {SidecarService: {Port: 21001, Proxy: {Config: {envoy_public_listener_json: %q, envoy_local_cluster_json: %q}}}}}
- {Name: db, Port: 8002, Connect: {SidecarService: {Port: 21002, Proxy: {Config: {bind_port: 21102}}}}}
- {Name: mistaken, Port: 8003, Connect: {SidecarService: {Port: 21003, Proxy: {Config: {envoy_public_listener_json: '{"binding": {}}'}}}}}`,
			tracingJSON, listenerJSON(9101, "caller", apiUnderConsul), clusterJSON(strings.Replace(apiUnderConsul, "api", "db", 1), 21102),
			listenerJSON(21001, "callee", "local_app"), clusterJSON("local_app", 8101)),
		Entries: `
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: service-defaults, Name: traced, Protocol: http}
- {Kind: service-resolver, Name: traced, Redirect: {Service: api}}
- {Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}]}]}`,
		Proxies: []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "both listeners and the local cluster", Request: local(9101), Saw: seen, Headers: []string{"X-Listener"}, Want: "200 other-app /"},
			{Name: "a filter that Muster does not link", Request: rig.Request{To: rig.Local(9101), Header: http.Header{"Cdn-Loop": {"callee"}}}, Want: "502"},
			{Name: "intentions on the public listener", Request: rig.Request{To: rig.Local(9101), Path: "/admin"}, Want: "403"},
			{Name: "mTLS on the public listener", Request: local(21001), Want: "refused"},
			{Name: "the port that the listener replaces", Request: local(9001), Want: "refused"},
			{Name: "an upstream's cluster, with mTLS", Request: local(9002), Want: "200 db /"},
			{Name: "a listener's tracing", Want: "200 sampled: true", Observe: func(*parity.World) string {
				response, _ := local(9003).Try() // With no answer, the status is 0.
				return fmt.Sprint(response.Status, " sampled: ", strings.HasSuffix(response.Saw("Traceparent"), "-01"))
			}},
		},
		Problems: []string{`envoy_public_listener_json is not valid: unknown field "binding"`},
	})
}

func TestParityUnixSockets(t *testing.T) {
	const httpSocket, tcpSocket = parity.Folder + "/to-api.sock", parity.Folder + "/to-db.sock"
	parity.Run(t, parity.Case{
		Setup: func(t *testing.T, _ *parity.World) {
			t.Helper()
			rig.StartSocketBackend(t, "api", parity.Folder+"/api.sock")
		},
		Services: `
- Name: web
  Port: 8000
  Connect: {SidecarService: {Port: 21000, Proxy: {Upstreams: [
    {DestinationName: api, LocalBindSocketPath: /run/parity/to-api.sock, LocalBindSocketMode: "0660"},
    {DestinationName: db, LocalBindSocketPath: /run/parity/to-db.sock}]}}}
- {Name: api, SocketPath: /run/parity/api.sock, Connect: {SidecarService: {Port: 21001}}}
- {Name: db, Port: 8002, Connect: {SidecarService: {Port: 21002}}}`,
		Entries: `- {Kind: service-defaults, Name: api, Protocol: http}`,
		Proxies: []parity.Proxy{{ID: "web-sidecar-proxy"}, {ID: "api-sidecar-proxy", Far: true}, {ID: "db-sidecar-proxy", Far: true}},
		Probes: []parity.Probe{
			{Name: "HTTP from a socket to a socket", Request: rig.Request{To: "api", Socket: httpSocket}, Saw: []string{"Host"}, Want: "200 api /"},
			{Name: "TCP from a socket", Request: rig.Request{To: "db", Socket: tcpSocket}, Want: "200 db /"},
			{Name: "the socket's mode", Want: "Srw-rw----", Observe: func(*parity.World) string {
				info, err := os.Stat(httpSocket)
				if err != nil {
					return err.Error()
				}
				return info.Mode().String()
			}},
		},
	})
}
