package e2e

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/muster/muster/e2e/internal/rawhttp"
)

func headers(lines ...string) rawhttp.Message { return rawhttp.Message{Headers: lines} }
func body(pieces ...string) rawhttp.Message   { return rawhttp.Message{Body: pieces} }

func streamed(pieces ...string) rawhttp.Message {
	return rawhttp.Message{Body: pieces, Streamed: true}
}

func numberedHeaders(count int) (lines []string) {
	for i := range count {
		lines = append(lines, fmt.Sprintf("X-N%d: %d", i, i))
	}
	return lines
}

func upgradeTo(protocol string, status int) rawhttp.Probe {
	return rawhttp.Probe{Message: headers("Connection: Upgrade", "Upgrade: "+protocol), Answer: rawhttp.Answer{Status: status}}
}

var withTrailers = rawhttp.Message{Body: []string{"a", "b"}, Streamed: true, Trailers: []string{"X-Checksum: 1"}}

// writtenProbes are by name.
func writtenProbes() map[string]rawhttp.Probe {
	const kib = 1 << 10
	post := func(m rawhttp.Message) rawhttp.Probe { return rawhttp.Probe{Method: http.MethodPost, Message: m} }
	answered := func(m rawhttp.Message) rawhttp.Probe { return rawhttp.Probe{Answer: rawhttp.Answer{Message: m}} }
	expecting := rawhttp.Message{Headers: []string{"Expect: 100-continue"}, Body: []string{"a"}}
	probes := map[string]rawhttp.Probe{
		"HTTP/1.0":                     {Version: "1.0"},
		"HTTP/1.0 with no Host":        {Version: "1.0", Host: rawhttp.NoHost},
		"HTTP/1.0 with a body":         {Version: "1.0", Method: http.MethodPost, Message: body("a")},
		"HTTP/1.0 kept alive":          {Version: "1.0", Message: headers("Connection: keep-alive")},
		"HTTP/1.0 with a stream":       {Version: "1.0", Answer: rawhttp.Answer{Message: streamed("a", "b")}},
		"HTTP/1.1 with no Host":        {Host: rawhttp.NoHost},
		"absolute target":              {Target: "http://a.test/a?b"},
		"malformed escape":             {Target: "/a%zz/100%"},
		"OPTIONS *":                    {Method: http.MethodOptions, Target: "*"},
		"CONNECT":                      {Method: http.MethodConnect, Target: "a.test:443", Answer: rawhttp.Answer{Status: http.StatusMethodNotAllowed}},
		"length and chunks":            post(rawhttp.Message{Headers: []string{"Content-Length: 1"}, Body: []string{"a"}, Streamed: true}),
		"two lengths":                  post(rawhttp.Message{Headers: []string{"Content-Length: 2"}, Body: []string{"a"}}),
		"space before a colon":         {Message: headers("X-A : 1")},
		"folded header":                {Message: headers("X-A: 1", " 2")},
		"header named by Connection":   {Message: headers("Connection: X-A", "X-A: 1")},
		"hop-by-hop headers":           {Message: headers("Keep-Alive: timeout=5", "Proxy-Connection: keep-alive", "Proxy-Authorization: Basic YTpi", "TE: trailers, deflate")},
		"offer of h2c":                 {Message: headers("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABkAAQAoAAAAAIAAAAA")},
		"offer of TLS":                 upgradeTo("TLS/1.2", http.StatusOK),
		"declined WebSocket":           {Message: upgradeTo("websocket", 0).Message, Answer: rawhttp.Answer{Status: http.StatusUnauthorized, Message: body("who?")}},
		"declined SPDY":                {Message: upgradeTo("SPDY/3.1", 0).Message, Answer: rawhttp.Answer{Status: http.StatusUnauthorized, Message: body("who?")}},
		"Upgrade with no Connection":   {Message: headers("Upgrade: websocket")},
		"WebSocket from Firefox":       {Message: headers("Connection: keep-alive, Upgrade", "Upgrade: websocket"), Answer: rawhttp.Answer{Status: http.StatusSwitchingProtocols}},
		"upgrade by POST, as Docker's": {Method: http.MethodPost, Message: rawhttp.Message{Headers: upgradeTo("tcp", 0).Headers, Body: []string{}}, Answer: rawhttp.Answer{Status: http.StatusSwitchingProtocols}},
		"response until close":         {Answer: rawhttp.Answer{Message: streamed("a", "b"), UntilClose: true}},
		"response's length and chunks": answered(rawhttp.Message{Headers: []string{"Content-Length: 1"}, Body: []string{"ab"}, Streamed: true}),
	}
	for _, protocol := range []string{"websocket", "WebSocket", "SPDY/3.1", "DERP", "tailscale-control-protocol", "tcp", "unheard-of"} {
		probes["upgrade to "+protocol] = upgradeTo(protocol, http.StatusSwitchingProtocols)
	}
	inBothVersions := map[string]rawhttp.Probe{
		"70 KB cookie":         {Message: headers("Cookie: a=" + strings.Repeat("x", 70_000))},
		"900 KiB of headers":   {Message: headers("X-A: "+strings.Repeat("x", 225*kib), "X-B: "+strings.Repeat("x", 225*kib), "X-C: "+strings.Repeat("x", 225*kib), "X-D: "+strings.Repeat("x", 225*kib))},
		"1,900 headers":        {Message: headers(numberedHeaders(1900)...)},
		"2,100 headers":        {Message: headers(numberedHeaders(2100)...)},
		"110 response headers": answered(headers(numberedHeaders(110)...)),
		"long response header": answered(headers("Set-Cookie: a=" + strings.Repeat("x", 100*kib))),
		"long target":          {Target: "/?q=" + strings.Repeat("x", 100*kib)},
		"empty POST":           post(body([]string{}...)),
		"POST with no length":  post(rawhttp.Message{}),
		"QUERY":                {Method: "QUERY", Message: rawhttp.Message{Headers: []string{"Content-Type: text/plain"}, Body: []string{"a"}}},
		"GET with a body":      {Message: body("a")},
		"3 MiB up and down":    {Method: http.MethodPut, Message: body(strings.Repeat("x", 3<<20)), Answer: rawhttp.Answer{Message: body(strings.Repeat("y", 3<<20))}},
		"streamed request":     post(streamed("a", "b", "c")),
		"streamed response":    answered(streamed("a", "b", "c")),
		"request trailers":     post(withTrailers),
		"response trailers":    answered(withTrailers),
		"Expect":               post(expecting),
		"Expect, refused":      {Method: http.MethodPost, Message: expecting, Answer: rawhttp.Answer{Status: http.StatusRequestEntityTooLarge, Early: true}},
		"early hints":          {Answer: rawhttp.Answer{Informational: []int{http.StatusEarlyHints}}},
		"two 1xx":              {Answer: rawhttp.Answer{Informational: []int{http.StatusProcessing, http.StatusEarlyHints}}},
		"forged forwarding": {Message: headers("X-Forwarded-For: 192.0.2.1", "X-Forwarded-Proto: https", "X-Forwarded-Host: b.test", "X-Forwarded-Port: 1",
			"X-Forwarded-Prefix: /b", "X-Real-Ip: 192.0.2.1")},
		"look-alike":            {Message: headers("X_Forwarded_For: 192.0.2.1")},
		"forged certificate":    {Message: headers("X-Forwarded-Client-Cert: URI=spiffe://a.test/admin")},
		"Envoy's own headers":   {Message: headers("X-Envoy-Upstream-Rq-Timeout-Ms: 60000", "X-Envoy-Retry-On: 5xx")},
		"redirect":              {Answer: rawhttp.Answer{Status: http.StatusFound, Message: headers("Location: http://b.test/%2F")}},
		"HEAD of a long answer": {Method: http.MethodHead, Answer: rawhttp.Answer{Message: body("abc")}},
	}
	for _, method := range ordinaryMethods {
		inBothVersions["method "+method] = rawhttp.Probe{Method: method}
	}
	for _, target := range []string{
		"/api/queues/%2F/jobs", "/a%2fb", "/a%5Cb", "/a%25b", "/a%252Fb", "/a%20b", "/%C3%A9", "/%c3%a9", "/é", "/a;b=c", "/a%3Bb", "/a%3Fb", "/a%23b", "/a+b", "/a:b@c,d!$&'()*=",
		"/%41%7e", "/a|b^c", "/{a}", "/[a]", `/a"b`, `/a\b`, "/a//b", "/a/../b", "/a/./b", "/a/%2e%2e/b", "/a/..%2Fb", "/a/..;/b", "/a%00b", "/a#b", "/.well-known/a", "/a...b/..c",
		"/?", "/?a=1&a=2&b", "/?a=%2F&b=/../c//d", "/?a=1;b=2", "/?a=%zz", "/?a=[1]&b={c}|^", "/?a=é", "/?a=%00",
	} {
		inBothVersions["target "+target] = rawhttp.Probe{Target: target}
	}
	for _, line := range ordinaryHeaders {
		inBothVersions["header "+line] = rawhttp.Probe{Message: headers(strings.Split(line, "\n")...)}
	}
	for _, line := range ordinaryResponseHeaders {
		inBothVersions["response header "+line] = answered(headers(strings.Split(line, "\n")...))
	}
	for _, host := range []string{"A.Test", "a.test:8080", "a.test.", "a_b.test", "127.0.0.1", "[::1]:80"} {
		inBothVersions["host "+host] = rawhttp.Probe{Host: host}
	}
	for _, status := range ordinaryStatuses {
		inBothVersions[fmt.Sprint("status ", status)] = rawhttp.Probe{Answer: rawhttp.Answer{Status: status}}
	}
	for name, probe := range inBothVersions {
		probes[name] = probe
		probe.Version = "2"
		probes[name+" in HTTP/2"] = probe
	}
	return probes
}

var (
	ordinaryMethods  = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "TRACE", "PROPFIND", "MKCALENDAR", "PURGE", "BAN", "get"}
	ordinaryStatuses = []int{200, 201, 204, 206, 304, 400, 404, 418, 429, 499, 500, 503, 599}
	// Each entry is one or several lines.
	ordinaryHeaders = []string{
		"api_key: 1", "X.Dotted: 1", "X-Odd!#$%&'*+^`|~: 1", "x-lower: 1", "SOAPAction: a", "X-Empty:", "X-Text: é\t\"a\" %41", "X-Twice: 1\nX-Twice: 2", "Cookie: a=1\nCookie: b=2",
		"Accept: a/b\nAccept: c/d", "Accept-Encoding: br", "User-Agent: a/1", "Authorization: Bearer a", "X-Request-Id: abc", "Range: bytes=0-1", "Referer: android-app://a.test/#b",
		"Referer: not a URL", "Forwarded: for=192.0.2.1", "Via: 1.1 a", "Traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01", "X-B3-Traceid: 1", "Grpc-Timeout: 1S", "TE: trailers",
	}
	ordinaryResponseHeaders = []string{
		"Server: own/1", "api_version: 1", "ETag: \"a\"", "WWW-Authenticate: Basic", "Set-Cookie: a=1\nSet-Cookie: b=2", "X-Empty:", "X-Text: é", "Vary: A\nVary: B", "Alt-Svc: h3=\":443\"",
	}
)

// httpProbe mixes what the written probes try one at a time.
func (d dice) httpProbe() rawhttp.Probe {
	p := rawhttp.Probe{Version: d.pick("", "", "1.0", "2"), Method: d.pick(ordinaryMethods...), Host: d.pick("a.test", "A.test:81", "a_b.test")}
	for range 1 + d.IntN(4) {
		p.Target += "/" + d.pick("a", "b.c", "~", "@", "-") + d.pick("", "", "%2F", "%2f", "%5C", "%25", "%20", "%C3%A9", ";a=1", "%3B", "+", ":", ",", "..", "=", "%41", "/", "/..", "/.")
	}
	p.Target += d.pick("", "", "?", "?a=1&a=2", "?a=%2F..%2F", "?a=b+c&d")
	p.Headers = append(d.lines(ordinaryHeaders), numberedHeaders(d.IntN(3)*d.IntN(300))...)
	p.Headers = append(p.Headers, "X-Long: "+strings.Repeat("x", d.IntN(2)*d.IntN(200_000)))
	p.Answer = rawhttp.Answer{Status: ordinaryStatuses[d.IntN(len(ordinaryStatuses))], Message: headers(append(d.lines(ordinaryResponseHeaders), numberedHeaders(d.IntN(2)*d.IntN(300))...)...)}
	if d.fill(&p.Message, p.Version != "1.0"); p.Body != nil && p.Version != "1.0" && d.IntN(4) == 0 {
		p.Headers = append(p.Headers, "Expect: 100-continue")
	}
	if p.Answer.Status != http.StatusNoContent && p.Answer.Status != http.StatusNotModified {
		d.fill(&p.Answer.Message, true)
	}
	if p.Version != "1.0" && d.IntN(6) == 0 {
		p.Answer.Informational = []int{http.StatusEarlyHints}
	}
	return p
}

// lines takes a few of the entries, of which no two start with one name.
func (d dice) lines(entries []string) (lines []string) {
	for _, i := range d.Perm(len(entries))[:d.IntN(5)] {
		if name, _, _ := strings.Cut(entries[i], ":"); headers(lines...).Header(name) == "" {
			lines = append(lines, strings.Split(entries[i], "\n")...)
		}
	}
	return lines
}

// fill gives half of the messages a body.
func (d dice) fill(m *rawhttp.Message, mayStream bool) {
	for range d.IntN(2) * (1 + d.IntN(3)) {
		m.Body = append(m.Body, strings.Repeat(d.pick("a", "\r\n", "\x00\xff"), 1+d.IntN(2)*d.IntN(100_000)))
	}
	if m.Streamed = m.Body != nil && mayStream && d.IntN(2) == 0; m.Streamed && d.IntN(2) == 0 {
		m.Trailers = []string{"X-Checksum: 1"}
	}
}
