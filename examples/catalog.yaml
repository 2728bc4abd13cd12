nodes:
  - name: node1
    address: 127.0.0.1
    meta: {connect.proxy_concurrency: 2}
services:
  - name: api
    tags: [muster.host=api.test]
    instances:
      - {id: api-1, node: node1, port: 24001}
      - {id: api-2, node: node1, port: 24002, driver: {address: 127.0.9.2, port: 80}}
  - name: web
    tags: [muster.upstream.api=9191]
    instances:
      - {id: web-1, address: 127.0.0.1, port: 8080}
