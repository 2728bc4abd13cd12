package rig

import (
	"fmt"
	"net/http"
	"testing"
)

// consulBootstrap has what matters of those that Consul and Nomad write: the proxy's ID, its token,
// Delta, and static clusters. Under TLS they check the signer alone, and name no server or protocol.
const consulBootstrap = `
node: {id: %q, cluster: %q, metadata: {node_name: %q, namespace: default, partition: default}}
admin: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}
layered_runtime: {layers: [{name: base, static_layer: {re2.max_program_size.error_level: 1048576}}]}
static_resources:
  clusters:
    - name: self_admin
      load_assignment:
        cluster_name: self_admin
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %[4]d}}}}]}]
    - name: local_agent
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context: {validation_context: {trusted_ca: {filename: %[5]q}}}
      load_assignment:
        cluster_name: local_agent
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}}]}]
dynamic_resources:
  cds_config: {ads: {}, initial_fetch_timeout: 0s, resource_api_version: V3}
  lds_config: {ads: {}, initial_fetch_timeout: 0s, resource_api_version: V3}
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    grpc_services: [{envoy_grpc: {cluster_name: local_agent}, initial_metadata: [{key: x-consul-token, value: %q}]}]
`

// StartDropIn starts Envoy itself as an instance's sidecar, with a bootstrap of Consul's kind. A
// listener that is replaced cuts its connections at once.
func (s *Server) StartDropIn(tb testing.TB, service, instance, token, caFile string) *Envoy {
	tb.Helper()
	e := &Envoy{AdminAddr: Local(FreePort(tb))}
	bootstrap := fmt.Sprintf(consulBootstrap, instance+"-sidecar-proxy", service, AgentNode, Port(e.AdminAddr), caFile, Port(s.XDSAddr), token)
	e.Process = Command{Path: Program("envoy"), Args: []string{
		"-c", WriteFile(tb, "bootstrap.yaml", bootstrap), "-l", "warn", "--concurrency", "1", "--disable-hot-restart", "--drain-time-s", "0",
	}}.Start(tb)
	Request{To: e.AdminAddr, Path: "/server_info"}.AwaitStatus(tb, http.StatusOK)
	tb.Cleanup(func() { e.expectNothingRejected(tb) })
	return e
}
