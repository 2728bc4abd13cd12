package ads

import (
	"time"

	"github.com/muster/muster/xds/internal/resource"
	"github.com/muster/muster/xds/internal/translate/endpoints"
)

// pushEndpoints sends the assignments that changed or were asked for, except those that have to wait. Its work is in
// proportion to the change, not to the subscription.
func (s *session) pushEndpoints(mustWait func(name string) bool) {
	endpoints := &s.subs[resource.Endpoints]
	if endpoints.dirty {
		s.watchEndpoints()
		s.reviewKeptEndpoints()
	}
	var changes []change
	var later []*entry
	for _, e := range s.changedEndpoints {
		// Its cluster may itself be warming, and block the transition that it would wait for.
		if e.named && !s.lacksEndpoints(e.name) && mustWait(e.name) {
			later = append(later, e)
			continue
		}
		e.queued = false
		if r := s.assignment(e); r != nil && (e.mustSend || !resource.Same(e.sent, r)) {
			changes = append(changes, change{e, r})
		}
	}
	s.changedEndpoints = later
	for _, r := range s.respond(endpoints, changes) {
		if s.lacksEndpoints(r.Name) {
			s.warming[r.Name] = endpoints.lastSent
		}
	}
}

func (s *session) place() resource.Place { return s.cache.PlaceOf(s.view, s.statedPlace) }

func neverWait(string) bool { return false }

// watchEndpoints subscribes to the names that the client both asked for and has a right to.
func (s *session) watchEndpoints() {
	endpoints, n := &s.subs[resource.Endpoints], s.notifier
	endpoints.dirty = false
	for name, e := range endpoints.entries() {
		watched := e.watch != nil
		if !watched {
			e.watch = s.cache.WatchEndpoints(s.view, name, func(changed time.Time) { n.endpointsChanged(e, changed) })
		} else if s.view.Sets[resource.Cluster].Find(name) == nil && !s.subs[resource.Cluster].has(name) {
			e.unwatch()
		}
		if e.mustSend || watched != (e.watch != nil) {
			s.queueEndpoints(e)
		}
	}
}

// assignment returns the endpoints that the client should have under a name, or nil to leave them as they are.
func (s *session) assignment(e *entry) *resource.Resource {
	switch {
	case !e.named || s.subs[resource.Endpoints].kept[e.name]:
		return nil
	case e.watch != nil:
		return e.watch.Value().At(s.place)
	case s.subs[resource.Cluster].has(e.name) && s.view.Sets[resource.Cluster].Find(e.name) == nil && !s.lacksEndpoints(e.name):
		// The cluster is left from an earlier stream, and a rejected route still leads to it.
		return nil
	}
	// Envoy would otherwise wait for it, and delay all further clusters meanwhile.
	empty, _ := endpoints.Assignment(e.name, nil, false) // Only an empty name fails, and gets no answer.
	return empty
}

func (s *session) queueEndpoints(entries ...*entry) {
	for _, e := range entries {
		if !e.queued {
			e.queued = true
			s.changedEndpoints = append(s.changedEndpoints, e)
		}
	}
}

func (s *session) queueAllEndpoints() {
	for _, e := range s.subs[resource.Endpoints].entries() {
		s.queueEndpoints(e)
	}
}
