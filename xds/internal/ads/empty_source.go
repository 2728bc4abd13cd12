package ads

import (
	"fmt"
	"time"

	"github.com/muster/muster/xds/internal/cache"
	"github.com/muster/muster/xds/internal/resource"
)

// This file is about a source whose first answer was empty. That is the truth on a new installation,
// and a loss of data if a client comes with services that this server lacks. The names of the
// endpoints that the client asks for tell one from the other.

// awaitEndpointNames holds back the first responses until it is known which endpoints the client
// has. One that has none never asks for any.
func (s *session) awaitEndpointNames(latest *cache.View, now time.Time) (done bool) {
	if !latest.Doubts.IsEmptiness() || s.mayReplaceRouting || s.knowsEndpointNames || !s.cameWithAnything() {
		return true
	}
	s.knowsEndpointNames = s.proceed(s.subs[resource.Endpoints].requested || s.routingIsNoNewer(latest), now, firstRequestsTimeout)
	return s.knowsEndpointNames
}

// usesMissingService reports whether the client asks for endpoints that the view lacks, or has only
// for a service that is not registered.
func (s *session) usesMissingService(latest *cache.View) bool {
	for name := range s.subs[resource.Endpoints].entries() {
		if latest.Sets[resource.Cluster].Find(name) == nil || latest.Doubts.Covers(resource.Endpoints, name) {
			return true
		}
	}
	return false
}

const emptySourceFix = "restore the registrations, or run muster release if they are meant to go; otherwise they go when --hold-time is over"

func reasonForEmptiness(kept string, doubts *cache.Doubts) string {
	return fmt.Sprintf("it keeps %s that it came with, as it uses services that are not registered, and the first answer from %s was empty", kept, namesOf(doubts.Sources))
}
