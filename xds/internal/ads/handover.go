package ads

import (
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// A stream whose view is in doubt lasts from half of one of these to all of it.
const (
	waitingPatience   = 30 * time.Second
	followingPatience = 2 * time.Minute
)

var errLagging = status.Error(codes.Unavailable, "this server cannot read all of its sources, and another replica may")

// handover sends a client away to look for a replica that knows more. If there is none, it comes
// back and goes on where it left off.
type handover struct {
	// doubtedSince is zero while nothing in the view is in doubt.
	doubtedSince time.Time
	// share keeps apart the clients that an outage reaches at the same moment.
	share float64
}

// handoverTime is when the stream is to end, or zero.
func (s *session) handoverTime(now time.Time) time.Time {
	// A sidecar that has been deregistered is served only on the stream that it has. But one that
	// keeps its routing may have been taken for an instance that was gone before it came.
	deregistered := s.obstacle() != nil && s.view != nil
	sound := s.doubts() == nil || s.doubts().IsEmptiness() && !s.keepsAnything()
	if !s.keepsRouting && (sound || deregistered) {
		s.handover = handover{}
		return time.Time{}
	}
	if s.doubtedSince.IsZero() {
		s.handover = handover{now, 1 - rand.Float64()/2} //nolint:gosec // Not a secret.
	}
	patience := followingPatience
	if s.view == nil || s.keepsAnything() {
		patience = waitingPatience
	}
	// Halfway between two views, it would hold what no replica can tell to be its own.
	if s.waiting() {
		return time.Time{}
	}
	return s.doubtedSince.Add(time.Duration(s.share * float64(patience)))
}
