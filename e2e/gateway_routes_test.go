package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// startSlowBackend answers with a long text, but tells hanging of a request for /hang and never answers it.
func startSlowBackend(t *testing.T, hanging chan<- struct{}) *rig.Backend {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set(rig.BackendHeader, "slow"); r.URL.Path == "/hang" {
			hanging <- struct{}{}
			<-r.Context().Done()
		}
		_, _ = io.WriteString(w, strings.Repeat("text ", 1000))
	}))
	t.Cleanup(server.Close)
	return &rig.Backend{Port: rig.Port(server.Listener.Addr().String())}
}

// serviceWith takes the tags and the backends' names as words. A service whose tags neither start
// with a host nor ask for a TCP route gets the host NAME.test.
func serviceWith(name, words string, backends map[string]*rig.Backend, members string) string {
	if !strings.Contains(words, "tcp_") && !strings.Contains(words, "sni=") && !strings.HasPrefix(words, "host") {
		words += " host=" + name + ".test"
	}
	var tags, instances []string
	for word := range strings.FieldsSeq(words) {
		tags = append(tags, "muster."+word)
	}
	for member := range strings.FieldsSeq(members) {
		instances = append(instances, fmt.Sprintf("{id: %s-%s, address: 127.0.0.1, port: %d}", name, member, backends[member].Port))
	}
	list, _ := json.Marshal(tags)
	return fmt.Sprintf("- {name: %s, tags: %s, instances: [%s]}\n", name, list, strings.Join(instances, ", "))
}

const routedConfiguration = `gateways:
- name: edge
  default: true
  listeners:
  - {name: http, address: "127.0.0.1:%d"}
  - {name: https, address: "127.0.0.1:%d", protocol: https, passthrough: true}
  - {name: behind, address: "127.0.0.1:%d", trusted_hops: 1}
  - {name: tcp, address: "127.0.0.1:%d", protocol: tcp}
  tcp_ports: 1024-65535
  certificates: {cert_file: %q, key_file: %q}
  upstream_ca_file: %q
  middlewares:
  - {name: staff, middlewares: marked, basic_auth: {users: %q}}
  - {name: marked, request_headers: {set: {X-By: file}}, response_headers: {set: {X-By: file}}}
  routes:
  - {name: own, service: silent, host: own.test, path: /app, strip_prefix: true, middlewares: staff}
  - {name: halves, split: ["silent:1", "consenting:0"], host: halves.test}
  - {name: gone, host: gone.test, redirect: {to: "https://own.test{uri}", status: 308}}
  - {name: stream, service: silent, tcp_port: %d}
`

func routedCatalog(backends map[string]*rig.Backend, ports map[string]int) string {
	var catalog strings.Builder
	catalog.WriteString("services:\n")
	for _, s := range [][3]string{
		{"fallback", "a", "host=m.test,*.wild.test"},
		{"matchers", "b", `host_regex=^v[0-9]+\.test$
			route.exact.host=m.test route.exact.path_exact=/exact/ route.regex.host=m.test route.regex.path_regex=^/id/[0-9]+$
			route.method.host=m.test route.method.method=put,PATCH route.wild.host=one.wild.test route.wild.path=/own
			route.header.host=m.test route.header.header.X-Env=beta route.header.header.X-Debug=*
			route.agent.host=m.test route.agent.header_regex.User-Agent=^curl/
			route.query.host=m.test route.query.query.V=2 route.search.host=m.test route.search.query_regex.q=^[a-c]+$
			route.near.host=m.test route.near.path=/near route.near.client_ip=127.0.0.0/8
			route.far.host=m.test route.far.path=/far route.far.client_ip=192.0.2.0/24
			route.first.path=/first route.first.priority=1 route.last.host=m.test route.last.path=/last route.last.priority=-1
			route.tls.host=m.test route.tls.path=/tls route.tls.tls_only=true
			route.plain.host=m.test route.plain.path=/plain route.plain.plain_only=true`},
		{"moved", "a", "path=/v1 strip_prefix=true add_prefix=/api"},
		{"replaced", "a", "replace_path=/index"},
		{"rewritten", "a", `replace_path_regex=^/u/([0-9]+)$ replace_path=/users/$1`},
		{"upgraded", "a", "redirect_to_https=true basic_auth.users=" + annsHash},
		{"away", "a", "redirect.to=https://new.test/from/{host}{uri}"},
		{"renamed", "a", `redirect.regex=^http://renamed\.test/old/(.*) redirect.to=http://renamed.test/new/$1 redirect.status=301`},
		{"headers", "a", `request_headers.set.X-From={client_ip}:100%{x} request_headers.remove=X-Drop middlewares=marked
			response_headers.set.X-By=tag response_headers.remove=Saw-User-Agent rewrite_host=inner.test`},
		{"addressed", "a", "rewrite_host_to_address=true"},
		{"modern", "a", "upstream_protocol=http2"},
		{"cors", "a", "cors.origins=https://app.test cors.methods=GET,PUT cors.max_age=1m cors.credentials=true basic_auth.users=" + annsHash},
		{"origins", "a", `cors.origin_regex=^https://[a-z]+\.app\.test$`},
		{"zipped", "slow", "compress=true"},
		{"hasty", "slow", "timeout=50ms route.idle.host=idle.test route.idle.idle_timeout=50ms"},
		{"office", "a", "ip_allow=192.0.2.0/24,127.0.0.1 ip_deny=192.0.2.7"},
		{"closed", "a", "ip_allow=192.0.2.0/24"},
		{"staff", "a", "basic_auth.users=" + annsHash + " basic_auth.user_header=X-User"},
		{"asking", "a", "forward_auth.service=consenting forward_auth.path=/auth forward_auth.response_headers=Saw-X-Forwarded-Uri"},
		{"wary", "a", "forward_auth.service=guard forward_auth.path=/auth forward_auth.tls=true forward_auth.host=inner.test forward_auth.request_headers=Token"},
		{"guard", "secure", "routed_by=wary"},
		{"limited", "a", "rate_limit.requests=1 rate_limit.per=1h rate_limit.per_header=Key"},
		{"metered", "a", "rate_limit.requests=1 rate_limit.per=1h rate_limit.per_client=true"},
		{"consenting", "b", "routed_by=asking,divided,forked"},
		{"silent", "b", "tcp_listener=tcp"},
		{"divided", "a", "split=divided:1,consenting:1"},
		{"forked", "a", fmt.Sprint("split=forked:1,consenting:1 tcp_port=", ports["split"])},
		{"retried", "a broken", "retry.attempts=3 retry.statuses=503"},
		{"ejecting", "a broken", "eject.consecutive=1 eject.for=1h"},
		{"failing", "a broken", "eject.percent=50 eject.for=1s"},
		{"sticky", "a b", "sticky.cookie=seat sticky.path=/app sticky.domain=sticky.test sticky.max_age=1h sticky.secure=true sticky.same_site=lax"},
		{"hashed", "a b", "balance=client_ip"},
		{"narrow", "slow", "max_requests=1"},
		{"single", "slow", "max_connections=1 timeout=1h route.queued.host=queued.test route.queued.max_connections=1 route.queued.timeout=50ms"},
		{"spread", "a b", "balance=random connect_timeout=2s route.least.host=least.test route.least.balance=least_request"},
		{"verified", "secure", "upstream_tls=true route.named.host=named.test route.named.upstream_tls=true route.named.upstream_server_name=inner.test"},
		{"misnamed", "secure", "upstream_tls=true"},
		{"stranger", "stranger", "upstream_tls=true route.lax.host=lax.test route.lax.upstream_tls=skip_verify"},
		{"proxied", "proxied", fmt.Sprint("host=proxied.test upstream_proxy_protocol=1 tcp_port=", ports["pp"])},
		{"binary", "proxied", "upstream_proxy_protocol=2"},
		{"streams", "a", fmt.Sprintf("tcp_port=%d ip_allow=127.0.0.1 route.x.tcp_port=%d route.x.ip_deny=127.0.0.1", ports["port"], ports["denied"])},
		{"passed", "stranger", "sni=*.passed.test"},
		{"ended", "b", "sni=ended.test tcp_tls=terminate"},

		{"mistyped", "a", "basic_auht.users=" + annsHash},
		{"unhashed", "a", "route.in.host=unhashed.test route.in.path=/in route.in.basic_auth.users=ann:secret"},
		{"undefined", "a", "middlewares=absent"},
		{"grabbing", "a", "split=silent:1"},
	} {
		catalog.WriteString(serviceWith(s[0], s[2], backends, s[1]))
	}
	return catalog.String()
}

func TestNativeRoutes(t *testing.T) {
	t.Parallel()
	ports := map[string]int{}
	for _, name := range []string{"http", "https", "behind", "tcp", "file", "port", "denied", "pp", "split"} {
		ports[name] = rig.FreePort(t)
	}
	certificates, hanging := rig.NewCertificates(t, "verified.test", "inner.test"), make(chan struct{}, 8)
	backends := map[string]*rig.Backend{
		"a": rig.StartBackend(t, "a"), "b": rig.StartBackend(t, "b"), "broken": rig.StartBackend(t, "broken"),
		"secure": rig.StartTLSBackend(t, "secure", certificates), "stranger": rig.StartTLSBackend(t, "stranger", rig.NewCertificates(t, "stranger.test")),
		"proxied": startProxiedBackend(t, "proxied"), "slow": startSlowBackend(t, hanging),
	}
	backends["broken"].SetHealthy(false)
	configuration := fmt.Sprintf(routedConfiguration, ports["http"], ports["https"], ports["behind"], ports["tcp"],
		certificates.CertFile, certificates.KeyFile, certificates.CAFile, annsHash, ports["file"])
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", configuration), "--file", rig.WriteFile(t, "catalog.yaml", routedCatalog(backends, ports)))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	gateway := edge(rig.Local(ports["http"]))

	expectExchanges(t, gateway, routedExchanges(func(name string) string { return rig.Local(ports[name]) }))
	expectExchanges(t, gateway, []exchange{
		{url: "addressed.test/", backend: "a", has: "Saw-Host: " + backends["a"].Address},
		{url: "modern.test/", backend: "a", has: rig.ProtocolHeader + ": HTTP/2.0"},
	})
	local(ports["split"]).AwaitBackends(t, "a", "b")
	t.Run("choice of instance", func(t *testing.T) { expectChoicesOfInstance(t, gateway) })
	t.Run("limits", func(t *testing.T) { expectLimits(t, gateway, hanging) })

	troubled := map[string]bool{}
	for _, problem := range server.Status(t).Problems {
		troubled[strings.Fields(problem.Subject)[1]] = true
	}
	// The route of matchers with a negative priority can never win.
	if got, want := slices.Sorted(maps.Keys(troubled)), []string{"grabbing", "matchers", "mistyped", "undefined", "unhashed"}; !slices.Equal(got, want) {
		t.Errorf("the problems are about %s, want %s", got, want)
	}
	if said := server.Ask(t, "status") + server.Output(); strings.Contains(said, "{SHA}") || strings.Contains(said, "ann:secret") {
		t.Errorf("a password shows in:\n%s", said)
	}
	if rendered := server.Ask(t, "render", "--gateway", "edge"); !strings.Contains(rendered, "ann:{SHA}") || strings.Contains(rendered, annsHash) {
		t.Error("render does not show a user without the hash")
	}
}

func routedExchanges(at func(port string) string) []exchange {
	return []exchange{
		// Matchers.
		{url: "v12.test/", backend: "b"},
		{url: "v1x.test/", status: 404},
		{url: "one.wild.test/own", backend: "b"},
		{url: "one.wild.test/owner", backend: "a"},
		{url: "m.test/exact/?x", backend: "b"},
		{url: "m.test/exact/x", backend: "a"},
		{url: "m.test/id/7?x", backend: "b"},
		{url: "m.test/id/x", backend: "a"},
		{url: "PUT m.test/", backend: "b"},
		{url: "POST m.test/", backend: "a"},
		{url: "m.test/", send: "X-Env: beta|X-Debug: 1", backend: "b"},
		{url: "m.test/", send: "X-Env: beta", backend: "a"},
		{url: "m.test/", send: "User-Agent: curl/8", backend: "b"},
		{url: "m.test/?a=1&V=2", backend: "b"},
		{url: "m.test/?v=2", backend: "a"},
		{url: "m.test/?q=abc", backend: "b"},
		{url: "m.test/?q=abcd", backend: "a"},
		{url: "m.test/near", backend: "b"},
		{url: "m.test/far", send: "X-Forwarded-For: 192.0.2.1", backend: "a"},
		{url: "m.test/first", backend: "b"},
		{url: "m.test/last", backend: "a"},
		{to: at("https"), url: "https://m.test/tls", backend: "b"},
		{url: "m.test/tls", backend: "a"},
		{to: at("https"), url: "https://m.test/plain", backend: "a"},
		{url: "m.test/plain", backend: "b"},

		// Requests and responses.
		{url: "moved.test/v1/x?y", backend: "a", target: "/api/x?y"},
		{url: "replaced.test/x?y", backend: "a", target: "/index?y"},
		{url: "rewritten.test/u/7?y", backend: "a", target: "/users/7?y"},
		{url: "rewritten.test/u/x", backend: "a"},
		{url: "upgraded.test/x?y", status: 301, has: "Location: https://upgraded.test/x?y"},
		{url: "POST upgraded.test/", status: 308},
		{to: at("https"), url: "https://upgraded.test/", status: 401},
		{url: "away.test/x?y", status: 302, has: "Location: https://new.test/from/away.test/x?y"},
		{url: "renamed.test/old/x", status: 301, has: "Location: http://renamed.test/new/x"},
		{url: "renamed.test/new/x", backend: "a"},
		{url: "headers.test/", send: "X-Drop: 1|X-From: me", backend: "a", has: "Saw-X-From: 127.0.0.1:100%{x}|Saw-X-Drop:|Saw-X-By: file|Saw-Host: inner.test|X-By: tag|Saw-User-Agent:"},
		{url: "OPTIONS cors.test/", send: "Origin: https://app.test|Access-Control-Request-Method: PUT", has: "Access-Control-Allow-Methods: GET,PUT|Access-Control-Max-Age: 60"},
		{url: "cors.test/", send: "Origin: https://app.test|" + annsPassword, backend: "a", has: "Access-Control-Allow-Origin: https://app.test|Access-Control-Allow-Credentials: true"},
		{url: "cors.test/", send: "Origin: https://other.test|" + annsPassword, backend: "a", has: "Access-Control-Allow-Origin:"},
		{url: "origins.test/", send: "Origin: https://a.app.test", backend: "a", has: "Access-Control-Allow-Origin: https://a.app.test"},
		{url: "origins.test/", send: "Origin: https://a.app.test.other", backend: "a", has: "Access-Control-Allow-Origin:"},
		{url: "zipped.test/big", send: "Accept-Encoding: gzip", backend: "slow", has: "Content-Encoding: gzip"},

		// Access.
		{url: "office.test/", backend: "a"},
		{to: at("behind"), url: "office.test/", send: "X-Forwarded-For: 192.0.2.1", backend: "a"},
		{to: at("behind"), url: "office.test/", send: "X-Forwarded-For: 192.0.2.7", status: 403},
		{to: at("behind"), url: "office.test/", send: "X-Forwarded-For: 198.51.100.1", status: 403},
		{url: "closed.test/", send: "X-Forwarded-For: 192.0.2.1", status: 403},
		{url: "staff.test/", send: "Authorization: Basic YW5uOng=", status: 401},
		{url: "staff.test/", send: "X-User: bob|" + annsPassword, backend: "a", has: "Saw-X-User: ann|Saw-Authorization:"},
		{url: "asking.test/x", status: 401, backend: "b", target: "/auth"},
		{url: "asking.test/x", send: "Token: good|Saw-X-Forwarded-Uri: bob", backend: "a", has: "Saw-Saw-X-Forwarded-Uri: /x"},
		{url: "wary.test/", send: "Token: bad|Other: 1", status: 401, backend: "secure", has: "Saw-Token: bad|Saw-Other:|X-Server-Name: inner.test"},
		{url: "wary.test/", send: "Token: good|Other: 1", backend: "a", has: "Saw-Other: 1"},
		{url: "limited.test/", send: "Key: 1", backend: "a"},
		{url: "limited.test/", send: "Key: 1", status: 429},
		{url: "limited.test/", send: "Key: 2", backend: "a"},
		{to: at("behind"), url: "metered.test/", send: "X-Forwarded-For: 192.0.2.1", backend: "a"},
		{to: at("behind"), url: "metered.test/", send: "X-Forwarded-For: 192.0.2.1", status: 429},
		{to: at("behind"), url: "metered.test/", send: "X-Forwarded-For: 192.0.2.2", backend: "a"},
		{url: "mistyped.test/", send: annsPassword, status: 403},
		{url: "unhashed.test/in", send: annsPassword, status: 403},
		{url: "unhashed.test/out", backend: "a"},
		{url: "undefined.test/", status: 403},
		{url: "grabbing.test/", status: 403},

		// Towards instances.
		{url: "verified.test/", backend: "secure"},
		{url: "named.test/", backend: "secure"},
		{url: "misnamed.test/", status: 503},
		{url: "stranger.test/", status: 503},
		{url: "lax.test/", backend: "stranger"},
		{url: "proxied.test/", backend: "proxied", has: "Proxy-Version: 1"},
		{url: "binary.test/", backend: "proxied", has: "Proxy-Version: 2"},

		// TCP.
		{to: at("port"), url: "any/", backend: "a", has: "Saw-X-Forwarded-For:"},
		{to: at("denied"), url: "any/", status: cutOff},
		{to: at("tcp"), url: "any/", backend: "b"},
		{to: at("pp"), url: "any/", backend: "proxied"},
		{to: at("https"), url: "https://x.passed.test/", backend: "stranger"},
		{to: at("https"), url: "https://ended.test/", backend: "b", has: "Saw-X-Forwarded-For:"},

		// Routes of the file.
		{url: "own.test/app/x", status: 401},
		{url: "own.test/app/x", send: annsPassword, backend: "b", target: "/x", has: "Saw-X-By: file|X-By: file"},
		{url: "halves.test/", backend: "b"},
		{url: "gone.test/x?y", status: 308, has: "Location: https://own.test/x?y"},
		{to: at("file"), url: "any/", backend: "b"},
	}
}

func expectChoicesOfInstance(t *testing.T, gateway edge) {
	t.Helper()
	for _, host := range []string{"divided.test", "spread.test", "least.test"} {
		gateway.request(host, "/").AwaitBackends(t, "a", "b")
	}
	gateway.request("ejecting.test", "/health").AwaitBackends(t, "a")
	rig.Await(t, "an ejection by percentage", func() error {
		// A run that ended at its first failure might not send the ten that an instance is judged by.
		var failures []error
		for range 20 {
			failures = append(failures, exchange{to: string(gateway), url: "failing.test/health", backend: "a"}.try(t.Context()))
		}
		return errors.Join(failures...)
	})

	sticky := gateway.request("sticky.test", "/app")
	first := sticky.Expect(t, http.StatusOK)
	cookie, err := http.ParseSetCookie(first.Header.Get("Set-Cookie"))
	rig.Check(t, err)
	sticky.Header = http.Header{"Cookie": {"seat=" + cookie.Value}}
	if cookie.Value, cookie.Quoted = "", false; cookie.String() != "seat=; Path=/app; Domain=sticky.test; Max-Age=3600; HttpOnly; Secure; SameSite=Lax" {
		t.Errorf("the cookie is %q", cookie.Raw)
	}
	hashed := gateway.request("hashed.test", "/")
	for _, c := range []struct {
		request rig.Request
		backend string
	}{
		{sticky, first.Backend()},
		{hashed, hashed.Expect(t, http.StatusOK).Backend()},
		{gateway.request("retried.test", "/health"), "a"},
	} {
		if counts, err := c.request.Spread(8); counts[c.backend] != 8 {
			t.Errorf("%s reaches %v, want only %s: %v", c.request.Host, counts, c.backend, err)
		}
	}
}

func expectLimits(t *testing.T, gateway edge, hanging <-chan struct{}) {
	t.Helper()
	for _, url := range []string{"narrow.test/hang", "single.test/hang"} {
		ended := make(chan error, 1)
		// The request ends with this test.
		go func() { ended <- exchange{to: string(gateway), url: url}.try(t.Context()) }()
		select {
		case <-hanging:
		case err := <-ended:
			t.Fatalf("%s did not hang: %v", url, err)
		}
	}
	expectExchanges(t, gateway, []exchange{
		{url: "narrow.test/", status: 503},
		{url: "queued.test/", status: 504},
		{url: "hasty.test/hang", status: 504},
		{url: "idle.test/hang", status: 504},
	})
}
