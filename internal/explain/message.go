package explain

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/muster/muster/internal/model/routing"
)

// message is a request or a connection, as one listener sees it.
type message struct {
	routing.Request
	// port is 0 where the URL has none.
	port uint16
	// serverName is empty without TLS, and for an IP.
	serverName string
	alpn       []string
	// asStream makes conditions on the host be about the server name.
	asStream bool
}

const maxURL = 8 << 10

// request reads the URL of a question.
func (q Question) request(text string) (*message, error) {
	if len(text) > maxURL {
		return nil, fmt.Errorf("the URL is longer than %d bytes", maxURL)
	}
	text, _, _ = strings.Cut(strings.TrimSpace(text), "#")
	scheme, rest, _ := strings.Cut(text, "://")
	end := strings.IndexAny(rest+"/", "/?")
	// Package url would re-encode the path, and would quote a password in its error.
	u, err := url.Parse("//" + rest[:end])
	if err != nil || u.Hostname() == "" || !httpguts.ValidHostHeader(u.Host) {
		return nil, fmt.Errorf("the URL has no valid host: %q", rest[strings.LastIndex(rest[:end], "@")+1:end])
	}
	m, err := q.message(u.Host, rest[end:])
	if err != nil {
		return nil, err
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16)
	if err != nil || port == 0 && u.Port() != "" {
		return nil, fmt.Errorf("port %s is not from 1 to 65535", u.Port())
	}
	m.port = uint16(port)
	if u.User != nil {
		m.Headers["authorization"] = []string{"Basic"}
	}
	return m, m.setScheme(strings.ToLower(scheme), u.Hostname())
}

// setScheme sets the scheme, and what a client would offer in its TLS handshake.
func (m *message) setScheme(scheme, host string) error {
	m.Scheme = scheme
	switch scheme {
	case "http", "ws":
		m.Scheme = "http"
	case "https", "wss":
		m.Scheme, m.alpn = "https", []string{"h2", "http/1.1"}
	case "tls":
		query, _ := url.ParseQuery(strings.TrimPrefix(m.Query, "?")) // What cannot be read is not offered.
		m.alpn = query["alpn"]
	case "tcp":
		if m.port == 0 {
			return fmt.Errorf("a TCP connection needs a port: tcp://%s:PORT", host)
		}
	default:
		return fmt.Errorf("scheme %q is not http, https, ws, wss, tcp or tls", scheme)
	}
	if _, notIP := netip.ParseAddr(host); notIP != nil && m.isTLS() {
		m.serverName = strings.TrimSuffix(strings.ToLower(host), ".")
	}
	return nil
}

// call returns the request of a call between services.
func (q Question) call() (*message, error) { return q.message("localhost", q.Path) }

// unsendable matches what a client encodes before it sends a URL.
var unsendable = regexp.MustCompile(`[^!-~]+`)

// message returns the plain HTTP request that a question has in mind, for an authority and a path with its query.
func (q Question) message(authority, target string) (*message, error) {
	client, badClient := q.client()
	headers, badHeader := q.headers()
	if err := cmp.Or(badClient, badHeader); err != nil {
		return nil, err
	}
	if hosts := headers["host"]; len(hosts) > 0 {
		authority = hosts[0]
	}
	target = unsendable.ReplaceAllStringFunc(target, url.PathEscape)
	path, _, _ := strings.Cut(target, "?")
	return &message{Request: routing.Request{
		Scheme: "http", Method: strings.ToUpper(cmp.Or(q.Method, http.MethodGet)), Authority: authority,
		Path: cmp.Or(path, "/"), Query: target[len(path):], Headers: headers, Peer: client, Client: client,
	}}, nil
}

func (m *message) isTLS() bool  { return m.Scheme == "https" || m.Scheme == "tls" }
func (m *message) isHTTP() bool { return m.Scheme == "http" || m.Scheme == "https" }

// url returns the URL without the user and the password.
func (m *message) url() string {
	if !m.isHTTP() {
		return m.Scheme + "://" + m.Authority
	}
	return m.Scheme + "://" + m.Authority + m.Target()
}

// host returns what conditions on the host are about.
func (m *message) host() string {
	if m.asStream {
		return m.serverName
	}
	return strings.ToLower((&url.URL{Host: m.Authority}).Hostname())
}

func (m *message) clone() *message {
	c := new(*m)
	c.Headers = maps.Clone(m.Headers)
	return c
}

// patterns has the compiled pattern of each condition that has been tested.
type patterns map[string]*regexp.Regexp

func (p patterns) match(c routing.Condition, texts ...string) bool {
	pattern := c.Pattern()
	regex, tried := p[pattern]
	if !tried {
		regex, _ = regexp.Compile("^(?:" + pattern + ")$") // A condition that is served is valid.
		p[pattern] = regex
	}
	return regex != nil && slices.ContainsFunc(texts, regex.MatchString)
}

// holds tests a condition by the very pattern that Envoy is given.
func (p patterns) holds(c routing.Condition, m *message) (holds bool) {
	switch c.Subject {
	case routing.Host:
		switch {
		case c.Test == routing.Is:
			holds = m.host() == c.Value
		case m.asStream:
			holds = m.serverName != "" && p.match(c, m.serverName)
		default:
			holds = p.match(c, m.Authority)
		}
	case routing.Path, routing.Query:
		holds = p.match(c, m.Target())
	case routing.Method:
		holds = p.match(c, m.Method)
	case routing.Header:
		values := m.Header(c.Key)
		holds = c.Test == routing.Exists && len(values) > 0 || p.match(c, values...)
	case routing.ClientIP:
		holds = routing.InRanges(m.Peer, c.Ranges)
	case routing.ALPN:
		holds = slices.Contains(m.alpn, c.Value)
	}
	return holds != c.Not
}

// matcher returns the function that reports whether a request meets a match.
func (ex *explainer) matcher(m *message) func(routing.Match) bool {
	return func(match routing.Match) bool {
		return !slices.ContainsFunc(match, func(c routing.Condition) bool { return !ex.patterns.holds(c, m) })
	}
}

// caseFor returns the first case that a request meets, or nil.
func (ex *explainer) caseFor(cases []Case, m *message) *Case {
	meets := ex.matcher(m)
	if i := slices.IndexFunc(cases, func(c Case) bool { return meets(c.When) }); i >= 0 {
		return &cases[i]
	}
	return nil
}
