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
	if _, remembered := s.departures[name]; previous == nil || previous.Protocol == "" || previous.Departed && !remembered {
		return nil
	}
	if !previous.Departed {
		s.departures[name] = time.Now().Add(departureMemory)
	}
	return &merged.Service{Name: name, Departed: true, Protocol: previous.Protocol, Meshed: previous.Meshed}
}

// expireDepartures runs with each change, which is soon enough to bound the memory.
func (s *store) expireDepartures(now time.Time) {
	for name, until := range s.departures {
		if now.After(until) {
			delete(s.departures, name)
			s.dirty[name] = true
		}
	}
}
