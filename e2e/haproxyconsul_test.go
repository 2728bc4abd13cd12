package e2e

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// The fleet edge is haproxy-consul with HAPROXY_USESSL=force, and labelled exposes nothing by default.
const haproxyConsulFleets = `
gateways:
  - name: edge
    dialects: [haproxy-consul]
    expose_by_default: true
    listeners:
      - {name: web, address: %q}
      - {name: forced, address: %q, redirect_to_https: true}
      - {name: websecure, address: %q, protocol: https}
    certificates: [{cert_file: %q, key_file: %q}]
    tcp_ports: [10000-20000]
    patches: [{http: websecure, merge: {stream_idle_timeout: 50s}}]
  - {name: labelled, dialects: [haproxy-consul], domain: lb.test, listeners: [{name: web, address: %q}], tcp_ports: [10000-20000]}
`

func TestHAProxyConsulInBothModes(t *testing.T) {
	t.Parallel()
	const domain = ".haproxy.service.consul"
	consul, certificates := rig.StartConsul(t, rig.ConsulOptions{}), rig.NewCertificates(t, "api"+domain)
	consul.Register(t, api.AgentServiceRegistration{Name: "api", Address: "127.0.0.1", Port: rig.StartBackend(t, "api").Port})
	healthy, sick := rig.StartBackend(t, "healthy"), rig.StartBackend(t, "sick")
	consul.RegisterBackend(t, "pair", healthy)
	consul.RegisterBackend(t, "pair", sick)
	consul.RegisterBackend(t, "private", rig.StartBackend(t, "private"), "muster.enable=false")
	consul.SetHealth(t, sick, api.HealthCritical)

	put := func(key, format string, args ...any) {
		t.Helper()
		_, err := consul.API.KV().Put(&api.KVPair{Key: "marathon/" + key, Value: fmt.Appendf(nil, format, args...)}, nil)
		rig.Check(t, err)
	}
	const task = `{"appId": %q, "host": "127.0.0.1", "ports": [%d, %d], "taskStatus": %q}`
	shop, admin, db, idle, staging := rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t), rig.StartBackend(t, "staging").Port
	put("shop-web", `{"id": "/shop/web", "ports": [%d, %d], "labels": {"HAPROXY_HTTP": "true", "HTTP_PORT_IDX_1_NAME": "admin"}}`, shop, admin)
	put("shop-web/tasks/a", task, "/shop/web", rig.StartBackend(t, "shop").Port, rig.StartBackend(t, "admin").Port, "TASK_RUNNING")
	put("shop-web/tasks/b", task, "/shop/web", staging, staging, "TASK_STAGING")
	put("db", `{"id": "/db", "ports": [%d], "labels": {"HTTP_PORT_IDX_0_NAME": "db"}}`, db)
	put("db/tasks/a", task, "/db", rig.StartBackend(t, "db").Port, staging, "")
	put("idle", `{"id": "/idle", "ports": [%d], "labels": {"HAPROXY_HTTP": "true", "HTTP_PORT_IDX_0_NAME": "idle"}}`, idle)

	web, forced, secure, labelled := newEdge(t), string(newEdge(t)), string(newEdge(t)), rig.Address("127.0.0.2", rig.FreePort(t))
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(haproxyConsulFleets, web, forced, secure, certificates.CertFile, certificates.KeyFile, labelled))
	server := rig.Serve(t, "--config", config, "--consul", consul.Addr, "--marathon-kv", "marathon")
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "labelled")

	const anyHost, asTCP = "any.test/", "Saw-X-Forwarded-For: "
	plain := string(web)
	expectExchanges(t, "", []exchange{
		{to: plain, url: "api" + domain, from: "127.0.0.2", backend: "api", has: "Saw-X-Forwarded-For: 127.0.0.2|Saw-X-Forwarded-Proto: http"},
		{to: plain, url: "API" + domain + ":8080/a", backend: "api"},
		{to: plain, url: "api" + domain + ".test", status: 404},
		{to: plain, url: "private" + domain, status: 404},
		{to: secure, url: "https://api" + domain, backend: "api", has: "Saw-X-Forwarded-Proto: https"},
		{to: forced, url: "api" + domain + "/a", status: 301, has: fmt.Sprintf("Location: https://api%s:%d/a", domain, rig.Port(secure))},

		{to: plain, url: "Admin" + domain, backend: "admin"},
		{to: plain, url: "shop-web" + domain, status: 404},
		{to: plain, url: "shop-web-1" + domain, status: 404},
		{to: plain, url: "db" + domain, status: 404},
		{to: plain, url: "idle" + domain, status: 503},
		{to: rig.Local(shop), url: anyHost, backend: "shop", has: asTCP},
		{to: rig.Local(admin), url: anyHost, backend: "admin", has: asTCP},
		{to: rig.Local(db), url: anyHost, backend: "db"},
		{to: rig.Local(idle), url: anyHost, status: cutOff},

		{to: labelled, url: "api.lb.test", status: 404},
		{to: labelled, url: "admin.lb.test", backend: "admin"},
		{to: rig.Address("127.0.0.2", shop), url: anyHost, backend: "shop"},
		{to: rig.Address("127.0.0.2", db), url: anyHost, status: cutOff},
	})
	web.request("pair"+domain, "/").AwaitBackends(t, "healthy")
	web.request("admin"+domain, "/").AwaitBackends(t, "admin")
	local(shop).AwaitBackends(t, "shop")
	server.AwaitNoProblems(t)
}
