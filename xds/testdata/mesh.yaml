# gateway edge: endpoints routes
# A service with inbound sidecars is dialled only through them, and their failed connects are retried.
services:
  - name: api
    tags: [muster.host=api.test]
    instances:
      - {id: api-1, address: 10.0.0.1, port: 80, tags: [muster.sidecar.port=21000]}
      - {id: api-2, address: 10.0.0.2, port: 80}
