package fabio

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/muster/muster/internal/model/routing"
)

// source is what a tag matches.
type source struct {
	// host is lower case, and may be a glob or empty. For TCP with a port, it is the IP to listen on.
	host string
	port uint16
	path string
	tcp  bool
	// when is what host, port and path ask of a request or connection.
	when routing.Match
}

var trailingPort = regexp.MustCompile(`^(.*):(\d+)$`)

func parseSource(text, datacenter string, tcp bool) (s source, err error) {
	if text == "" {
		return s, errors.New("it has no source, such as /api, api.example.com/ or :5432")
	}
	if strings.Contains(text, "/") {
		text = os.Expand(text, func(name string) string { return map[string]string{"DC": datacenter}[name] })
	}
	host, path, hasPath := strings.Cut(text, "/")
	s = source{host: strings.ToLower(host), path: routing.EscapePath("/" + path), tcp: tcp}
	if parts := trailingPort.FindStringSubmatch(s.host); parts != nil {
		port, err := strconv.ParseUint(parts[2], 10, 16)
		if err != nil || port == 0 {
			return s, fmt.Errorf("%.80q is not a port from 1 to 65535", parts[2])
		}
		// Fabio's TCP listeners go by the port alone, whatever the protocol says.
		s.host, s.port, s.tcp = parts[1], uint16(port), tcp || parts[1] == "" && !hasPath
	}
	if ip, err := netip.ParseAddr(strings.Trim(s.host, "[]")); err == nil {
		s.host = ip.String()
	}
	s.host = strings.TrimSuffix(s.host, ".")
	if s.tcp {
		return s, s.matchConnection()
	}
	return s, s.matchRequest()
}

func (s *source) matchRequest() (err error) {
	if s.host == "" && s.port != 0 {
		return errors.New("a port with a path needs a host: write * for any")
	}
	if s.when, err = matchHost(s.host); err != nil {
		return err
	}
	if s.port != 0 && isGlob(s.host) {
		// This holds for every host, and ranks the glob just before the same one without a port.
		s.when = append(s.when, routing.HostMatches(anyHost))
	}
	if s.port != 0 && s.transport() == routing.AnyTransport {
		s.when = append(s.when, routing.HeaderMatches("host", fmt.Sprintf(":%d$", s.port)))
	}
	s.when = append(s.when, routing.PathStartsWith(s.path))
	return routing.Rule{s.when}.Validate()
}

func (s *source) matchConnection() (err error) {
	switch ip, notIP := netip.ParseAddr(s.host); {
	case s.path != "/" || s.host == "" && s.port == 0 || s.host != "" && s.port != 0 && (notIP != nil || ip.Zone() != ""):
		return errors.New("proto=tcp takes :PORT, IP:PORT, or HOST/ for a TLS server name")
	case s.port != 0 || s.host == "*":
		return nil
	}
	if s.when, err = matchHost(s.host); err != nil {
		return err
	}
	return routing.Rule{s.when}.ValidateTCP()
}

func (s source) transport() routing.Transport {
	return map[uint16]routing.Transport{80: routing.PlainOnly, 443: routing.TLSOnly}[s.port]
}

// priority returns 1 for an exact host with a port, which ranks before the same host without, and otherwise 0.
func (s source) priority() int64 {
	if s.port != 0 && !s.tcp && !isGlob(s.host) {
		return 1
	}
	return 0
}

// String returns a form that is the same for all the ways to write one source.
func (s source) String() string {
	text := s.host
	if strings.Contains(text, ":") {
		text = "[" + text + "]"
	}
	if s.port != 0 {
		text += ":" + strconv.Itoa(int(s.port))
	}
	if s.tcp {
		return text
	}
	return text + s.path
}

const anyHost = "^.*$"

func isGlob(host string) bool { return strings.ContainsAny(host, "*?[{") }

// literalDomain is the labels at a glob's end that have no wildcard.
var literalDomain = regexp.MustCompile(`(\.[a-z0-9_-]+)+$`)

func matchHost(host string) (routing.Match, error) {
	domain := literalDomain.FindString(host)
	switch {
	case host == "":
		return nil, nil
	case !isGlob(host):
		return routing.Match{routing.HostIs(host)}, nil
	case domain != "" && host == "*"+domain:
		return routing.Match{routing.HostUnder(domain[1:])}, nil
	case !validGlob.MatchString(host):
		return nil, fmt.Errorf("%.80q is not a glob of a host: want a name with *, ?, [a-z] or {a,b} in it, not nested", host)
	}
	match := routing.Match{routing.HostMatches("^" + globToRegex.Replace(host) + "$")}
	if domain != "" {
		// The domain is what ranks it among the other globs.
		match = append(match, routing.HostUnder(domain[1:]))
	}
	return match, nil
}

// validGlob matches a run of classes, lists of alternatives, wildcards and characters of a name.
var validGlob = regexp.MustCompile(`^(?:\[!?[a-z0-9_.-]+\]|\{[a-z0-9_.*?,-]*\}|[a-z0-9_.*?-])*$`)

var globToRegex = strings.NewReplacer(".", `\.`, "*", ".*", "?", ".", "[!", "[^", "{", "(?:", ",", "|", "}", ")")
