# gateway edge: endpoints routes
# A canary has its own pool for its own routes, and is in the main one only with a weight.
services:
  - name: api
    instances:
      - {address: 10.0.0.1, port: 80, tags: [muster.host=api.test]}
      - {address: 10.0.0.2, port: 80, tags: [muster.canary=true, muster.host=next.test]}
      - {address: 10.0.0.3, port: 80, tags: [muster.canary=true, muster.weight=2]}
