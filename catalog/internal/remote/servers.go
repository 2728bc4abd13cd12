package remote

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// Servers are the addresses of one catalog. All clients of a source share them, and so send their
// requests to the same one, which only its [Pulse] changes.
type Servers struct {
	all []*server

	mu      sync.Mutex
	current int
	// turn ends when the requests that are in flight are given up.
	turn       context.Context
	endTurn    context.CancelCauseFunc
	transports []*http.Transport
}

type server struct {
	// label has no password, so that it can be shown.
	label string
	url   *url.URL
	// socket is the path of a Unix socket, for which the URL has a made-up host.
	socket string
	// local says that it is on this machine.
	local bool
	pause Pause
}

// ParseServers reads a comma-separated list. The scheme is for the addresses that have none.
func ParseServers(list, scheme string) (*Servers, error) {
	s := &Servers{}
	for text := range strings.SplitSeq(list, ",") {
		if text = strings.TrimRight(strings.TrimSpace(text), "/"); text == "" {
			continue
		}
		parsed, ok := parseServer(text, scheme, len(s.all))
		if !ok {
			// The error goes by position, since the text may hold a password.
			return nil, fmt.Errorf("address %d is not host:port, nor a URL with the scheme http, https or unix", len(s.all)+1)
		}
		s.all = append(s.all, parsed)
	}
	if len(s.all) == 0 {
		return nil, errors.New("no address is given")
	}
	s.turn, s.endTurn = context.WithCancelCause(context.Background())
	return s, nil
}

func parseServer(text, scheme string, position int) (_ *server, ok bool) {
	if socket, isSocket := strings.CutPrefix(text, "unix://"); isSocket {
		return &server{label: text, socket: socket, local: true, url: &url.URL{Scheme: "http", Host: fmt.Sprintf("socket-%d.invalid:80", position)}}, true
	}
	full := text
	if !strings.Contains(text, "://") {
		full = scheme + "://" + text
	}
	target, err := url.Parse(full)
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Host == "" || strings.Contains(target.Path, "@") {
		return nil, false
	}
	if target.User != nil {
		text = target.Redacted()
	}
	ip, _ := netip.ParseAddr(target.Hostname())
	return &server{label: text, url: target, local: ip.IsLoopback() || target.Hostname() == "localhost"}, true
}

// RequireTLS turns each http URL into an https one.
func (s *Servers) RequireTLS() {
	for _, each := range s.all {
		if each.socket == "" {
			each.url.Scheme = "https"
		}
	}
}

// String is the address in use.
func (s *Servers) String() string {
	current, _ := s.inUse()
	return s.all[current].label
}

// Label is the address that a request with this context goes to.
func (s *Servers) Label(ctx context.Context) string {
	if pinned, ok := ctx.Value(pinKey{}).(*server); ok {
		return pinned.label
	}
	return s.String()
}

// pinKey holds the server of a probe, which need not be the one in use.
type pinKey struct{}

func (s *Servers) inUse() (current int, turn context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current, s.turn
}

// abandoned is why a request was given up. It names its own address.
type abandoned struct{ error }

// moveTo ends every request in flight, even if the server stays the same.
func (s *Servers) moveTo(next int, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.endTurn(abandoned{cause})
	s.current = next
	s.turn, s.endTurn = context.WithCancelCause(context.Background())
	for _, transport := range s.transports {
		transport.CloseIdleConnections()
	}
}

func (s *Servers) socketAt(host string) (path string, ok bool) {
	i := slices.IndexFunc(s.all, func(each *server) bool { return each.socket != "" && each.url.Host == host })
	if i < 0 {
		return "", false
	}
	return s.all[i].socket, true
}
