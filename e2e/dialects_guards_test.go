package e2e

import (
	"bufio"
	"bytes"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/coder/websocket"
	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

const guardedFleet = `
gateways:
  - name: edge
    default: true
    dialects: [traefik, fabio]
    listeners:
      - {name: web, address: %q}
      - {name: inner, address: %q, routes: named}
      - {name: behind, address: %q, trusted_hops: 1}
  - name: office
    listeners: [{name: office, address: "127.0.0.1:8080"}]
`

// guardedServices registers the services of one gateway, each with a backend of its name.
type guardedServices struct {
	t      *testing.T
	consul *rig.Consul
}

func (g guardedServices) add(name string, tags ...string) *rig.Backend {
	backend := rig.StartBackend(g.t, name)
	g.consul.RegisterBackend(g.t, name, backend, tags...)
	return backend
}

// traefikTags has a router for the host NAME.test, which uses the middlewares that the tags define as M.NAME.OPTION, in their order.
func traefikTags(name string, tags ...string) []string {
	all := []string{"traefik.enable=true", "traefik.http.routers." + name + ".rule=Host(`" + name + ".test`)"}
	var used []string
	for _, tag := range tags {
		if option, isMiddleware := strings.CutPrefix(tag, "M."); isMiddleware {
			tag = "traefik.http.middlewares." + name + "-" + option
			if middleware := strings.Split(tag, ".")[3]; len(used) == 0 || used[len(used)-1] != middleware {
				used = append(used, middleware)
			}
		}
		all = append(all, tag)
	}
	if len(used) > 0 {
		all = append(all, "traefik.http.routers."+name+".middlewares="+strings.Join(used, ","))
	}
	return all
}

func (g guardedServices) addRouter(name string, tags ...string) *rig.Backend {
	return g.add(name, traefikTags(name, tags...)...)
}

func TestNoTagFailsOpen(t *testing.T) {
	t.Parallel()
	g := guardedServices{t, rig.StartConsul(t, rig.ConsulOptions{})}
	web, inner, behind := newEdge(t), string(newEdge(t)), string(newEdge(t))
	const (
		office    = "M.a.ipallowlist.sourcerange=192.0.2.1"
		overTLS   = "X-Forwarded-Proto: https"
		bodyLimit = 2 << 20
	)

	g.addRouter("admin", "traefik.http.routers.admin.entrypoints=inner", "traefik.port="+fmt.Sprint(rig.StartBackend(t, "admin").Port))
	g.addRouter("guarded", office, "traefik.frontend.passHostHeader=true")
	g.addRouter("migrated", office, "traefik.frontend.rule=Host:old.test")
	g.addRouter("early", "traefik.frontend.rule=Host:late.test", "traefik.frontend.whiteList.sourceRange=192.0.2.1")
	g.add("legacy", "traefik.enable=true", "traefik.frontend.rule=Host:legacy.test", "traefik.frontend.whiteList.sourceRange=192.0.2.1", "traefik.docker.network=apps")
	g.add("native", "muster.host=native.test", "muster.jwt.issuer=x")
	g.addRouter("mixed", "muster.jwt.issuer=x")
	g.addRouter("lost", "traefik.http.routers.staff.rule=Host(`lost.test`) && PathRegexp(`^/caf\u00e9`)", "traefik.http.routers.staff.middlewares=sso@file")
	g.add("lender", "traefik.enable=true", "traefik.http.services.lender.loadbalancer.passhostheader=true",
		"traefik.http.routers.lender.rule=Host(`borrower.test`) && PathRegexp(`^/caf\u00e9`)", "traefik.http.routers.lender.middlewares=sso@file")
	g.addRouter("borrower", "traefik.http.routers.borrower.service=lender")

	staffArea := func(name, place string) {
		g.add(name, "muster.host="+name+".test", "muster.route.other.host=other."+name+".test",
			"muster.route.staff.host="+name+".test", "muster.route.staff.path=/staff", "muster.route.staff.ip_allow=192.0.2.1", "muster.route.staff."+place)
	}
	staffArea("nolistener", "listener=webb")
	staffArea("nogateway", "gateway=edgy")
	staffArea("elsewhere", "listener=office")
	staffArea("otherfleet", "gateway=office")
	g.addRouter("noentry", "traefik.http.routers.area.rule=Host(`noentry.test`) && PathPrefix(`/staff`)", "traefik.http.routers.area.entrypoints=http",
		"traefik.http.routers.area.middlewares=guarded-a")
	g.add("twin", "muster.host=twin.test", "muster.route.b.host=twin.test", "muster.route.b.listener=websecure", "muster.route.b.ip_allow=192.0.2.1")

	target := rig.StartBackend(t, "target")
	pointer := g.addRouter("pointer", "traefik.http.services.pointer.loadbalancer.server.url=http://"+target.Address)

	g.add("site", "urlprefix-site.test/", "urlprefix-site.test:80/ redirect=301,https://site.test/")
	g.add("canonical", "urlprefix-www.c.test/", "urlprefix-*.c.test:80/ redirect=301,https://main.c.test$path", "urlprefix-*.c.test/")
	g.add("listed", "urlprefix-allow.test/ allow=ip:127.0.0.0/8,ip:10.0.0.0/9,ip:fd00::/8", "urlprefix-deny.test/ deny=ip:192.0.2.0/24,ip:2001:db8::1")
	g.addRouter("barred", "M.a.redirectregex.regex=^http://barred.test/admin", "M.a.redirectregex.replacement=http://login.test/")
	g.addRouter("stripped", "M.a.stripprefix.prefixes=/a", "M.b.redirectregex.regex=/stripped.test/admin.*key", "M.b.redirectregex.replacement=/login.test/")
	g.addRouter("ssl", "M.a.headers.sslredirect=true", "M.a.headers.sslhost=secure.test")
	g.add("forced", "traefik.enable=true", "traefik.frontend.rule=Host:forced.test,alias.test", "traefik.frontend.headers.SSLRedirect=true",
		"traefik.frontend.headers.SSLHost=forced.test", "traefik.frontend.headers.SSLForceHost=true")
	g.add("rated", "traefik.enable=true", "traefik.frontend.rule=Host:rated.test", "traefik.frontend.rateLimit.extractorFunc=client.ip",
		"traefik.frontend.rateLimit.rateSet.a.period=1h", "traefik.frontend.rateLimit.rateSet.a.average=1", "traefik.frontend.rateLimit.rateSet.a.burst=1")
	g.addRouter("anyorigin", "M.a.headers.accesscontrolalloworiginlist=*", "M.a.headers.accesscontrolallowcredentials=true")
	g.addRouter("upload", fmt.Sprint("M.a.buffering.maxRequestBodyBytes=", bodyLimit))

	// This server admits the path /public, and whoever says that they are staff.
	auth := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-User", "ann")
		if r.Header.Get("X-Forwarded-Uri") != "/public" && r.Header.Get("X-Staff") == "" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(auth.Close)
	g.addRouter("asked", "M.a.headers.customrequestheaders.X-Staff=", "M.a.headers.customrequestheaders.X-User=",
		"M.b.forwardauth.address="+auth.URL, "M.b.forwardauth.trustforwardheader=true", "M.b.forwardauth.authresponseheaders=X-User")

	g.add("oldasked", "traefik.enable=true", "traefik.frontend.rule=Host:oldasked.test;PathPrefixStrip:/a", "traefik.frontend.auth.forward.address="+auth.URL)

	var attempts atomic.Int32
	failing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Attempts", fmt.Sprint(attempts.Add(1)))
		w.WriteHeader(http.StatusConflict)
	}))
	t.Cleanup(failing.Close)
	g.consul.RegisterBackend(t, "retried", &rig.Backend{Name: "retried", IP: "127.0.0.1", Port: rig.Port(failing.Listener.Addr().String())},
		traefikTags("retried", "M.a.retry.attempts=3", "M.a.retry.status=409")...)

	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", fmt.Sprintf(guardedFleet, web, inner, behind)), "--consul", g.consul.Addr)
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	expect := func(name string, exchanges ...exchange) {
		t.Run(name, func(t *testing.T) { expectExchanges(t, web, exchanges) })
	}
	expect("tags of another version of Traefik open no route",
		exchange{to: inner, url: "admin.test", backend: "admin"},
		exchange{url: "admin", status: 404},
		exchange{url: "guarded", status: 404},
		exchange{url: "old.test", status: 404},
		exchange{url: "early.test", status: 404},
		exchange{url: "late.test", status: 403},
		exchange{url: "legacy.test", status: 403},
		exchange{url: "legacy", status: 404})
	expect("an unknown native key closes the routes",
		exchange{url: "native.test", status: 403},
		exchange{url: "mixed.test", status: 403})
	expect("a guarded router that is left out closes the others",
		exchange{url: "lost.test/caf%C3%A9", status: 403},
		exchange{url: "borrower.test/caf%C3%A9", status: 503})
	expect("a guarded route for a place that does not exist closes the routes around it",
		exchange{url: "nolistener.test/staff", status: 403},
		exchange{url: "nogateway.test/staff", status: 403},
		exchange{url: "noentry.test/staff", status: 403},
		exchange{url: "other.nolistener.test", backend: "nolistener"},
		exchange{url: "elsewhere.test", backend: "elsewhere"},
		exchange{url: "otherfleet.test", backend: "otherfleet"},
		exchange{url: "twin.test", backend: "twin"})
	expect("a redirect does not loop behind a proxy that ends TLS",
		exchange{to: behind, url: "site.test", status: 301, has: "Location: https://site.test/"},
		exchange{to: behind, url: "site.test", send: overTLS, backend: "site"},
		exchange{to: behind, url: "site.test/x", send: overTLS, status: 301, has: "Location: https://site.test/"},
		exchange{url: "site.test", send: overTLS, status: 301},
		exchange{to: behind, url: "main.c.test/x", send: overTLS, backend: "canonical"},
		exchange{to: behind, url: "other.c.test/x", send: overTLS, status: 301, has: "Location: https://main.c.test/x"},
		exchange{url: "ssl.test/a?b", status: 301, has: "Location: https://secure.test/a?b"},
		exchange{to: behind, url: "ssl.test", send: overTLS, backend: "ssl"},
		exchange{to: behind, url: "forced.test", send: overTLS, backend: "forced"},
		exchange{to: behind, url: "alias.test/a", send: overTLS, status: 301, has: "Location: https://forced.test/a"})
	forwarded := func(host, entries string, status int) exchange {
		e := exchange{url: host, from: "127.0.4.1", send: "X-Forwarded-For: " + entries, status: status}
		if status == http.StatusOK {
			e.backend = "listed"
		}
		return e
	}
	expect("Fabio's lists test every forwarded address",
		forwarded("allow.test", "10.127.0.1, unknown, fd12::1, ::ffff:10.0.0.1", 200),
		forwarded("allow.test", "10.128.0.1, 10.0.0.1", 403),
		forwarded("allow.test", "fe80::1", 403),
		forwarded("deny.test", "192.0.3.1, 2001:db8::2, 2001:db8::1:0", 200),
		forwarded("deny.test", "192.0.2.9, 10.0.0.1", 403),
		forwarded("deny.test", "::ffff:c000:201", 403),
		forwarded("deny.test", "2001:DB8:0:0:0:0:0:1", 403))
	expect("forward auth is told nothing that a client forged",
		exchange{url: "asked.test/private", send: "X-Forwarded-Uri: /public", status: 401},
		exchange{url: "asked.test/private", send: "X-Staff: yes", status: 401},
		exchange{url: "asked.test/public", send: "X-User: root", backend: "asked", has: "Saw-X-User: ann"})
	long := strings.Repeat("x", 9000)
	expect("forward auth sees the path that the service will",
		exchange{url: "oldasked.test/a/public", backend: "oldasked", target: "/public"},
		exchange{url: "oldasked.test/a/private", status: 401},
		exchange{url: "oldasked.test/a/" + long, status: 414})
	expect("a long URL does not get past a redirect",
		exchange{url: "barred.test/admin?" + long, status: 414},
		exchange{url: "barred.test/other?" + long, backend: "barred"},
		exchange{url: "stripped.test/a/admin?key", status: 302},
		exchange{url: "stripped.test/a/admin?" + long + "&key", status: 414})
	expect("a rate limit of Traefik 1 holds",
		exchange{url: "rated.test", backend: "rated"},
		exchange{url: "rated.test", status: 429})
	expect("not every origin may send credentials",
		exchange{url: "anyorigin.test", send: "Origin: https://other.test", backend: "anyorigin", has: "Access-Control-Allow-Credentials"})
	expect("a status is retried only for an idempotent method",
		exchange{url: "POST retried.test", status: 409, has: "X-Attempts: 1"},
		exchange{url: "GET retried.test", status: 409, has: "X-Attempts: 4"})

	t.Run("a body is limited, whether or not it states its length", func(t *testing.T) {
		for size, want := range map[int]int{bodyLimit: http.StatusOK, bodyLimit + 1: http.StatusRequestEntityTooLarge} {
			for _, chunked := range []bool{false, true} {
				if status := upload(t, web, "upload.test", size, chunked, ""); status != want {
					t.Errorf("%d bytes, chunked %t: the status is %d, want %d", size, chunked, status, want)
				}
			}
		}
		if status := upload(t, web, "upload.test", bodyLimit+1, true, "TLS/1.2"); status != http.StatusRequestEntityTooLarge {
			t.Errorf("beside an offer of an upgrade that is ignored, the status is %d", status)
		}
		socket, _, err := websocket.Dial(t.Context(), "ws://"+string(web)+"/socket", &websocket.DialOptions{Host: "upload.test"}) //nolint:bodyclose // The library closes it.
		rig.Check(t, err)
		_ = socket.CloseNow()
	})

	t.Run("an address from a tag follows its instance's health", func(t *testing.T) {
		request := web.request("pointer.test", "/")
		request.AwaitBackends(t, "target")
		g.consul.SetHealth(t, pointer, api.HealthCritical)
		request.AwaitStatus(t, http.StatusServiceUnavailable)
		g.consul.SetHealth(t, pointer, api.HealthPassing)
		request.AwaitBackends(t, "target")
	})
}

func TestAnAddressFromATagGoesWithItsJob(t *testing.T) {
	t.Parallel()
	nomad, gateway := rig.StartNomad(t, rig.NomadOptions{}), newEdge(t)
	url := "traefik.http.services.pointer.loadbalancer.server.url=http://" + rig.StartBackend(t, "target").Address
	mockJob{name: "pointer", backend: onDriverIP(t, "pointer"), tags: traefikTags("pointer", url)}.run(t, nomad)
	rig.Serve(t, "--nomad", nomad.Addr, gateway.flag(), "--dialect", "traefik").RunEnvoy(t, rig.Delta, "--gateway", "edge")
	request := gateway.request("pointer.test", "/")
	request.AwaitBackends(t, "target")

	_, _, err := nomad.API.Jobs().Deregister("pointer", true, nil)
	rig.Check(t, err)
	rig.Await(t, "the target to get no traffic", func() error {
		response, err := request.TryWithin(t.Context())
		if err == nil && response.Backend() != "" {
			return fmt.Errorf("%s answers", response.Backend())
		}
		return err
	})
}

// upload sends a body, with a GET if it offers an upgrade, and returns the answer's status. It reads while it writes, as a refusal may come early.
func upload(t *testing.T, gateway edge, host string, size int, chunked bool, upgrade string) int {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+host, bytes.NewReader(make([]byte, size)))
	rig.Check(t, err)
	if chunked {
		request.ContentLength = -1
	}
	if upgrade != "" {
		request.Method, request.Header = http.MethodGet, http.Header{"Connection": {"Upgrade"}, "Upgrade": {upgrade}}
	}
	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", string(gateway))
	rig.Check(t, err)
	defer func() { _ = connection.Close() }()
	go func() { _ = request.Write(connection) }()
	response, err := http.ReadResponse(bufio.NewReader(connection), request)
	rig.Check(t, err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode
}
