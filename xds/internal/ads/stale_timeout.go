package ads

import (
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A stream whose view is stale is ended after between half of one of these and all of it: the first if
// the client gets no view or keeps something, and the second if it follows this server.
const (
	waitingTimeout   = 30 * time.Second
	followingTimeout = 2 * time.Minute
)

var errLagging = status.Error(codes.Unavailable, "this server cannot read all of its sources, and another replica may")

// staleTimeout ends a stream whose view is stale, so that the client looks for a replica that knows more. If there is
// none, it comes back and goes on where it left off.
type staleTimeout struct {
	// staleSince is zero while nothing in the view is stale.
	staleSince time.Time
	// jitter is the share of the timeout that applies. It spreads out the clients that an outage reaches at the same moment.
	jitter float64
}

// staleDeadline returns when the stream is to end, or zero. It starts and stops that clock.
func (s *session) staleDeadline(now time.Time) time.Time {
	// A sidecar that has been deregistered is served only on the stream that it has. But one that
	// keeps its routing may have been taken for an instance that was gone before it came.
	cached := s.cachedView()
	deregistered := cached.Err != nil && s.view != nil
	current := cached.Stale == nil || cached.Stale.OnlyEmptySources() && !s.keepsAnything()
	if !s.keepsRouting && (current || deregistered) {
		s.staleTimeout = staleTimeout{}
		return time.Time{}
	}
	if s.staleSince.IsZero() {
		s.staleTimeout = staleTimeout{now, 1 - rand.Float64()/2} //nolint:gosec // Not a secret.
	}
	timeout := followingTimeout
	if s.view == nil || s.keepsAnything() {
		timeout = waitingTimeout
	}
	// Halfway between two views, it would have what no replica can tell to be its own.
	if s.waiting() {
		return time.Time{}
	}
	return s.staleSince.Add(time.Duration(s.jitter * float64(timeout)))
}
