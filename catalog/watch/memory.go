package watch

import (
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// departureMemory outlasts a deployment that stops every instance before it starts the first.
const departureMemory = 15 * time.Minute

// remember adds what a service keeps from its past to its new value, which is nil if it is gone.
func (s *store) remember(name catalog.ServiceName, service *merged.Service) *merged.Service {
	previous := s.published[name]
	if service != nil {
		delete(s.departures, name)
		// Replacing its instances must not make a service lose its routes to a newer one.
		if previous != nil && previous.Seniority.SourceRank == service.Seniority.SourceRank && previous.Seniority.Sequence != 0 {
			service.Seniority.Sequence = min(service.Seniority.Sequence, previous.Seniority.Sequence)
		}
		return service
	}
	if _, remembered := s.departures[name]; previous == nil || previous.Protocol == "" && !previous.Meshed || previous.Departed && !remembered {
		return nil
	}
	if !previous.Departed {
		s.departures[name] = time.Now().Add(departureMemory)
	}
	// When it returns, an instance may be registered before its proxy.
	_, lostProxies := s.unmeshed[name]
	return &merged.Service{
		Name: name, Departed: true, Protocol: previous.Protocol, Meshed: previous.Meshed, Connect: previous.Connect || lostProxies, Identities: previous.Identities,
	}
}

// proxyMemory outlasts the gap between the removal of a sidecar and that of its instance, or its return.
const proxyMemory = time.Minute

// losesProxies notes a service that would now be dialled in plain text because its proxies have gone.
func (s *store) losesProxies(name catalog.ServiceName, service *merged.Service) bool {
	if service != nil && service.Connect {
		delete(s.unmeshed, name)
	}
	_, noted := s.unmeshed[name]
	if previous := s.published[name]; noted || previous == nil || !previous.Connect || service == nil || service.Meshed || s.rules.PlaintextMesh {
		return false
	}
	s.unmeshed[name] = time.Now().Add(proxyMemory)
	time.AfterFunc(proxyMemory, s.watcher.signal)
	return true
}

// expire runs with each change, which is soon enough to bound the memory of departures.
func (s *store) expire(now time.Time) {
	for _, memory := range []map[catalog.ServiceName]time.Time{s.departures, s.unmeshed} {
		for name, until := range memory {
			if !now.Before(until) {
				delete(memory, name)
				s.dirty[name] = true
				if pool := s.rules.pools[name]; pool != nil {
					s.touchPool(pool)
				}
			}
		}
	}
}
