package explain

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/muster/muster/internal/model/fleet"
	"github.com/muster/muster/internal/model/routing"
)

var (
	escapedSlash = regexp.MustCompile(`(?i)%2f|%5c`)
	// needlessEscape is that of a letter, a digit or one of -._~
	needlessEscape = regexp.MustCompile(`(?i)%(2[de]|3\d|[46][1-9a-f]|[57][\da]|5f|7e)`)
	// unsafeInPath is what Envoy encodes when it normalises a path.
	unsafeInPath = regexp.MustCompile("[\"<>^`{|}]")
	trailingDot  = regexp.MustCompile(`\.(:\d*)?$`)
)

// receive does to a request what a gateway's listener does before it looks for a route.
func (l Listener) receive(m *message) *Stop {
	for _, name := range slices.Sorted(maps.Keys(m.Headers)) {
		if l.HTTP.Refuses(routing.StrictUnderscores) && strings.Contains(name, "_") {
			return badRequest(fmt.Sprintf("the name of header %q has an underscore, and the listener is strict about those", name))
		}
	}
	if strings.Contains(m.Path, "%00") && !l.KeepsSpelling {
		return badRequest("its path has an escaped NUL")
	}
	if l.HTTP.Refuses(routing.StrictEscapedSlashes) && escapedSlash.MatchString(m.Path) {
		return badRequest("its path has an escaped slash, and the listener is strict about those")
	}
	if !l.KeepsForwarded {
		l.setForwarded(m)
	}
	if !l.KeepsSpelling {
		m.Authority, m.Path = trailingDot.ReplaceAllString(m.Authority, "$1"), normalPath(m.Path)
	}
	return nil
}

// noteHandshake says what a handshake asks of the client beyond the defaults. The answer takes for granted that the client complies.
func (t *trace) noteHandshake(h Handshake) {
	var demands []string
	if least, most := h.Versions(); h.MinVersion != 0 || h.MaxVersion != 0 {
		demands = append(demands, strings.Join(slices.Compact([]string{tls.VersionName(least), tls.VersionName(most)}), " to "))
	}
	if len(h.CipherSuites)+len(h.Curves) > 0 {
		demands = append(demands, "one of their cipher suites and curves")
	}
	switch h.ClientAuth {
	case fleet.RequireVerified:
		demands = append(demands, "a client certificate from one of their CAs")
	case fleet.VerifyIfGiven:
		demands = append(demands, "that any client certificate is from one of their CAs")
	case fleet.RequireAny:
		demands = append(demands, "a client certificate, which is not verified")
	}
	if len(demands) > 0 {
		t.noteArrival("The TLS options %q demand %s.", h.Options, strings.Join(demands, ", and "))
	}
}

func badRequest(reason string) *Stop { return &Stop{Status: http.StatusBadRequest, Reason: reason} }

// setForwarded sets the headers that say where a request came from. It heeds a client's own only as far as the listener does.
func (l Listener) setForwarded(m *message) {
	m.SentFor = m.Headers["x-forwarded-for"]
	isTrusted := routing.InRanges(m.Peer, l.TrustedProxies)
	if l.TrustedHops == 0 && !isTrusted {
		for _, name := range routing.ForwardedHeaders {
			delete(m.Headers, name)
		}
	}
	before := m.Headers["x-forwarded-for"]
	m.ProxiesByRange, m.TrustedFor = len(l.TrustedProxies) > 0, before
	if isTrusted {
		entries := strings.FieldsFunc(strings.Join(before, ","), func(r rune) bool { return r == ',' })
		m.Client = cmp.Or(routing.ClientBehind(l.TrustedProxies, entries), m.Peer)
	}
	hops := strings.Split(strings.Join(before, ","), ",")
	if depth := int(l.TrustedHops); depth > 0 && depth <= len(hops) {
		if ip, err := netip.ParseAddr(strings.TrimSpace(hops[len(hops)-depth])); err == nil {
			m.Client = ip
		}
	}
	m.Headers["x-forwarded-for"] = []string{strings.Join(append(slices.Clip(before), m.Peer.String()), ",")}
	unlessSet := func(name, value string) {
		if len(m.Headers[name]) == 0 {
			m.Headers[name] = []string{value}
		}
	}
	unlessSet("x-real-ip", m.Peer.String())
	unlessSet("x-forwarded-proto", m.Scheme)
	unlessSet("x-forwarded-host", m.Authority)
	schemesPort := "80"
	if slices.Contains([]string{"https", "wss"}, m.Headers["x-forwarded-proto"][0]) {
		schemesPort = "443"
	}
	unlessSet("x-forwarded-port", cmp.Or(strings.TrimPrefix(portSuffix.FindString(m.Authority), ":"), schemesPort))
}

// normalPath returns a path as routes see it. It resolves dot segments and only then merges slashes, as Envoy does:
// /a//../b is /a/b.
func normalPath(raw string) string {
	raw = needlessEscape.ReplaceAllStringFunc(raw, func(escape string) string {
		plain, _ := url.PathUnescape(escape) // It is a valid one.
		return plain
	})
	var kept []string
	segments := strings.Split(strings.ReplaceAll(raw, `\`, "/"), "/")[1:]
	for i, segment := range segments {
		if segment != "." && segment != ".." {
			kept = append(kept, unsafeInPath.ReplaceAllStringFunc(segment, url.QueryEscape))
			continue
		}
		if segment == ".." && len(kept) > 0 {
			kept = kept[:len(kept)-1]
		}
		if i == len(segments)-1 {
			kept = append(kept, "")
		}
	}
	resolved := "/" + strings.Join(kept, "/")
	merged := path.Clean(resolved)
	// Envoy keeps both the first slash and the last, so a path of several slashes alone stays //.
	if resolved != "/" && strings.HasSuffix(resolved, "/") {
		merged += "/"
	}
	return merged
}
