// Package lobby is a listener that adds TLS, and that limits connections in number, size and time
// for as long as they carry no authenticated stream, and in size until one is authorised.
package lobby

import (
	"container/list"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"time"

	"github.com/muster/muster/internal/auth"
)

// The limits.
const (
	MaxGuests = 1024
	MaxBytes  = 128 << 10
	MaxStay   = 10 * time.Second
	// MinStay is what a guest is given before it makes room for a newer one.
	MinStay = time.Second
	// MaxAdmittedBytes has room for the first request, which says what to authorise, of a proxy
	// that lists tens of thousands of resources in it.
	MaxAdmittedBytes = 4 << 20
)

// Listener hands out connections whose remote address is a [*Guest].
type Listener struct {
	net.Listener
	tls     *tls.Config
	refused func(from net.Addr, refusal *auth.Refusal)

	mu sync.Mutex
	// waiting has the oldest first.
	waiting list.List
}

// New wraps a listener. The configuration is nil for plain text.
func New(inner net.Listener, config *tls.Config, refused func(net.Addr, *auth.Refusal)) *Listener {
	return &Listener{Listener: inner, tls: config, refused: refused}
}

// Accept leaves further clients in the system's backlog while it waits for room.
func (l *Listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.makeRoom()
	g := &Guest{Addr: inner.RemoteAddr(), lobby: l, inner: inner}
	g.changed.L = &l.mu
	var outer net.Conn = metered{inner, g}
	if l.tls != nil {
		g.tls = tls.Server(outer, l.tls)
		outer = secured{g.tls, sync.OnceValue(g.handshake)}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	g.enter()
	return outer, nil
}

func (l *Listener) makeRoom() {
	for {
		l.mu.Lock()
		if l.waiting.Len() < MaxGuests {
			l.mu.Unlock()
			return
		}
		oldest := l.waiting.Front().Value.(*Guest) //nolint:forcetypeassert // The list holds nothing else.
		stayed := time.Since(oldest.since)
		l.mu.Unlock()
		if stayed >= MinStay {
			oldest.evict("too many connections are not authenticated")
		} else {
			time.Sleep(MinStay / 100)
		}
	}
}

// Guest is one connection. It passes for its remote address, which is how gRPC lets a stream find it.
type Guest struct {
	net.Addr
	lobby *Listener
	inner net.Conn
	tls   *tls.Conn

	// These are guarded by the lobby's mutex.
	changed sync.Cond
	streams int
	trusted bool
	closed  bool
	// place is nil while a stream is authenticated.
	place *list.Element
	since time.Time
	timer *time.Timer
	read  int
	// tried says that a stream has been judged, so that its refusal tells more than ours would.
	tried bool
}

// Chain is what the client presented. Nobody has checked who signed it.
func (g *Guest) Chain() []*x509.Certificate {
	if g.tls == nil {
		return nil
	}
	return g.tls.ConnectionState().PeerCertificates
}

// Excuse keeps its eviction from being reported: its stream has been refused, or needs no credential.
func (g *Guest) Excuse() {
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	g.tried = true
}

// Admit lifts the limits on number and time, and raises that on size, until each call's function has been called.
func (g *Guest) Admit() (ended func()) {
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	g.streams, g.tried = g.streams+1, true
	g.leave()
	return func() {
		g.lobby.mu.Lock()
		defer g.lobby.mu.Unlock()
		if g.streams--; g.streams == 0 && !g.closed {
			g.enter()
		}
	}
}

// Trust lifts the limit on size, for as long as the guest stays admitted.
func (g *Guest) Trust() {
	g.lobby.mu.Lock()
	defer g.lobby.mu.Unlock()
	g.trusted = g.streams > 0
	g.changed.Broadcast()
}

// allowance is how much more may be read.
func (g *Guest) allowance() int {
	switch {
	case g.trusted || g.closed:
		return math.MaxInt
	case g.place == nil:
		return MaxAdmittedBytes - g.read
	}
	return MaxBytes - g.read
}

func (g *Guest) enter() {
	g.trusted = false
	g.place, g.since, g.read = g.lobby.waiting.PushBack(g), time.Now(), 0
	g.changed.Broadcast()
	g.timer = time.AfterFunc(MaxStay, func() { g.evict("it was not authenticated in time") })
}

func (g *Guest) leave() {
	if g.place != nil {
		g.lobby.waiting.Remove(g.place)
		g.timer.Stop()
		g.place = nil
	}
	g.changed.Broadcast()
}

func (g *Guest) evict(cause string) {
	g.lobby.mu.Lock()
	waiting, tried := g.place != nil, g.tried
	g.lobby.mu.Unlock()
	if !waiting {
		return
	}
	_ = g.close() // It fails only if it is closed already.
	if !tried {
		g.lobby.refused(g.Addr, &auth.Refusal{Reason: auth.OverLimit, Told: cause})
	}
}

func (g *Guest) close() error {
	g.lobby.mu.Lock()
	g.closed = true
	g.leave()
	g.lobby.mu.Unlock()
	return g.inner.Close()
}

func (g *Guest) handshake() error {
	err := g.tls.Handshake() //nolint:noctx // MaxStay bounds it.
	socket, _ := errors.AsType[*net.OpError](err)
	// A TCP health check hangs up without a word.
	if hungUp := errors.Is(err, io.EOF) || socket != nil && socket.Op != "remote error"; err != nil && !hungUp {
		g.lobby.refused(g.Addr, &auth.Refusal{Reason: auth.Handshake, Told: "the TLS handshake failed", Detail: err.Error()})
	}
	return err
}

// metered stops reading at the limit, and does not hang up: a proxy may send a large first request
// while its credential is still being checked.
type metered struct {
	net.Conn
	guest *Guest
}

func (m metered) Read(buffer []byte) (int, error) {
	g := m.guest
	g.lobby.mu.Lock()
	for g.allowance() <= 0 {
		g.changed.Wait()
	}
	buffer = buffer[:min(len(buffer), g.allowance())]
	limited := !g.trusted
	g.lobby.mu.Unlock()
	n, err := m.Conn.Read(buffer)
	if limited {
		g.lobby.mu.Lock()
		g.read += n
		g.lobby.mu.Unlock()
	}
	return n, err
}

func (m metered) Close() error { return m.guest.close() }

func (m metered) RemoteAddr() net.Addr { return m.guest }

// secured reports a failed handshake. gRPC's own TLS would also refuse clients that offer no ALPN.
type secured struct {
	net.Conn
	handshake func() error
}

func (s secured) Read(buffer []byte) (int, error) {
	if err := s.handshake(); err != nil {
		return 0, err
	}
	return s.Conn.Read(buffer)
}

func (s secured) Write(data []byte) (int, error) {
	if err := s.handshake(); err != nil {
		return 0, err
	}
	return s.Conn.Write(data)
}
