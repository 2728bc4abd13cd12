package e2e

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/icholy/digest"

	"github.com/muster/muster/e2e/internal/rig"
)

// Both proxies have the same ports, so that what they say of a port can be compared.
const (
	traefikIP = "127.0.3.1"
	envoyIP   = "127.0.3.2"
)

// The headers that are compared.
var (
	toldToService = []string{
		"X-Forwarded-Host", "X-Forwarded-Proto", "X-Forwarded-Prefix", "X-Forwarded-Uri", "X-Real-Ip", "X-Replaced-Path",
		"X-A", "X-B", "X-User", "Authorization",
	}
	toldToClient = []string{
		"Location", "Www-Authenticate", "X-A", "X-Own", "X-Asked", "Content-Encoding", "Etag", "Strict-Transport-Security", "X-Frame-Options", "X-Content-Type-Options",
		"X-Xss-Protection", "Content-Security-Policy", "Referrer-Policy", "Permissions-Policy",
		"Access-Control-Allow-Origin", "Access-Control-Allow-Methods", "Access-Control-Allow-Headers",
		"Access-Control-Allow-Credentials", "Access-Control-Expose-Headers", "Access-Control-Max-Age",
	}
)

// traefikPair is Traefik, and Muster with Envoy, on one Consul.
type traefikPair struct {
	consul       *rig.Consul
	server       *rig.Server
	certificates *rig.Certificates
	oldestEnvoy  bool
	// ports are by entry point.
	ports    map[string]int
	services []api.AgentService
	clients  map[string]*http.Transport
}

func newTraefikPair(t *testing.T) *traefikPair {
	t.Helper()
	p := &traefikPair{
		consul: rig.StartConsul(t, rig.ConsulOptions{}), certificates: rig.NewCertificates(t, "gateway.test"),
		ports: map[string]int{}, clients: map[string]*http.Transport{},
	}
	for _, name := range []string{"web", "websecure", "behind", "db", "dbtls"} {
		p.ports[name] = rig.FreePort(t)
	}
	return p
}

// add starts an instance that tells what it was sent. {port} in a tag is its port, which {unregistered} keeps out of Consul.
func (p *traefikPair) add(t *testing.T, service string, overTLS bool, tags []string) {
	t.Helper()
	backend := httptest.NewUnstartedServer(telling(service))
	backend.Config.Protocols = new(http.Protocols)
	backend.Config.Protocols.SetHTTP1(true)
	backend.Config.Protocols.SetUnencryptedHTTP2(true)
	backend.Config.ErrorLog = log.New(io.Discard, "", 0)
	if overTLS {
		backend.StartTLS()
	} else {
		backend.Start()
	}
	t.Cleanup(backend.Close)
	port := rig.Port(backend.Listener.Addr().String())
	instance := api.AgentService{ID: fmt.Sprint(service, "-", len(p.services)), Service: service, Address: "127.0.0.1", Port: port}
	for _, tag := range tags {
		if tag == "{unregistered}" {
			instance.Port = 0
		}
		instance.Tags = append(instance.Tags, strings.NewReplacer("{port}", strconv.Itoa(port), "{newline}", "\n").Replace(tag))
	}
	p.services = append(p.services, instance)
}

// telling also plays an authentication server at /auth, and fails at /sick.
func telling(name string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/sick":
			w.WriteHeader(http.StatusInternalServerError)
			return
		case "/sso":
			singleSignOn(w, r)
			return
		case "/image":
			w.Header().Set("Content-Type", "image/bmp")
			w.Header().Set("Etag", `"1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader(strings.Repeat("b", 4000)))
			return
		case "/sized":
			answerAsAsked(w, r)
			return
		case "/cookies":
			w.Header()["Set-Cookie"] = []string{"session=own; Path=/own", "cart=1; Path=/own"}
		case "/auth":
			w.Header().Set("X-User", "ann")
			if r.Header.Get("X-A") != "secret" {
				w.Header().Set("X-Asked", strings.Join([]string{
					r.Method, r.RequestURI, r.Header.Get("X-Forwarded-Method"), r.Header.Get("X-Forwarded-Proto"),
					r.Header.Get("X-Forwarded-Host"), r.Header.Get("X-Forwarded-Uri"), r.Header.Get("X-B"),
				}, ","))
				w.Header().Set("Location", "http://login.test/")
				w.WriteHeader(http.StatusFound)
			}
			return
		}
		seen := fmt.Sprintf("%s %s host=%s %s tls=%t", name, r.RequestURI, r.Host, r.Proto, r.TLS != nil)
		seen += " port=" + r.Header.Get("X-Forwarded-Port")
		w.Header().Set("X-Seen", seen+listHeaders(r.Header, ">", toldToService))
		w.Header().Set("X-Own", "own")
		w.Header().Set("Content-Type", "text/plain")
		_, _ = io.WriteString(w, strings.Repeat("compressible ", 100))
	}
}

func listHeaders(header http.Header, mark string, names []string) (list string) {
	for _, name := range names {
		if values := header.Values(name); len(values) > 0 {
			list += fmt.Sprintf(" %s%s=%s", mark, name, strings.Join(values, ","))
		}
	}
	return list
}

const traefikFile = `
tls:
  stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}
http:
  serversTransports: {lax: {insecureSkipVerify: true}}
  middlewares: {office: {ipAllowList: {sourceRange: [127.0.4.0/24]}}}
`

const traefikGateway = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    domain: test
    expose_by_default: true
    traefik: {insecure_transports: [lax], constraints: [%q]}
    certificates: [{cert_file: %q, key_file: %q}]
    middlewares: [{name: office, ip_allow: [127.0.4.0/24]}]
    listeners:
      - {name: web, address: %q}
      - {name: websecure, address: %q, protocol: https, passthrough: true}
      - {name: behind, address: %q, routes: named, trusted_hops: 1}
      - {name: db, address: %q, protocol: tcp, routes: named}
      - {name: dbtls, address: %q, protocol: tcp, routes: named}
`

func (p *traefikPair) start(t *testing.T) {
	t.Helper()
	const constraint = "!Tag(`hidden`) && !TagRegex(`^zone=[bc]`)"
	p.add(t, "ready", false, []string{"traefik.http.routers.ready.middlewares=office@file"})
	p.consul.Put(t, api.Node{Node: "apps", Address: "127.0.0.1"}, p.services...)

	args := []string{
		"--providers.consulcatalog.defaultrule=Host(`{{ normalize .Name }}.test`)", "--providers.consulcatalog.constraints=" + constraint,
		"--providers.file.filename=" + rig.WriteFile(t, "traefik.yaml", fmt.Sprintf(traefikFile, p.certificates.CertFile, p.certificates.KeyFile)),
		"--entrypoints.web.asdefault", "--entrypoints.websecure.asdefault", "--entrypoints.behind.forwardedheaders.trustedips=127.0.0.0/8",
	}
	for name, port := range p.ports {
		args = append(args, fmt.Sprintf("--entrypoints.%s.address=%s", name, rig.Address(traefikIP, port)))
	}
	rig.StartTraefik(t, p.consul, args...)

	at := func(name string) string { return rig.Address(envoyIP, p.ports[name]) }
	config := fmt.Sprintf(traefikGateway, constraint, p.certificates.CertFile, p.certificates.KeyFile, at("web"), at("websecure"), at("behind"), at("db"), at("dbtls"))
	p.server = rig.Serve(t, "--consul", p.consul.Addr, "--config", rig.WriteFile(t, "muster.yaml", config))
	p.oldestEnvoy = p.server.RunEnvoy(t, rig.Delta, "--gateway", "edge").MinorVersion(t) == 37
	p.server.AwaitSynced(t, 1)
	rig.Request{To: rig.Address(traefikIP, p.ports["web"]), Host: "ready.test"}.AwaitStatus(t, http.StatusForbidden)
}

// ask sends "METHOD URL [NAME:VALUE | from=IP | at=ENTRYPOINT | alpn=PROTOCOL | body=TEXT]..." to both proxies, and describes each outcome.
// A user and a password in the URL are for digest auth.
func (p *traefikPair) ask(t *testing.T, probe string) (traefik, muster string) {
	t.Helper()
	var both sync.WaitGroup
	for ip, outcome := range map[string]*string{traefikIP: &traefik, envoyIP: &muster} {
		request, transport := p.prepare(t, ip, probe)
		client := http.RoundTripper(transport)
		if password, given := request.URL.User.Password(); given {
			client = &digest.Transport{Username: request.URL.User.Username(), Password: password, Transport: transport}
		}
		both.Go(func() { *outcome = describeOutcome(request, client) })
	}
	both.Wait()
	return traefik, muster
}

func (p *traefikPair) prepare(t *testing.T, ip, probe string) (*http.Request, *http.Transport) {
	t.Helper()
	words := strings.Fields(strings.ReplaceAll(probe, "{web}", strconv.Itoa(p.ports["web"])))
	request, err := http.NewRequestWithContext(t.Context(), words[0], words[1], nil)
	rig.Check(t, err)
	settings := map[string]string{"from": "127.0.0.1", "at": map[string]string{"http": "web", "https": "websecure"}[request.URL.Scheme]}
	for _, word := range words[2:] {
		if name, value, isHeader := strings.Cut(word, ":"); isHeader {
			request.Header.Add(name, strings.ReplaceAll(value, "_", " "))
		} else {
			name, value, _ = strings.Cut(word, "=")
			settings[name] = value
		}
	}
	if body := settings["body"]; body != "" {
		request.Body, request.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
	}
	key := fmt.Sprint(ip, settings)
	if p.clients[key] == nil {
		dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(settings["from"])}}
		p.clients[key] = &http.Transport{
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return dialer.DialContext(ctx, network, rig.Address(ip, p.ports[settings["at"]]))
			},
			TLSClientConfig:    &tls.Config{InsecureSkipVerify: true, NextProtos: []string{cmp.Or(settings["alpn"], "http/1.1"), "http/1.1"}},
			DisableCompression: true, ResponseHeaderTimeout: 30 * time.Second,
		}
		t.Cleanup(p.clients[key].CloseIdleConnections)
	}
	return request, p.clients[key]
}

func describeOutcome(request *http.Request, transport http.RoundTripper) string {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return "closed"
	}
	defer func() { _ = response.Body.Close() }()
	_, _ = io.Copy(io.Discard, response.Body)
	if response.StatusCode >= http.StatusBadRequest {
		// Go adds this to Traefik's own errors.
		response.Header.Del("X-Content-Type-Options")
	}
	if challenge, err := digest.FindChallenge(response.Header); err == nil {
		response.Header.Set("Www-Authenticate", fmt.Sprintf("Digest,%s,%s,%s", challenge.Realm, challenge.Algorithm, challenge.QOP))
	}
	var outcome strings.Builder
	outcome.WriteString(strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-Seen"))) + listHeaders(response.Header, "<", toldToClient))
	for _, cookie := range response.Cookies() {
		fmt.Fprintf(&outcome, " cookie=%s,%s,%d,%t,%t", cookie.Name, cookie.Path, cookie.MaxAge, cookie.Secure, cookie.HttpOnly)
	}
	return outcome.String()
}
