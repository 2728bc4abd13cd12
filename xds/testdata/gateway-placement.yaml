# gateway internal: routes
# A fleet gets only what opted in to it, on the listeners that were named.
services:
  - {name: cart.v2, namespace: shop, tags: [muster.path=/cart, muster.gateway=internal, muster.listener=b]}
  - {name: public, tags: [muster.host=a.test]}
  - {name: refused, namespace: other, tags: [muster.host=b.test, muster.gateway=internal]}
  - {name: typo, tags: [muster.host=c.test, muster.gateway=internl]}
