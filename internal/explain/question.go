package explain

import (
	"cmp"
	"errors"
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

// Question is what someone asks, as it was typed.
type Question struct {
	// About is a URL, a service, or a caller and a service. One word may hold the two, with a space between.
	// A URL may be in quotes, in a request line or in a curl command.
	About []string
	// Method and Headers, which are "Name: value" lines, are for a URL or a call.
	Method  string
	Headers []string
	// Path is for a call, and ClientIP for a URL.
	Path, ClientIP string
	// Gateway leaves out the other fleets.
	Gateway string
}

// QuestionOf reads the query of GET /api/v1/explain.
func QuestionOf(query url.Values) Question {
	return Question{
		About: query["q"], Method: query.Get("method"), Headers: query["header"],
		Path: query.Get("path"), ClientIP: query.Get("client_ip"), Gateway: query.Get("gateway"),
	}
}

// Query returns what [QuestionOf] reads.
func (q Question) Query() url.Values {
	return url.Values{
		"q": q.About, "method": {q.Method}, "header": q.Headers,
		"path": {q.Path}, "client_ip": {q.ClientIP}, "gateway": {q.Gateway},
	}
}

// MalformedError is about a question that means nothing, whatever is registered.
type MalformedError struct{ error }

// IsURL reports whether the question is about a URL, whatever is registered.
func (q Question) IsURL() bool {
	about := q.unpasted().About
	return len(about) == 1 && strings.Contains(about[0], "://")
}

// Check returns a [MalformedError] for a question that means nothing.
func (q Question) Check() error {
	_, err := q.unpasted().parse()
	return err
}

// parse returns the request that a question has in mind: that for its URL, or else that of a call between services.
func (q Question) parse() (m *message, err error) {
	switch {
	case len(q.About) > 2 || strings.TrimSpace(strings.Join(q.About, "")) == "":
		err = errors.New("name a URL, a service, or a caller and the service that it calls")
	case len(q.About) == 2 && strings.Contains(q.About[0]+" "+q.About[1], "://"):
		err = errors.New("a URL stands alone: two words are a caller and the service that it calls")
	case q.Method != "" && !httpguts.ValidHeaderFieldName(q.Method):
		err = fmt.Errorf("method %q is not an HTTP method", q.Method)
	case q.Path != "" && !strings.HasPrefix(q.Path, "/"):
		err = fmt.Errorf("path %q does not start with a slash", q.Path)
	case q.Path != "" && q.IsURL():
		err = errors.New("a path is given apart only for a call between services: write it in the URL")
	case q.IsURL():
		m, err = q.request(q.About[0])
	default:
		m, err = q.message(callAuthority, q.Path)
	}
	if err != nil {
		return nil, MalformedError{err}
	}
	return m, nil
}

// callAuthority is the host of a call between services, which goes to a local sidecar.
const callAuthority = "localhost"

// defaultClient is from a range that is reserved for documentation, and so is on nobody's list.
const defaultClient = "192.0.2.1"

// headers returns the headers by their names in lower case. Errors do not quote a value, which may be a token.
func (q Question) headers() (map[string][]string, error) {
	headers := map[string][]string{}
	for i, line := range q.Headers {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name = strings.ToLower(strings.TrimSpace(name))
		if !found || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf(`header %d is not "Name: value"`, i+1)
		}
		headers[name] = append(headers[name], strings.TrimSpace(value))
	}
	return headers, nil
}

// message is a request or a connection, as one listener sees it.
type message struct {
	routing.Request
	// port is 0 where the URL has none.
	port uint16
	// serverName is empty without TLS, and for an IP.
	serverName string
	alpn       []string
	// handshake is the label of its connection.
	handshake string
	// asTCP makes conditions on the host be about the server name.
	asTCP bool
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
	case "tcp", "udp":
		if m.port == 0 {
			return fmt.Errorf("a %s connection needs a port: %s://%s:PORT", strings.ToUpper(scheme), scheme, host)
		}
	default:
		return fmt.Errorf("scheme %q is not http, https, ws, wss, tcp, tls or udp", scheme)
	}
	if _, notIP := netip.ParseAddr(host); notIP != nil && m.isTLS() {
		m.serverName = strings.TrimSuffix(strings.ToLower(host), ".")
	}
	return nil
}

// unsendable matches what a client encodes before it sends a URL.
var unsendable = regexp.MustCompile(`[^!-~]+`)

// message returns the plain HTTP request that a question has in mind, for an authority and a path with its query.
func (q Question) message(authority, target string) (*message, error) {
	client, err := netip.ParseAddr(cmp.Or(q.ClientIP, defaultClient))
	if err != nil {
		return nil, fmt.Errorf("client IP %q is not an IP", q.ClientIP)
	}
	client = client.Unmap().WithZone("")
	headers, err := q.headers()
	if err != nil {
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

func (m *message) has(header string) bool { return len(m.Headers[header]) > 0 }

// transport returns tcp or udp.
func (m *message) transport() string {
	if m.Scheme == "udp" {
		return m.Scheme
	}
	return "tcp"
}

// url returns the URL without the user and the password.
func (m *message) url() string {
	if !m.isHTTP() {
		return m.Scheme + "://" + m.Authority
	}
	return m.Scheme + "://" + m.Authority + m.Target()
}

// host returns what conditions on the host are about.
func (m *message) host() string {
	if m.asTCP {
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
		case m.asTCP:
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
	case routing.Draw:
		holds = true
	case routing.Handshake:
		holds = m.handshake == c.Value || c.Test == routing.StartsWith && strings.HasPrefix(m.handshake, c.Value)
	case routing.ALPN:
		holds = slices.Contains(m.alpn, c.Value)
	}
	return holds != c.Not
}

// matcher returns the function that reports whether a request meets a match.
func (p patterns) matcher(m *message) func(routing.Match) bool {
	return func(match routing.Match) bool {
		return !slices.ContainsFunc(match, func(c routing.Condition) bool { return !p.holds(c, m) })
	}
}

// caseFor returns the first case that a request meets, or nil.
func (p patterns) caseFor(cases []Case, m *message) *Case {
	meets := p.matcher(m)
	if i := slices.IndexFunc(cases, func(c Case) bool { return meets(c.When) }); i >= 0 {
		return &cases[i]
	}
	return nil
}
