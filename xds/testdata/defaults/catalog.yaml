services:
  - {name: api, tags: [muster.protocol=http, muster.path=/], instances: [{address: 10.0.0.1, port: 80}]}
  - {name: db, tags: [muster.tcp_port=5432], instances: [{address: 10.0.0.2, port: 5432}]}
  - {name: web, tags: [muster.upstream.api=9191, muster.upstream.db=9192], instances: [{address: 10.0.0.3}]}
