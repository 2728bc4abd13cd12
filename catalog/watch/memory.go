package watch

import (
	"cmp"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/merged"
)

// departureMemory outlasts a deployment that stops every instance before it starts the first.
const departureMemory = 15 * time.Minute

// previous is a service's last published value, or else what the saved state has of it.
func (s *store) previous(name catalog.ServiceName) *merged.Service {
	return cmp.Or(s.published[name], s.inherited[name])
}

// remember adds what a service keeps from its past to its new value, which is nil if it is gone.
func (s *store) remember(name catalog.ServiceName, service *merged.Service, hadProxies bool) *merged.Service {
	previous := s.previous(name)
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
	return &merged.Service{Name: name, Departed: true, Protocol: previous.Protocol, Meshed: previous.Meshed, Connect: hadProxies, Identities: previous.Identities}
}

// assembleInMesh keeps a service in the mesh that would be dialled in plain text only because its
// proxies have gone. Time does not end that: the operator does.
func (s *store) assembleInMesh(name catalog.ServiceName, resolve resolver) (service *merged.Service, hadProxies bool) {
	previous := s.previous(name)
	hadProxies = s.unmeshed[name] || previous != nil && previous.Connect
	delete(s.unmeshed, name)
	service = s.assemble(name, resolve)
	if hadProxies && service != nil && !service.Meshed && !s.rules.PlaintextMesh {
		s.unmeshed[name] = true
		service = s.assemble(name, resolve)
	}
	return service, hadProxies
}

// expire runs with each change, which is soon enough to bound the memory of departures.
func (s *store) expire(now time.Time) {
	for name, until := range s.departures {
		if !now.Before(until) {
			delete(s.departures, name)
			s.touchName(name)
		}
	}
}
