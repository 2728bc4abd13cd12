package e2e

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

// reflector answers with what it was sent, each header as Saw-NAME. Some paths do more.
type reflector struct {
	name string
	// hanging is told of each request for /hang, which is never answered.
	hanging chan struct{}
}

func (b reflector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	for name, values := range r.Header {
		w.Header()["Saw-"+name] = values
	}
	w.Header().Set("Saw-Host", r.Host)
	w.Header().Set("Saw-Protocol", r.Proto)
	w.Header().Set(rig.BackendHeader, b.name)
	w.Header().Set(rig.TargetHeader, r.RequestURI)
	w.Header().Set("X-Powered-By", "Go")
	switch {
	case b.name == "broken":
		w.WriteHeader(http.StatusInternalServerError)
	case r.URL.Path == "/hang":
		b.hanging <- struct{}{}
		<-r.Context().Done()
	case r.URL.Path == "/big":
		_, _ = io.WriteString(w, strings.Repeat("text ", 1000))
	case r.URL.Path == "/verify" && r.Header.Get("Token") != "good":
		w.WriteHeader(http.StatusTeapot)
	case r.URL.Path == "/verify":
		w.Header().Set("X-User", "ann "+r.Header.Get("X-Forwarded-Uri"))
	}
}

// routedFleet is one gateway, and the catalog that it serves.
type routedFleet struct {
	ports    map[string]int
	hanging  chan struct{}
	services strings.Builder
}

func (f *routedFleet) startBackend(t *testing.T, name string, certificates *rig.Certificates) {
	t.Helper()
	server := httptest.NewUnstartedServer(reflector{name, f.hanging})
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Config.Protocols = new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	if certificates == nil {
		server.Start()
	} else {
		pair, err := tls.LoadX509KeyPair(certificates.CertFile, certificates.KeyFile)
		rig.Check(t, err)
		server.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	f.ports[name] = rig.Port(server.Listener.Addr().String())
}

// startProxied starts a backend whose name is the start of the first line that it is sent.
func (f *routedFleet) startProxied(t *testing.T) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", rig.Local(0))
	rig.Check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	f.ports["proxied"] = rig.Port(listener.Addr().String())
	go func() {
		for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
			reader := bufio.NewReader(connection)
			line, _ := reader.ReadString('\n')
			_, _ = http.ReadRequest(reader)
			_, _ = fmt.Fprintf(connection, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n%s: %.20s\r\n\r\n", rig.BackendHeader, line)
			_ = connection.Close()
		}
	}()
}

// register takes the backends and the tags as words. A service whose tags ask for no TCP route and
// name no host gets NAME.test.
func (f *routedFleet) register(name, backends, words string) {
	if !strings.Contains(words, "tcp_") && !strings.Contains(words, "sni=") && !strings.HasPrefix(words, "host") {
		words += " host=" + name + ".test"
	}
	var tags, instances []string
	for word := range strings.FieldsSeq(words) {
		tags = append(tags, "muster."+word)
	}
	for backend := range strings.FieldsSeq(backends) {
		instances = append(instances, fmt.Sprintf("{id: %s-%s, address: 127.0.0.1, port: %d}", name, backend, f.ports[backend]))
	}
	list, _ := json.Marshal(tags)
	fmt.Fprintf(&f.services, "- {name: %s, tags: %s, instances: [%s]}\n", name, list, strings.Join(instances, ", "))
}

// send takes "[METHOD] URL", and then a line for each header. It dials the port that the URL's
// fragment names, or else its scheme.
func (f *routedFleet) send(t *testing.T, text string) (*http.Response, error) {
	t.Helper()
	lines := strings.Split(text, "\n")
	method, url, hasMethod := strings.Cut(lines[0], " ")
	if !hasMethod {
		method, url = http.MethodGet, method
	}
	url, via, _ := strings.Cut(url, "#")
	request, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		return nil, err
	}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ": ")
		request.Header.Set(name, value)
	}
	request.Host, request.URL.Host = request.URL.Host, rig.Local(f.ports[cmp.Or(via, request.URL.Scheme)])
	transport := &http.Transport{DisableKeepAlives: true, DisableCompression: true, TLSClientConfig: &tls.Config{ServerName: request.Host, InsecureSkipVerify: true}}
	return transport.RoundTrip(request)
}

// outcome is the status, the backend and what it was asked for, and then the headers that are named.
func (f *routedFleet) outcome(t *testing.T, request string, headers ...string) string {
	t.Helper()
	response, err := f.send(t, request)
	if err != nil {
		return "closed"
	}
	defer func() { _ = response.Body.Close() }()
	text := strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get(rig.BackendHeader), " ", response.Header.Get(rig.TargetHeader)))
	for _, name := range headers {
		text += "\n" + name + ": " + response.Header.Get(name)
	}
	return text
}

func (f *routedFleet) expect(t *testing.T, request, want string) {
	t.Helper()
	var headers []string
	for _, line := range strings.Split(want, "\n")[1:] {
		name, _, _ := strings.Cut(line, ":")
		headers = append(headers, name)
	}
	if got := f.outcome(t, request, headers...); got != want {
		t.Errorf("%q:\n got %q\nwant %q", request, got, want)
	}
}

func (f *routedFleet) tally(t *testing.T, request string, times int) map[string]int {
	t.Helper()
	counts := map[string]int{}
	for range times {
		counts[f.outcome(t, request)]++
	}
	return counts
}

const (
	staffUser  = "ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="
	staffLogin = "\nAuthorization: Basic YW5uOnNlY3JldA=="
)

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

func startRoutedFleet(t *testing.T) (*routedFleet, *rig.Server) {
	t.Helper()
	f := &routedFleet{ports: map[string]int{}, hanging: make(chan struct{}, 8)}
	for _, name := range []string{"http", "https", "behind", "tcp", "file", "port", "denied", "pp"} {
		f.ports[name] = rig.FreePort(t)
	}
	certificates := rig.NewCertificates(t, "verified.test", "inner.test")
	for _, name := range []string{"a", "b", "broken"} {
		f.startBackend(t, name, nil)
	}
	f.startBackend(t, "secure", certificates)
	f.startBackend(t, "stranger", rig.NewCertificates(t, "stranger.test"))
	f.startProxied(t)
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
		{"upgraded", "a", "redirect_to_https=true basic_auth.users=" + staffUser},
		{"away", "a", "redirect.to=https://new.test/from/{host}{uri}"},
		{"renamed", "a", `redirect.regex=^http://renamed\.test/old/(.*) redirect.to=http://renamed.test/new/$1 redirect.status=301`},
		{"headers", "a", `request_headers.set.X-From={client_ip}:100%{x} request_headers.remove=X-Drop middlewares=marked
			response_headers.set.X-By=tag response_headers.remove=X-Powered-By rewrite_host=inner.test`},
		{"addressed", "a", "rewrite_host_to_address=true upstream_protocol=http2"},
		{"cors", "a", "cors.origins=https://app.test cors.methods=GET,PUT cors.max_age=1m cors.credentials=true basic_auth.users=" + staffUser},
		{"zipped", "a", "compress=true"},
		{"hasty", "a", "timeout=50ms route.idle.host=idle.test route.idle.idle_timeout=50ms"},
		{"office", "a", "ip_allow=192.0.2.0/24,127.0.0.1 ip_deny=192.0.2.7"},
		{"closed", "a", "ip_allow=192.0.2.0/24"},
		{"staff", "a", "basic_auth.users=" + staffUser + " basic_auth.user_header=X-User"},
		{"asking", "a", "forward_auth.service=consenting forward_auth.path=/verify forward_auth.response_headers=X-User"},
		{"limited", "a", "rate_limit.requests=1 rate_limit.per=1h rate_limit.per_header=Key"},
		{"metered", "a", "rate_limit.requests=1 rate_limit.per=1h rate_limit.per_client=true"},
		{"consenting", "b", "routed_by=asking,divided"},
		{"silent", "b", "tcp_listener=tcp"},
		{"divided", "a", "split=divided:1,consenting:1"},
		{"retried", "a broken", "retry.attempts=3 retry.statuses=500"},
		{"ejecting", "a broken", "eject.consecutive=1 eject.for=1h"},
		{"sticky", "a b", "sticky.cookie=seat"},
		{"hashed", "a b", "balance=client_ip"},
		{"narrow", "a", "max_requests=1"},
		{"single", "a", "max_connections=1 timeout=1h route.queued.host=queued.test route.queued.max_connections=1 route.queued.timeout=50ms"},
		{"spread", "a b", "balance=random connect_timeout=2s route.least.host=least.test route.least.balance=least_request"},
		{"verified", "secure", "upstream_tls=true route.named.host=named.test route.named.upstream_tls=true route.named.upstream_server_name=inner.test"},
		{"misnamed", "secure", "upstream_tls=true"},
		{"stranger", "stranger", "upstream_tls=true route.lax.host=lax.test route.lax.upstream_tls=skip_verify"},
		{"proxied", "proxied", fmt.Sprint("host=proxied.test upstream_proxy_protocol=1 tcp_port=", f.ports["pp"])},
		{"streams", "a", fmt.Sprintf("tcp_port=%d ip_allow=127.0.0.1 route.x.tcp_port=%d route.x.ip_deny=127.0.0.1", f.ports["port"], f.ports["denied"])},
		{"passed", "stranger", "sni=*.passed.test"},
		{"ended", "b", "sni=ended.test tcp_tls=terminate"},

		{"mistyped", "a", "basic_auht.users=" + staffUser},
		{"unhashed", "a", "route.in.host=unhashed.test route.in.path=/in route.in.basic_auth.users=ann:secret"},
		{"undefined", "a", "middlewares=absent"},
		{"grabbing", "a", "split=silent:1"},
	} {
		f.register(s[0], s[1], s[2])
	}
	configuration := fmt.Sprintf(routedConfiguration, f.ports["http"], f.ports["https"], f.ports["behind"], f.ports["tcp"],
		certificates.CertFile, certificates.KeyFile, certificates.CAFile, staffUser, f.ports["file"])
	server := rig.Serve(t, "--config", rig.WriteFile(t, "muster.yaml", configuration), "--file", rig.WriteFile(t, "catalog.yaml", "services:\n"+f.services.String()))
	server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	return f, server
}

func TestNativeRoutes(t *testing.T) {
	t.Parallel()
	f, server := startRoutedFleet(t)
	for name, cases := range routedCases {
		t.Run(name, func(t *testing.T) {
			for _, c := range cases {
				f.expect(t, c[0], c[1])
			}
		})
	}
	t.Run("choice of instance", f.testChoiceOfInstance)
	t.Run("limits", f.testLimits)
	t.Run("host from address", func(t *testing.T) {
		got := f.outcome(t, "http://addressed.test/", "Saw-Protocol", "Saw-Host")
		if want := "200 a /\nSaw-Protocol: HTTP/2.0\nSaw-Host: " + rig.Local(f.ports["a"]); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
	t.Run("problems", func(t *testing.T) {
		subjects := map[string]bool{}
		for _, problem := range server.Status(t).Problems {
			subjects[strings.Fields(problem.Subject)[1]] = true
		}
		if got, want := fmt.Sprint(subjects), "map[grabbing:true mistyped:true undefined:true unhashed:true]"; got != want {
			t.Errorf("the problems are about %s, want %s", got, want)
		}
		if said := server.Ask(t, "status") + server.Output(); strings.Contains(said, "5en6G6") || strings.Contains(said, "secret") {
			t.Errorf("a password shows in:\n%s", said)
		}
	})
}

// routedCases pair what send takes with what outcome gives.
var routedCases = map[string][][2]string{
	"matchers": {
		{"http://v12.test/", "200 b /"},
		{"http://v1x.test/", "404"},
		{"http://one.wild.test/own", "200 b /own"},
		{"http://one.wild.test/owner", "200 a /owner"},
		{"http://m.test/exact/?x", "200 b /exact/?x"},
		{"http://m.test/exact/x", "200 a /exact/x"},
		{"http://m.test/id/7?x", "200 b /id/7?x"},
		{"http://m.test/id/x", "200 a /id/x"},
		{"PUT http://m.test/", "200 b /"},
		{"POST http://m.test/", "200 a /"},
		{"http://m.test/\nX-Env: beta\nX-Debug: 1", "200 b /"},
		{"http://m.test/\nX-Env: beta", "200 a /"},
		{"http://m.test/\nUser-Agent: curl/8", "200 b /"},
		{"http://m.test/?a=1&V=2", "200 b /?a=1&V=2"},
		{"http://m.test/?v=2", "200 a /?v=2"},
		{"http://m.test/?q=abc", "200 b /?q=abc"},
		{"http://m.test/?q=abcd", "200 a /?q=abcd"},
		{"http://m.test/near", "200 b /near"},
		{"http://m.test/far\nX-Forwarded-For: 192.0.2.1", "200 a /far"},
		{"http://m.test/first", "200 b /first"},
		{"http://m.test/last", "200 a /last"},
		{"https://m.test/tls", "200 b /tls"},
		{"http://m.test/tls", "200 a /tls"},
		{"https://m.test/plain", "200 a /plain"},
		{"http://m.test/plain", "200 b /plain"},
	},
	"requests and responses": {
		{"http://moved.test/v1/x?y", "200 a /api/x?y"},
		{"http://replaced.test/x?y", "200 a /index?y"},
		{"http://rewritten.test/u/7?y", "200 a /users/7?y"},
		{"http://rewritten.test/u/x", "200 a /u/x"},
		{"http://upgraded.test/x?y", "301\nLocation: https://upgraded.test/x?y"},
		{"POST http://upgraded.test/", "308"},
		{"https://upgraded.test/", "401"},
		{"http://away.test/x?y", "302\nLocation: https://new.test/from/away.test/x?y"},
		{"http://renamed.test/old/x", "301\nLocation: http://renamed.test/new/x"},
		{"http://renamed.test/new/x", "200 a /new/x"},
		{"http://headers.test/\nX-Drop: 1\nX-From: me", "200 a /\nSaw-X-From: 127.0.0.1:100%{x}\nSaw-X-Drop: \nSaw-X-By: file\nSaw-Host: inner.test\nX-By: tag\nX-Powered-By: "},
		{"OPTIONS http://cors.test/\nOrigin: https://app.test\nAccess-Control-Request-Method: PUT", "200\nAccess-Control-Allow-Methods: GET,PUT\nAccess-Control-Max-Age: 60"},
		{"http://cors.test/\nOrigin: https://app.test" + staffLogin, "200 a /\nAccess-Control-Allow-Origin: https://app.test\nAccess-Control-Allow-Credentials: true"},
		{"http://cors.test/\nOrigin: https://other.test" + staffLogin, "200 a /\nAccess-Control-Allow-Origin: "},
		{"http://zipped.test/big\nAccept-Encoding: gzip", "200 a /big\nContent-Encoding: gzip"},
		{"http://m.test/big\nAccept-Encoding: gzip", "200 a /big\nContent-Encoding: "},
	},
	"access": {
		{"http://office.test/", "200 a /"},
		{"http://office.test/#behind\nX-Forwarded-For: 192.0.2.1", "200 a /"},
		{"http://office.test/#behind\nX-Forwarded-For: 192.0.2.7", "403"},
		{"http://office.test/#behind\nX-Forwarded-For: 198.51.100.1", "403"},
		{"http://closed.test/\nX-Forwarded-For: 192.0.2.1", "403"},
		{"http://staff.test/\nAuthorization: Basic YW5uOng=", "401"},
		{"http://staff.test/\nX-User: bob" + staffLogin, "200 a /\nSaw-X-User: ann\nSaw-Authorization: "},
		{"http://asking.test/x", "418 b /verify"},
		{"http://asking.test/x\nToken: good\nX-User: bob", "200 a /x\nSaw-X-User: ann /x"},
		{"http://limited.test/\nKey: 1", "200 a /"},
		{"http://limited.test/\nKey: 1", "429"},
		{"http://limited.test/\nKey: 2", "200 a /"},
		{"http://metered.test/#behind\nX-Forwarded-For: 192.0.2.1", "200 a /"},
		{"http://metered.test/#behind\nX-Forwarded-For: 192.0.2.1", "429"},
		{"http://metered.test/#behind\nX-Forwarded-For: 192.0.2.2", "200 a /"},
		{"http://mistyped.test/" + staffLogin, "403"},
		{"http://unhashed.test/in" + staffLogin, "403"},
		{"http://unhashed.test/out", "200 a /out"},
		{"http://undefined.test/", "403"},
		{"http://grabbing.test/", "403"},
	},
	"towards instances": {
		{"http://verified.test/", "200 secure /"},
		{"http://named.test/", "200 secure /"},
		{"http://misnamed.test/", "503"},
		{"http://stranger.test/", "503"},
		{"http://lax.test/", "200 stranger /"},
		{"http://proxied.test/", "200 PROXY TCP4 127.0.0.1"},
	},
	"TCP": {
		{"http://any/#port", "200 a /\nSaw-X-Forwarded-For: "},
		{"http://any/#denied", "closed"},
		{"http://any/#tcp", "200 b /"},
		{"http://any/#pp", "200 PROXY TCP4 127.0.0.1"},
		{"https://x.passed.test/", "200 stranger /"},
		{"https://ended.test/", "200 b /\nSaw-X-Forwarded-For: "},
	},
	"routes of the file": {
		{"http://own.test/app/x", "401"},
		{"http://own.test/app/x" + staffLogin, "200 b /x\nSaw-X-By: file\nX-By: file"},
		{"http://halves.test/", "200 b /"},
		{"http://gone.test/x?y", "308\nLocation: https://own.test/x?y"},
		{"http://any/#file", "200 b /"},
	},
}

func (f *routedFleet) testChoiceOfInstance(t *testing.T) {
	const a, b = "200 a /", "200 b /"
	for _, request := range []string{"http://divided.test/", "http://spread.test/", "http://least.test/"} {
		if counts := f.tally(t, request, 40); counts[a] == 0 || counts[b] == 0 || len(counts) != 2 {
			t.Errorf("%s gives %v", request, counts)
		}
	}
	if counts := f.tally(t, "http://retried.test/", 8); counts[a] != 8 {
		t.Errorf("retries give %v", counts)
	}
	if counts := f.tally(t, "http://hashed.test/", 8); counts[a] != 8 && counts[b] != 8 {
		t.Errorf("one client reaches %v", counts)
	}
	rig.Await(t, "the broken instance to be ejected", func() error {
		if counts := f.tally(t, "http://ejecting.test/", 8); counts[a] != 8 {
			return fmt.Errorf("requests give %v", counts)
		}
		return nil
	})
	first, cookie, _ := strings.Cut(f.outcome(t, "http://sticky.test/", "Set-Cookie"), "\nSet-Cookie: ")
	cookie, _, _ = strings.Cut(cookie, ";")
	if counts := f.tally(t, "http://sticky.test/\nCookie: "+cookie, 8); counts[first] != 8 || !strings.HasPrefix(cookie, "seat=") {
		t.Errorf("after %q, cookie %q gives %v", first, cookie, counts)
	}
}

func (f *routedFleet) testLimits(t *testing.T) {
	for _, request := range []string{"http://narrow.test/hang", "http://single.test/hang"} {
		ended := make(chan string, 1)
		// The request ends with this test.
		go func() { ended <- f.outcome(t, request) }()
		select {
		case <-f.hanging:
		case outcome := <-ended:
			t.Fatalf("%s gives %q", request, outcome)
		}
	}
	f.expect(t, "http://narrow.test/", "503")
	f.expect(t, "http://queued.test/", "504")
	f.expect(t, "http://hasty.test/hang", "504")
	f.expect(t, "http://idle.test/hang", "504")
}
