# A small shop with some trouble in it, for the tests of the web page. Only storefront's sidecar is started.
nodes:
  - {name: node-a, address: 127.0.1.1}
  - {name: node-b, address: 127.0.1.2}
  - {name: node-c, address: 127.0.1.3}
services:
  - name: storefront
    tags: [muster.host=shop.test, muster.upstream.cart=$PORT, muster.upstream.search=$PORT, muster.upstream.checkout=$PORT]
    instances:
      - {id: storefront-1, node: node-a, port: 21001}
      - {id: storefront-2, node: node-b, port: 21001}
      - {id: storefront-3, node: node-c, port: 21001}
  - name: api
    tags: [muster.host=shop.test, muster.path=/api, muster.strip_prefix=true, muster.upstream.checkout=9001, muster.upstream.accounts=9002]
    instances:
      - {id: api-1, node: node-a, port: 21002}
      - {id: api-2, node: node-b, port: 21002, driver: {address: 127.0.9.2, port: 8080}}
  - name: cart
    tags: [muster.protocol=http, muster.upstream.redis=9001]
    instances:
      - {id: cart-1, node: node-a, port: 21003}
      - {id: cart-2, node: node-c, port: 21003}
  - name: search
    tags: [muster.protocol=grpc, muster.upstream.redis=9001]
    instances:
      - {id: search-1, node: node-a, port: 21004}
      - {id: search-2, node: node-b, port: 21004, health: passing}
      - {id: search-3, node: node-c, port: 21004}
  - name: checkout
    tags: [muster.protocol=http, muster.upstream.payments=9001, muster.upstream.postgres=9002]
    instances:
      - {id: checkout-1, node: node-b, port: 21005}
      - {id: checkout-2, node: node-c, port: 21005}
  - name: accounts
    tags: [muster.protocol=http, muster.upstream.postgres=9001, muster.upstream.payments=9002]
    instances:
      - {id: accounts-1, node: node-a, port: 21006}
      - {id: accounts-2, node: node-b, port: 21006, tags: [muster.wieght=2]}
  - name: payments
    tags: [muster.protocol=grpc, muster.sidecar.port=22007, muster.allow=checkout]
    instances:
      - {id: payments-1, node: node-a, port: 21007}
      - {id: payments-2, node: node-c, port: 21007}
  - name: redis
    instances:
      - {id: redis-1, node: node-b, port: 21008}
  - name: postgres
    instances:
      - {id: postgres-1, node: node-c, port: 21009}
