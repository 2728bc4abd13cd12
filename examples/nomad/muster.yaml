# The server for the jobs in this folder. Proxies prove themselves with their workload identities.
nomad: {address: 127.0.0.1:4646}
ca: {dir: ca}
auth: {methods: [nomad]}
gateways:
  - name: edge
    default: true
    listeners:
      - {name: web, address: ":8080"}
    credentials:
      nomad_jobs: [default/gateway]
