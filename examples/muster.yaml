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

envoy:
  concurrency: 2
  log_level: warn
