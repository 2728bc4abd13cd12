package transport

import (
	"container/list"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"math"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/muster/muster/internal/auth"
)

// These are the limits on connections that carry no authenticated call.
const (
	MaxPreauthConns = 1024
	MaxPreauthBytes = 128 << 10
	MaxPreauthTime  = 10 * time.Second
	// MinPreauthTime is how long a connection is given before it may be closed to make room for a newer one.
	MinPreauthTime = time.Second
)

// MaxUnauthorizedBytes is the limit on a connection whose calls are authenticated, but not yet authorised. It has
// room for the first request, which says what to authorise, of a proxy that lists tens of thousands of resources in it.
const MaxUnauthorizedBytes = 4 << 20

// preauthListener adds TLS to connections, and limits them in number, size and time while they carry
// no authenticated call, and in size until one is authorised.
type preauthListener struct {
	net.Listener
	// tls is nil for plain text. gRPC's own TLS is not used, as it refuses clients that offer no ALPN.
	tls    *tls.Config
	report func(from net.Addr, refusal *auth.Refusal) *status.Status

	mu sync.Mutex
	// unauthenticated lists the connections with no authenticated call, oldest first.
	unauthenticated list.List
}

// Accept returns a connection whose remote address is a [*preauthConn]. While it waits for room,
// further clients stay in the system's backlog.
func (l *preauthListener) Accept() (net.Conn, error) {
	socket, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.makeRoom()
	c := &preauthConn{Conn: socket, Addr: socket.RemoteAddr(), listener: l}
	c.changed.L = &l.mu
	l.mu.Lock()
	defer l.mu.Unlock()
	c.enqueue()
	if l.tls == nil {
		return c, nil
	}
	c.tls = tls.Server(byRecords(c), l.tls)
	go c.reportFailedHandshake()
	return c.tls, nil
}

// makeRoom returns once there are fewer than [MaxPreauthConns], evicting the oldest if need be.
func (l *preauthListener) makeRoom() {
	for {
		l.mu.Lock()
		if l.unauthenticated.Len() < MaxPreauthConns {
			l.mu.Unlock()
			return
		}
		oldest := l.unauthenticated.Front().Value.(*preauthConn) //nolint:forcetypeassert // The list holds nothing else.
		age := time.Since(oldest.since)
		l.mu.Unlock()
		if age >= MinPreauthTime {
			oldest.evict("too many connections are not authenticated")
		} else {
			time.Sleep(MinPreauthTime / 100)
		}
	}
}

// preauthConn is a socket with its limits. It also serves as its own remote address, which is the
// only way in which gRPC lets a call find it.
type preauthConn struct {
	net.Conn
	net.Addr
	listener *preauthListener
	// tls is the layer above it, if there is one.
	tls *tls.Conn
	// silent says that its eviction is not to be reported: a call's own outcome tells more, or it needs no credential.
	silent atomic.Bool

	// The rest is guarded by the listener's mutex.

	// changed is signalled when the allowance may have grown.
	changed sync.Cond
	// calls counts the open calls that are authenticated.
	calls              int
	authorized, closed bool
	// element is its place among the unauthenticated connections, or nil.
	element   *list.Element
	since     time.Time
	timer     *time.Timer
	bytesRead int
}

func (c *preauthConn) RemoteAddr() net.Addr { return c }

// peerCertificates returns the chain that the client presented. Nobody has checked who signed it.
func (c *preauthConn) peerCertificates() []*x509.Certificate {
	if c.tls == nil {
		return nil
	}
	return c.tls.ConnectionState().PeerCertificates
}

// addCall counts an authenticated call, which lifts the limits on number and time, and raises that on size.
func (c *preauthConn) addCall() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.calls++
	c.silent.Store(true)
	c.dequeue()
}

// removeCall undoes addCall. With the last call, all the limits apply again.
func (c *preauthConn) removeCall() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.calls--
	if c.calls == 0 && !c.closed {
		c.enqueue()
	}
}

// markAuthorized lifts the limit on size, for as long as the connection has an authenticated call.
func (c *preauthConn) markAuthorized() {
	c.listener.mu.Lock()
	defer c.listener.mu.Unlock()
	c.authorized = c.calls > 0
	c.changed.Broadcast()
}

// allowance is how many more bytes may be read.
func (c *preauthConn) allowance() int {
	switch {
	case c.authorized || c.closed:
		return math.MaxInt
	case c.element == nil:
		return MaxUnauthorizedBytes - c.bytesRead
	}
	return MaxPreauthBytes - c.bytesRead
}

// enqueue puts the connection among the unauthenticated ones, and starts its limits afresh.
func (c *preauthConn) enqueue() {
	c.authorized = false
	c.element, c.since, c.bytesRead = c.listener.unauthenticated.PushBack(c), time.Now(), 0
	c.changed.Broadcast()
	c.timer = time.AfterFunc(MaxPreauthTime, func() { c.evict("it was not authenticated in time") })
}

func (c *preauthConn) dequeue() {
	if c.element != nil {
		c.listener.unauthenticated.Remove(c.element)
		c.timer.Stop()
		c.element = nil
	}
	c.changed.Broadcast()
}

// evict closes the connection, unless it has been authenticated meanwhile.
func (c *preauthConn) evict(cause string) {
	c.listener.mu.Lock()
	queued := c.element != nil
	c.listener.mu.Unlock()
	if !queued {
		return
	}
	_ = c.Close() // It fails only if it is closed already.
	if !c.silent.Load() {
		c.listener.report(c.Addr, &auth.Refusal{Reason: auth.OverLimit, Message: cause})
	}
}

func (c *preauthConn) Close() error {
	c.listener.mu.Lock()
	c.closed = true
	c.dequeue()
	c.listener.mu.Unlock()
	return c.Conn.Close()
}

// reportFailedHandshake waits for the TLS handshake, whose one outcome gRPC's reads and writes share. It reports a
// failure unless the client only hung up, as a TCP health check does.
func (c *preauthConn) reportFailedHandshake() {
	err := c.tls.Handshake() //nolint:noctx // MaxPreauthTime bounds it.
	socketErr, _ := errors.AsType[*net.OpError](err)
	hungUp := errors.Is(err, io.EOF) || socketErr != nil && socketErr.Op != "remote error"
	if err != nil && !hungUp {
		c.listener.report(c.Addr, &auth.Refusal{Reason: auth.Handshake, Message: "the TLS handshake failed", Detail: err.Error()})
	}
}

// Read blocks while the allowance is used up. It does not hang up: a proxy may send a large first
// request while its credential is still being checked.
func (c *preauthConn) Read(buffer []byte) (int, error) {
	c.listener.mu.Lock()
	for c.allowance() <= 0 {
		c.changed.Wait()
	}
	buffer = buffer[:min(len(buffer), c.allowance())]
	limited := !c.authorized
	c.listener.mu.Unlock()
	n, err := c.Conn.Read(buffer)
	if limited {
		c.listener.mu.Lock()
		c.bytesRead += n
		c.listener.mu.Unlock()
	}
	return n, err
}
