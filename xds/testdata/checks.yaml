# gateway edge: clusters endpoints
# An instance is checked on its own address, and one without check tags not at all.
services:
  - name: api
    tags: [muster.host=api.test]
    instances:
      - {address: 10.0.0.1, port: 24000, driver: {address: 172.17.0.2, port: 80}, tags: [muster.check.path=/ok, muster.check.address_mode=host]}
      - {address: 10.0.0.2, port: 80}
