# sidecar web: clusters listeners
# An upstream that names no protocol is TCP.
services:
  - name: web
    tags: [muster.upstream.db=5432]
    instances: [{id: web-1, address: 10.0.0.1, port: 80}]
  - name: db
