# sidecar api: clusters listeners routes
# An inbound listener retries nothing, and marks the connects that failed.
services:
  - name: api
    tags: [muster.protocol=http, muster.sidecar.port=21000]
    instances: [{id: api-1, address: 10.0.0.2, port: 80}]
