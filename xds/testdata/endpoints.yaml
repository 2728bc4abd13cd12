# gateway edge: endpoints
# Endpoints are sorted, distinct and weighted. Those that get no traffic are left out.
services:
  - name: api
    tags: [muster.host=api.test]
    instances:
      - {id: a, address: "fd00::5", port: 80}
      - {id: b, address: 10.0.0.1, port: 80, tags: [muster.weight=3]}
      - {id: c, address: 10.0.0.2, port: 80, tags: [muster.weight=0]}
      - {id: d, address: 10.0.0.3, port: 80, health: critical}
      - {id: e, address: "fd00::5", port: 80}
