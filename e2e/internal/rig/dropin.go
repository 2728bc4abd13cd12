package rig

import (
	"fmt"
	"net/http"
	"testing"
)

// consulBootstrap has what matters of those that Consul and Nomad write: the proxy's ID with no node
// name, its token, Delta, and static clusters. As the older ones do, it leaves Envoy's limit on regular expressions low.
const consulBootstrap = `
node: {id: %q, cluster: %q, metadata: {namespace: default, partition: default}}
admin: {address: {socket_address: {address: 127.0.0.1, port_value: %d}}}
static_resources:
  clusters:
    - name: self_admin
      load_assignment:
        cluster_name: self_admin
        endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: %[3]d}}}}]}]
    - name: local_agent
      connect_timeout: 1s
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      transport_socket: %[4]s
      load_assignment:
        cluster_name: local_agent
        endpoints: [{lb_endpoints: [{endpoint: {address: %s}}]}]
dynamic_resources:
  cds_config: {ads: {}, initial_fetch_timeout: 0s, resource_api_version: V3}
  lds_config: {ads: {}, initial_fetch_timeout: 0s, resource_api_version: V3}
  ads_config:
    api_type: DELTA_GRPC
    transport_api_version: V3
    grpc_services: [{envoy_grpc: {cluster_name: local_agent}, initial_metadata: [{key: x-consul-token, value: %q}]}]
`

// consulTLS checks the signer alone, and names no server or protocol.
const consulTLS = `
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext
          common_tls_context: {validation_context: {trusted_ca: {inline_string: %q}}}`

// DropIn is a bootstrap in the form of those Consul versions that are later than the rig's.
type DropIn struct {
	ProxyID, Service, Token string
	AdminPort               int
	// Server is an address of Envoy's API, as JSON or YAML. With no CA, it is reached in plain text.
	Server, CA string
}

func (d DropIn) String() string {
	transport := "null"
	if d.CA != "" {
		transport = fmt.Sprintf(consulTLS, d.CA)
	}
	return fmt.Sprintf(consulBootstrap, d.ProxyID, d.Service, d.AdminPort, transport, d.Server, d.Token)
}

// StartDropIn starts Envoy itself as an instance's sidecar, with a bootstrap of Consul's kind. A
// listener that is replaced cuts its connections at once.
func (s *Server) StartDropIn(tb testing.TB, service, instance, token, caFile string) *Envoy {
	tb.Helper()
	e := &Envoy{AdminAddr: Local(FreePort(tb))}
	bootstrap := DropIn{
		ProxyID: instance + "-sidecar-proxy", Service: service, Token: token, AdminPort: Port(e.AdminAddr),
		Server: fmt.Sprintf("{socket_address: {address: 127.0.0.1, port_value: %d}}", Port(s.XDSAddr)), CA: ReadFile(tb, caFile),
	}.String()
	e.Process = Command{Path: Program("envoy"), Args: []string{
		"-c", WriteFile(tb, "bootstrap.yaml", bootstrap), "-l", "warn", "--concurrency", "1", "--disable-hot-restart", "--drain-time-s", "0",
	}}.Start(tb)
	Request{To: e.AdminAddr, Path: "/server_info"}.AwaitStatus(tb, http.StatusOK)
	tb.Cleanup(func() { e.expectNothingRejected(tb) })
	return e
}
