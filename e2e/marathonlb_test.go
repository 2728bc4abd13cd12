package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
	"github.com/muster/muster/internal/testutil/marathontest"
)

// lbApps are apps whose tasks run. It knows their service ports as APP:INDEX.
type lbApps struct {
	apps  []marathontest.App
	ports map[string]int
}

// add gives the app one port for each backend's name. Its labels are joined by | and lack their prefix.
func (l *lbApps) add(t *testing.T, id, labels string, backends ...string) *marathontest.App {
	t.Helper()
	app := marathontest.App{ID: "/" + id, Labels: map[string]string{}}
	for label := range strings.FieldsFuncSeq(labels, func(r rune) bool { return r == '|' }) {
		key, value, _ := strings.Cut(label, "=")
		app.Labels["HAPROXY_"+key] = value
	}
	task := marathontest.Task{ID: id + ".1", Host: "127.0.0.1", Health: marathontest.Passing}
	for i, name := range backends {
		app.Ports, task.Ports = append(app.Ports, marathontest.Port{ServicePort: rig.FreePort(t)}), append(task.Ports, rig.StartBackend(t, name).Port)
		l.ports[fmt.Sprintf("%s:%d", id, i)] = app.Ports[i].ServicePort
	}
	app.Tasks = []marathontest.Task{task}
	l.apps = append(l.apps, app)
	return &l.apps[len(l.apps)-1]
}

func (l *lbApps) at(port string) string { return rig.Local(l.ports[port]) }

const marathonLBFleets = `
gateways:
  - name: edge
    dialects: [marathon-lb]
    listeners: [{name: web, address: %q}, {name: websecure, address: %q, protocol: https}]
    certificates: [{cert_file: %q, key_file: %q}]
    tcp_ports: [10000-20000]
    marathon_lb: {app_id_port: %d}
`

func TestMarathonLBLabels(t *testing.T) {
	t.Parallel()
	const user, hsts = "r:" + annsHash, "Strict-Transport-Security: "
	webPort, secure, byID, moved, blueGreen := rig.FreePort(t), rig.Local(rig.FreePort(t)), rig.FreePort(t), rig.FreePort(t), rig.FreePort(t)
	web, l := rig.Local(webPort), &lbApps{ports: map[string]int{}}
	// BIND_ADDR can only narrow a fleet that listens everywhere, which is safe only in a namespace.
	fleetIP, boundIP, otherIP := "127.0.0.1", "127.0.0.1", "127.0.0.2"
	if rig.InNamespace() {
		fleetIP, boundIP, otherIP = "0.0.0.0", otherIP, boundIP
	}
	add := func(id, labels string, backends ...string) *marathontest.App {
		return l.add(t, id, "GROUP=other,external|"+labels, backends...)
	}
	l.add(t, "unlabelled", "", "unlabelled")
	l.add(t, "internal", "GROUP=internal|0_VHOST=internal.test|1_GROUP=edge", "internal-0", "internal-1")
	add("shop/web", "0_VHOST=Shop.test,store.test|2_ENABLED=no|2_VHOST=off.test", "shop", "shop-tcp", "shop-off")
	add("api", "0_VHOST=shop.test|0_PATH=/api /v1|1_VHOST=shop.test|1_PATH=-i /Docs|2_VHOST=shop.test|2_PATH=/api/long|3_VHOST=shop.test|3_PATH=/v|3_BACKEND_WEIGHT=2",
		"api", "docs", "long", "heavy")
	add("modes", "0_MODE=http|2_MODE=tcp", "by-label", "by-check", "label-wins").Checks = []marathontest.Check{{Protocol: "HTTP", PortIndex: 1}, {Protocol: "HTTP", PortIndex: 2}}
	add("moved", fmt.Sprintf("0_PORT=%d|0_BIND_ADDR=%s", moved, boundIP), "moved")
	add("secure", "0_VHOST=secure.test|0_REDIRECT_TO_HTTPS=true|0_USE_HSTS=Y|0_AUTH="+user, "secure")
	add("cert", "0_MODE=http|0_SSL_CERT=/etc/a.pem|1_SSL_CERT=/etc/a.pem", "cert-http", "cert-tcp")
	add("mounted", "0_VHOST=mounted.test|0_HTTP_BACKEND_PROXYPASS_PATH=/app|0_HTTP_BACKEND_REVPROXY_PATH=/app|0_HTTP_BACKEND_REDIR=/app/", "mounted")
	add("acl", "0_VHOST=near.test|0_BACKEND_NETWORK_ALLOWED_ACL=192.0.2.1 127.0.0.0/8|1_VHOST=far.test|1_BACKEND_NETWORK_ALLOWED_ACL=192.0.2.0/24|"+
		"2_BACKEND_NETWORK_ALLOWED_ACL=127.0.0.1|3_BACKEND_NETWORK_ALLOWED_ACL=192.0.2.1", "near", "far", "near-tcp", "far-tcp")
	add("crypt", "0_VHOST=shop.test|0_PATH=/admin|0_AUTH=r:ann:$6$salt$hidden", "crypt")
	add("raw", "0_VHOST=raw.test|0_BACKEND_HEAD=timeout server 5m|1_BACKEND_HEAD=tcp-request content reject", "raw", "raw-guarded")
	add("idle", "0_VHOST=idle.test", "idle").Tasks[0].State = "TASK_STAGING"
	add("sick", "0_VHOST=sick.test", "sick").Checks = []marathontest.Check{{Protocol: "MESOS_HTTP"}}
	l.apps[len(l.apps)-1].Tasks[0].Health = marathontest.Failing
	for _, colour := range []string{"blue", "green"} {
		add("cart-"+colour, fmt.Sprintf("DEPLOYMENT_GROUP=cart|DEPLOYMENT_COLOUR=%s|0_VHOST=cart.test|0_PORT=%d", colour, blueGreen), colour)
	}

	own := onDriverIP(t, "own-pair")
	for name, network := range map[string]marathontest.Network{"bridged": marathontest.Bridge, "overlay": marathontest.Container} {
		app := add(name, "", name+"-host-pair")
		app.Network, app.Ports[0].ContainerPort, app.Ports[0].HostPort, app.Tasks[0].IPs = network, own.Port, new(0), []string{own.IP}
	}

	pool := add("pool", "0_VHOST=turns.test|1_VHOST=sticky.test|1_STICKY=true|2_VHOST=source.test|2_BALANCE=source|3_VHOST=least.test|3_BALANCE=leastconn|"+
		"4_VHOST=checked.test|4_BACKEND_HEALTHCHECK_PORT_INDEX=5", "a", "a", "a", "a", "a", "unused")
	checkA, checkB := rig.StartBackend(t, "check-a"), rig.StartBackend(t, "check-b")
	pool.Checks = []marathontest.Check{{Protocol: "MESOS_HTTP", Path: "/health", PortIndex: 5, IntervalSeconds: 1, TimeoutSeconds: 5}}
	pool.Tasks[0].Ports[5] = checkA.Port
	pool.Tasks = append(pool.Tasks, marathontest.Task{
		ID: "pool.2", Host: "127.0.0.1", Health: marathontest.Passing, Ports: append(slices.Repeat([]int{rig.StartBackend(t, "b").Port}, 5), checkB.Port),
	})
	checkB.SetHealthy(false)

	marathon, certificates := marathontest.Start(t, marathontest.Options{}), rig.NewCertificates(t, "shop.test", "secure.test")
	marathon.SetApps(l.apps...)
	config := rig.WriteFile(t, "muster.yaml", fmt.Sprintf(marathonLBFleets, rig.Address(fleetIP, webPort), secure, certificates.CertFile, certificates.KeyFile, byID))
	server := rig.Serve(t, "--config", config, "--marathon", marathon.URL)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	server.AwaitSynced(t, 1)

	// Only a port in HTTP mode tells the backend of its client.
	const asHTTP, asTCP = "Saw-X-Forwarded-For: 127.0.0.2", "Saw-X-Forwarded-For: "
	const anyHost = "any.test/"
	expectExchanges(t, "", []exchange{
		{to: l.at("unlabelled:0"), url: anyHost, status: cutOff},
		{to: l.at("internal:0"), url: anyHost, status: cutOff},
		{to: web, url: "internal.test/", status: 404},
		{to: l.at("internal:1"), url: anyHost, backend: "internal-1"},
		{to: l.at("shop/web:2"), url: anyHost, status: cutOff},
		{to: web, url: "off.test/", status: 404},

		{to: web, url: "SHOP.test/", from: "127.0.0.2", backend: "shop", has: fmt.Sprint(asHTTP, "|", hsts, "|Saw-X-Forwarded-Port: ", webPort)},
		{to: web, url: "store.test:8080/api", backend: "shop"},
		{to: web, url: "www.shop.test/", status: 404},
		{to: secure, url: "https://shop.test/", backend: "shop", has: "Saw-X-Forwarded-Proto: https"},
		{to: web, url: "shop.test/apiary", backend: "api", target: "/apiary"},
		{to: web, url: "shop.test/API", backend: "shop"},
		{to: web, url: "shop.test/dOCS/a", backend: "docs"},
		{to: web, url: "shop.test/api/long", backend: "long"},
		{to: web, url: "shop.test/v1", backend: "heavy"},

		{to: l.at("shop/web:0"), url: anyHost, from: "127.0.0.2", backend: "shop", has: asHTTP},
		{to: l.at("shop/web:1"), url: anyHost, backend: "shop-tcp", has: asTCP},
		{to: l.at("api:0"), url: anyHost, backend: "api"},
		{to: l.at("modes:0"), url: anyHost, from: "127.0.0.2", backend: "by-label", has: asHTTP},
		{to: l.at("modes:1"), url: anyHost, from: "127.0.0.2", backend: "by-check", has: asHTTP},
		{to: l.at("modes:2"), url: anyHost, backend: "label-wins", has: asTCP},
		{to: rig.Address(boundIP, moved), url: anyHost, backend: "moved"},
		{to: rig.Address(otherIP, moved), url: anyHost, status: cutOff},
		{to: rig.Address(boundIP, l.ports["moved:0"]), url: anyHost, status: cutOff},
		{to: l.at("cert:0"), url: "https://shop.test/", from: "127.0.0.2", backend: "cert-http", has: asHTTP},
		{to: l.at("cert:1"), url: "https://shop.test/", backend: "cert-tcp", has: asTCP},
		{to: l.at("cert:0"), url: anyHost, status: cutOff},
		{to: l.at("bridged:0"), url: anyHost, backend: "bridged-host-pair"},
		{to: l.at("overlay:0"), url: anyHost, backend: "own-pair"},

		{to: rig.Local(byID), url: anyHost, send: "X-Marathon-App-Id: /Shop/web", backend: "shop"},
		{to: rig.Local(byID), url: anyHost, send: "X-Marathon-App-Id: /secure", status: 401},
		{to: rig.Local(byID), url: anyHost, send: "X-Marathon-App-Id: /moved", status: 404},
		{to: web, url: anyHost, send: "X-Marathon-App-Id: /shop/web", status: 404},

		{to: web, url: "secure.test/a?b", status: 301, has: "Location: https://secure.test/a?b"},
		{to: secure, url: "https://secure.test/", status: 401},
		{to: secure, url: "https://secure.test/", send: annsPassword, backend: "secure", has: hsts + "max-age=15768000"},
		{to: l.at("secure:0"), url: anyHost, status: 401},
		{to: l.at("secure:0"), url: anyHost, send: annsPassword, backend: "secure"},
		{to: web, url: "shop.test/admin", send: annsPassword, status: 403},

		{to: web, url: "mounted.test/App/a?b", backend: "mounted", target: "/a?b"},
		{to: web, url: "mounted.test/app", backend: "mounted", target: "/"},
		{to: web, url: "mounted.test/other", backend: "mounted", target: "/other"},
		{to: web, url: "mounted.test/app/moved", status: 302, backend: "mounted", has: "Location: /app/login"},
		{to: web, url: "mounted.test/", status: 301, has: "Location: /app/"},
		{to: l.at("mounted:0"), url: anyHost + "app/a", backend: "mounted", target: "/a", has: "Saw-Host: mounted.test"},

		{to: web, url: "near.test/", backend: "near"},
		{to: web, url: "far.test/", send: "X-Forwarded-For: 192.0.2.1", status: 403},
		{to: l.at("acl:1"), url: anyHost, status: 403},
		{to: l.at("acl:2"), url: anyHost, backend: "near-tcp"},
		{to: l.at("acl:3"), url: anyHost, status: cutOff},
		{to: web, url: "raw.test/", backend: "raw"},
		{to: l.at("raw:1"), url: anyHost, status: cutOff},
		{to: web, url: "idle.test/", status: 503},
		{to: web, url: "sick.test/", status: 503},
	})

	gateway := edge(web)
	gateway.request("turns.test", "/").AwaitBackends(t, "a", "b")
	gateway.request("least.test", "/").AwaitBackends(t, "a", "b")
	for _, host := range []string{"sticky.test", "source.test"} {
		request := gateway.request(host, "/")
		first := request.Expect(t, http.StatusOK)
		cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
		if strings.HasPrefix(cookie, "mesosphere_server_id=") != (host == "sticky.test") {
			t.Errorf("%s sets the cookie %q", host, cookie)
		}
		request.Header = http.Header{"Cookie": {cookie}}
		if counts, err := request.Spread(20); counts[first.Backend()] != 20 {
			t.Errorf("%s leads from %s to %v: %v", host, first.Backend(), counts, err)
		}
	}
	gateway.request("checked.test", "/").AwaitBackends(t, "a")
	checkB.SetHealthy(true)
	gateway.request("checked.test", "/").AwaitBackends(t, "a", "b")

	var reported []string
	for _, problem := range server.Status(t).Problems {
		label, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(problem.Cause, "tag "), `"HAPROXY_`), `"`)
		if reported = append(reported, label); strings.Contains(fmt.Sprint(problem), "hidden") {
			t.Errorf("a hash shows in %+v", problem)
		}
	}
	// The weight of /v leaves /v1 no request.
	const outweighed = "0_VHOST=shop.test HAPROXY_0_PATH=/api /v1"
	want := []string{"0_AUTH", "0_AUTH", "0_BACKEND_HEAD", "0_SSL_CERT", outweighed, "1_BACKEND_HEAD", "1_SSL_CERT", "1_STICKY", "3_BALANCE", "DEPLOYMENT_GROUP", "DEPLOYMENT_GROUP"}
	if slices.Sort(reported); !slices.Equal(reported, want) {
		t.Errorf("the problems are about %q, want %q", reported, want)
	}

	cart := gateway.request("cart.test", "/")
	cart.AwaitBackends(t, "blue", "green")
	local(blueGreen).AwaitBackends(t, "blue", "green")
	stop := cart.KeepSending(t)
	marathon.SetApps(slices.DeleteFunc(l.apps, func(app marathontest.App) bool { return app.ID == "/cart-blue" })...)
	cart.AwaitBackends(t, "green")
	local(blueGreen).AwaitBackends(t, "green")
	stop()
}

const marathonLBOptions = `
gateways:
  - {name: all, dialects: [marathon-lb], listeners: [{name: web, address: %q}], tcp_ports: [%d], marathon_lb: {groups: ["*"]}}
  - {name: strict, dialects: [marathon-lb], listeners: [{name: web, address: %q}], marathon_lb: {strict_mode: true}}
`

func TestMarathonLBOptions(t *testing.T) {
	t.Parallel()
	all, strict, l := string(newEdge(t)), string(newEdge(t)), &lbApps{ports: map[string]int{}}
	l.add(t, "unlabelled", "", "unlabelled")
	l.add(t, "web", "GROUP=strict|0_VHOST=a.test|1_VHOST=b.test|1_ENABLED=true", "a", "b")
	marathon := marathontest.Start(t, marathontest.Options{})
	marathon.SetApps(l.apps...)
	server := rig.Serve(t, "--marathon", marathon.URL, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(marathonLBOptions, all, l.ports["unlabelled:0"], strict)))
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "all")
	server.RunEnvoy(t, rig.StateOfTheWorld, "--gateway", "strict")
	expectExchanges(t, "", []exchange{
		{to: l.at("unlabelled:0"), url: "any.test/", backend: "unlabelled"},
		{to: all, url: "a.test/", backend: "a"},
		{to: strict, url: "a.test/", status: 404},
		{to: strict, url: "b.test/", backend: "b"},
		{to: l.at("web:1"), url: "any.test/", status: cutOff},
	})
	server.AwaitProblem(t, "web", fmt.Sprint(l.ports["web:1"]))
}
