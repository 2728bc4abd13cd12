# A configuration for: muster serve --config examples/muster.yaml
# Relative paths start at this file's folder.
files: [catalog.yaml]

# consul:
#   address: 127.0.0.1:8500
#   token_file: /run/secrets/consul-token

xds_addr: [127.0.0.1:18000]
admin_addr: 127.0.0.1:18001
address_mode: auto
dns_refresh: 30s
log_format: text

gateways:
  - name: edge
    default: true
    listeners:
      - name: web
        address: 127.0.0.1:10080
      # - {name: websecure, address: "127.0.0.1:10443", protocol: https}
    # certificates: [{folder: certs}]
    # dialects: [traefik]
    tcp_ports: [10100-10199]
    access_log: {format: json}
    # A service asks for this with the tag muster.middlewares=local.
    middlewares:
      - name: local
        ip_allow: [127.0.0.0/8]
    routes:
      - name: legacy
        service: api
        path: /legacy
        strip_prefix: true
        middlewares: [local]

envoy:
  concurrency: 2
  log_level: warn
