# gateway edge: routes
# The longest path comes first, and a host falls through to the wildcards that cover it.
services:
  - {name: api, tags: [muster.host=a.test, muster.path=/api, muster.strip_prefix=true]}
  - {name: api-v2, tags: [muster.host=a.test, muster.path=/api/v2]}
  - {name: site, tags: ["muster.host=*.test"]}
