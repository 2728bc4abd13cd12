# sidecar web: clusters listeners routes
# A gRPC upstream gets HTTP/2, retries, and no timeout.
services:
  - name: web
    tags: [muster.upstream.api=9191]
    instances: [{id: web-1, address: 10.0.0.1, port: 80}]
  - name: api
    tags: [muster.protocol=grpc]
