http:
  services:
    one: {loadBalancer: {servers: [{url: "http://<a>/dropped"}]}}
    two: {loadBalancer: {servers: [{url: "http://<b>"}]}}
    named: {loadBalancer: {servers: [{url: "http://localhost:<a.port>"}]}}
    ownhost: {loadBalancer: {passHostHeader: false, servers: [{url: "http://localhost:<b.port>"}]}}
    kept: {loadBalancer: {servers: [{url: "http://<a>/base", preservePath: true}]}}
    h2c: {loadBalancer: {servers: [{url: "h2c://<a>"}]}}
    empty: {loadBalancer: {servers: []}}
    heavy: {loadBalancer: {servers: [{url: "http://<a>", weight: 0}, {url: "http://<b>", weight: 3}]}}
    onguard: {middlewares: [office], loadBalancer: {servers: [{url: "http://<a>"}]}}

    pinned: {loadBalancer: {serversTransport: private, servers: [{url: "https://<tls>"}]}}
    untrusted: {loadBalancer: {serversTransport: stranger, servers: [{url: "https://<tls>"}]}}
    misnamed: {loadBalancer: {serversTransport: private, servers: [{url: "https://localhost:<tls.port>"}]}}
    renamed: {loadBalancer: {serversTransport: renamed, servers: [{url: "https://localhost:<tls.port>"}]}}
    lax: {loadBalancer: {serversTransport: lax@file, servers: [{url: "https://localhost:<tls.port>"}]}}
    inline: {loadBalancer: {serversTransport: inline, servers: [{url: "https://<tls>"}]}}
    mutual: {loadBalancer: {serversTransport: mutual, servers: [{url: "https://<mtls>"}]}}
    bare: {loadBalancer: {servers: [{url: "https://<tls>"}]}}
    http1: {loadBalancer: {serversTransport: http1, servers: [{url: "https://<tls>"}]}}
    slow: {loadBalancer: {serversTransport: hasty, servers: [{url: "http://<silent>"}], healthCheck: {port: <a.port>, path: /, interval: 1m}}}
    byuri: {loadBalancer: {serversTransport: byuri, servers: [{url: "https://localhost:<tls.port>"}]}}
    otheruri: {loadBalancer: {serversTransport: otheruri, servers: [{url: "https://<tls>"}]}}
    modern: {loadBalancer: {serversTransport: modern, servers: [{url: "https://<tls12>"}]}}
    dated: {loadBalancer: {serversTransport: suited, servers: [{url: "https://<tls13>"}]}}
    suited: {loadBalancer: {serversTransport: suited, servers: [{url: "https://<tls12>"}]}}
    unsuited: {loadBalancer: {serversTransport: unsuited, servers: [{url: "https://<tls12>"}]}}
    dropping: {loadBalancer: {serversTransport: patient, servers: [{url: "http://<dropping>"}]}}

    hashed: {highestRandomWeight: {services: [{name: one}, {name: two}]}}
    hashedpools: {highestRandomWeight: {services: [{name: one}, {name: tagged@consulcatalog}]}}
    headless: {mirroring: {service: one, mirrorBody: false, mirrors: [{name: copy, percent: 100}]}}
    small: {mirroring: {service: one, maxBodySize: 5, mirrors: [{name: copy, percent: 100}]}}
    canary: {weighted: {sticky: {cookie: {name: seat}}, services: [{name: one}, {name: tagged@consulcatalog}]}}
    uneven: {weighted: {services: [{name: onguard}, {name: two}, {name: ownhost}]}}
    slowfirst: {failover: {service: slow, fallback: two}}
    inner: {weighted: {services: [{name: one}, {name: two, weight: 2}]}}
    nested: {weighted: {services: [{name: inner, weight: 2}, {name: tagged@consulcatalog}, {name: h2c, weight: 0}]}}
    mixed: {weighted: {services: [{name: one}, {name: ownhost}]}}
    sticky: {weighted: {sticky: {cookie: {name: seat}}, services: [{name: one}, {name: two}]}}
    checked: {loadBalancer: {servers: [{url: "http://<checked>"}], healthCheck: {path: /health, interval: 200ms, timeout: 5s}}}
    spare: {loadBalancer: {servers: [{url: "http://<b>"}], healthCheck: {path: /, interval: 1m}}}
    alive: {weighted: {healthCheck: {}, services: [{name: checked}, {name: spare}]}}
    standby: {failover: {service: checked, fallback: tagged@consulcatalog}}
    second-try: {failover: {service: one, fallback: checked, errors: {status: ["500-599"]}}}
    copy: {loadBalancer: {servers: [{url: "http://<copy>"}]}}
    mirrored: {mirroring: {service: one, mirrors: [{name: copy, percent: 100}]}}
  serversTransports:
    private: {rootCAs: ["<backend.ca>"]}
    stranger: {rootCAs: ["<stranger.ca>"]}
    renamed: {serverName: backend.test, rootCAs: ["<second.ca>", "<backend.ca>"]}
    lax: {insecureSkipVerify: true}
    inline: {rootCAs: [<backend.pem>]}
    mutual: {rootCAs: ["<backend.ca>"], certificates: [{certFile: "<second.crt>", keyFile: "<second.key>"}]}
    http1: {rootCAs: ["<backend.ca>"], disableHTTP2: true}
    hasty: {forwardingTimeouts: {responseHeaderTimeout: 200ms}}
    patient: {forwardingTimeouts: {responseHeaderTimeout: 1m}}
    byuri: {rootCAs: ["<backend.ca>"], insecureSkipVerify: true, peerCertURI: "spiffe://test/backend"}
    otheruri: {rootCAs: ["<backend.ca>"], insecureSkipVerify: true, peerCertURI: "spiffe://test/other"}
    modern: {rootCAs: ["<backend.ca>"], minVersion: VersionTLS13}
    suited: {rootCAs: ["<backend.ca>"], maxVersion: VersionTLS12, cipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256]}
    unsuited: {rootCAs: ["<backend.ca>"], maxVersion: VersionTLS12, cipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384]}
