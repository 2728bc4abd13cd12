# gateway edge: clusters endpoints listeners
# Listeners and clusters have the edge settings. A service with no instance keeps its place.
services:
  - name: api
    tags: [muster.host=api.test, muster.tcp_port=5432]
