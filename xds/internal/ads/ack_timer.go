package ads

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// ackTimer times a change on one stream, until the client has acknowledged every step of it. It
// times one change at a time: those that come meanwhile go unmeasured, and cost nothing.
type ackTimer struct {
	// changed is zero while nothing is being timed.
	changed time.Time
	// last is the number of the change's last response, or 0 while more may follow.
	last uint64
}

// advanced starts the timer with a change's first response, and notes its last. changed is zero if no change led to the advance.
func (t *ackTimer) advanced(s *session, changed time.Time, responded bool) {
	if t.changed.IsZero() && responded {
		t.changed = changed
	}
	if !t.changed.IsZero() && t.last == 0 && !s.waiting() {
		t.last = s.responses
	}
}

// replied ends the timing once all of the change is acknowledged, and adds it to a metric. A rejected change is not measured.
func (t *ackTimer) replied(s *session, rejected bool, metric prometheus.Observer) {
	if rejected {
		*t = ackTimer{}
	}
	if t.last == 0 {
		return
	}
	for i := range s.subs {
		if sub := &s.subs[i]; sub.lastAnswered < min(sub.lastSent, t.last) {
			return
		}
	}
	metric.Observe(time.Since(t.changed).Seconds())
	*t = ackTimer{}
}
