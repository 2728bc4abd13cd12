package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/muster/muster/e2e/internal/rig"
)

var traefikRounds = flag.Int("traefik.rounds", 6, "how many catalogs of odd Traefik tags Envoy is given")

// hostile makes tags that are well formed and odd. Whatever Envoy would dial is the test's own backend.
type hostile struct {
	dice
	backend *rig.Backend
}

// mostly keeps an odd value from always hiding behind one that is refused.
func (h hostile) mostly(accepted []string, refused ...string) string {
	if h.IntN(12) == 0 {
		return h.pick(refused...)
	}
	return h.pick(accepted...)
}

func (h hostile) text() string {
	return h.mostly([]string{
		"a", "%", "100%", "%%", "%REQ(x)%", "%START_TIME(%s", "%DOWNSTREAM_REMOTE_ADDRESS%", `\`, `\1`, `"`, "'", "]]", "${1}", "$9", "{{a}}", "é世😀", "a\tb", "a;b=c", "*", "a b", "?", "#",
		strings.Repeat("%", 2000), strings.Repeat("é", 300),
	}, "a\r\nb: c", "\x00", "\x7f", strings.Repeat("x", 5000))
}

func (h hostile) path() string {
	return h.pick("/", "//", "/a", "/a/", "/..", "/a?b", "/a#b", "/%2F", "/%zz", "/"+h.text(), "/"+h.text()+"/")
}

func (h hostile) host() string {
	return h.mostly([]string{
		"same.test", "SAME.test", "same.test.", "*.same.test", "*.test", "*", "a_b", "-", "::1", "::FFFF:1.2.3.4", "127.0.0.1", "xn--a.test", strings.Repeat("a.", 120) + "b",
	}, "é.test", "a:80", "*a", "a..b", "**.a")
}

func (h hostile) regex() string {
	piece := func() string {
		return h.mostly([]string{
			"a", ".*", "^", "$", "(a|)", "()", "(?i)k", "(?s).", "(?m)^$", "(?U)a+", `\b`, `\B`, `\A`, `\z`, `\Qa.b\E`, `[[:alpha:]]`, `[^\x00-\x{10FFFF}]`, `\PL`, `\x00`, `\n`, `\\`, "%", `\?`, "[&:?]",
			"(?P<n>x)", "(a*)*", "a{0}", "(a{9}){9}", ".{100}", "[^a]{300}", "x{1000}", "($){100}", "(^|$){50}", `(\b|.){60}`, "(a)(b)(c)(d)(e)(f)(g)(h)(i)(j)", "|",
			strings.Repeat("(", 100) + "a" + strings.Repeat(")?", 100), strings.Repeat("$|", 150) + "a", strings.Repeat(".", 400),
		}, "(", `\C`, "(?=a)", "é", "(a{1000}){1000}", `\pL{50}`)
	}
	return piece() + h.pick("", piece(), piece()+piece())
}

func (h hostile) number() string {
	return h.mostly([]string{"1", "2", "100", "255", "599", "65535", "1000000"}, "0", "-1", "4294967295", "4294967296", "9223372036854775807")
}

func (h hostile) duration() string {
	return h.mostly([]string{"1", "100ms", "1500.5ms", "7s", "24h", "10000h"}, "1ms", "1ns", "0", "-1s", "2562047h")
}

func (h hostile) header() string {
	return h.mostly([]string{"X-A", "x-a", "%", "a%b%", "*", "'", "Host", "Cookie", "Set-Cookie", "Connection", "TE", "Upgrade", "X-Forwarded-For", "X-Request-Id", "Authorization"},
		":path", "Content-Length", "x-envoy-original-path", "é")
}

func (h hostile) ranges() string {
	return h.mostly([]string{"0.0.0.0/0", "::/0", "10.1.2.3/8", "::ffff:1.2.3.4", "::ffff:1.2.3.4/100", "255.255.255.255", "2001:db8::1/127"}, "1.2.3.4/33", "x")
}

func (h hostile) httpCall() string {
	return h.pick(
		call("Host", h.host()), call("Host", h.host()), call("HostRegexp", h.regex()), call("Path", h.path()), call("PathPrefix", h.path()), call("PathRegexp", h.regex()),
		call("Method", h.pick("GET", "CONNECT", "%")), call("Header", h.header(), h.text()), call("HeaderRegexp", h.header(), h.regex()),
		call("Query", h.pick("k", "é", "%", "a&b"), h.text()), call("QueryRegexp", h.pick("k", "é", strings.Repeat("%", 250)), h.regex()), call("ClientIP", h.ranges()))
}

func (h hostile) tcpCall() string {
	return h.pick(call("HostSNI", h.host()), call("HostSNI", h.host()), call("HostSNIRegexp", h.regex()), call("ALPN", h.pick("h2", "%", "a/b")), call("ClientIP", h.ranges()))
}

func (h hostile) middleware() []string {
	kinds := [][]string{
		{"stripprefix.prefixes=" + h.path() + "," + h.path()},
		{"stripprefixregex.regex=" + h.regex()},
		{"addprefix.prefix=" + h.path()},
		{"replacepath.path=" + h.path()},
		{"replacepathregex.regex=" + h.regex(), "replacepathregex.replacement=" + h.pick("", h.text(), h.path())},
		{"redirectregex.regex=" + h.regex(), "redirectregex.replacement=" + h.pick("", h.text())},
		{"redirectscheme.scheme=" + h.pick("http", "https"), "redirectscheme.port=" + h.number()},
		{"headers.customrequestheaders." + h.header() + "=" + h.pick("", h.text(), h.text()), "headers.customresponseheaders." + h.header() + "=" + h.pick("", h.text())},
		{"headers.contentsecuritypolicy=" + h.text(), "headers.stsseconds=" + h.number()},
		{
			"headers.accesscontrolalloworiginlist=" + h.text(), "headers.accesscontrolalloworiginlistregex=" + h.regex(),
			"headers.accesscontrolallowheaders=" + h.header(), "headers.accesscontrolmaxage=" + h.number(),
		},
		{"ipallowlist.sourcerange=" + h.ranges() + "," + h.ranges(), "ipallowlist.ipstrategy.depth=" + h.pick("0", "0", "1", "255")},
		{"basicauth.users=" + h.pick("", "%", `"`, "a#") + annsHash + "," + annsHash, "basicauth.headerfield=" + h.header(), "basicauth.removeheader=true"},
		{
			"forwardauth.address=" + h.pick("http://", "https://") + h.backend.Address + h.pick("", "/%25a?b=%c", "/é", "?%REQ(x)%"),
			"forwardauth.authresponseheaders=" + h.header() + "," + h.header(), "forwardauth.authrequestheaders=" + h.header(),
		},
		{"ratelimit.average=" + h.number(), "ratelimit.burst=" + h.number(), "ratelimit.period=" + h.duration(), "ratelimit.sourcecriterion.requestheadername=" + h.pick("", h.header())},
		{"inflightreq.amount=" + h.number()},
		{"retry.attempts=" + h.pick("1", "100"), "retry.initialinterval=" + h.duration(), "retry.status=" + h.pick("", "400-599")},
		{"compress=true"},
		{"buffering.maxresponsebodybytes=" + h.number(), "buffering.retryexpression=" + h.pick("IsNetworkError()", `RequestMethod() == "GET"`, h.text())},
		{"headers.sslredirect=true", "headers.sslproxyheaders." + h.header() + "=" + h.text()},
	}
	return kinds[h.IntN(len(kinds))]
}

func (h hostile) balancer() []string {
	options := [][]string{
		{"server.weight=" + h.number(), "strategy=" + h.pick("wrr", "p2c", "hrw")},
		{"server.scheme=" + h.pick("https", "h2c"), "passhostheader=" + h.pick("true", "false")},
		{"sticky.cookie.name=" + h.header(), "sticky.cookie.path=" + h.path(), "sticky.cookie.maxage=" + h.number(), "sticky.cookie.samesite=none"},
		{"passivehealthcheck.maxfailedattempts=" + h.number(), "passivehealthcheck.failurewindow=" + h.duration()},
		{
			"healthcheck.path=" + h.path(), "healthcheck.headers." + h.header() + "=" + h.text(), "healthcheck.interval=" + h.pick("7s", "10000h"), "healthcheck.timeout=" + h.pick("1ms", "1s"),
			"healthcheck.status=" + h.pick("0", "100", "599"), "healthcheck.method=" + h.pick("GET", "GET", "TRACE", "PATCH", "HEAD", "CONNECT"), "healthcheck.mode=" + h.pick("http", "http", "grpc"),
		},
	}
	return append(options[h.IntN(len(options))], options[h.IntN(len(options))]...)
}

func (h hostile) tags(number int) (tags []string) {
	// Some names are shared, so that services pool and clash.
	name := h.pick("", "", "é", "%", "a/b|c", " x") + fmt.Sprint(h.pick("n", "n", "n", "N"), number-h.IntN(2))
	add := func(group string, options ...string) {
		for _, option := range options {
			tags = append(tags, "traefik."+group+"."+option)
		}
	}
	if h.IntN(5) == 0 {
		mode := h.pick("tls=true", "tls.passthrough=true", "tls=false")
		add("tcp.routers."+name, "rule="+h.pick(h.expression(2, h.tcpCall), h.tcpCall(), "HostSNI(`*`)"), mode, "entrypoints="+h.pick("db", "websecure", "db,db,websecure"), "middlewares="+name)
		add("tcp.middlewares."+name, h.pick("ipallowlist.sourcerange="+h.ranges(), "inflightconn.amount="+h.number()))
		add("tcp.services."+name+".loadbalancer", h.pick("proxyprotocol.version=1", "proxyprotocol=true"), "server.tls="+h.pick("true", "false"))
		return tags
	}
	var uses []string
	for i := range h.IntN(4) {
		uses = append(uses, fmt.Sprint("m", number, "-", i))
		add("http.middlewares."+uses[i], h.middleware()...)
	}
	add("http.routers."+name, "rule="+h.expression(h.IntN(3), h.httpCall), "middlewares="+strings.Join(uses, ","), "tls="+h.pick("true", "false"),
		"priority="+h.pick("0", "1", "-9223372036854775808", "9223372036854775806"))
	add("http.services."+name+".loadbalancer", h.balancer()...)
	return tags
}

const hostileGateway = `
gateways:
  - name: edge
    default: true
    dialects: [%s]
    certificates: [{cert_file: %q, key_file: %q}]
    listeners:
      - {name: web, address: %q}
      - {name: websecure, address: %q, protocol: https, passthrough: true, trusted_hops: 1}
      - {name: db, address: %q, protocol: tcp}
`

func TestEnvoyAcceptsWhateverTraefikTagsAsk(t *testing.T) {
	t.Parallel()
	testOddTags(t, "traefik", *traefikRounds, func(h hostile, number int) []string { return append(h.tags(number), "traefik.enable=true") })
}

// testOddTags gives an Envoy one catalog of odd tags after another.
func testOddTags(t *testing.T, dialects string, rounds int, tagsOf func(h hostile, number int) []string) {
	const servicesInRound = 60
	h, gateway, certificates := hostile{newDice(), rig.StartBackend(t, "any")}, newEdge(t), rig.NewCertificates(t, "same.test")
	catalog := rig.WriteFile(t, "catalog.yaml", "services: []")
	config := fmt.Sprintf(hostileGateway, dialects, certificates.CertFile, certificates.KeyFile, gateway, newEdge(t), newEdge(t))
	server := rig.Serve(t, "--file", catalog, "--config", rig.WriteFile(t, "muster.yaml", config))
	envoy := server.RunEnvoy(t, rig.Delta, "--gateway", "edge")

	for round := range rounds {
		content, host := "services:\n", fmt.Sprintf("round%d.example", round)
		add := func(name string, tags ...string) {
			list, err := json.Marshal(tags)
			rig.Check(t, err)
			content += fmt.Sprintf("  - {name: %s, instances: [{id: %[1]s, address: %s, port: %d}], tags: %s}\n", name, h.backend.IP, h.backend.Port, list)
		}
		for i := range servicesInRound {
			add(fmt.Sprint("s", i), tagsOf(h, i)...)
		}
		add("witness", "muster.host="+host, "muster.priority=2147483647", "muster.response_headers.set.X-Round="+host)
		rig.Rewrite(t, catalog, content)
		rig.Await(t, "the round's routes", func() error {
			// A proxy has a problem if it rejects an update, and a service if a route passed the model and did not encode.
			for _, problem := range server.Status(t).Problems {
				if strings.HasPrefix(problem.Subject, "proxy ") || strings.Contains(problem.Cause, "does not give valid configuration") {
					t.Fatalf("seed %d, round %d: %s", *traefikSeed, round, problem.Cause)
				}
			}
			response, err := gateway.request(host, "/").Try()
			if err == nil && (response.Status != http.StatusOK || response.Header.Get("X-Round") != host) {
				err = fmt.Errorf("seed %d, round %d: the witness answers %d", *traefikSeed, round, response.Status)
			}
			return err
		})
		server.AwaitSynced(t, 1)
		if clusters := envoy.Sum(t, `^cluster_manager\.active_clusters$`); clusters < servicesInRound/3 {
			t.Errorf("round %d gives Envoy only %d clusters, which shows nothing", round, clusters)
		}
	}
}
