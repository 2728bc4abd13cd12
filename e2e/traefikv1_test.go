package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// labelledApps builds apps from labels that are joined by " + ", and in which a first "." stands for "traefik.".
type labelledApps []*marathontest.App

func (l *labelledApps) add(id, labels string, backends ...*rig.Backend) *marathontest.App {
	app := &marathontest.App{ID: "/" + id, Labels: map[string]string{}}
	for label := range strings.SplitSeq(strings.ReplaceAll(" + "+labels, " + .", " + traefik."), " + ") {
		if key, value, found := strings.Cut(label, "="); found {
			app.Labels[key] = value
		}
	}
	for _, b := range backends {
		task := taskOf(b)
		task.ID = id + "." + b.Name
		app.Tasks = append(app.Tasks, task)
	}
	*l = append(*l, app)
	return app
}

// addOverlay adds an app with an IP for each task. Every mix of an address and a port answers.
func (l *labelledApps) addOverlay(t *testing.T, id, labels string) *marathontest.App {
	t.Helper()
	own, mapped := onDriverIP(t, "task-pair"), rig.StartBackend(t, "host-pair")
	second := rig.StartBackendAt(t, "second-ip", "127.0.9.10", own.Port)
	rig.StartBackendAt(t, "task-ip-with-host-port", own.IP, mapped.Port)
	rig.StartBackendAt(t, "host-with-container-port", mapped.IP, own.Port)
	app := l.add(id, labels, mapped)
	app.Network, app.Ports = marathontest.Container, []marathontest.Port{{ContainerPort: own.Port, HostPort: new(0)}}
	app.Tasks[0].IPs = []string{own.IP, second.IP}
	return app
}

func (l labelledApps) serve(t *testing.T, config string, args ...string) *rig.Server {
	t.Helper()
	var apps []marathontest.App
	for _, app := range l {
		apps = append(apps, *app)
	}
	marathon := marathontest.Start(t, marathontest.Options{})
	marathon.SetApps(apps...)
	server := rig.Serve(t, append(args, "--config", rig.WriteFile(t, "muster.yaml", config), "--marathon", marathon.URL)...)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	return server
}

const traefikV1Fleet = `
gateways:
  - name: edge
    dialects: [traefik]
    domain: d.test
    expose_by_default: true
    listeners:
      - {name: http, address: %q}
      - {name: https, address: %q, protocol: https}
      - {name: inner, address: %q, routes: named, trusted_hops: 1}
    certificates: [{cert_file: %q, key_file: %q}]
    upstream_ca_file: %q
`

func TestTraefikV1RulesAndFrontendLabels(t *testing.T) {
	t.Parallel()
	certificates := rig.NewCertificates(t, "tls.d.test", "secure.d.test")
	a, b, auth, secure := rig.StartBackend(t, "a"), rig.StartBackend(t, "b"), rig.StartBackend(t, "auth"), rig.StartTLSBackend(t, "tls", certificates)
	var apps labelledApps
	for i, rule := range []string{
		"Host:one.test, Two.test", "HostRegexp:{sub:[a-z]+}.re.test,{any}.bare.test", "Host:path.test;Path:/exact,/item/{id:[0-9]+}", "Host:path.test;PathPrefix:/api,/u/{name}/",
		"Host:strip.test;PathPrefixStrip:/a,/a/b", "Host:strip.test;PathStrip:/only", "Host:strip.test;PathPrefixStripRegex:/v{n:[0-9]+}", "Host:strip.test;PathStripRegex:/id/{n}",
		"Host:if.test;Method:PUT,post", "Host:if.test;Headers:X-A,1", "Host:if.test;HeadersRegexp:X-B,b+c", "Host:if.test;Query:a=1,b=2",
		"AddPrefix:/p;Host:add.test;PathPrefixStrip:/s", "ReplacePath:/new;AddPrefix:/p;Host:replace.test", "Host:regex.test;ReplacePathRegex:^/old/(.*) /new/$1", "Nonsense:1",
	} {
		apps.add(fmt.Sprint("rule", i), ".frontend.rule="+rule, a)
	}
	apps.add("anyhost", ".frontend.rule=PathPrefix:/anyhost", b)
	apps.add("short", ".frontend.rule=Host:p.test;Path:/x,/y", a)
	apps.add("long", ".frontend.rule=Host:p.test,a-longer-name.test", b)
	apps.add("first", ".frontend.rule=Path:/y + .frontend.priority=100", a)
	apps.add("inner", ".frontend.entryPoints=inner", a)
	apps.add("nohost", ".frontend.passHostHeader=false", a)
	apps.add("tls", ".protocol=https", secure)
	apps.add("unverified", ".protocol=https", secure)
	apps.add("headers", ".frontend.headers.customRequestHeaders=A:100%||B: + .frontend.headers.customResponseHeaders=C:d||Saw-User-Agent: + .frontend.headers.frameDeny=true", a)
	apps.add("secure", ".frontend.redirect.entryPoint=https", a)
	apps.add("sslhost", ".frontend.headers.SSLRedirect=true + .frontend.headers.SSLHost=safe.test", a)
	apps.add("moved", ".frontend.redirect.regex=^http://moved.d.test/old/(.*) + .frontend.redirect.replacement=http://new.test/$1 + .frontend.redirect.permanent=true", a)
	apps.add("near", ".frontend.whiteList.sourceRange=192.0.2.1, 127.0.0.0/8", a)
	apps.add("far", ".frontend.whiteList.sourceRange=192.0.2.0/24 + .frontend.whiteList.useXForwardedFor=true + .frontend.entryPoints=http,inner", a)
	apps.add("basic", ".frontend.auth.basic.users="+annsHash+" + .frontend.auth.basic.removeHeader=true + .frontend.auth.headerField=Who", a)
	apps.add("md5", ".frontend.auth.basic=ann:$apr1$salt$hash", a)
	apps.add("forward", ".frontend.auth.forward.address=http://"+auth.Address+"/auth + .frontend.auth.forward.authResponseHeaders=X-Backend", a)

	web, https, inner := newEdge(t), string(newEdge(t)), string(newEdge(t))
	server := apps.serve(t, fmt.Sprintf(traefikV1Fleet, web, https, inner, certificates.CertFile, certificates.KeyFile, certificates.CAFile))
	expectExchanges(t, web, []exchange{
		{url: "one.test", backend: "a", has: "Saw-Host: one.test"},
		{url: "TWO.test:8080", backend: "a"},
		{url: "abc.re.test", backend: "a"},
		{url: "a1.re.test", status: 404},
		{url: "a1.bare.test", backend: "a"},
		{url: "a.b.bare.test", status: 404},
		{url: "path.test/exact?q", backend: "a"},
		{url: "path.test/exact/x", status: 404},
		{url: "path.test/item/12", backend: "a"},
		{url: "path.test/item/12x", status: 404},
		{url: "path.test/apiary", backend: "a", target: "/apiary"},
		{url: "path.test/u/ann/x", backend: "a"},
		{url: "path.test/anyhost", backend: "b"},
		{url: "strip.test/a/b/c?q", backend: "a", target: "/c?q", has: "Saw-X-Forwarded-Prefix: /a/b"},
		{url: "strip.test/ax", backend: "a", target: "/x", has: "Saw-X-Forwarded-Prefix: /a"},
		{url: "strip.test/only", backend: "a", target: "/"},
		{url: "strip.test/only/x", status: 404},
		{url: "strip.test/v12/x", backend: "a", target: "/x"},
		{url: "strip.test/id/7", backend: "a", target: "/"},
		{url: "POST if.test", backend: "a"},
		{url: "if.test", send: "X-A: 1", backend: "a"},
		{url: "if.test", send: "X-B: abbcd", backend: "a"},
		{url: "if.test/?b=2&a=1", backend: "a"},
		{url: "if.test/?a=1", send: "X-A: 2", status: 404},
		{url: "add.test/s/x", backend: "a", target: "/p/x"},
		{url: "replace.test/x?q", backend: "a", target: "/new?q", has: "Saw-X-Replaced-Path: /x"},
		{url: "regex.test/old/x", backend: "a", target: "/new/x"},
		{url: "regex.test/other", backend: "a", target: "/other"},
		{url: "p.test/x", backend: "b"},
		{url: "p.test/y", backend: "a"},

		{url: "inner.d.test", status: 404},
		{to: inner, url: "inner.d.test", backend: "a"},
		{to: inner, url: "one.test", status: 404},
		{url: "nohost.d.test", backend: "a", has: "Saw-X-Forwarded-Host: nohost.d.test|Saw-X-Real-Ip: 127.0.0.1|Saw-Host: " + a.Address},
		{url: "tls.d.test", backend: "tls"},
		{url: "unverified.d.test", status: 503},
		{url: "headers.d.test", send: "B: 1", backend: "a", has: "Saw-A: 100%|Saw-B|C: d|Saw-User-Agent|X-Frame-Options: DENY"},
		{url: "secure.d.test/x?q", status: 302, has: fmt.Sprintf("Location: https://secure.d.test:%d/x?q", rig.Port(https))},
		{url: "POST secure.d.test", status: 307},
		{to: https, url: "https://secure.d.test", backend: "a"},
		{url: "sslhost.d.test/x?q", status: 301, has: "Location: https://safe.test/x?q"},
		{url: "moved.d.test/old/x", status: 301, has: "Location: http://new.test/x"},
		{url: "moved.d.test/x", backend: "a"},
		{url: "near.d.test", backend: "a"},
		{url: "far.d.test", send: "X-Forwarded-For: 192.0.2.1", status: 403},
		{to: inner, url: "far.d.test", send: "X-Forwarded-For: 192.0.2.1", backend: "a"},
		{url: "basic.d.test", status: 401},
		{url: "basic.d.test", send: annsPassword, backend: "a", has: "Saw-Authorization|Saw-Who: ann"},
		{url: "md5.d.test", send: annsPassword, status: 403},
		{url: "forward.d.test", status: 401, backend: "auth"},
		{url: "forward.d.test", send: "Token: good", backend: "a", has: "Saw-X-Backend: auth"},
	})
	expectOnlyProblems(t, server, "Nonsense", "X-Forwarded-Prefix", "useXForwardedFor", "htpasswd -nB", "a slash at the end", "valid for the request's host", "can never win p.test")
}

// The patch spares the test the ten seconds after which a breaker is first judged.
const traefikV1Backends = `
gateways:
  - name: edge
    dialects: [traefik]
    domain: d.test
    expose_by_default: true
    listeners: [{name: http, address: %q}]
    patches: [{cluster: app.breaker@traefik-v1, merge: {outlier_detection: {interval: 0.5s, failure_percentage_request_volume: 2}}}]
`

func TestTraefikV1BackendLabels(t *testing.T) {
	t.Parallel()
	a, b, sick := rig.StartBackend(t, "a"), rig.StartBackend(t, "b"), rig.StartBackend(t, "sick")
	sick.SetHealthy(false)
	var apps labelledApps
	twoPorts := func(app *marathontest.App) {
		app.Ports, app.Tasks[0].Ports = make([]marathontest.Port, 2), []int{a.Port, b.Port}
	}
	apps.add("shop/web", "", a)
	apps.add("off", ".enable=false", a)
	apps.add("elsewhere", ".domain=e.test", a)
	apps.add("empty", "")
	apps.add("literal", fmt.Sprint(".port=", b.Port), a)
	twoPorts(apps.add("index", ".portIndex=1", a))
	twoPorts(apps.add("beyond", ".portIndex=2", a))
	twoPorts(apps.add("parts", ".web.portIndex=0 + .admin.portIndex=1 + .admin.frontend.rule=Host:admin.test", a))
	apps.addOverlay(t, "overlay", "")
	apps.addOverlay(t, "second", ".ipAddressIdx=1")
	apps.addOverlay(t, "third", ".ipAddressIdx=2")
	apps.addOverlay(t, "bridged", "").Network = marathontest.Bridge
	apps.add("h2c", ".protocol=h2c", a)
	apps.add("stable", ".backend=shared + .weight=3 + .frontend.rule=Host:shared.test", a)
	apps.add("canary", ".backend=shared + .weight=0 + .frontend.rule=Host:shared.test", b)
	tasks := apps.add("tasks", "", a, b, sick)
	tasks.HealthCheck, tasks.Tasks[1].State, tasks.Tasks[2].Health = true, "TASK_STAGING", marathontest.Failing
	apps.add("sticky", ".backend.loadbalancer.stickiness=true + .backend.loadbalancer.stickiness.cookieName=seat", a, b)
	apps.add("drr", ".backend.loadbalancer.method=drr", a, b)
	apps.add("capped", ".backend.maxconn.amount=1 + .backend.maxconn.extractorfunc=request.host", a)
	apps.add("checked", ".backend.healthcheck.path=/health + .backend.healthcheck.interval=200ms", a, sick)
	apps.add("checkport", fmt.Sprint(".backend.healthcheck.path=/health + .backend.healthcheck.port=", b.Port), sick)
	apps.add("breaker", ".backend.circuitbreaker.expression=ResponseCodeRatio(500, 600, 0, 600) > 0.5", a, sick)

	web := newEdge(t)
	server := apps.serve(t, fmt.Sprintf(traefikV1Backends, web))
	expectExchanges(t, web, []exchange{
		{url: "shop-web.d.test", backend: "a"},
		{url: "off.d.test", status: 404},
		{url: "elsewhere.e.test", backend: "a"},
		{url: "empty.d.test", status: 503},
		{url: "literal.d.test", backend: "b"},
		{url: "index.d.test", backend: "b"},
		{url: "index-1.d.test", status: 404},
		{url: "beyond.d.test", status: 503},
		{url: "web.parts.d.test", backend: "a"},
		{url: "admin.test", backend: "b"},
		{url: "parts.d.test", status: 404},
		{url: "overlay.d.test", backend: "task-pair"},
		{url: "second.d.test", backend: "second-ip"},
		{url: "third.d.test", status: 503},
		{url: "bridged.d.test", backend: "host-pair"},
		{url: "h2c.d.test", backend: "a", has: rig.ProtocolHeader + ": HTTP/2.0"},
	})
	awaitShare(t, web.request("shared.test", "/"), "a", 75)
	web.request("tasks.d.test", "/").AwaitBackends(t, "a")
	web.request("drr.d.test", "/").AwaitBackends(t, "a", "b")
	web.request("checked.d.test", "/").AwaitBackends(t, "a")
	web.request("checkport.d.test", "/").AwaitBackends(t, "sick")

	sticky := web.request("sticky.d.test", "/")
	first := sticky.Expect(t, http.StatusOK)
	cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
	if sticky.Header = (http.Header{"Cookie": {cookie}}); !strings.HasPrefix(cookie, "seat=") {
		t.Errorf("the cookie is %q", cookie)
	}
	sticky.AwaitBackends(t, first.Backend())

	holding, release := context.WithCancel(t.Context())
	go func() {
		for holding.Err() == nil {
			_ = exchange{to: string(web), url: "capped.d.test/slow?for=1m"}.try(holding) // It is refused while a request below is open.
		}
	}()
	web.request("capped.d.test", "/").AwaitStatus(t, http.StatusServiceUnavailable)
	release()
	web.request("capped.d.test", "/").AwaitStatus(t, http.StatusOK)

	web.request("breaker.d.test", "/health").AwaitBackends(t, "a")
	expectOnlyProblems(t, server, "traefik.portIndex", "IP number 2", "drr is approximated", "circuitbreaker", "503 in place of 429", "placed afresh")
}

const traefikV1Settings = `
gateways:
  - name: edge
    dialects: [traefik]
    domain: d.test
    listeners: [{name: http, address: %q}]
    traefik: {groups_as_subdomains: true, marathon_lb_compatibility: true, force_task_hostname: true, constraints: ["tag==pub*", "tag!=old"]}
`

func TestTraefikV1ProviderSettings(t *testing.T) {
	t.Parallel()
	const on = ".enable=true + .tags=public"
	a, consul, web := rig.StartBackend(t, "a"), rig.StartConsul(t, rig.ConsulOptions{}), newEdge(t)
	var apps labelledApps
	apps.add("a/b/app", on, a)
	apps.add("silent", ".tags=public + .frontend.rule=Host:silent.test", a)
	apps.add("untagged", ".enable=true", a)
	apps.add("old", on+",old", a)
	apps.add("lb", ".enable=true + HAPROXY_GROUP=public + HAPROXY_0_VHOST=lb.test", a)
	apps.addOverlay(t, "overlay", on)
	consul.RegisterBackend(t, "api", rig.StartBackend(t, "api"), "traefik.enable=true", "traefik.tags=public", "traefik.frontends.more.rule=PathPrefixStrip:/api")

	server := apps.serve(t, fmt.Sprintf(traefikV1Settings, web), "--consul", consul.Addr)
	expectExchanges(t, web, []exchange{
		{url: "app.b.a.d.test", backend: "a"},
		{url: "silent.test", status: 404},
		{url: "untagged.d.test", status: 404},
		{url: "old.d.test", status: 404},
		{url: "lb.test", backend: "a"},
		{url: "overlay.d.test", backend: "host-pair"},
		{url: "api.d.test", backend: "api"},
		{url: "any.test/api/x", backend: "api", target: "/x"},
	})
	expectOnlyProblems(t, server, "not enabled")
}
