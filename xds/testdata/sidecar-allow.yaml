# sidecar db: listeners
# An access rule that cannot be enforced lets nobody in.
services:
  - name: db
    tags: [muster.sidecar.port=21000, muster.allow=web]
    instances: [{id: db-1, address: 10.0.0.2, port: 5432}]
