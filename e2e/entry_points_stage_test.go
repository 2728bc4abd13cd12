package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

// entryPoints is Traefik, and Muster with Envoy, on one Consul, with the same entry points and TLS options.
type entryPoints struct {
	consul *rig.Consul
	server *rig.Server
	envoy  *rig.Envoy
	// ports are by entry point.
	ports map[string]int
	// caFile verifies staff, and not stranger.
	caFile          string
	staff, stranger client
}

// entryPointFlags are Traefik's settings of each entry point, which entryPointsGateway has in Muster's words.
var entryPointFlags = map[string][]string{
	"web":     {"asdefault"},
	"secure":  {"asdefault"},
	"implied": {"http.tls.options=modern@file"},
	"guarded": {"http.middlewares=office@file,stamp@consulcatalog"},
	"sso":     {"http.middlewares=sso@consulcatalog"},
	"missing": {"http.middlewares=nobody@consulcatalog"},
	"behind":  {"forwardedheaders.trustedips=127.0.5.0/24,10.0.0.0/8"},
	"proxied": {"proxyprotocol.trustedips=127.0.5.0/24"},
	"moved": {
		"http.redirections.entrypoint.to=:8443", "http.redirections.entrypoint.permanent=false", "http.redirections.entrypoint.priority=50",
	},
	"banner": nil,
	"mixed":  nil,
	"stream": nil,
}

const entryPointsFile = `
tls:
  stores: {default: {defaultCertificate: {certFile: "{cert}", keyFile: "{key}"}}}
  certificates: [{certFile: "{cert}", keyFile: "{key}"}]
  options:
    default: {minVersion: VersionTLS12, curvePreferences: [X25519, CurveP256, CurveP384]}
    modern: {minVersion: VersionTLS13}
    old: {maxVersion: VersionTLS12, cipherSuites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_FALLBACK_SCSV], alpnProtocols: [http/1.1]}
    legacy: {minVersion: VersionTLS10}
    strict: {sniStrict: true}
    staff: {clientAuth: {caFiles: ["{ca}"]}}
    optional: {clientAuth: {caFiles: ["{ca}"], clientAuthType: VerifyClientCertIfGiven}}
    asked: {clientAuth: {clientAuthType: RequestClientCert}}
    any: {clientAuth: {clientAuthType: RequireAnyClientCert}}
http:
  middlewares: {office: {ipAllowList: {sourceRange: [127.0.4.0/24]}}}
`

// udpFile is read by both proxies.
const udpFile = `
udp:
  routers: {echo: {entryPoints: [filed], service: echo}}
  services: {echo: {loadBalancer: {servers: [{address: "127.0.0.1:{echo}"}]}}}
`

const entryPointsGateway = `
gateways:
  - name: edge
    default: true
    dialects: [traefik]
    expose_by_default: true
    traefik: {file: "{file}"}
    certificates: [{cert_file: "{cert}", key_file: "{key}"}]
    middlewares: [{name: office, ip_allow: [127.0.4.0/24]}]
    tls_options:
      - {name: default, min_version: 1.2, curves: [X25519, P-256, P-384]}
      - {name: modern, min_version: 1.3}
      - {name: old, max_version: 1.2, cipher_suites: [TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, TLS_FALLBACK_SCSV], alpn: [http/1.1]}
      - {name: legacy, min_version: "1.0"}
      - {name: strict, strict_sni: true}
      - {name: staff, client_ca_files: ["{ca}"]}
      - {name: optional, client_ca_files: ["{ca}"], client_auth: verify_if_given}
      - {name: asked, client_auth: request}
      - {name: any, client_auth: require_any}
    listeners:
      - {name: web, address: "{web}", protocol: auto}
      - {name: secure, address: "{secure}", protocol: https, passthrough: true}
      - {name: implied, address: "{implied}", protocol: auto, routes: named, traefik: {tls: true, tls_options: modern@file}}
      - {name: guarded, address: "{guarded}", protocol: auto, routes: named, middlewares: [office@file, stamp@consulcatalog]}
      - {name: sso, address: "{sso}", routes: named, middlewares: [sso@consulcatalog], middlewares_from: [gate]}
      - {name: missing, address: "{missing}", routes: named, middlewares: [nobody@consulcatalog]}
      - {name: behind, address: "{behind}", protocol: auto, routes: named, trusted_proxies: [127.0.5.0/24, 10.0.0.0/8]}
      - {name: proxied, address: "{proxied}", protocol: auto, routes: named, proxy_protocol_from: [127.0.5.0/24]}
      - {name: moved, address: "{moved}", routes: named, redirect: {to: 8443, permanent: false, priority: 50}}
      - {name: banner, address: "{banner}", protocol: auto, routes: named}
      - {name: mixed, address: "{mixed}", protocol: auto, routes: named}
      - {name: stream, address: "{stream}", protocol: tcp}
      - {name: datagrams, address: "{banner}", protocol: udp}
      - {name: filed, address: "{web}", protocol: udp}
      # These have no like in Traefik.
      - {name: shut, address: "{shut}", protocol: auto, routes: named, closed: a plugin guarded it}
      - {name: inner, address: "{inner}", protocol: https, routes: named, tls_options: staff}
      - {name: slow, address: "{slow}", routes: named, read_timeout: 200ms, write_timeout: 200ms}
      - {name: office, address: "{inner}", protocol: udp, routes: named, middlewares: [office]}
`

// startEntryPoints starts both proxies. In a service's tags, {r} stands for its router, and {m} for a middleware on that.
func startEntryPoints(t *testing.T, services map[string][]string, echo int, others ...api.AgentService) *entryPoints {
	t.Helper()
	e := &entryPoints{consul: rig.StartConsul(t, rig.ConsulOptions{}), ports: map[string]int{}, staff: newClient(t), stranger: newClient(t)}
	e.caFile = rig.WriteFile(t, "ca.pem", e.staff.authority)
	backend := rig.StartBackend(t, "backend")
	for name, tags := range services {
		service := api.AgentService{ID: name, Service: name, Address: "127.0.0.1", Port: backend.Port}
		words := strings.NewReplacer("{r}", "traefik.http.routers."+name, "{m}", "traefik.http.middlewares."+name, "{backend}", rig.Local(backend.Port))
		for _, tag := range append([]string{"{r}.rule=Host(`" + name + ".gateway.test`)"}, tags...) {
			if strings.HasPrefix(tag, "{m}") {
				service.Tags = append(service.Tags, words.Replace("{r}.middlewares="+name))
			}
			service.Tags = append(service.Tags, words.Replace(tag))
		}
		others = append(others, service)
	}
	e.consul.Put(t, api.Node{Node: "apps", Address: "127.0.0.1"}, others...)

	certificates := rig.NewCertificates(t, "*.gateway.test")
	words := []string{"{cert}", certificates.CertFile, "{key}", certificates.KeyFile, "{ca}", e.caFile, "{echo}", strconv.Itoa(echo)}
	args := []string{"--providers.file.filename=" + rig.WriteFile(t, "traefik.yaml", strings.NewReplacer(words...).Replace(entryPointsFile+udpFile))}
	words = append(words, "{file}", rig.WriteFile(t, "udp.yaml", strings.NewReplacer(words...).Replace(udpFile)))
	for name, flags := range entryPointFlags {
		e.ports[name] = rig.FreePort(t)
		for _, flag := range append([]string{"address=" + e.at(traefikIP, name)}, flags...) {
			args = append(args, "--entrypoints."+name+"."+flag)
		}
	}
	for name, port := range map[string]string{"datagrams": "banner", "filed": "web"} {
		args = append(args, "--entrypoints."+name+".address="+e.at(traefikIP, port)+"/udp")
	}
	rig.StartTraefik(t, e.consul, args...)

	for _, name := range []string{"shut", "inner", "slow"} {
		e.ports[name] = rig.FreePort(t)
	}
	for name := range e.ports {
		words = append(words, "{"+name+"}", e.at(envoyIP, name))
	}
	e.server = rig.Serve(t, "--consul", e.consul.Addr, "--config", rig.WriteFile(t, "muster.yaml", strings.NewReplacer(words...).Replace(entryPointsGateway)))
	e.envoy = e.server.RunEnvoy(t, rig.Delta, "--gateway", "edge")
	e.server.AwaitSynced(t, 1)
	rig.Request{To: e.at(traefikIP, "guarded"), Host: "app.gateway.test"}.AwaitStatus(t, http.StatusForbidden)
	return e
}

func (e *entryPoints) at(ip, name string) string { return rig.Address(ip, e.ports[name]) }

// request reads "ENTRYPOINT URL [NAME:VALUE | from=IP | proxy=IP | sni=NAME | cert=WHOSE | max=1.2 | ...]". A host with no
// dot is under gateway.test.
func (e *entryPoints) request(t *testing.T, ip, probe string) rig.Request {
	t.Helper()
	words := strings.Fields(probe)
	target, err := url.Parse(words[1])
	rig.Check(t, err)
	qualify := func(host string) string {
		if strings.Contains(host, ".") {
			return host
		}
		return host + ".gateway.test"
	}
	r := rig.Request{To: e.at(ip, words[0]), Host: qualify(target.Host), Path: target.RequestURI(), Header: http.Header{}}
	if target.User != nil {
		r.Header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(target.User.String())))
	}
	if target.Scheme == "https" {
		r.TLS = &tls.Config{InsecureSkipVerify: true}
	}
	for _, word := range words[2:] {
		switch name, value, isSetting := strings.Cut(word, "="); {
		case !isSetting:
			name, value, _ = strings.Cut(word, ":")
			r.Header.Add(name, value)
		case name == "from":
			r.From = value
		case name == "proxy":
			r.Preamble = fmt.Sprintf("PROXY TCP4 %s %s 4000 80\r\n", value, ip)
		case name == "sni":
			// Go sends no server name for an IP.
			r.TLS.ServerName = qualify(strings.Replace(value, "none", ip, 1))
		case name == "cert":
			certificate := map[string]client{"staff": e.staff, "stranger": e.stranger}[value].certificate
			r.TLS.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &certificate, nil }
		case word == "max=1.2":
			r.TLS.MaxVersion = tls.VersionTLS12
		case word == "only=1.0":
			r.TLS.MinVersion, r.TLS.MaxVersion = tls.VersionTLS10, tls.VersionTLS10
		case word == "min=1.3":
			r.TLS.MinVersion = tls.VersionTLS13
		case word == "suite=aes128":
			r.TLS.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256}
		case name == "curve":
			r.TLS.CurvePreferences = []tls.CurveID{map[string]tls.CurveID{"384": tls.CurveP384, "521": tls.CurveP521}[value]}
		case word == "alpn=h2":
			r.HTTP2 = true
		default:
			t.Fatalf("unknown setting %q", word)
		}
	}
	return r
}

// outcome sends a request, and describes the answer and what the service was told.
func (e *entryPoints) outcome(t *testing.T, ip, probe string) string {
	t.Helper()
	response, err := e.request(t, ip, probe).Try()
	if err != nil {
		return "closed"
	}
	words := []string{strconv.Itoa(response.Status)}
	for _, name := range []string{"For", "Proto", "Host", "Port", "Tls-Client-Cert-Info", "Tls-Client-Cert"} {
		if value := response.Saw("X-Forwarded-" + name); value != "" {
			words = append(words, strings.ToLower(name)+"="+strings.ReplaceAll(value, " ", ""))
		}
	}
	for _, value := range [][2]string{{"real", response.Saw("X-Real-Ip")}, {"stamp", response.Saw("X-Stamp")}, {"to", response.Header.Get("Location")}} {
		if value[1] != "" {
			words = append(words, value[0]+"="+value[1])
		}
	}
	return strings.Join(words, " ")
}

// client is a client's certificate that has every field which Traefik can tell of, with that of its authority as PEM.
type client struct {
	certificate tls.Certificate
	authority   string
}

func newClient(t *testing.T) client {
	t.Helper()
	authorityKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	name := func(common string) pkix.Name {
		return pkix.Name{
			CommonName: common, Country: []string{"FR", "US"}, Province: []string{"Île de France"}, Locality: []string{"Paris"},
			Organization: []string{`A "B", & C`}, OrganizationalUnit: []string{"ops"}, SerialNumber: "7",
			ExtraNames: []pkix.AttributeTypeAndValue{{Type: asn1.ObjectIdentifier{0, 9, 2342, 19200300, 100, 1, 25}, Value: "org"}},
		}
	}
	authority := &x509.Certificate{
		Subject: name(rand.Text()), NotBefore: time.Unix(951782400, 0), NotAfter: time.Now().AddDate(60, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	leaf := &x509.Certificate{
		Subject: name("ann"), SerialNumber: new(big.Int).SetBytes([]byte(rand.Text())[:19]), NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		DNSNames: []string{"ann.test"}, EmailAddresses: []string{"ann@example.test"}, URIs: []*url.URL{{Scheme: "spiffe", Host: "test", Path: "/ann"}},
		IPAddresses: []net.IP{net.IPv4(10, 0, 0, 1), net.ParseIP("2001:db8::1:0:0:1"), net.IPv6loopback}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	rig.Check(t, err)
	authorityDER, err := x509.CreateCertificate(rand.Reader, authority, authority, authorityKey.Public(), authorityKey)
	rig.Check(t, err)
	leafDER, err := x509.CreateCertificate(rand.Reader, leaf, authority, key.Public(), authorityKey)
	rig.Check(t, err)
	return client{
		certificate: tls.Certificate{Certificate: [][]byte{leafDER, authorityDER}, PrivateKey: key},
		authority:   string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: authorityDER})),
	}
}
