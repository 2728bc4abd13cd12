package ads

import (
	"time"

	"github.com/muster/muster/xds/internal/resource"
)

const (
	firstRebindPause = time.Second
	lastRebindPause  = 30 * time.Second
)

// rebinding sends listeners that failed to bind again, at growing intervals. It is the one exception to sending
// nothing after a NACK: a port may come free with no change of content, and Envoy does not try it again by itself. It
// is not for [occupiedPorts].
type rebinding struct {
	// due is zero unless an attempt is planned.
	due   time.Time
	pause time.Duration
}

// retryBinds plans the next attempt, or makes it if it is due.
func (s *session) retryBinds(now time.Time) {
	listeners, r := &s.subs[resource.Listener], &s.rebinding
	switch {
	case !listeners.nackMessage.FailedToBind():
		*r = rebinding{}
	case listeners.lastAnswered != listeners.lastSent:
		r.due = time.Time{}
	case r.due.IsZero():
		r.pause = min(max(2*r.pause, firstRebindPause), lastRebindPause)
		r.due = now.Add(r.pause)
	case !now.Before(r.due):
		r.due, listeners.dirty = time.Time{}, true
		for e := range listeners.rejected {
			e.mustSend = true
		}
	}
}

// earlier returns the earlier of two times, and takes the zero time as never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
