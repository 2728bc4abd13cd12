node:
  id: "web-1"
  cluster: "web"
  metadata:
    muster_launch: "{\"launch\":{\"image\":\"docker.io/envoyproxy/envoy:v1.40.0\",\"concurrency\":1,\"log_level\":\"info\"},\"envoy_version\":\"1.40.0\"}"
    node_name: "node1"
static_resources:
  clusters:
    - name: "~muster"
      connect_timeout: "5s"
      lb_policy: "RANDOM"
      load_assignment:
        cluster_name: "~muster"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address:
                      address: "192.0.2.1"
                      port_value: 7000
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive:
                interval: "15s"
                timeout: "10s"
      outlier_detection:
        consecutive_5xx: 1
        base_ejection_time: "30s"
        max_ejection_percent: 100
        enforcing_success_rate: 0
        max_ejection_time: "30s"
      common_lb_config:
        healthy_panic_threshold:
          value: 1
dynamic_resources:
  lds_config:
    ads: {}
    initial_fetch_timeout: "0s"
    resource_api_version: "V3"
  cds_config:
    ads: {}
    initial_fetch_timeout: "0s"
    resource_api_version: "V3"
  ads_config:
    api_type: "DELTA_GRPC"
    transport_api_version: "V3"
    grpc_services:
      - envoy_grpc:
          cluster_name: "~muster"
          authority: "muster"
          retry_policy:
            retry_back_off:
              base_interval: "0.250s"
              max_interval: "5s"
    set_node_on_first_message_only: true
layered_runtime:
  layers:
    - name: "muster"
      static_layer:
        re2.max_program_size.error_level: 32768
    - name: "admin"
      admin_layer: {}
admin:
  address:
    pipe:
      path: "/tmp/muster-envoy-b059d4941d2355d1.sock"
      mode: 384
  ignore_global_conn_limit: true
overload_manager:
  resource_monitors:
    - name: "envoy.resource_monitors.global_downstream_max_connections"
      typed_config:
        "@type": "type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig"
        max_active_downstream_connections: "50000"
