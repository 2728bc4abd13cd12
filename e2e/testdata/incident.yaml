# A site on which much is wrong, for the tests of the web page. $GOOD and the like are the ports of backends.
nodes: [{name: edge-1, meta: {connect.log_level: warn}}]
services:
  - {name: fine, tags: [muster.host=fine.test, muster.protocol=http], instances: [{id: fine-1, address: 127.0.0.1, port: $GOOD}]}
  - name: mixed
    tags: [muster.route.open.host=open.test, muster.route.shut.host=shut.test, muster.route.shut.ip_allow=192.0.2.0/24]
    instances: [{id: mixed-1, address: 127.0.0.1, port: $GOOD}]
  - {name: quiet, tags: [muster.host=quiet.test], instances: [{id: quiet-1, address: 127.0.0.1, port: $GOOD}]}
  - name: flaky
    tags: [muster.host=flaky.test]
    instances: [{id: flaky-1, address: 127.0.0.1, port: $FLAKY}]
  - name: dead
    tags: [muster.host=dead.test]
    instances: [{id: dead-1, address: 127.0.0.1, port: $CLOSED}, {id: dead-2, address: 127.0.0.1, port: $GOOD}]
  - name: unchecked
    tags: [muster.host=unchecked.test, muster.check.type=http, muster.check.path=/health, muster.check.interval=1s]
    instances: [{id: unchecked-1, address: 127.0.0.1, port: $SICK}]
  - {name: slow, tags: [muster.host=slow.test, muster.timeout=100ms], instances: [{id: slow-1, address: 127.0.0.1, port: $GOOD}]}
  - {name: private, tags: [muster.host=private.test, muster.ip_allow=192.0.2.0/24], instances: [{id: private-1, address: 127.0.0.1, port: $GOOD}]}
  - {name: down, tags: [muster.host=down.test], instances: [{id: down-1, address: 127.0.0.1, port: $CLOSED, health: critical}]}
  - {name: auth, tags: [muster.routed_by=guarded], instances: [{id: auth-1, address: 127.0.0.1, port: $CLOSED, health: critical}]}
  - name: guarded
    tags: [muster.host=guarded.test, muster.forward_auth.service=auth]
    instances: [{id: guarded-1, address: 127.0.0.1, port: $GOOD}]
  - name: meshed
    tags: [muster.host=meshed.test, muster.protocol=http, muster.sidecar.port=$CLOSED]
    instances: [{id: meshed-1, address: 127.0.0.1, port: $GOOD}]
  - name: pair
    tags: [muster.host=pair.test]
    instances: [{id: "it's $(one)", node: n1, address: 127.0.0.1, port: $GOOD}, {id: two, node: n2, address: 127.0.0.1, port: $SICK}]
  - name: portless
    tags: [traefik.enable=true, "traefik.http.routers.p.rule=Host(`portless.test`)", traefik.http.services.p.loadbalancer.server.port=$GOOD]
    instances: [{id: portless-1, address: 127.0.0.1}]
  - {name: unenabled, tags: ["traefik.http.routers.r.rule=Host(`unenabled.test`)"], instances: [{address: 127.0.0.1, port: $GOOD}]}
  - name: unparsed
    tags: [traefik.enable=true, "traefik.http.routers.u.rule=Host(`unparsed.test`) && PathPrefix(`/x`"]
    instances: [{address: 127.0.0.1, port: $GOOD}]
  - {name: relative, tags: [muster.host=relative.test, muster.path=api], instances: [{address: 127.0.0.1, port: $GOOD}]}
  - {name: disabled, tags: [muster.host=disabled.test, muster.enable=false], instances: [{address: 127.0.0.1, port: $GOOD}]}
  - {name: exact, tags: [muster.host=a.wild.test], instances: [{address: 127.0.0.1, port: $GOOD}]}
  - {name: wild, tags: ["muster.host=*.wild.test", muster.priority=1000], instances: [{address: 127.0.0.1, port: $GOOD}]}
  - name: regex
    tags: [traefik.enable=true, 'traefik.http.routers.x.rule=HostRegexp(`^.\.wild.*`)', traefik.http.routers.x.priority=-5]
    instances: [{address: 127.0.0.1, port: $GOOD}]
