package ads

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/problem"
	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/transport"
)

// State is how far a client has followed its configuration.
type State string

// The states.
const (
	Synced   State = "synced"
	Syncing  State = "syncing"
	Waiting  State = "waiting"
	Rejected State = "rejected"
)

// Status describes one stream.
type Status struct {
	Peer
	// Sidecar is the registration that a sidecar's identity resolved to.
	Sidecar merged.SidecarKey
	// GatewayKind is set if that registration is a gateway's.
	GatewayKind catalog.GatewayKind
	State       State
	// Reason says why the state is Waiting or Rejected, or else what the client is refused.
	Reason string
	// Withheld names the linked services that a terminating gateway lacks the right to.
	Withheld []string
	// Versions has what was last sent of each type that the client asked for.
	Versions [resource.TypeCount]string
	// Reporter is nil unless a relay has been asked for reports on the stream.
	Reporter Reporter
	// fix is set if Reason is a problem of the proxy.
	fix string
}

// Streams describes the open streams, sorted.
func (s *Server) Streams() []Status {
	s.mu.Lock()
	streams := slices.Collect(maps.Keys(s.streams))
	s.mu.Unlock()
	statuses := make([]Status, len(streams))
	for i, st := range streams {
		statuses[i] = st.status()
	}
	slices.SortFunc(statuses, func(a, b Status) int {
		return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Identity.Node, b.Identity.Node), cmp.Compare(a.Address, b.Address))
	})
	return statuses
}

// Problems lists the proxies that lack a registration, or reject what they are sent.
func (s *Server) Problems() []catalog.Problem {
	var problems []catalog.Problem
	for _, status := range s.Streams() {
		if status.fix != "" {
			problems = append(problems, catalog.Problem{Subject: "proxy " + status.name(), Source: "xds", Cause: status.Reason, Fix: status.fix})
		}
	}
	slices.SortFunc(problems, problem.Compare)
	return slices.Compact(problems)
}

func (st *stream) status() Status {
	st.mu.Lock()
	defer st.mu.Unlock()
	status, s := Status{Peer: st.peer, State: Synced, Reporter: st.reporter}, st.session
	if s == nil {
		status.State, status.Reason = Waiting, "the sources have not been read yet"
		return status
	}
	if s.view != nil {
		status.Sidecar, status.GatewayKind, status.Withheld = s.view.Sidecar, s.view.GatewayKind, withheldNames(s.view)
	}
	if s.isSyncing() {
		status.State = Syncing
	}
	for kind := range resource.TypeCount {
		sub := &s.subs[kind]
		if s.keepsRouting && slices.Contains(routingTypes, kind) {
			status.Versions[kind] = transport.Clip(sub.initialVersion, len(resource.Version(0)))
		} else if sub.requested && s.view != nil {
			status.Versions[kind] = resource.Version(sub.hash)
		}
	}
	if state, reason, fix := s.trouble(); reason != "" {
		status.State, status.Reason, status.fix = state, reason, fix
	} else {
		status.Reason, status.fix = withheldReason(status.Withheld)
	}
	return status
}

// isSyncing reports whether the client has yet to acknowledge something of the newest view.
func (s *session) isSyncing() bool {
	if s.view == nil || s.waiting() || s.view != s.viewWatch.Value() {
		return true
	}
	// An Envoy that is starting asks for listeners only once its clusters are warm.
	starting := !s.subs[resource.Listener].requested && len(s.view.Sets[resource.Listener]) > 0
	return starting || slices.ContainsFunc(s.subs[:], func(sub subscription) bool { return sub.dirty || sub.lastAnswered != sub.lastSent })
}

// trouble returns the gravest reason why the client does not run its configuration, if there is any.
// The fix is empty where that is a problem of a source, and not of the proxy.
func (s *session) trouble() (state State, reason, fix string) {
	if err := s.cachedView().Err; err != nil {
		reason = err.Error()
		if stale := s.cachedView().Stale; stale != nil && !stale.OnlyEmptySources() {
			reason += ", or that is not known here without an answer from " + namesOf(stale.Sources)
		}
		if s.view != nil {
			return Waiting, reason, "restore the registration, or stop the proxy; until then it keeps its last listeners"
		}
		return Waiting, reason, "register it, or correct the proxy's identity; until then it gets no configuration"
	}
	if s.authorization.withholdsKeys(s.secretsView) {
		return Waiting, "it needs a private key, and without Auth and TLS keys go only to clients on loopback or a Unix socket",
			"set Auth and TLS in xds.Options, or TrustNetwork if whoever reaches the listener may have every key; until then it gets none"
	}
	for _, sub := range slices.Backward(s.subs[:]) {
		if sub.nackMessage != "" {
			reason = fmt.Sprintf("it rejected its %s: %s", sub.kind, sub.nackMessage)
			return Rejected, reason, "correct what the message names; until then the proxy keeps what it had"
		}
	}
	reason = s.occupied.reason(s.view)
	switch {
	case reason != "":
		return Rejected, reason, "give the service another port; or, if this one is the gateway's, list it by itself in tcp_ports " +
			"or restart the proxy; until then the proxy leaves it alone"
	case !s.keepsAnything() || s.reviewed == nil || s.reviewed.Stale == nil:
		return "", "", ""
	case s.reviewed.Stale.OnlyEmptySources():
		fix = "restore the registrations, or run muster release if they are meant to go; otherwise they go when --hold-time is over"
	}
	return Waiting, s.reasonForKeeping(), fix
}
