package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const fabioFleet = `
gateways:
  - name: edge
    dialects: [fabio]
    expose_by_default: true
    listeners:
      - {name: web, address: %q}
      - {name: secure, address: %q, protocol: https, passthrough: true}
      - {name: behind, address: %q, trusted_hops: 1}
      - {name: sni, address: %q, protocol: tcp, routes: all}
      - {name: db, address: %q, protocol: tcp}
    tcp_ports: [10000-20000]
    certificates: [{cert_file: %q, key_file: %q}]
    upstream_ca_file: %q
    middlewares: [{name: staff, basic_auth: {users: [%q]}}]
`

func TestFabioTags(t *testing.T) {
	t.Parallel()
	consul, certificates := rig.StartConsul(t, rig.ConsulOptions{}), rig.NewCertificates(t, "both.test", "inner.test", "tls.test")
	web, secure, behind, sni, db := newEdge(t), string(newEdge(t)), string(newEdge(t)), string(newEdge(t)), string(newEdge(t))
	own, near, far, proxied := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	register := func(service string, b *rig.Backend, sources ...string) *rig.Backend {
		for i := range sources {
			sources[i] = "urlprefix-" + sources[i]
		}
		consul.RegisterBackend(t, service, b, sources...)
		return b
	}
	mirror := func(name string, sources ...string) *rig.Backend {
		return register(name, rig.StartBackend(t, name), sources...)
	}
	tcp := func(port int, options string) string { return fmt.Sprintf(":%d proto=tcp %s", port, options) }

	mirror("untagged")
	mirror("anyhost", "/any", "/api/very/long")
	mirror("exact", "A.test/api", "bare.test", "x.w.test/own", "$DC.test/${DC}$NONE", "both.test/", "up.test/")
	mirror("longer", "a.test/api/v2", "*.deep.w.test/", "api-*.w.test/")
	mirror("wild", "*.w.test/", "{eu,us}-?.glob.test/")
	mirror("ported", "both.test:80/plain", "both.test:443/tls", "both.test:8080/", "*.w.test:80/port", "*:80/api")
	options := mirror("options", "o.test/strip strip=/strip", "o.test/both strip=/both prepend=/p", "o.test/host host=inner.test", "o.test/dst host=dst", "o.test/alias register=alias",
		"o.test/near allow=ip:127.0.0.0/8,ip:192.0.2.1", "o.test/far allow=ip:192.0.2.1", "o.test/deny deny=ip:192.0.2.1", "o.test/denied deny=ip:127.0.0.1",
		"o.test/torn allow=ip:127.0.0.1 deny=ip:192.0.2.1", "o.test/staff auth=staff", "o.test/nobody auth=missing")
	mirror("redirects", "r.test/fixed redirect=303,https://b.test", "r.test/path redirect=301,https://b.test$path", "r.test/cut redirect=302,https://$host/new/$path strip=/cut",
		"r.test/guarded redirect=301,https://b.test allow=ip:192.0.2.1", "up.test:80/ redirect=308,https://$host$path")
	register("tls", rig.StartTLSBackend(t, "tls", certificates), "tls.test/ proto=https", "t.test/named proto=https host=inner.test", "t.test/wrong proto=https",
		"t.test/skip proto=https tlsskipverify=true", "t.test/grpcs proto=grpcs tlsskipverify=true", "pass.test/ proto=tcp")
	register("grpc", rig.StartBackend(t, "grpc"), "/grpc.health.v1.Health/ proto=grpc")
	mirror("tcp", tcp(rig.Port(db), ""), tcp(own, ""), tcp(near, "allow=ip:127.0.0.1"), tcp(far, "deny=ip:127.0.0.1"))
	register("proxied", startProxiedBackend(t, "proxied"), tcp(proxied, "pxyproto=true"))

	mirror("blue", "pool.test/", "split.test/", "scaled.test/ weight=3", "mixed.test/")
	green := mirror("green", "pool.test", "split.test/ weight=0.2", "scaled.test/ weight=1", "mixed.test/ allow=ip:192.0.2.1")
	register("rollout", rig.StartBackend(t, "open-1"), "rollout.test/")
	register("rollout", rig.StartBackend(t, "open-2"), "rollout.test/")
	register("rollout", rig.StartBackend(t, "guarded"), "rollout.test/ auth=staff")
	unchecked := rig.Registration("unchecked", rig.StartBackend(t, "unchecked"), "urlprefix-pool.test/")
	unchecked.Check = nil
	consul.Register(t, unchecked)
	onNode := rig.Registration("on-node", rig.StartBackend(t, "on-node"), "urlprefix-node.test/")
	onNode.Address = ""
	consul.Register(t, onNode)

	config := fmt.Sprintf(fabioFleet, web, secure, behind, sni, db, certificates.CertFile, certificates.KeyFile, certificates.CAFile, annsHash)
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", config), "--consul", consul.Addr)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	const forwarded = "X-Forwarded-For: 192.0.2.1"
	expectExchanges(t, web, []exchange{
		{url: "untagged", status: 404},
		{url: "other.test/anything", backend: "anyhost", has: "Saw-Host: other.test|Saw-X-Real-Ip: 127.0.0.1"},
		{url: "other.test/Any", status: 404},
		{url: "a.TEST/apiary", backend: "exact"},
		{url: "a.test/api/v2/x", backend: "longer"},
		{url: "a.test/api/very/long", backend: "exact"},
		{url: "a.test/any", backend: "anyhost"},
		{url: "bare.test/x", backend: "exact"},
		{url: "dc1.test/dc1", backend: "exact"},
		{url: "x.w.test/own", backend: "exact"},
		{url: "x.w.test/any", backend: "wild"},
		{url: "x.w.test/port", backend: "ported"},
		{url: "x.deep.w.test/port", backend: "longer"},
		{url: "api-1.w.test", backend: "longer"},
		{url: "other.test/api/very/long", backend: "ported"},
		{url: "w.test", status: 404},
		{url: "eu-1.glob.test/any", backend: "wild"},
		{url: "eu-12.glob.test", status: 404},
		{url: "both.test/plain", backend: "ported"},
		{url: "both.test/tls", backend: "exact"},
		{to: secure, url: "https://both.test/plain", backend: "exact"},
		{to: secure, url: "https://both.test/tls", backend: "ported"},
		{url: "both.test:8080", backend: "ported"},
		{url: "node.test", backend: "on-node"},

		{url: "o.test/strip/x?q", backend: "options", target: "/x?q", has: "Saw-X-Forwarded-Prefix: /strip"},
		{url: "o.test/strip", backend: "options", target: "/"},
		{url: "o.test/bothx", backend: "options", target: "/p/x"},
		{url: "o.test/host", backend: "options", has: "Saw-Host: inner.test|Saw-X-Forwarded-Host: o.test"},
		{url: "o.test/dst", backend: "options", has: "Saw-Host: " + options.Address},
		{url: "o.test/near", backend: "options"},
		{to: behind, url: "o.test/near", send: forwarded, backend: "options"},
		{to: behind, url: "o.test/near", send: "X-Forwarded-For: 192.0.2.2", status: 403},
		{to: behind, url: "o.test/far", send: forwarded, status: 403},
		{url: "o.test/deny", backend: "options"},
		{to: behind, url: "o.test/deny", send: forwarded, status: 403},
		{to: behind, url: "o.test/denied", send: forwarded, status: 403},
		{url: "o.test/torn", status: 403},
		{url: "o.test/staff", status: 401},
		{url: "o.test/staff", send: annsPassword, backend: "options"},
		{url: "o.test/nobody", status: 403},
		{url: "mixed.test", status: 403},
		{url: "rollout.test", status: 401},

		{url: "r.test/fixed?q", status: 303, has: "Location: https://b.test/"},
		{url: "POST r.test/path/x?q", status: 301, has: "Location: https://b.test/path/x?q"},
		{url: "r.test/cut/x?q", status: 302, has: "Location: https://r.test/new/x?q"},
		{url: "r.test/guarded", status: 403},
		{url: "up.test/x", status: 308, has: "Location: https://up.test/x"},
		{to: behind, url: "up.test/x", send: "X-Forwarded-Proto: https", backend: "exact"},

		{url: "tls.test", backend: "tls"},
		{url: "t.test/named", backend: "tls", has: "X-Server-Name: inner.test"},
		{url: "t.test/wrong", status: 503},
		{url: "t.test/skip", backend: "tls"},
		{url: "t.test/grpcs", backend: "tls", has: rig.ProtocolHeader + ": HTTP/2.0"},
		{to: secure, url: "https://pass.test", backend: "tls", has: "X-Server-Name: pass.test|Saw-X-Forwarded-For"},
		{to: sni, url: "https://pass.test", backend: "tls"},
		{to: sni, url: "https://other.test", status: cutOff},
		{to: db, url: "any.test", backend: "tcp"},
		{to: rig.Local(own), url: "any.test", backend: "tcp", has: "Saw-X-Forwarded-For"},
		{to: rig.Local(near), url: "any.test", backend: "tcp"},
		{to: rig.Local(far), url: "any.test", status: cutOff},
		{to: rig.Local(proxied), url: "any.test", backend: "proxied"},
	})
	if name, err := callBackend(t.Context(), dialGRPC(t, string(web))); name != "grpc" {
		t.Errorf("a gRPC call reaches %q: %v", name, err)
	}
	awaitShare(t, web.request("split.test", "/"), "green", 20)
	awaitShare(t, web.request("scaled.test", "/"), "green", 25)
	expectOnlyProblems(t, server, "register is not supported", "both allow and deny", `"missing"`, "mixed.test", "rollout.test", "no health check", "valid for the request's host",
		`"urlprefix-/api/very/long" can never win`)

	pool := web.request("pool.test", "/")
	pool.AwaitBackends(t, "blue", "green")
	consul.SetHealth(t, green, api.HealthWarning)
	pool.AwaitBackends(t, "blue")
	consul.SetHealth(t, green, api.HealthPassing)
	pool.AwaitBackends(t, "blue", "green")
	rig.Check(t, consul.API.Agent().EnableServiceMaintenance("blue", ""))
	pool.AwaitBackends(t, "green")
}
