package watch

import (
	"cmp"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// departureMemory outlasts a deployment that stops every instance before it starts the first.
const departureMemory = 15 * time.Minute

// previous is a service's last published value, or else what the saved state has of it.
func (s *store) previous(name catalog.ServiceName) *merged.Service {
	if s.pastless[name] {
		return nil
	}
	return cmp.Or(s.published[name], s.inherited[name])
}

// remember adds what a service keeps from its past to its new value, which is nil if it is gone.
func (s *store) remember(name catalog.ServiceName, service *merged.Service, hadProxies bool) *merged.Service {
	previous := s.previous(name)
	if service != nil {
		delete(s.departures, name)
		delete(s.vacant, name)
		// Replacing its instances must not make a service lose its routes to a newer one.
		if previous != nil && previous.Seniority.SourceRank == service.Seniority.SourceRank && previous.Seniority.Sequence != 0 {
			service.Seniority.Sequence = min(service.Seniority.Sequence, previous.Seniority.Sequence)
		}
		return service
	}
	if _, remembered := s.departures[name]; previous == nil || previous.Departed && !remembered {
		return nil
	}
	// When it returns, an instance may be registered before its proxy.
	left := &merged.Service{Name: name, Departed: true, Protocol: previous.Protocol, Meshed: previous.Meshed, Connect: hadProxies, Identities: previous.Identities}
	if s.vacant[name] || !previous.Departed && !s.justReleased && len(previous.Routes) > 0 && s.watcher.feeds[previous.Seniority.SourceRank].current().omitsEmpty {
		left.Source, left.PooledFrom, left.Routes, s.vacant[name] = previous.Source, previous.PooledFrom, vacated(previous.Routes), true
	}
	// Its identity keeps it on other sources' allow lists while it finishes its calls.
	if left.Protocol == "" && !left.Meshed && !s.vacant[name] && !s.rules.BuiltInCA {
		delete(s.departures, name)
		return nil
	}
	if !previous.Departed {
		s.departures[name] = time.Now().Add(departureMemory)
	}
	return left
}

// vacated keeps the places of routes, and nothing that could lead anywhere or hold a port open.
func vacated(routes []routing.Route) (places []routing.Route) {
	for _, route := range routes {
		if route.Steps, route.To = []routing.Step{routing.Vacant{}}, nil; route.Port == 0 && !route.Canary {
			places = append(places, route)
		}
	}
	return places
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
			delete(s.vacant, name)
			s.touchName(name)
		}
	}
}
