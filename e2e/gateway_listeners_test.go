package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

const listenerFleet = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    tcp_ports: [%[1]d, %[2]d]
    access_log: {format: json, path: %[3]q}
    tracing: {collector: %[4]q, service_name: front-door}
    listeners:
      - {name: web, address: %[5]q}
      - {name: balanced, address: %[6]q, trusted_hops: 1}
      - {name: proxied, address: %[7]q, proxy_protocol: true}
      - {name: private, address: %[8]q, routes: none}
      - {name: raw, address: %[9]q, protocol: tcp}
    routes:
      - {name: office, service: shop, host: office.test, ip_allow: 192.0.2.0/24}
      - {name: near, service: db, host: near.test, client_ip: 127.0.7.0/24}
      - {name: inside, service: db, host: inside.test, listener: private}
      - {name: raw-near, service: db, tcp_listener: raw, client_ip: 127.0.7.0/24}
      - {name: raw-rest, service: shop, tcp_listener: raw, ip_deny: 127.0.8.0/24}
    patches:
      - {http: web, merge: {server_name: patched}}
      - {listener: web, merge: {stat_prefix: patched}}
      - {cluster: shop, merge: {alt_stat_name: patched}}
      - {route: shop, merge: {response_headers_to_add: [{header: {key: x-patched, value: "yes"}}]}}
      - {cluster: db, merge: {connect_timeout: 0s}}
      - {route: nothing, merge: {route: {timeout: 1s}}}
`

func TestGatewayListenersLogsAndPatches(t *testing.T) {
	t.Parallel()
	free, taken, forbidden := rig.FreePort(t), rig.StartBackend(t, "squatter"), rig.FreePort(t)
	web, balanced, proxied, private, raw := newEdge(t), newEdge(t), newEdge(t), newEdge(t), newEdge(t)
	log, collector := filepath.Join(t.TempDir(), "access.log"), rig.StartCollector(t)
	config := fmt.Sprintf(listenerFleet, free, taken.Port, log, collector.Addr, web, balanced, proxied, private, raw)
	tags := map[string]string{
		"shop":     "muster.host=shop.test",
		"db":       fmt.Sprint("muster.tcp_port=", free),
		"greedy":   fmt.Sprint("muster.host=greedy.test, muster.tcp_port=", forbidden),
		"intruder": "muster.host=intruder.test, muster.listener=private",
		"quiet":    "traefik.enable=true, traefik.http.routers.q.observability.accesslogs=false",
	}
	catalog := rig.WriteFile(t, "catalog.yaml", catalogOf(t, tags))
	server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", config))
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge", "--", "--file-flush-interval-msec", "50")

	web.request("quiet", "/").AwaitBackends(t, "quiet")
	forwardedFor := func(ips string) http.Header { return http.Header{"X-Forwarded-For": {ips}} }
	proxyLine := func(ip string) string { return "PROXY TCP4 " + ip + " 192.0.2.200 1 80\r\n" }
	for name, c := range map[string]struct {
		request rig.Request
		status  int
		backend string
	}{
		"an untrusted header":       {rig.Request{To: string(web), Host: "office.test", Header: forwardedFor("192.0.2.1")}, http.StatusForbidden, ""},
		"one trusted hop":           {rig.Request{To: string(balanced), Host: "office.test", Header: forwardedFor("198.51.100.1, 192.0.2.1")}, http.StatusOK, "shop"},
		"and not a second":          {rig.Request{To: string(balanced), Host: "office.test", Header: forwardedFor("192.0.2.1, 198.51.100.1")}, http.StatusForbidden, ""},
		"PROXY from inside":         {rig.Request{To: string(proxied), Host: "office.test", Preamble: proxyLine("192.0.2.1")}, http.StatusOK, "shop"},
		"PROXY from outside":        {rig.Request{To: string(proxied), Host: "office.test", Preamble: proxyLine("198.51.100.1")}, http.StatusForbidden, ""},
		"a match on PROXY's client": {rig.Request{To: string(proxied), Host: "near.test", Preamble: proxyLine("127.0.7.1")}, http.StatusOK, "db"},
		"a match on the peer":       {rig.Request{To: string(web), Host: "near.test", From: "127.0.7.1"}, http.StatusOK, "db"},
		"another peer":              {web.request("near.test", "/"), http.StatusNotFound, ""},
		"the operator's listener":   {private.request("inside.test", "/"), http.StatusOK, "db"},
		"takes no tags":             {private.request("intruder.test", "/"), http.StatusNotFound, ""},
		"an allowed port":           {local(free), http.StatusOK, "db"},
		"a refused port's service":  {web.request("greedy.test", "/"), http.StatusOK, "greedy"},
		"TCP by the client's IP":    {rig.Request{To: string(raw), From: "127.0.7.1"}, http.StatusOK, "db"},
		"TCP for the rest":          {rig.Request{To: string(raw)}, http.StatusOK, "shop"},
	} {
		if got, err := c.request.Try(); err != nil || got.Status != c.status || got.Backend() != c.backend {
			t.Errorf("%s: %v, %d from %q", name, err, got.Status, got.Backend())
		}
	}
	awaitRefused(t, rig.Request{To: string(raw), From: "127.0.8.1"})
	rig.AwaitClosed(t, rig.Local(forbidden))
	server.AwaitProblem(t, "service greedy", "not among its tcp_ports")
	server.AwaitProblem(t, "service intruder", "takes no routes from tags")

	shop := web.request("shop.test", `/"quoted"?secret=1`)
	if got := shop.Expect(t, http.StatusOK).Header; got.Get("Server") != "patched" || got.Get("X-Patched") != "yes" {
		t.Errorf("the patches do not show in %v", got)
	}
	envoy.Stats(t, `^listener\.patched\.`)
	envoy.Stats(t, `^cluster\.patched\.`)
	server.AwaitProblem(t, "gateway edge", "the patch of cluster db does not give valid configuration")
	server.AwaitProblem(t, "gateway edge", `there is no route "nothing" to patch`)

	rig.Await(t, "the access log", func() error {
		type entry struct {
			Host, Route, Cluster string
			Status               int
		}
		seen := map[entry]bool{}
		for line := range strings.Lines(rig.ReadFile(t, log)) {
			if strings.HasSuffix(line, "\n") {
				seen[rig.Decode[entry](t, line)] = true
			}
		}
		if !seen[entry{"greedy.test", "greedy", "greedy", http.StatusOK}] || !seen[entry{Cluster: "db~tcp"}] {
			return fmt.Errorf("it has %v", seen)
		}
		return nil
	})
	rig.Await(t, "spans", func() error {
		if !collector.Received("front-door", "shop.test") {
			return errors.New("the collector has none of the request")
		}
		return nil
	})
	if strings.Contains(rig.ReadFile(t, log), "quiet") {
		t.Error("a router that asks not to be logged is in the log")
	}

	// A port that another program has costs that route alone, and only until the port is free.
	stopLoad := shop.KeepSending(t)
	tags["unlucky"], tags["later"] = fmt.Sprint("muster.tcp_port=", taken.Port), "muster.host=later.test"
	rig.Rewrite(t, catalog, catalogOf(t, tags))
	server.AwaitProblem(t, "proxy edge", "cannot bind")
	web.request("later.test", "/").AwaitBackends(t, "later")
	local(free).AwaitBackends(t, "db")
	taken.Stop()
	local(taken.Port).AwaitBackends(t, "unlucky")
	stopLoad()
	// It ends before the check that it has rejected nothing.
	envoy.Stop()
}

func TestAGatewayTracesItsShareOfRequests(t *testing.T) {
	t.Parallel()
	const config = "gateways: [{name: edge, default: true, listeners: [{name: web, address: %q}], tracing: {collector: %q, sample_percent: 50}}]"
	web, collector := newEdge(t), rig.StartCollector(t)
	server := rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalogOf(t, map[string]string{"shop": "muster.host=shop.test"})),
		"--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(config, web, collector.Addr)))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	// The service is told of each decision by the last digit of traceparent.
	sampled := func(header http.Header) (count int) {
		for range 40 {
			parent := rig.Request{To: string(web), Host: "shop.test", Header: header}.Expect(t, http.StatusOK).Saw("Traceparent")
			if strings.HasSuffix(parent, "-01") {
				count++
			}
		}
		return count
	}
	if count := sampled(http.Header{"X-Request-Id": {"chosen"}}); count == 0 || count == 40 {
		t.Errorf("%d of 40 requests are traced, want about half", count)
	}
	if count := sampled(http.Header{"Traceparent": {"00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"}}); count != 40 {
		t.Errorf("%d of 40 requests are traced, though their caller traces all", count)
	}
}
