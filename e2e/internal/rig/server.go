package rig

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Server is a running muster serve.
type Server struct {
	*Process
	XDSAddr, AdminAddr string

	command Command
}

// Serve starts a server on free ports, and waits until it is ready.
func Serve(tb testing.TB, args ...string) *Server {
	tb.Helper()
	s := StartServer(tb, Muster(append([]string{"serve"}, args...)...))
	s.AwaitReady(tb)
	return s
}

// StartServer adds free ports to a serve command, and waits only until the admin API answers.
func StartServer(tb testing.TB, command Command) *Server {
	tb.Helper()
	s := &Server{XDSAddr: Local(FreePort(tb)), AdminAddr: Local(FreePort(tb)), command: command.withStateHome(tb)}
	s.command.Args = slices.Concat(command.Args, []string{"--xds-addr", s.XDSAddr, "--admin-addr", s.AdminAddr})
	s.Start(tb)
	return s
}

// Start starts a stopped server again, on the same ports and with the state that it has saved.
func (s *Server) Start(tb testing.TB) {
	tb.Helper()
	s.Process = s.command.Start(tb)
	Request{To: s.AdminAddr, Path: "/healthz"}.AwaitStatus(tb, http.StatusOK)
}

// AwaitReady waits until the sources have been read.
func (s *Server) AwaitReady(tb testing.TB) {
	tb.Helper()
	Request{To: s.AdminAddr, Path: "/readyz"}.AwaitStatus(tb, http.StatusOK)
}

// Ask runs a command against the server, and returns what it prints.
func (s *Server) Ask(tb testing.TB, args ...string) string {
	tb.Helper()
	return Muster(append(args, "--admin-addr", s.AdminAddr)...).Output(tb)
}

// The types below are written apart from the product's, so that a renamed JSON field fails a test.

// Status is what muster status --json prints.
type Status struct {
	Sources  []SourceStatus `json:"sources"`
	Proxies  []Proxy        `json:"proxies"`
	Problems []Problem      `json:"problems"`
	// RunTime has the problems that depend on how long something has been failing. [Server.Status] moves them here, so that a test
	// of something else, which may well have stopped an instance, does not depend on its own speed.
	RunTime []Problem `json:"-"`
}

// SourceStatus is one source of a [Status].
type SourceStatus struct {
	Name      string `json:"name"`
	Error     string `json:"error"`
	Services  int    `json:"services"`
	Instances int    `json:"instances"`
}

// Proxy is one proxy of a [Status].
type Proxy struct {
	ID       string   `json:"id"`
	Node     string   `json:"node"`
	Kind     string   `json:"kind"`
	Protocol string   `json:"protocol"`
	State    string   `json:"state"`
	Versions Versions `json:"versions"`

	Service      string  `json:"service"`
	Gateway      string  `json:"gateway"`
	NeedsRestart bool    `json:"needs_restart"`
	Restart      Restart `json:"restart"`
}

// Restart is what only a restart of a [Proxy] can apply.
type Restart struct {
	Changes []Change `json:"changes"`
	How     string   `json:"how"`
}

// Change is one setting of a [Restart].
type Change struct {
	Setting string `json:"setting"`
	Old     string `json:"old"`
	New     string `json:"new"`
}

// Versions are those of what a proxy has been sent.
type Versions struct {
	Clusters  string `json:"clusters"`
	Endpoints string `json:"endpoints"`
	Listeners string `json:"listeners"`
	Routes    string `json:"routes"`
}

// Problem is one problem of a [Status].
type Problem struct {
	Subject  string `json:"subject"`
	Source   string `json:"source"`
	Cause    string `json:"cause"`
	Fix      string `json:"fix"`
	Severity string `json:"severity"`
	Kind     string `json:"kind"`
}

// Endpoint is one item that muster endpoints --json prints.
type Endpoint struct {
	Service   string `json:"service"`
	Namespace string `json:"namespace"`
	ID        string `json:"id"`
	Node      string `json:"node"`
	Source    string `json:"source"`
	Address   string `json:"address"`
	Port      int    `json:"port"`
	Health    string `json:"health"`
	Serving   bool   `json:"serving"`
	Reason    string `json:"reason"`

	CheckAddress string `json:"check_address"`
	CheckPort    int    `json:"check_port"`
}

// Decode reads a JSON document.
func Decode[T any](tb testing.TB, document string) (value T) {
	tb.Helper()
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		tb.Fatalf("%v in %.500s", err, document)
	}
	return value
}

func (s *Server) get(tb testing.TB, path string) string {
	tb.Helper()
	return Request{To: s.AdminAddr, Path: path}.Expect(tb, http.StatusOK).Body
}

// Status asks the admin API.
func (s *Server) Status(tb testing.TB) Status {
	tb.Helper()
	status := Decode[Status](tb, s.get(tb, "/api/v1/status"))
	status.Problems = slices.DeleteFunc(status.Problems, func(p Problem) bool {
		isRunTime := slices.Contains([]string{"nothing_serving", "instance_failing", "check_failing", "instance_ejected", "sidecar_absent"}, p.Kind)
		if isRunTime {
			status.RunTime = append(status.RunTime, p)
		}
		return isRunTime
	})
	return status
}

// AwaitSynced waits until that many proxies are connected, and have accepted all that they were sent.
func (s *Server) AwaitSynced(tb testing.TB, count int) []Proxy {
	tb.Helper()
	return s.AwaitProxies(tb, count, "synced")
}

// AwaitProxies waits until that many proxies are connected, all in one state.
func (s *Server) AwaitProxies(tb testing.TB, count int, state string) (proxies []Proxy) {
	tb.Helper()
	Await(tb, "the proxies to be "+state, func() error {
		proxies = s.Status(tb).Proxies
		if len(proxies) != count || slices.ContainsFunc(proxies, func(p Proxy) bool { return p.State != state }) {
			return fmt.Errorf("they are %+v", proxies)
		}
		return nil
	})
	return proxies
}

// AwaitProblem waits for a problem whose subject and cause contain the given texts.
func (s *Server) AwaitProblem(tb testing.TB, subject, cause string) {
	tb.Helper()
	Await(tb, fmt.Sprintf("a problem with %q: %q", subject, cause), func() error {
		problems := s.Status(tb).Problems
		if !slices.ContainsFunc(problems, func(p Problem) bool { return strings.Contains(p.Subject, subject) && strings.Contains(p.Cause, cause) }) {
			return fmt.Errorf("the problems are %+v", problems)
		}
		return nil
	})
}

// AwaitNoProblems waits until every problem has ended.
func (s *Server) AwaitNoProblems(tb testing.TB) {
	tb.Helper()
	Await(tb, "the problems to end", func() error {
		if problems := s.Status(tb).Problems; len(problems) > 0 {
			return fmt.Errorf("they are %+v", problems)
		}
		return nil
	})
}

// AwaitEndpoint waits for an instance of a service that matches.
func (s *Server) AwaitEndpoint(tb testing.TB, service string, matches func(Endpoint) bool) (found Endpoint) {
	tb.Helper()
	Await(tb, "an instance of "+service, func() error {
		response, err := Request{To: s.AdminAddr, Path: "/api/v1/endpoints?service=" + service}.expect(http.StatusOK)
		if err != nil {
			return err
		}
		endpoints := Decode[[]Endpoint](tb, response.Body)
		i := slices.IndexFunc(endpoints, matches)
		if i < 0 {
			return fmt.Errorf("none matches among %+v", endpoints)
		}
		found = endpoints[i]
		return nil
	})
	return found
}

// AwaitExcluded waits for an instance that gets no traffic, for a reason that contains the text.
func (s *Server) AwaitExcluded(tb testing.TB, service, reason string) Endpoint {
	tb.Helper()
	return s.AwaitEndpoint(tb, service, func(e Endpoint) bool { return !e.Serving && strings.Contains(e.Reason, reason) })
}

// Metric reads one series, named with its labels as Prometheus writes them.
func (s *Server) Metric(tb testing.TB, series string) float64 {
	tb.Helper()
	for line := range strings.Lines(s.get(tb, "/metrics")) {
		if text, found := strings.CutPrefix(line, series+" "); found {
			value, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
			Check(tb, err)
			return value
		}
	}
	tb.Fatalf("there is no metric %s", series)
	return 0
}
