package watch

import (
	"cmp"
	"time"

	"github.com/muster/muster/catalog"
	"github.com/muster/muster/internal/model/merged"
	"github.com/muster/muster/internal/model/routing"
)

// departureMemory is how long a service that is gone is remembered. It outlasts a deployment that stops
// every instance before it starts the first.
const departureMemory = 15 * time.Minute

// previous returns a service's last published value, or else what the saved state has of it, or nil.
func (s *store) previous(name catalog.ServiceName) *merged.Service {
	if s.foreignPast[name] {
		return nil
	}
	return cmp.Or(s.published[name], s.savedPast[name])
}

// addPast adds what a service keeps from its past to its new value, which is nil if it is gone.
func (s *store) addPast(name catalog.ServiceName, service *merged.Service, hadProxies bool) *merged.Service {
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
	left := &merged.Service{
		Name: name, Departed: true, Connect: hadProxies,
		Protocol: previous.Protocol, Meshed: previous.Meshed, Identities: previous.Identities,
	}
	leavesRoutes := !previous.Departed && !s.justReleased && len(previous.Routes) > 0
	// A source that omits empty services may only have scaled this one to zero.
	if s.vacant[name] || leavesRoutes && s.watcher.feeds[previous.Seniority.SourceRank].state().omitsEmpty {
		s.vacant[name] = true
		left.Source, left.PooledFrom, left.Routes = previous.Source, previous.PooledFrom, vacated(previous.Routes)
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

// vacated returns routes that only keep the places of the given ones: they lead nowhere, and open no port.
func vacated(routes []routing.Route) (places []routing.Route) {
	for _, route := range routes {
		if route.Port == 0 && !route.Canary {
			route.Steps, route.To = []routing.Step{routing.Vacant{}}, nil
			places = append(places, route)
		}
	}
	return places
}

// assembleInMesh assembles a service, and keeps it in the mesh if it would be dialled in plain text only
// because its proxies have gone. Time does not end that: only the operator does.
func (s *store) assembleInMesh(name catalog.ServiceName, resolve resolver) (service *merged.Service, hadProxies bool) {
	previous := s.previous(name)
	hadProxies = s.proxiesLost[name] || previous != nil && previous.Connect
	delete(s.proxiesLost, name)
	service = s.assemble(name, resolve)
	if hadProxies && service != nil && !service.Meshed && !s.rules.PlaintextMesh {
		s.proxiesLost[name] = true
		service = s.assemble(name, resolve)
	}
	return service, hadProxies
}

// expire forgets the departed services whose time is over. It runs with each change, which is soon enough
// to bound their memory.
func (s *store) expire(now time.Time) {
	for name, until := range s.departures {
		if !now.Before(until) {
			delete(s.departures, name)
			delete(s.vacant, name)
			s.touchName(name)
		}
	}
}
