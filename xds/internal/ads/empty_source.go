package ads

import (
	"time"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// This file is about a source whose first answer was empty. That is the truth on a new installation,
// and a loss of data if a client comes with services that this server lacks. The names of the
// endpoints that the client asks for tell one from the other.

// awaitEndpointNames delays the first responses until it is known which endpoints the client has, and reports false
// meanwhile. The wait is bounded, as a client that has none never asks for any.
func (s *session) awaitEndpointNames(latest *cache.View, now time.Time) (done bool) {
	if !latest.Stale.OnlyEmptySources() || s.mayReplaceRouting || s.knowsEndpointNames || !s.cameWithAnything() {
		return true
	}
	ready := s.subs[resource.Endpoints].requested || s.routingIsNoNewer(latest)
	s.knowsEndpointNames = s.proceed(ready, now, firstRequestsTimeout)
	return s.knowsEndpointNames
}

// usesMissingService reports whether the client asks for endpoints that the view lacks, or has only
// for a service that is not registered.
func (s *session) usesMissingService(latest *cache.View) bool {
	for name := range s.subs[resource.Endpoints].entries() {
		if latest.Sets[resource.Cluster].Find(name) == nil || latest.Stale.Covers(resource.Endpoints, name) {
			return true
		}
	}
	return false
}
