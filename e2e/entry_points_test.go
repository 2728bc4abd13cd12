package e2e

import (
	"bufio"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/muster/muster/e2e/internal/rig"
)

func withTLSOptions(options string, more ...string) []string {
	return append([]string{"{r}.entrypoints=web,secure", "{r}.tls.options=" + options + "@file"}, more...)
}

func behindProxies(middleware ...string) []string {
	tags := []string{"{r}.entrypoints=behind"}
	for _, option := range middleware {
		tags = append(tags, "{m}."+option)
	}
	return tags
}

func passingCertificates() (tags []string) {
	fields := strings.Fields("notafter notbefore sans serialnumber subject.organizationalunit")
	for field := range strings.FieldsSeq("country province locality organization commonname serialnumber domaincomponent") {
		fields = append(fields, "subject."+field, "issuer."+field)
	}
	for _, field := range fields {
		tags = append(tags, "{m}.passtlsclientcert.info."+field+"=true")
	}
	return append(tags, "{m}.passtlsclientcert.pem=true")
}

var entryPointServices = map[string][]string{
	"app": {
		"{r}.entrypoints=web,implied,guarded,missing,behind,proxied,moved,shut,slow", "{r}.priority=10",
		"traefik.http.routers.app-tls.rule=Host(`app.gateway.test`)", "traefik.http.routers.app-tls.tls=true",
		"traefik.http.routers.app-tls.entrypoints=web,secure,guarded,behind,proxied,mixed,inner",
		"traefik.http.middlewares.stamp.headers.customrequestheaders.X-Stamp=listener",
	},
	"own":    {"{r}.entrypoints=guarded", "{m}.headers.customrequestheaders.X-Stamp=route"},
	"usurps": {"{r}.entrypoints=guarded", "muster.host=native.gateway.test", "muster.listener=guarded"},
	"gate":   {"{r}.entrypoints=sso", "traefik.http.middlewares.sso.forwardauth.address=http://{backend}/auth"},
	"twice":  {"{r}.entrypoints=sso", "{m}.basicauth.users=ann:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ="},
	"stays":  {"{r}.entrypoints=moved", "{r}.priority=51"},
	"named":  {"{r}.entrypoints=implied", "{r}.tls=true"},

	"peer":     behindProxies("ipallowlist.sourcerange=127.0.5.1", "ipallowlist.rejectstatuscode=404"),
	"depth":    behindProxies("ipallowlist.sourcerange=192.0.2.0/24", "ipallowlist.ipstrategy.depth=2", "ipallowlist.rejectstatuscode=418"),
	"excluded": behindProxies("ipallowlist.sourcerange=192.0.2.0/24", "ipallowlist.ipstrategy.excludedips=198.51.100.0/24,203.0.113.1"),
	"subnet":   behindProxies("ipallowlist.sourcerange=2001:db8:1::", "ipallowlist.ipstrategy.depth=1", "ipallowlist.ipstrategy.ipv6subnet=64"),
	"rate": behindProxies("ratelimit.average=1", "ratelimit.period=1h", "ratelimit.sourcecriterion.ipstrategy.depth=1",
		"ratelimit.sourcecriterion.ipstrategy.ipv6subnet=64"),
	"peers":  behindProxies("ratelimit.average=1", "ratelimit.period=1h"),
	"hidden": {"{m}.ratelimit.average=1", "{m}.ratelimit.period=1h", "{m}.ratelimit.sourcecriterion.ipstrategy.ipv6subnet=64"},
	"client": {"{r}.entrypoints=web", "muster.host=real.gateway.test", "muster.listener=behind", "muster.ip_allow=192.0.2.0/24"},
	"lan":    {"{r}.entrypoints=web", "{r}.rule=Host(`unused.test`)", "muster.host=lan.gateway.test", "muster.listener=behind", "muster.ip_allow=127.0.0.0/8"},

	"robots":   {"{r}.entrypoints=web,secure", "{r}.tls=true", "{r}.rule=Path(`/robots.txt`)", "{r}.priority=999"},
	"legacy":   withTLSOptions("legacy"),
	"modern":   withTLSOptions("modern"),
	"old":      withTLSOptions("old"),
	"strict":   withTLSOptions("strict", "{r}.rule=Host(`strict.gateway.test`) || Host(`strict.other.test`)"),
	"staff":    withTLSOptions("staff", passingCertificates()...),
	"optional": withTLSOptions("optional", "{m}.passtlsclientcert.info.subject.commonname=true"),
	"asked":    withTLSOptions("asked", "{m}.passtlsclientcert.info.subject.commonname=true"),
	"any":      withTLSOptions("any"),
	"wild":     withTLSOptions("staff", "{r}.rule=Host(`*.wild.test`)"),
	"tame":     {"{r}.entrypoints=web,secure", "{r}.tls=true", "{r}.rule=Host(`tame.wild.test`)", "{r}.priority=99"},
	"one":      withTLSOptions("modern", "{r}.rule=Host(`both.gateway.test`)"),
	"other":    withTLSOptions("staff", "{r}.rule=Host(`both.gateway.test`) && PathPrefix(`/staff`)"),
	"unknown":  withTLSOptions("nowhere"),
	"escapes":  {"{r}.entrypoints=inner", "{r}.tls.options=modern@file"},
	"vault":    {"{r}.entrypoints=moved", "muster.host=safe.gateway.test", "muster.listener=web", "muster.tls_options=staff", "muster.redirect_to_https=true", "muster.pass_client_certificate=true"},
}

// entryPointProbes have the words that Muster's outcome must include. Traefik's must be the very same, but for those after
// "traefik:", where it may be any if nothing follows.
var entryPointProbes = [][2]string{
	{"web http://app", "200 for=127.0.0.1 proto=http"},
	{"web https://app alpn=h2", "200 proto=https"},
	{"web http://modern", "404"},
	{"web https://peer", "404"},
	{"implied https://app", "200 proto=https"},
	{"implied https://app max=1.2", "closed"},
	{"implied https://named max=1.2", "200"},
	{"implied http://app", "404"},

	{"guarded http://app", "403"},
	{"guarded https://app", "403"},
	{"guarded http://app from=127.0.4.1", "200 stamp=listener"},
	{"guarded http://own from=127.0.4.1", "200 stamp=route"},
	{"guarded http://nowhere", "404"},
	{"guarded http://native", "403 traefik:404"},
	{"guarded http://native from=127.0.4.1", "200 stamp=listener traefik:404"},
	{"missing http://app", "403 traefik:404"},
	{"shut http://app", "403 traefik:"},

	{"moved http://app/a?b", "302 to=https://app.gateway.test:8443/a?b"},
	{"moved http://nowhere", "302"},
	{"moved http://stays", "200"},

	{"behind http://app X-Forwarded-For:192.0.2.1 X-Forwarded-Proto:https X-Forwarded-Host:a.test X-Real-Ip:192.0.2.9", "200 for=127.0.0.1 proto=http real=127.0.0.1"},
	{"behind http://app from=127.0.5.1 X-Forwarded-For:192.0.2.1 X-Forwarded-Proto:https X-Forwarded-Host:a.test X-Real-Ip:192.0.2.9", "200 for=192.0.2.1,127.0.5.1 proto=https host=a.test port=443 real=192.0.2.9"},
	{"behind https://app from=127.0.5.1 X-Forwarded-For:192.0.2.1", "200 for=192.0.2.1,127.0.5.1 proto=https real=127.0.5.1"},
	{"behind https://app X-Forwarded-For:192.0.2.1", "200 for=127.0.0.1"},
	{"behind http://app from=127.0.5.1", "200 for=127.0.5.1"},
	{"behind http://peer from=127.0.5.1 X-Forwarded-For:192.0.2.1", "200"},
	{"behind http://peer from=127.0.5.2 X-Forwarded-For:127.0.5.1", "404"},
	{"behind http://depth from=127.0.5.1 X-Forwarded-For:192.0.2.1,203.0.113.1", "200"},
	{"behind http://depth from=127.0.5.1 X-Forwarded-For:192.0.2.1 X-Forwarded-For:203.0.113.1", "200"},
	{"behind http://depth from=127.0.5.1 X-Forwarded-For:203.0.113.1,192.0.2.1", "418"},
	{"behind http://depth from=127.0.5.1 X-Forwarded-For:192.0.2.1", "418"},
	{"behind http://depth from=127.0.5.1 X-Forwarded-For:192.0.2.1,,", "418"},
	{"behind http://depth X-Forwarded-For:192.0.2.1,203.0.113.1", "418"},
	{"behind http://excluded from=127.0.5.1 X-Forwarded-For:1.1.1.1,192.0.2.1,198.51.100.7,203.0.113.1", "200"},
	{"behind http://excluded from=127.0.5.1 X-Forwarded-For:192.0.2.1,203.0.113.2", "403"},
	{"behind http://excluded from=127.0.5.1 X-Forwarded-For:192.0.2.1,unknown", "403"},
	{"behind http://excluded from=127.0.5.1", "403"},
	{"behind http://excluded X-Forwarded-For:192.0.2.1", "403"},
	{"behind http://subnet from=127.0.5.1 X-Forwarded-For:2001:db8:1::7", "200"},
	{"behind http://subnet from=127.0.5.1 X-Forwarded-For:2001:db8:1:1::", "403"},
	{"behind http://rate from=127.0.5.1 X-Forwarded-For:2001:db8::1", "200"},
	{"behind http://rate from=127.0.5.2 X-Forwarded-For:2001:db8::2", "429"},
	{"behind http://rate from=127.0.5.1 X-Forwarded-For:2001:db8:0:1::1", "200"},
	{"behind http://rate from=127.0.5.1 X-Forwarded-For:192.0.2.1", "200"},
	{"behind http://peers from=127.0.5.1 X-Forwarded-For:192.0.2.1", "200"},
	{"behind http://peers from=127.0.5.1 X-Forwarded-For:192.0.2.2", "429"},
	{"behind http://peers from=127.0.5.2", "200"},
	{"web http://hidden", "200"},
	{"web http://hidden", "429"},
	{"web http://hidden from=127.0.4.1", "200"},
	{"behind http://real from=127.0.5.1 X-Forwarded-For:1.1.1.1,192.0.2.1,10.1.1.1", "200 traefik:404"},
	{"behind http://real from=127.0.5.1 X-Forwarded-For:192.0.2.1,1.1.1.1", "403 traefik:404"},
	{"behind http://real X-Forwarded-For:192.0.2.1", "403 traefik:404"},
	// The list of lan has the proxies too.
	{"behind http://lan from=127.0.5.1", "200 traefik:404"},
	{"behind http://lan from=127.0.5.1 X-Forwarded-For:192.0.2.1:4000", "403 traefik:404"},
	{"behind http://lan from=127.0.5.1 X-Forwarded-For:unknown X-Muster-Unknown-Client:127.0.5.1", "403 traefik:404"},
	{"behind http://lan from=127.0.5.1 X-Forwarded-For:" + strings.Repeat("1.1.1.1,", 19) + "192.0.2.1", "403 traefik:404"},
	{"behind http://real from=127.0.5.1 X-Forwarded-For:" + strings.Repeat("1.1.1.1,", 18) + "192.0.2.1", "200 traefik:404"},
	{"behind http://app from=127.0.5.1 X-Forwarded-For:" + strings.Repeat("1.1.1.1,", 19) + "192.0.2.1", "403 traefik:200"},
	{"behind http://app from=127.0.5.1 X-Forwarded-For:192.0.2.1:4000", "200 for=192.0.2.1:4000,127.0.5.1"},

	{"proxied http://app from=127.0.5.1 proxy=192.0.2.1", "200 for=192.0.2.1"},
	{"proxied https://app from=127.0.5.1 proxy=192.0.2.1", "200 for=192.0.2.1"},
	{"proxied http://app from=127.0.5.1", "200 for=127.0.5.1"},
	{"proxied http://app", "200 for=127.0.0.1"},
	{"proxied https://app", "200 for=127.0.0.1"},
	{"proxied http://app proxy=192.0.2.1", "closed traefik:200"},
	{"proxied http://app proxy=127.0.5.1", "closed traefik:200"},

	{"web http://safe", "301 traefik:404"},
	{"web https://safe", "closed traefik:404"},
	{"web https://safe cert=staff", "200 traefik:404"},
	{"inner https://app", "closed traefik:"},
	{"inner https://app cert=staff", "200 traefik:"},
	{"inner https://escapes", "closed traefik:"},
	{"inner https://escapes cert=staff", "403 traefik:"},
	{"slow http://app/slow?for=1m", "504 traefik:"},
}

// handshakeProbes are like entryPointProbes, and hold on the entry points web and secure alike.
var handshakeProbes = [][2]string{
	{"https://app max=1.2", "200"},
	{"https://app curve=384", "200"},
	{"https://app curve=521", "closed"},
	{"https://app sni=none", "200"},
	{"https://app sni=modern", "421"},
	{"https://modern", "200"},
	{"https://modern max=1.2", "closed"},
	{"https://modern sni=app max=1.2", "421"},
	{"https://old", "200"},
	{"https://old min=1.3", "closed"},
	{"https://old suite=aes128", "closed"},
	{"https://legacy only=1.0", "200"},
	{"https://app only=1.0", "closed"},
	{"https://modern/robots.txt", "200"},
	{"https://app/robots.txt", "200"},
	{"https://staff/robots.txt cert=staff", "200"},
	{"https://staff/robots.txt sni=app", "421"},
	{"https://staff/robots.txt sni=modern", "421"},
	{"https://staff/robots.txt sni=any cert=stranger", "421"},
	{"https://a.wild.test/robots.txt sni=app", "421 traefik:"},
	{"https://optional/robots.txt", "200"},
	{"https://optional/robots.txt sni=asked cert=stranger", "421"},
	{"https://tame.wild.test/robots.txt", "200"},
	{"https://strict", "200"},
	{"https://strict.other.test", "closed"},
	{"https://staff", "closed"},
	{"https://staff max=1.2", "closed"},
	{"https://staff cert=stranger", "closed"},
	{"https://staff cert=staff X-Forwarded-Tls-Client-Cert:forged", "200"},
	{"https://staff cert=staff alpn=h2", "200"},
	{"https://staff sni=app", "421"},
	{"https://STAFF.gateway.test.:443 sni=app", "421"},
	{"https://staff sni=none", "421"},
	{"https://staff sni=optional", "421"},
	{"https://staff sni=any cert=stranger", "421"},
	{"https://optional X-Forwarded-Tls-Client-Cert-Info:forged", "200"},
	{"https://optional cert=staff", "200"},
	{"https://optional cert=stranger", "closed"},
	{"https://asked", "200"},
	{"https://asked cert=stranger", "200"},
	{"https://any", "closed"},
	{"https://any cert=stranger", "200"},
	{"https://a.wild.test", "closed"},
	{"https://a.wild.test cert=staff", "200"},
	// Traefik 3.7.1 serves this one with no client certificate.
	{"https://a.wild.test sni=tame.wild.test", "421 traefik:"},
	{"https://tame.wild.test", "200"},
	{"https://both max=1.2", "200"},
	// After a conflict, Traefik serves the route with no client certificate.
	{"https://both/staff", "403 traefik:200"},
	{"https://unknown", "403 traefik:closed"},
}

func TestListenersAnswerAsTraefiksEntryPointsDo(t *testing.T) {
	t.Parallel()
	speaking := func(name string, port int, tags ...string) api.AgentService {
		return api.AgentService{ID: name, Service: name, Address: "127.0.0.1", Port: port, Tags: tags}
	}
	router := func(name, entryPoint, rule string, more ...string) (tags []string) {
		for _, option := range append(more, "entrypoints="+entryPoint, "rule=HostSNI(`"+rule+"`)") {
			tags = append(tags, "traefik.tcp.routers."+name+"."+option)
		}
		return tags
	}
	greeter, echo := startGreeter(t), startUDPEcho(t)
	e := startEntryPoints(t, entryPointServices, echo,
		speaking("banner", greeter, router("banner", "banner,mixed,shut", "*")...),
		speaking("rest", greeter, router("rest", "mixed", "*", "tls=true")...),
		speaking("db", greeter, router("db", "secure", "db.gateway.test", "tls.options=staff@file")...),
		speaking("picky", greeter, router("picky", "stream", "picky.gateway.test`) || HostSNI(`picky.other.test", "tls.options=strict@file")...),
		speaking("dns", echo, "traefik.udp.routers.dns.entrypoints=datagrams", "muster.udp_listener=office"))

	probes := slices.Clone(entryPointProbes)
	for _, probe := range handshakeProbes {
		probes = append(probes, [2]string{"web " + probe[0], probe[1]}, [2]string{"secure " + probe[0], probe[1]})
	}
	for _, probe := range probes {
		e.expect(t, probe[0], probe[1])
	}
	t.Run("forward auth", e.testForwardAuth)
	t.Run("TCP", e.testConnections)
	t.Run("UDP", e.testDatagrams)
	t.Run("status", e.testProblems)
	t.Run("resumption", e.testResumption)
	t.Run("a slow request", e.testReadTimeout)
	t.Run("a new CA and a new host", e.testChanges)
}

// expect compares Muster's outcome with what is wanted, with Traefik's, and with what muster explain says.
func (e *entryPoints) expect(t *testing.T, probe, want string) {
	t.Helper()
	want, ofTraefik, differs := strings.Cut(want, " traefik:")
	got := e.outcome(t, envoyIP, probe)
	for word := range strings.FieldsSeq(want) {
		if !slices.Contains(strings.Fields(got), word) {
			t.Errorf("%s: got %.300q, want %s", probe, got, word)
		}
	}
	if !differs || ofTraefik != "" {
		if traefik := e.outcome(t, traefikIP, probe); differs && !strings.HasPrefix(traefik, ofTraefik) || !differs && traefik != got {
			t.Errorf("%s:\n Traefik %q\n Muster  %q", probe, traefik, got)
		}
	}
	if status, _, _ := strings.Cut(want, " "); !slices.Contains([]string{"closed", "429", "504"}, status) && !strings.Contains(probe, "proxy=") {
		says := map[string]string{"200": "goes to", "301": "is redirected", "302": "is redirected"}[status]
		if summary := e.explain(t, e.request(t, envoyIP, probe)); !strings.Contains(summary, cmp.Or(says, "answered "+status)) {
			t.Errorf("%s is answered %s, and explain says: %s", probe, status, summary)
		}
	}
}

func (e *entryPoints) explain(t *testing.T, r rig.Request) string {
	t.Helper()
	scheme, host := "http", r.Host
	if r.TLS != nil {
		scheme, host = "https", cmp.Or(r.TLS.ServerName, host)
	}
	query := url.Values{
		"q": {fmt.Sprintf("%s://%s:%d%s", scheme, host, rig.Port(r.To), r.Path)}, "client_ip": {cmp.Or(r.From, "127.0.0.1")}, "header": {"Host: " + r.Host},
	}
	for name, values := range r.Header {
		query.Add("header", name+": "+strings.Join(values, ","))
	}
	return e.summary(t, query)
}

func (e *entryPoints) summary(t *testing.T, query url.Values) string {
	t.Helper()
	answer := rig.Request{To: e.server.AdminAddr, Path: "/api/v1/explain?" + query.Encode()}.Expect(t, http.StatusOK)
	return rig.Decode[struct{ Summary string }](t, answer.Body).Summary
}

func (e *entryPoints) testForwardAuth(t *testing.T) {
	for probe, want := range map[string]int{
		"sso http://gate": http.StatusUnauthorized, "sso http://gate Token:good": http.StatusOK,
		"sso http://ann:secret@twice": http.StatusUnauthorized, "sso http://twice Token:good": http.StatusUnauthorized,
		"sso http://ann:secret@twice Token:good": http.StatusOK,
	} {
		for _, ip := range []string{traefikIP, envoyIP} {
			e.request(t, ip, probe).Expect(t, want)
		}
	}
}

// greeting connects as a request would, sends some text, and returns the first line that comes back.
func greeting(t *testing.T, r rig.Request, text string) string {
	t.Helper()
	connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", r.To)
	rig.Check(t, err)
	defer func() { _ = connection.Close() }()
	rig.Check(t, connection.SetDeadline(time.Now().Add(30*time.Second)))
	if r.TLS != nil {
		r.TLS.ServerName = r.Host
		connection = tls.Client(connection, r.TLS)
	}
	_, _ = io.WriteString(connection, text)
	line, _ := bufio.NewReader(connection).ReadString('\n')
	return strings.TrimSpace(line)
}

func (e *entryPoints) testConnections(t *testing.T) {
	const get = "GET / HTTP/1.1\r\nHost: app.gateway.test\r\n\r\n"
	for _, c := range []struct{ probe, sends, want string }{
		{"banner http://any", "", "220 ready"},
		{"mixed http://app", get, "220 ready"},
		{"mixed https://app", get, "HTTP/1.1 200 OK"},
		{"mixed https://elsewhere", get, "220 ready"},
		{"secure https://db cert=staff", "", "220 ready"},
		{"secure https://db", "", ""},
		{"stream https://picky", "", "220 ready"},
		{"stream https://picky.other.test", "", ""},
	} {
		for _, ip := range []string{traefikIP, envoyIP} {
			if got := greeting(t, e.request(t, ip, c.probe), c.sends); got != c.want {
				t.Errorf("%s at %s: got %q, want %q", c.probe, ip, got, c.want)
			}
		}
	}
}

// startUDPEcho starts a server that sends each datagram back, and returns its port.
func startUDPEcho(t *testing.T) int {
	t.Helper()
	socket, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:0")
	rig.Check(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	go func() {
		buffer := make([]byte, 1<<16)
		for size, from, err := socket.ReadFrom(buffer); err == nil; size, from, err = socket.ReadFrom(buffer) {
			_, _ = socket.WriteTo(buffer[:size], from)
		}
	}()
	return rig.Port(socket.LocalAddr().String())
}

func (e *entryPoints) testDatagrams(t *testing.T) {
	send := func(from, to string, size int) net.Conn {
		socket, err := (&net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP(from)}}).DialContext(t.Context(), "udp", to)
		rig.Check(t, err)
		t.Cleanup(func() { _ = socket.Close() })
		_, err = socket.Write(make([]byte, size))
		rig.Check(t, err)
		return socket
	}
	expectEcho := func(from, to string, size int) {
		rig.Await(t, fmt.Sprint("an echo of ", size, " bytes from ", to), func() error {
			socket, buffer := send(from, to, size), make([]byte, 1<<16)
			rig.Check(t, socket.SetDeadline(time.Now().Add(time.Second)))
			if got, err := socket.Read(buffer); got != size {
				return fmt.Errorf("got %d bytes: %w", got, err)
			}
			return nil
		})
	}
	for _, size := range []int{20, 4096, 60000} {
		expectEcho("127.0.0.1", e.at(traefikIP, "banner"), size)
		expectEcho("127.0.0.1", e.at(envoyIP, "banner"), size)
	}
	expectEcho("127.0.0.1", e.at(traefikIP, "web"), 20)
	expectEcho("127.0.0.1", e.at(envoyIP, "web"), 20)
	send("127.0.0.1", e.at(envoyIP, "inner"), 20)
	rig.Await(t, "a datagram from outside the office to be dropped", func() error {
		if e.envoy.Sum(t, `^udp\.office\.downstream_sess_no_route$`) != 1 {
			return errors.New("it is not counted")
		}
		return nil
	})
	expectEcho("127.0.4.1", e.at(envoyIP, "inner"), 20)
	for client, want := range map[string]string{"127.0.4.1": "goes to dns", "127.0.0.1": "not on the route's allow list"} {
		if summary := e.summary(t, url.Values{"q": {"udp://" + e.at(envoyIP, "inner")}, "client_ip": {client}}); !strings.Contains(summary, want) {
			t.Errorf("of a datagram from %s, explain says: %s", client, summary)
		}
	}
}

func (e *entryPoints) testProblems(t *testing.T) {
	for _, problem := range [][2]string{
		{"gateway edge", `listener missing is closed: middleware "nobody" is not defined`},
		{"gateway edge", "listener shut is closed: a plugin guarded it"},
		{"service one", "differ in their TLS options"},
		{"service other", "differ in their TLS options"},
		{"service unknown", `TLS options "nowhere" is not defined`},
		{"service escapes", `listener inner has "staff" for every client`},
	} {
		e.server.AwaitProblem(t, problem[0], problem[1])
	}
}

// anySession offers its last session under any server name.
type anySession struct{ last *tls.ClientSessionState }

func (s *anySession) Get(string) (*tls.ClientSessionState, bool) { return s.last, s.last != nil }

func (s *anySession) Put(_ string, session *tls.ClientSessionState) { s.last = cmp.Or(session, s.last) }

func (e *entryPoints) testResumption(t *testing.T) {
	for _, version := range []string{"max=1.2", "min=1.3"} {
		// try returns whether a request was served, and whether its session was resumed.
		try := func(probe string, sessions *anySession) (served, resumed bool) {
			r := e.request(t, envoyIP, "secure "+probe+" "+version)
			r.TLS.ClientSessionCache = sessions
			r.TLS.VerifyConnection = func(state tls.ConnectionState) error {
				resumed = state.DidResume
				return nil
			}
			response, _ := r.Try()
			return response.Status == http.StatusOK, resumed
		}
		open, staff := &anySession{}, &anySession{}
		try("https://app", open)
		if served, resumed := try("https://app", open); !served || !resumed {
			t.Errorf("%s: the open host resumes no session, so this test proves nothing", version)
		}
		if served, _ := try("https://staff", open); served {
			t.Errorf("%s: the session of an open host stands in for a client certificate", version)
		}
		try("https://staff cert=staff", staff)
		if served, _ := try("https://staff", staff); served {
			t.Errorf("%s: an earlier session stands in for a client certificate", version)
		}
	}
}

func (e *entryPoints) testReadTimeout(t *testing.T) {
	unfinished := "POST /slow?for=1m HTTP/1.1\r\nHost: app.gateway.test\r\nContent-Length: 9\r\n\r\nhalf"
	if got := greeting(t, e.request(t, envoyIP, "slow http://app"), unfinished); !strings.Contains(got, " 408 ") {
		t.Errorf("got %q, want 408", got)
	}
}

func (e *entryPoints) testChanges(t *testing.T) {
	held, err := (&tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, ServerName: "late.gateway.test"}}).DialContext(t.Context(), "tcp", e.at(envoyIP, "secure"))
	rig.Check(t, err)
	defer func() { _ = held.Close() }()

	rig.Rewrite(t, e.caFile, e.stranger.authority)
	e.request(t, envoyIP, "secure https://staff cert=stranger").AwaitStatus(t, http.StatusOK)
	if got := e.outcome(t, envoyIP, "secure https://staff cert=staff"); got != "closed" {
		t.Errorf("a client of the former CA gets %.40q", got)
	}
	e.consul.RegisterBackend(t, "late", rig.StartBackend(t, "late"), "traefik.enable=false", "muster.host=late.gateway.test", "muster.listener=secure", "muster.tls_options=staff")
	e.request(t, envoyIP, "secure https://late cert=stranger").AwaitStatus(t, http.StatusOK)

	// The connection has the host's server name, from before that asked for a certificate.
	_, err = io.WriteString(held, "GET / HTTP/1.1\r\nHost: late.gateway.test\r\n\r\n")
	rig.Check(t, err)
	response, err := http.ReadResponse(bufio.NewReader(held), nil)
	rig.Check(t, err)
	rig.Check(t, response.Body.Close())
	if response.StatusCode != http.StatusMisdirectedRequest || response.Close {
		t.Errorf("an earlier connection gets %d (closing: %t), want 421 and no drain", response.StatusCode, response.Close)
	}
}

func TestADualStackListenerSeesClientsOfBothFamilies(t *testing.T) {
	t.Parallel()
	if !rig.InNamespace() {
		t.Skip("it listens on every address, and so needs a network namespace of its own")
	}
	port := rig.FreePort(t)
	config := fmt.Sprintf(`gateways: [{name: edge, default: true, listeners: [{name: web, address: ":%d", dual_stack: true}]}]`, port)
	catalog := catalogOf(t, map[string]string{"shop": `muster.path=/, "muster.ip_allow=127.0.0.1,::1"`})
	rig.Serve(t, "--file", rig.WriteFile(t, "catalog.yaml", catalog), "--config", rig.WriteFile(t, "muster.yaml", config)).RunEnvoy(t, rig.Delta, "--gateway", "edge")
	for _, ip := range []string{"127.0.0.1", "::1"} {
		if saw := (rig.Request{To: rig.Address(ip, port)}).AwaitStatus(t, http.StatusOK).Saw("X-Real-Ip"); saw != ip {
			t.Errorf("the service is told of client %s as %s", ip, saw)
		}
	}
}
