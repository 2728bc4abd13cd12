package transport

import (
	"errors"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/auth"
	"github.com/muster/muster/internal/problem"
)

const (
	// refusalLifetime outlasts Envoy's longest pause between attempts, which is 30 s.
	refusalLifetime = 45 * time.Second
	maxRefusals     = 1000
	maxCauseLength  = 2000
)

// Proxy is a client that has told a service who it is.
type Proxy struct{ Name, Address string }

// Refuse reports an [auth.Refusal] under a proxy's name, and returns what the proxy may be told.
// Other errors pass through.
func (s *Server) Refuse(proxy Proxy, err error) error {
	refusal, ok := errors.AsType[*auth.Refusal](err)
	if !ok {
		return err
	}
	s.options.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
	code, fix := classify(refusal)
	s.ReportRefused(proxy, refusal, fix)
	return status.Error(code, refusal.Message)
}

// ReportRefused lists a proxy that was turned away among the problems, and logs it unless the cause is the same as last time.
func (s *Server) ReportRefused(proxy Proxy, cause error, fix string) {
	_, changed := s.refusedProxies.add(proxy.Name, refusedProblem("proxy "+proxy.Name, cause, fix))
	if changed {
		s.options.Logger.Warn("proxy refused", zap.String("proxy", proxy.Name), zap.String("address", proxy.Address), zap.Error(cause))
	}
}

// ReportServed takes a proxy off the list of those that were turned away.
func (s *Server) ReportServed(proxy Proxy) { s.refusedProxies.remove(proxy.Name) }

// reportClient reports the refusal of a client that is known only by its address, and returns what it may be told.
func (s *Server) reportClient(from net.Addr, refusal *auth.Refusal) *status.Status {
	code, fix := classify(refusal)
	s.options.Refusals.WithLabelValues(string(refusal.Reason)).Inc()
	isNew, _ := s.refusedClients.add(clientKey(from, refusal.Reason), refusedProblem("client at "+hostOf(from), refusal, fix))
	// Such a client can vary the cause at will, so a change of cause is not logged.
	if isNew {
		s.options.Logger.Warn("client refused", zap.String("address", hostOf(from)), zap.Error(refusal))
	}
	return status.New(code, refusal.Message)
}

// refuser returns what a client is told of a refusal.
type refuser func(from net.Addr, refusal *auth.Refusal) *status.Status

func refuseSilently(_ net.Addr, refusal *auth.Refusal) *status.Status {
	code, _ := classify(refusal)
	return status.New(code, refusal.Message)
}

// Problems lists the clients that were recently turned away, sorted.
func (s *Server) Problems() []catalog.Problem {
	problems := append(s.refusedProxies.problems(), s.refusedClients.problems()...)
	slices.SortFunc(problems, problem.Compare)
	return problems
}

func refusedProblem(subject string, cause error, fix string) catalog.Problem {
	return catalog.Problem{Subject: subject, Source: "xds", Cause: Clip("it is refused: "+cause.Error(), maxCauseLength), Fix: fix}
}

// Clip copies the start of a client's text. A slice of it would keep all of it in memory.
func Clip(text string, length int) string {
	return strings.Clone(strings.ToValidUTF8(text[:min(len(text), length)], ""))
}

func clientKey(from net.Addr, reason auth.Reason) string { return hostOf(from) + " " + string(reason) }

func hostOf(address net.Addr) string {
	if host, _, err := net.SplitHostPort(address.String()); err == nil && address.Network() == "tcp" {
		return host
	}
	return "the Unix socket"
}

// classify returns the gRPC code for a refusal, and what the operator can do about it.
func classify(refusal *auth.Refusal) (code codes.Code, fix string) {
	const badCredential = "give the proxy TLS settings and a credential that are good for it; see docs/reference/security.md"
	switch refusal.Reason {
	case auth.Unverifiable:
		return codes.Unavailable, "restore Muster's access to the catalog; the proxy tries again by itself"
	case auth.OverLimit:
		return codes.ResourceExhausted,
			"stop or correct the clients that use the limit up, or add replicas; a proxy tries again by itself; see docs/reference/limits.md"
	case auth.Forbidden:
		return codes.PermissionDenied, badCredential
	}
	return codes.Unauthenticated, badCredential
}

// refusalLog remembers the clients that were recently turned away, which have no stream to show in a status.
type refusalLog struct {
	mu    sync.Mutex
	byKey map[string]loggedRefusal
}

type loggedRefusal struct {
	problem catalog.Problem
	at      time.Time
}

// add records a refusal, and reports whether its key is new and whether its problem has changed.
// When full it drops new keys and reports neither, which also bounds what is logged.
func (l *refusalLog) add(key string, p catalog.Problem) (isNew, changed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire()
	previous, known := l.byKey[key]
	if !known && len(l.byKey) >= maxRefusals {
		return false, false
	}
	l.byKey[key] = loggedRefusal{p, time.Now()}
	return !known, previous.problem != p
}

func (l *refusalLog) remove(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.byKey, key)
}

func (l *refusalLog) problems() (problems []catalog.Problem) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.expire()
	for _, each := range l.byKey {
		problems = append(problems, each.problem)
	}
	return problems
}

func (l *refusalLog) expire() {
	maps.DeleteFunc(l.byKey, func(_ string, each loggedRefusal) bool { return time.Since(each.at) > refusalLifetime })
}
