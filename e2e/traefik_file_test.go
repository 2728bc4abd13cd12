package e2e

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// fileSite is Traefik and Muster on one folder of dynamic configuration, and on one Consul.
type fileSite struct {
	*traefikPair
	// state is the server's own folder.
	folder, state string
	// values replace each <name> in the files.
	values  map[string]string
	checked *rig.Backend
	// copies has what the mirror has been sent.
	copies sync.Map
	// unanswered counts the requests to the server that never answers.
	unanswered atomic.Int64
}

// serve starts a server that is in no catalog.
func (s *fileSite) serve(t *testing.T, name string, handler http.Handler, secure *tls.Config) {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.Config.Protocols, server.Config.ErrorLog = new(http.Protocols), log.New(io.Discard, "", 0)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetHTTP2(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	if server.TLS = secure; secure != nil {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	s.values[name] = server.Listener.Addr().String()
	s.values[name+".port"] = strconv.Itoa(rig.Port(s.values[name]))
}

func (s *fileSite) fill(text string) string {
	for name, value := range s.values {
		text = strings.ReplaceAll(text, "<"+name+">", value)
	}
	return text
}

// write saves a file of the folder whole. Its draft has an ending that neither proxy reads.
func (s *fileSite) write(t *testing.T, name, text string) {
	t.Helper()
	rig.Rewrite(t, filepath.Join(s.folder, name), s.fill(text))
}

func (s *fileSite) startServers(t *testing.T) {
	t.Helper()
	backend, second := rig.NewCertificates(t, "backend.test", "spiffe://test/backend"), rig.NewCertificates(t, "second.test")
	s.checked = rig.StartBackend(t, "checked")
	s.values = map[string]string{
		"gateway.crt": s.certificates.CertFile, "gateway.key": s.certificates.KeyFile, "checked": s.checked.Address,
		"second.crt": second.CertFile, "second.key": second.KeyFile, "second.ca": second.CAFile,
		"stranger.ca": rig.WriteFile(t, "stranger.pem", rig.ReadFile(t, second.CAFile)),
		"backend.ca":  backend.CAFile, "backend.pem": strconv.Quote(rig.ReadFile(t, backend.CAFile)),
	}
	inline := rig.NewCertificates(t, "inline.test")
	for name, path := range map[string]string{
		"second.crt.pem": second.CertFile, "second.key.pem": second.KeyFile, "inline.crt.pem": inline.CertFile, "inline.key.pem": inline.KeyFile,
	} {
		s.values[name] = strconv.Quote(rig.ReadFile(t, path))
	}
	pair, err := tls.LoadX509KeyPair(backend.CertFile, backend.KeyFile)
	rig.Check(t, err)
	s.serve(t, "a", telling("a"), nil)
	s.serve(t, "b", telling("b"), nil)
	s.serve(t, "tls", telling("tls"), &tls.Config{Certificates: []tls.Certificate{pair}, NextProtos: []string{"h2", "http/1.1"}})
	s.serve(t, "mtls", telling("mtls"), &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: rig.Trusting(t, second).RootCAs,
	})
	s.serve(t, "tls12", telling("tls12"), &tls.Config{
		Certificates: []tls.Certificate{pair}, MaxVersion: tls.VersionTLS12, CipherSuites: []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256},
	})
	s.serve(t, "tls13", telling("tls13"), &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS13})
	s.serve(t, "silent", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		s.unanswered.Add(1)
		<-r.Context().Done()
	}), nil)
	var dropped sync.Map
	s.serve(t, "dropping", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, isRepeat := dropped.LoadOrStore(r.RequestURI, true); !isRepeat {
			panic(http.ErrAbortHandler)
		}
	}), nil)
	s.serve(t, "copy", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		s.copies.Store(fmt.Sprint(r.Method, " ", r.Host, r.RequestURI, " ", string(body)), true)
	}), nil)
}

const fileSiteGateway = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    expose_by_default: true
    namespaces: [default, other]
    traefik: {file: %q, default_transport: {root_cas: ["<backend.ca>"]}, default_tcp_transport: {root_cas: ["<backend.ca>"]}}
    listeners:
      - {name: web, address: %q}
      - {name: websecure, address: %q, protocol: https, passthrough: true}
      - {name: db, address: %q, protocol: tcp, routes: named}
      - {name: dbtls, address: %q, protocol: tcp, routes: named}
`

func startFileSite(t *testing.T) *fileSite {
	t.Helper()
	s := &fileSite{traefikPair: newTraefikPair(t), folder: t.TempDir(), state: t.TempDir()}
	s.startServers(t)
	rig.Check(t, os.Mkdir(filepath.Join(s.folder, "more"), 0o700))
	for _, name := range []string{"routers.yml", "services.yml", "more/tcp.toml"} {
		s.write(t, name, rig.ReadFile(t, rig.Source("e2e/testdata/traefik_file/"+name)))
	}
	for name, tags := range map[string]string{
		"tagged": "routers.tagged.rule=Host(`tagged.test`) services.tagged.loadbalancer.server.port={port} " +
			"middlewares.mark.headers.customrequestheaders.X-A=tags " +
			"middlewares.guard.chain.middlewares=ask middlewares.ask.forwardauth.address=http://<b>/auth",
		// Its own definitions of these names must not count.
		"tofile": "routers.tofile.rule=Host(`tofile.test`) routers.tofile.service=two@file routers.tofile.middlewares=office@file " +
			"middlewares.office.addprefix.prefix=/own services.two.loadbalancer.server.port={port}",
		"touneven": "routers.touneven.rule=Host(`tounevenfile.test`) routers.touneven.service=uneven@file",
		"carried": "routers.carried.rule=Host(`carried.test`) services.carried.loadbalancer.server.url=https://<mtls> " +
			"services.carried.loadbalancer.serverstransport=mutual@file",
	} {
		s.add(t, name, false, strings.Fields(strings.ReplaceAll(" "+s.fill(tags), " ", " traefik.http.")))
	}
	s.consul.Put(t, api.Node{Node: "apps", Address: "127.0.0.1"}, s.services...)

	args := []string{
		"--providers.file.directory=" + s.folder, "--ping.manualrouting", "--api", "--entrypoints.web.asdefault", "--entrypoints.websecure.asdefault",
		"--serverstransport.rootcas=" + s.values["backend.ca"], "--tcpserverstransport.tls.rootcas=" + s.values["backend.ca"],
	}
	for name, port := range s.ports {
		args = append(args, fmt.Sprintf("--entrypoints.%s.address=%s", name, rig.Address(traefikIP, port)))
	}
	rig.StartTraefik(t, s.consul, args...)
	at := func(name string) string { return rig.Address(envoyIP, s.ports[name]) }
	config := s.fill(fmt.Sprintf(fileSiteGateway, s.folder, at("web"), at("websecure"), at("db"), at("dbtls")))
	s.server = rig.Serve(t, "--consul", s.consul.Addr, "--state-dir", s.state, "--config", rig.WriteFile(t, "muster.yaml", config))
	s.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	s.server.AwaitSynced(t, 1)
	s.expect(t, "soon GET http://totags.test/ => 200 tagged")
	return s
}

// expect checks cases in the form of testdata/traefik.txt.
func (s *fileSite) expect(t *testing.T, cases string) {
	t.Helper()
	for i, line := range strings.Split(strings.TrimSpace(s.fill(cases)), "\n") {
		probe, want, _ := strings.Cut(strings.TrimSpace(line), " => ")
		probe, settles := strings.CutPrefix(probe, "soon ")
		writtenCase{line: i + 1, probe: probe, want: strings.Split(want, " | "), settles: settles}.check(t, s.traefikPair)
	}
}

// onBoth runs a check with a request to each proxy.
func (s *fileSite) onBoth(host string, check func(rig.Request)) {
	for _, ip := range []string{traefikIP, envoyIP} {
		check(rig.Request{To: rig.Address(ip, s.ports["web"]), Host: host})
	}
}

// awaitAnswerers waits until a run of requests is answered by just these servers, each named with the host that it is sent.
func awaitAnswerers(t *testing.T, request rig.Request, want ...string) {
	t.Helper()
	rig.Await(t, fmt.Sprint(want, " to answer at ", request.To), func() error {
		seen := map[string]bool{}
		for range 40 {
			response, err := request.Try()
			if err != nil {
				return err
			}
			name := fmt.Sprint(response.Status, response.Backend())
			if words := strings.Fields(response.Header.Get("X-Seen")); len(words) > 2 {
				name = words[0] + " " + words[2]
			}
			seen[name] = true
		}
		if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
			return fmt.Errorf("the answers are from %q", got)
		}
		return nil
	})
}

func TestSameFilesAsTraefik(t *testing.T) {
	t.Parallel()
	s := startFileSite(t)
	t.Run("requests", func(t *testing.T) { s.expect(t, fileCases) })
	t.Run("certificates", s.testCertificates)
	t.Run("services made of others", s.testComposedServices)
	t.Run("mirrors", s.testMirrors)
	t.Run("hashes", s.testHashes)
	t.Run("timeouts", s.testTimeouts)
	t.Run("keys stay private", s.testKeysStayPrivate)
	t.Run("origins", s.testOrigins)
	t.Run("edits", s.testEdits)
}

const fileCases = `
GET http://one.test/x?y => 200 a /x?y host=one.test
GET http://named.test/ => 200 a host=named.test
GET http://ownhost.test/ => 200 b host=localhost:<b.port>
GET http://kept.test/x => 200 a /base/x
GET http://h2c.test/ => 200 HTTP/2.0
GET http://empty.test/ => 503
GET http://onguard.test/ => 403
GET http://onguard.test/ from=127.0.4.1 => 200 a
GET http://pinned.test/ => 200 tls HTTP/2.0 host=pinned.test
GET http://untrusted.test/ => 500 | 503
GET http://misnamed.test/ => 500 | 503
GET http://renamed.test/ => 200 tls
GET http://lax.test/ => 200 tls
GET http://inline.test/ => 200 tls
GET http://mutual.test/ => 200 mtls HTTP/1.1
GET http://bare.test/ => 200 tls
GET http://http1.test/ => 200 tls HTTP/1.1
GET http://byuri.test/ => 200 tls
GET http://otheruri.test/ => 500 | 503
GET http://modern.test/ => 500 | 503
GET http://dated.test/ => 502 | 503
GET http://suited.test/ => 200 tls12
GET http://unsuited.test/ => 502 | 503
GET http://tagsso.test/ => 302
GET http://tagsso.test/ X-A:secret => 200 a
GET http://securesso.test/ => 302
GET http://securesso.test/ X-A:secret => 200 a
GET http://parent.test/a => 403
GET http://parent.test/z => 403
GET http://parent.test/a/b from=127.0.4.1 => 200 a
GET http://parent.test/m from=127.0.4.1 => 200 b
POST http://parent.test/m from=127.0.4.1 => 404
GET http://parent.test/z from=127.0.4.1 => 404
GET https://bare.test/ at=dbtls => closed | 200 tls tls=true
GET http://tagged.test/file => 200 a
GET http://tagged.test/low => 200 tagged
GET http://totags.test/ => 200 tagged >X-A=tags
GET http://tofile.test/ => 403
GET http://tofile.test/x from=127.0.4.1 => 200 b /x
GET http://carried.test/ => 200 mtls
GET http://chained.test/v12/x => 200 a /x >X-A=tags
GET http://asking.test/ => 302
GET http://asking.test/ X-A:secret => 200 a >X-User=ann
GET http://office.test/ => 403
GET https://secure.test/ => 200 a
GET http://secure.test/ => 404
GET https://certified.test/ => closed
GET http://nulltls.test/ => 200 a
GET http://ping.test/ => 200
GET http://noop.test/ => 418
GET http://dashboard.test/api/version => 403
GET http://dashboard.test/api/version from=127.0.4.1 => 200 | 404
GET https://toml.test/ => 200 b
GET http://any.test/ at=db from=127.0.5.1 => 200 b
GET http://any.test/ at=db from=127.0.4.1 => closed
GET https://through.test/ => 200 tls tls=true
GET https://again.test/ at=dbtls => 200 tls tls=true
`

func (s *fileSite) testCertificates(t *testing.T) {
	client, err := tls.LoadX509KeyPair(s.values["second.crt"], s.values["second.key"])
	rig.Check(t, err)
	for _, ip := range []string{traefikIP, envoyIP} {
		request := rig.Request{To: rig.Address(ip, s.ports["websecure"]), Host: "certified.test"}
		request.TLS = &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{client}}
		request.Expect(t, http.StatusOK)
		request.TLS.MaxVersion = tls.VersionTLS12
		awaitRefused(t, request)
	}
	for host, want := range map[string]string{"second.test": "second.test", "inline.test": "inline.test", "secure.test": "gateway.test"} {
		for _, ip := range []string{traefikIP, envoyIP} {
			request := rig.Request{To: rig.Address(ip, s.ports["websecure"]), Host: host, TLS: &tls.Config{InsecureSkipVerify: true}}
			if got := request.Expect(t, http.StatusOK).Certificate.DNSNames; !slices.Contains(got, want) {
				t.Errorf("%s serves %s with the certificate of %q, want that of %s", ip, host, got, want)
			}
		}
	}
}

func (s *fileSite) testComposedServices(t *testing.T) {
	both := func(host string, want ...string) {
		s.onBoth(host, func(r rig.Request) { awaitAnswerers(t, r, want...) })
	}
	both("heavy.test", "b host=heavy.test")
	both("nested.test", "a host=nested.test", "b host=nested.test", "tagged host=nested.test")
	both("mixed.test", "a host=mixed.test", s.fill("b host=localhost:<b.port>"))
	both("sticky.test", "a host=sticky.test", "b host=sticky.test")
	both("canary.test", "a host=canary.test", "tagged host=canary.test")
	both("uneven.test", "403", s.fill("b host=localhost:<b.port>"), "b host=uneven.test")
	both("tounevenfile.test", "403", s.fill("b host=localhost:<b.port>"), "b host=tounevenfile.test")
	for _, host := range []string{"sticky.test", "canary.test"} {
		s.onBoth(host, func(r rig.Request) {
			first := r.Expect(t, http.StatusOK)
			cookie, _, _ := strings.Cut(first.Header.Get("Set-Cookie"), ";")
			r.Header = http.Header{"Cookie": {"other=1; " + cookie}}
			awaitAnswerers(t, r, strings.Fields(first.Header.Get("X-Seen"))[0]+" host="+host)
		})
	}
	both("second-try.test", "a host=second-try.test")
	s.onBoth("second-try.test", func(r rig.Request) {
		r.Method, r.Path, r.Body = http.MethodPost, "/sick", []byte("again")
		got := r.Expect(t, http.StatusOK)
		expectAll(t, got.Backend()+" "+got.Header.Get(rig.SizeHeader), "checked 5")
	})
	both("standby.test", "200checked")
	both("alive.test", "200checked", "b host=alive.test")
	s.checked.SetHealthy(false)
	both("standby.test", "tagged host=standby.test")
	both("alive.test", "b host=alive.test")
	s.checked.SetHealthy(true)
	both("standby.test", "200checked")
}

func (s *fileSite) testOrigins(t *testing.T) {
	expectAll(t, s.server.Ask(t, "explain", fmt.Sprintf("http://one.test:%d/", s.ports["web"])), "routers.yml:5: http.routers.one", "one@file", s.values["a"])
	expectAll(t, s.server.Ask(t, "explain", fmt.Sprintf("http://standby.test:%d/", s.ports["web"])), s.checked.Address, "tagged-", "standby")
	s.server.AwaitProblem(t, "gateway edge", "api@internal is a part of Traefik")
	expectAll(t, s.server.Ask(t, "explain", fmt.Sprintf("http://canary.test:%d/", s.ports["web"])), "in the lowest 50%")
	if status := s.server.Ask(t, "status"); strings.Contains(status, `routers.parent" can never`) || strings.Contains(status, "uneven") {
		t.Errorf("a router that makes several routes is reported:\n%s", status)
	}
}

func (s *fileSite) testEdits(t *testing.T) {
	const live = `
http:
  routers:
    live: {rule: "Host(` + "`live.test`" + `)", service: live, %s}
  services:
    live: {loadBalancer: {%s}}
`
	edit := func(router, service string) { s.write(t, "live.yml", fmt.Sprintf(live, router, service)) }
	edit("", `servers: [{url: "http://<a>"}]`)
	s.expect(t, "soon GET http://live.test/ => 200 a")
	stopLoad := rig.Request{To: rig.Address(envoyIP, s.ports["web"]), Host: "live.test", From: "127.0.4.1"}.KeepSending(t)

	// The new cluster must have its addresses, its authority and its first check before the route leads to it.
	edit("", `servers: [{url: "https://localhost:<tls.port>"}], serversTransport: renamed, healthCheck: {path: /}`)
	s.expect(t, "soon GET http://live.test/ => 200 tls")

	edit("middlewares: [office", `servers: [{url: "http://<b>"}]`)
	s.server.AwaitProblem(t, "gateway edge", "live.yml:4: not valid YAML")
	s.expect(t, "GET http://live.test/ => 200 tls\nGET http://one.test/ => 200 a")

	edit("midlewares: [office]", `servers: [{url: "http://<b>"}]`)
	s.server.AwaitProblem(t, "gateway edge", "live.yml:4: http.routers.live.midlewares: there is no such option")
	s.expect(t, "GET http://live.test/ => 200 tls")

	edit("middlewares: [office]", `servers: [{url: "http://localhost:<b.port>"}]`)
	s.expect(t, "soon GET http://live.test/ => 403\nsoon GET http://live.test/ from=127.0.4.1 => 200 b")
	stopLoad()

	rig.Check(t, os.Remove(filepath.Join(s.folder, "live.yml")))
	s.expect(t, "soon GET http://live.test/ => 404")

	// Traefik would read an authority again only at the next edit of a document.
	rig.Rewrite(t, s.values["stranger.ca"], rig.ReadFile(t, s.values["backend.ca"]))
	rig.Request{To: rig.Address(envoyIP, s.ports["web"]), Host: "untrusted.test"}.AwaitStatus(t, http.StatusOK)
}
