package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/muster/muster/internal/lists"
	"github.com/muster/muster/internal/netaddr"
)

// Servers are the addresses of one catalog. All clients of a source share them, and so send their
// requests to the same server, which only a [Prober] changes. A [Rotation] chooses one for itself.
type Servers struct {
	all []*server

	mu      sync.Mutex
	current int
	// inFlight is the context that ends the requests in flight, when they are given up.
	inFlight   context.Context
	giveUp     context.CancelCauseFunc
	transports []*http.Transport
}

// server is one address of a catalog.
type server struct {
	// label is the address without its password, so that it can be shown.
	label string
	url   *url.URL
	// socket is the path of a Unix socket, for which the URL has a made-up host.
	socket string
	// local says that the server is on this machine.
	local bool
	// pausedUntil is the end of the time for which the server has asked to be left alone.
	pausedUntil atomic.Pointer[time.Time]
}

// ParseServers is [NewServers] for a comma-separated list.
func ParseServers(list, scheme string) (*Servers, error) {
	blank := func(address string) bool { return strings.TrimSpace(address) == "" }
	return NewServers(slices.DeleteFunc(strings.Split(list, ","), blank), scheme)
}

// NewServers takes each address as host:port or as a URL. The scheme is for those that have none.
func NewServers(addresses []string, scheme string) (*Servers, error) {
	if len(addresses) == 0 {
		return nil, errors.New("no address is given")
	}
	s := &Servers{}
	for i, address := range addresses {
		parsed, ok := parseServer(strings.TrimRight(strings.TrimSpace(address), "/"), scheme, i)
		if !ok {
			// The error goes by position, since the address may hold a password.
			return nil, fmt.Errorf("address %d is not host:port, http[s]://[user:password@]host[:port][/path] or unix://path", i+1)
		}
		s.all = append(s.all, parsed)
	}
	s.inFlight, s.giveUp = context.WithCancelCause(context.Background())
	return s, nil
}

func parseServer(text, scheme string, position int) (_ *server, ok bool) {
	if socket, isSocket := strings.CutPrefix(text, "unix://"); isSocket {
		madeUp := &url.URL{Scheme: "http", Host: fmt.Sprintf("socket-%d.invalid:80", position)}
		return &server{label: text, socket: socket, local: true, url: madeUp}, true
	}
	target, ok := netaddr.ParseURL(text, scheme)
	if !ok {
		return nil, false
	}
	// An unescaped / ? or # in a password would leave its rest here, where it would be shown.
	if strings.Contains(target.Path, "@") || target.RawQuery+target.Fragment != "" {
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

// HaveUsers reports whether any address has a user of its own, for basic authentication.
func (s *Servers) HaveUsers() bool {
	return slices.ContainsFunc(s.all, func(each *server) bool { return each.url.User != nil })
}

// AreLocal reports whether every server is on this host, and so whether its loopback is this one.
func (s *Servers) AreLocal() bool {
	return lists.Every(s.all, func(each *server) bool { return each.local })
}

// Addresses lists the servers for a catalog.Location: with no credentials, and the same however they are spelt.
func (s *Servers) Addresses() (addresses []string) {
	for _, each := range s.all {
		if each.socket == "" {
			addresses = append(addresses, hostPort(each.url)+each.url.Path)
			continue
		}
		path, _ := filepath.Abs(each.socket) // Without a working directory, it stays as it was given.
		addresses = append(addresses, "unix://"+cmp.Or(path, each.socket))
	}
	return addresses
}

func hostPort(u *url.URL) string {
	return net.JoinHostPort(strings.ToLower(u.Hostname()), netaddr.URLPort(u))
}

// Include reports whether a URL has the scheme, host and port of one of the servers.
func (s *Servers) Include(target *url.URL) bool { return s.at(target) != nil }

// at returns the first server with a URL's scheme, host and port, or nil.
func (s *Servers) at(target *url.URL) *server {
	return lists.Find(s.all, func(each *server) bool {
		return each.url.Scheme == target.Scheme && hostPort(each.url) == hostPort(target)
	})
}

// socketAt returns the path of the Unix socket that a made-up host stands for, or "".
func (s *Servers) socketAt(host string) string {
	if found := s.at(&url.URL{Scheme: "http", Host: host}); found != nil {
		return found.socket
	}
	return ""
}

// String returns the address in use.
func (s *Servers) String() string { return s.Label(context.Background()) }

// Label returns the address that a request with this context goes to.
func (s *Servers) Label(ctx context.Context) string {
	to, _ := s.choose(ctx)
	return to.label
}

// pinKey is the context key of the server that a [Rotation] has chosen for a request.
type pinKey struct{}

// choose returns the server for a request, and the context that ends if the request is given up.
func (s *Servers) choose(ctx context.Context) (to *server, inFlight context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pinned, _ := ctx.Value(pinKey{}).(*server)
	return cmp.Or(pinned, s.all[s.current]), s.inFlight
}

// abandoned is why a request was given up. It names its own address.
type abandoned struct{ error }

// moveTo puts a server into use. It gives up every request in flight, even if the server stays the same.
func (s *Servers) moveTo(next int, cause error) {
	defer s.CloseIdleConnections()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.giveUp(abandoned{cause})
	s.current = next
	s.inFlight, s.giveUp = context.WithCancelCause(context.Background())
}

// CloseIdleConnections closes the idle connections of every [Transport] of these servers.
func (s *Servers) CloseIdleConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, transport := range s.transports {
		transport.CloseIdleConnections()
	}
}

// Rotation fails over among a catalog's servers: it stays with one until that fails. It is for one
// goroutine, and a copy goes on from the same server by itself.
type Rotation struct {
	servers *Servers
	current int
}

// Rotation returns one that starts at the server in use.
func (s *Servers) Rotation() Rotation {
	s.mu.Lock()
	defer s.mu.Unlock()
	return Rotation{s, s.current}
}

// Advance moves on to the next server.
func (r *Rotation) Advance() { r.current = (r.current + 1) % len(r.servers.all) }

// Try calls attempt for one server after another until it succeeds. The context sends its requests to
// that server. If all fail, their errors are listed in the order of the configuration, so that one
// outage reads as one problem.
func (r *Rotation) Try(ctx context.Context, attempt func(context.Context) error) error {
	causes := make([]string, len(r.servers.all))
	for range causes {
		err := attempt(context.WithValue(ctx, pinKey{}, r.servers.all[r.current]))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err == nil || len(causes) == 1 {
			return err
		}
		causes[r.current] = err.Error()
		r.Advance()
	}
	return errors.New(strings.Join(causes, "; "))
}
