# Both proxies read this folder. The test replaces each <name> with an address or a path.
entryPoints: {ignored: {address: "static configuration"}}
http:
  routers:
    {{- range $name := list "one" "named" "ownhost" "kept" "h2c" "empty" "pinned" "untrusted" "misnamed" "renamed" "lax" "inline" "mutual" "bare" "http1" "slow" "nested" "mixed" "sticky" "alive" "standby" "second-try" "mirrored" "onguard" "heavy" "byuri" "otheruri" "modern" "dated" "suited" "unsuited" "hashed" "hashedpools" "headless" "small" "dropping" "canary" "uneven" "slowfirst" }}
    {{ $name }}:
      rule: Host(`{{ $name }}.test`)
      service: {{ $name }}
    {{- end }}
    above: {rule: "Host(`tagged.test`) && PathPrefix(`/file`)", service: one}
    below: {rule: "Host(`tagged.test`) && Path(`/low`)", priority: 1, service: one}
    totags: {rule: "Host(`totags.test`)", service: tagged@consulcatalog, middlewares: [mark@consulcatalog]}
    chained: {rule: "Host(`chained.test`)", service: one@file, middlewares: both}
    asking: {rule: "Host(`asking.test`)", service: one, middlewares: [sso]}
    office: &office
      rule: Host(`office.test`)
      service: one
      middlewares:
        - office
    secure:
      <<: *office
      rule: Host(`secure.test`) || Host(`second.test`) || Host(`inline.test`)
      middlewares: []
      tls: {}
    certified: {rule: "Host(`certified.test`)", service: one, tls: {options: clients}}
    nulltls: {rule: "Host(`nulltls.test`)", service: one, tls: }
    ping: {rule: "Host(`ping.test`)", service: ping@internal}
    noop: {rule: "Host(`noop.test`)", service: noop@internal}
    dashboard: {rule: "Host(`dashboard.test`)", service: api@internal, middlewares: [office]}
    tagsso: {rule: "Host(`tagsso.test`)", service: one, middlewares: [guard@consulcatalog]}
    securesso: {rule: "Host(`securesso.test`)", service: one, middlewares: [securesso]}
    parent: {rule: "Host(`parent.test`)", middlewares: [office]}
    child: {rule: "PathPrefix(`/a`)", priority: 9, parentRefs: [parent], service: one}
    outranked: {rule: "Path(`/a/b`)", priority: 8, parentRefs: [parent], service: two}
    middle: {rule: "PathPrefix(`/m`)", parentRefs: [parent@file]}
    grandchild: {rule: "Method(`GET`)", parentRefs: [middle], service: two}
    beside: {rule: "Host(`parent.test`) && Path(`/z`)", priority: 1, service: one}
  middlewares:
    securesso: {forwardAuth: {address: "https://<mtls>/auth", tls: {ca: "<backend.ca>", cert: <second.crt.pem>, key: <second.key.pem>}}}
    office: {ipAllowList: {sourceRange: [127.0.4.0/24]}}
    strip: {stripPrefixRegex: {regex: ["^/v[0-9]{1,2}"]}}
    both: {chain: {middlewares: [strip, mark@consulcatalog]}}
    sso: {forwardAuth: {address: "http://<b>/auth", authResponseHeaders: [X-User]}}
tls:
  options:
    clients:
      minVersion: VersionTLS13
      clientAuth: {caFiles: ["<second.ca>"], clientAuthType: RequireAndVerifyClientCert}
  certificates:
    - {certFile: "<second.crt>", keyFile: "<second.key>"}
    - {certFile: <inline.crt.pem>, keyFile: <inline.key.pem>}
  stores:
    default:
      defaultCertificate: {certFile: "<gateway.crt>", keyFile: "<gateway.key>"}
