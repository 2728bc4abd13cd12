node:
  id: "edge"
  cluster: "edge"
  metadata:
    muster_gateway: "edge"
    muster_launch: "{\"launch\":{\"image\":\"docker.io/envoyproxy/envoy:v1.40.0\",\"concurrency\":1,\"log_level\":\"info\"},\"gateway\":true,\"envoy_version\":\"1.40.0\"}"
    muster_reports: "basic"
static_resources:
  clusters:
    - name: "~muster"
      cluster_type:
        name: "envoy.cluster.dns"
        typed_config:
          "@type": "type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster"
          dns_lookup_family: "V4_PREFERRED"
      connect_timeout: "5s"
      lb_policy: "RANDOM"
      load_assignment:
        cluster_name: "~muster"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address:
                      address: "muster.test"
                      port_value: 7000
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
          explicit_http_config:
            http2_protocol_options:
              connection_keepalive:
                interval: "15s"
                timeout: "10s"
          http_filters:
            - name: "envoy.filters.http.lua"
              typed_config:
                "@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua"
                default_source_code:
                  inline_string: "local function read(path)\n  local file = io.open(path)\n  if not file then return \"\" end\n  local text = file:read(\"*a\")\n  file:close()\n  return text or \"\"\nend\n\n-- The least of the machine's memory, the Nomad task's and that of each cgroup above Envoy, or nil.\nlocal function memory_limit()\n  local least\n  local function bound(text, unit)\n    local bytes = (tonumber(text or \"\") or 0) * unit\n    if bytes > 0 then least = math.min(least or bytes, bytes) end\n  end\n  bound(read(\"/proc/meminfo\"):match(\"MemTotal:%s*(%d+)\"), 2^10)\n  bound(os.getenv(\"NOMAD_MEMORY_MAX_LIMIT\") or os.getenv(\"NOMAD_MEMORY_LIMIT\"), 2^20)\n  for controllers, group in read(\"/proc/self/cgroup\"):gmatch(\"%d+:([^:\\n]*):([^\\n]*)\") do\n    while group do\n      if controllers == \"\" then\n        bound(read(\"/sys/fs/cgroup\" .. group .. \"/memory.max\"), 1)\n      elseif controllers:find(\"memory\") then\n        bound(read(\"/sys/fs/cgroup/memory\" .. group .. \"/memory.limit_in_bytes\"), 1)\n      end\n      group = group:match(\"^(.*)/\")\n    end\n  end\n  return least\nend\n\n-- This runs as Envoy loads its bootstrap, before it reads the variable for its xDS streams.\nif not os.getenv(\"MUSTER_CAPACITY\") then\n  pcall(function()\n    local ffi = require(\"ffi\")\n    ffi.cdef(\"int setenv(const char *name, const char *value, int overwrite);\")\n    ffi.C.setenv(\"MUSTER_CAPACITY\", string.format(\"descriptors=%s memory=%.0f\",\n      read(\"/proc/self/limits\"):match(\"Max open files%s+(%d+)\") or 0, memory_limit() or 0), 0)\n  end)\nend\n\nfunction envoy_on_request() end\nfunction envoy_on_response() end\n"
              disabled: true
            - name: "envoy.filters.http.header_mutation"
              typed_config:
                "@type": "type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation"
                mutations:
                  request_mutations:
                    - append:
                        header:
                          key: "x-muster-capacity"
                          value: "%ENVIRONMENT(MUSTER_CAPACITY)%"
            - name: "envoy.filters.http.upstream_codec"
              typed_config:
                "@type": "type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec"
      outlier_detection:
        consecutive_5xx: 1
        base_ejection_time: "30s"
        max_ejection_percent: 100
        enforcing_success_rate: 0
        max_ejection_time: "30s"
      common_lb_config:
        healthy_panic_threshold:
          value: 1
    - name: "~reports"
      cluster_type:
        name: "envoy.cluster.dns"
        typed_config:
          "@type": "type.googleapis.com/envoy.extensions.clusters.dns.v3.DnsCluster"
          dns_lookup_family: "V4_PREFERRED"
      connect_timeout: "5s"
      lb_policy: "RANDOM"
      load_assignment:
        cluster_name: "~reports"
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address:
                      address: "muster.test"
                      port_value: 7000
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions"
          common_http_protocol_options:
            idle_timeout: "5s"
          explicit_http_config:
            http2_protocol_options:
              initial_stream_window_size: 1048576
              connection_keepalive:
                interval: "15s"
                timeout: "10s"
          http_filters:
            - name: "envoy.filters.http.header_mutation"
              typed_config:
                "@type": "type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation"
                mutations:
                  request_mutations:
                    - append:
                        header:
                          key: "x-muster-capacity"
                          value: "%ENVIRONMENT(MUSTER_CAPACITY)%"
            - name: "envoy.filters.http.upstream_codec"
              typed_config:
                "@type": "type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec"
      outlier_detection:
        consecutive_5xx: 1
        interval: "1s"
        base_ejection_time: "5s"
        max_ejection_percent: 100
        enforcing_success_rate: 0
        max_ejection_time: "5s"
      common_lb_config:
        healthy_panic_threshold: {}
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
    api_type: "GRPC"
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
cluster_manager:
  load_stats_config:
    api_type: "GRPC"
    transport_api_version: "V3"
    grpc_services:
      - envoy_grpc:
          cluster_name: "~muster"
          authority: "muster"
          retry_policy:
            retry_back_off:
              base_interval: "0.250s"
              max_interval: "5s"
stats_config:
  stats_matcher:
    exclusion_list:
      patterns:
        - prefix: "vhost."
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
      path: "/tmp/muster-envoy-6678423782c63ec6.sock"
      mode: 384
  ignore_global_conn_limit: true
overload_manager:
  resource_monitors:
    - name: "envoy.resource_monitors.global_downstream_max_connections"
      typed_config:
        "@type": "type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig"
        max_active_downstream_connections: "50000"
