// Package marathontest is a stand-in for Marathon in tests: /v2/apps, the event stream, standbys,
// authentication, and the ways in which a cluster fails.
package marathontest

import (
	"context"
	"crypto/tls"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"
)

// Options configure a server. The zero value works.
type Options struct {
	// Listener defaults to a free port on loopback.
	Listener net.Listener
	// TLS turns HTTPS on.
	TLS *tls.Config
	// Path is a prefix of every path, such as DC/OS's /service/marathon.
	Path string
}

// Fault is a way to fail.
type Fault int

// The faults.
const (
	NoFault Fault = iota
	// NoLeader answers every request with 503, and ends the streams.
	NoLeader
	// Hang answers nothing, and silences the streams, keepalives included.
	Hang
	// NoStream refuses and ends the streams, and answers reads.
	NoStream
	// BlankResults leaves out all health and readiness results, as a new leader does.
	BlankResults
)

// Stats is what a server has been asked.
type Stats struct {
	// Reads counts the requests for apps, and Connects those for a stream, answered or not.
	Reads, Connects int
	// Streams are open now.
	Streams int
	// Authorization is that header of the last request.
	Authorization string
}

// Server is one member of a cluster. Its methods are safe for concurrent use.
type Server struct {
	// URL is what a client is configured with.
	URL string

	http *httptest.Server
	mu   sync.Mutex
	// changed is closed and replaced whenever the state changes.
	changed chan struct{}
	state   state
}

type state struct {
	apps          []App
	body          *string
	fault         Fault
	leader        *Server
	authorization string
	// events are the types of all events so far.
	events []string
	// generation rises to end the streams.
	generation int
	stopped    bool
	stats      Stats
}

// Start returns a leader with no apps, which stops when the test ends.
func Start(tb testing.TB, options Options) *Server {
	tb.Helper()
	s := &Server{changed: make(chan struct{})}
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+options.Path+"/v2/apps", s.serveApps)
	mux.HandleFunc("GET "+options.Path+"/v2/events", s.serveEvents)
	if options.Listener == nil {
		s.http = httptest.NewUnstartedServer(mux)
	} else {
		s.http = &httptest.Server{Listener: options.Listener, Config: &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}}
	}
	s.http.Config.ErrorLog = log.New(tb.Output(), "", 0)
	if s.http.TLS = options.TLS; options.TLS != nil {
		s.http.StartTLS()
	} else {
		s.http.Start()
	}
	s.URL = s.http.URL + options.Path
	tb.Cleanup(s.Stop)
	return s
}

// Stop closes the listener and every connection.
func (s *Server) Stop() {
	s.edit(func(now *state) { now.stopped = true })
	s.http.CloseClientConnections()
	s.http.Close()
}

// SetApps replaces the apps and sends an event. The caller may go on to edit its apps and tasks,
// but not the maps and lists inside them.
func (s *Server) SetApps(apps ...App) {
	s.SetAppsSilently(apps...)
	s.Emit("status_update_event")
}

// SetAppsSilently is SetApps with a lost event.
func (s *Server) SetAppsSilently(apps ...App) {
	apps = slices.Clone(apps)
	for i := range apps {
		apps[i].Tasks = slices.Clone(apps[i].Tasks)
	}
	s.edit(func(now *state) { now.apps, now.body = apps, nil })
}

// SetBody makes the text the answer of /v2/apps, until the next SetApps, and sends an event.
func (s *Server) SetBody(text string) {
	s.edit(func(now *state) { now.body = &text })
	s.Emit("api_post_event")
}

// Emit sends an event to the streams that are open and have not filtered its type out.
func (s *Server) Emit(eventType string) {
	s.edit(func(now *state) { now.events = append(now.events, eventType) })
}

// SetFault replaces the current fault.
func (s *Server) SetFault(fault Fault) {
	s.edit(func(now *state) { now.fault = fault })
}

// Follow makes the server a standby, which answers reads with the leader's apps and redirects the
// stream to it, as from Marathon 1.7. Nil makes it a leader again. Its streams end.
func (s *Server) Follow(leader *Server) {
	s.edit(func(now *state) { now.leader, now.generation = leader, now.generation+1 })
}

// DropStreams ends the streams that are open.
func (s *Server) DropStreams() {
	s.edit(func(now *state) { now.generation++ })
}

// RequireAuthorization answers 401 unless that header has the value, such as "token=abc".
// An empty value lets everyone in.
func (s *Server) RequireAuthorization(value string) {
	s.edit(func(now *state) { now.authorization = value })
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	now, _ := s.snapshot()
	return now.stats
}

// Await returns once the condition holds, or with the error of ctx.
func (s *Server) Await(ctx context.Context, condition func(Stats) bool) error {
	_, err := s.await(ctx, func(now state) bool { return condition(now.stats) })
	return err
}

func (s *Server) await(ctx context.Context, condition func(state) bool) (state, error) {
	for {
		now, changed := s.snapshot()
		if condition(now) {
			return now, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return now, ctx.Err()
		}
	}
}

func (s *Server) snapshot() (now state, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.changed
}

func (s *Server) edit(change func(*state)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.state)
	close(s.changed)
	s.changed = make(chan struct{})
}
