# gateway edge: names
# The first to claim a host or a port keeps it.
services:
  - {name: a, tags: [muster.host=x.test, muster.tcp_port=5432]}
  - {name: b, tags: [muster.host=X.test, muster.tcp_port=5432]}
  - {name: c, tags: [muster.tcp_port=8080]}
