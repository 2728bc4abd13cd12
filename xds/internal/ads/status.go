package ads

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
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
	Sidecar merged.SidecarKey
	State   State
	// Reason goes with Waiting and Rejected.
	Reason string
	// Versions has what was last sent of each type that the client asked for.
	Versions [resource.TypeCount]string
	problem  *catalog.Problem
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
		if status.problem != nil {
			problems = append(problems, *status.problem)
		}
	}
	slices.SortFunc(problems, func(a, b catalog.Problem) int {
		return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Cause, b.Cause))
	})
	return slices.Compact(problems)
}

// awaitsClusters reports whether an Envoy is still starting: it asks for listeners only once its clusters are warm.
func (s *session) awaitsClusters() bool {
	return !s.subs[resource.Listener].requested && len(s.view.Sets[resource.Listener]) > 0
}

func (st *stream) status() Status {
	st.mu.Lock()
	defer st.mu.Unlock()
	status, s := Status{Peer: st.peer, State: Synced}, st.session
	if s == nil {
		status.State, status.Reason = Waiting, "the sources have not been read yet"
		return status
	}
	if s.view != nil {
		status.Sidecar = s.view.Sidecar
	}
	if s.view == nil || s.waiting() || s.view != s.viewWatch.Value() || s.awaitsClusters() {
		status.State = Syncing
	}
	for kind := range resource.TypeCount {
		sub := &s.subs[kind]
		if sub.requested && s.view != nil {
			status.Versions[kind] = resource.Version(sub.hash)
		}
		if s.keepsRouting && slices.Contains(routingTypes, kind) {
			status.Versions[kind] = transport.Clip(sub.initialVersion, len(resource.Version(0)))
		}
		if status.State == Synced && (sub.dirty || sub.lastAnswered != sub.lastSent) {
			status.State = Syncing
		}
		if sub.nackMessage != "" {
			status.State, status.Reason = Rejected, fmt.Sprintf("it rejected its %s: %s", kind, sub.nackMessage)
			status.problem = new(st.peer.problem(status.Reason, "correct what the message names; until then the proxy keeps what it had"))
		}
	}
	if reason := s.occupied.reason(s.view); reason != "" && status.State != Rejected {
		status.State, status.Reason = Rejected, reason
		status.problem = new(st.peer.problem(reason,
			"give the service another port; or, if this one is the gateway's, list it by itself in tcp_ports or restart the proxy; until then the proxy leaves it alone"))
	}
	if s.keepsAnything() && s.reviewed != nil && s.reviewed.Doubts != nil && status.State != Rejected {
		status.State, status.Reason = Waiting, s.reasonForKeeping()
		// Any other doubt is a problem of its source.
		if s.reviewed.Doubts.IsEmptiness() {
			status.problem = new(st.peer.problem(status.Reason, emptySourceFix))
		}
	}
	if err := s.viewErr(); err != nil {
		fix := "register it, or correct the proxy's identity; until then it gets no configuration"
		if s.view != nil {
			fix = "restore the registration, or stop the proxy; until then it keeps its last listeners"
		}
		reason := err.Error()
		if doubts := s.staleParts(); doubts != nil && !doubts.IsEmptiness() {
			reason += ", or that is not known here without an answer from " + namesOf(doubts.Sources)
		}
		status.State, status.Reason, status.problem = Waiting, reason, new(st.peer.problem(reason, fix))
	}
	return status
}
