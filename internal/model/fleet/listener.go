package fleet

import (
	"time"

	"github.com/muster/muster/internal/model/routing"
)

// Redirect is a listener's redirect of plain HTTP. The zero value is none.
type Redirect struct {
	routing.RedirectScheme
	// Priority places it among the routes that go by priority alone. With 0 it comes before every route.
	Priority int64
}

// Timeouts are a listener's own. Zero leaves each as it is by default.
type Timeouts struct {
	// Read is for receiving a whole request, and Write for answering it after that.
	Read, Write time.Duration
	// Idle is for a connection with no request, or a TCP connection or a UDP session with no traffic.
	Idle time.Duration
}

// EntryPoint is what a listener does with those of Traefik's routers that have no tls. Its yaml tags are the keys under
// a listener's traefik.
type EntryPoint struct {
	// TLS serves them over TLS in place of plain text, with the options that TLSOptions names.
	TLS        bool   `yaml:"tls"`
	TLSOptions string `yaml:"tls_options"`
}

// TrustsProxies reports whether the client's address may be another than the peer's.
func (l Listener) TrustsProxies() bool { return l.TrustedHops > 0 || len(l.TrustedProxies) > 0 }

// ServesTLS reports whether the listener takes HTTP routes over TLS.
func (l Listener) ServesTLS() bool { return l.Protocol == HTTPS || l.Protocol == Auto }

// ServesPlainHTTP reports whether the listener takes HTTP routes in plain text.
func (l Listener) ServesPlainHTTP() bool { return l.Protocol == HTTP || l.Protocol == Auto }

// ReadsHTTP reports whether the listener takes HTTP routes at all.
func (l Listener) ReadsHTTP() bool { return l.ServesTLS() || l.ServesPlainHTTP() }
