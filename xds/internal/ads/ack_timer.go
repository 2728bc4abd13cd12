package ads

import "time"

// ackTimer times a change on one stream, until the client has acknowledged every step of it. It
// times one change at a time: those that come meanwhile go unmeasured, and cost nothing.
type ackTimer struct {
	// changed is zero while nothing is being timed.
	changed time.Time
	// last is the number of the change's last response, or 0 while more may follow.
	last uint64
}

// advanced follows each advance of the session. The time is zero if no change brought that about.
func (w *ackTimer) advanced(s *session, changed time.Time, responded bool) {
	if w.changed.IsZero() && responded {
		w.changed = changed
	}
	if !w.changed.IsZero() && w.last == 0 && !s.waiting() {
		w.last = s.responses
	}
}

// stop returns the time of the change once all of it is acknowledged. A rejected change has none.
func (w *ackTimer) stop(s *session, rejected bool) (changed time.Time, done bool) {
	if rejected {
		*w = ackTimer{}
	}
	if w.last == 0 {
		return changed, false
	}
	for i := range s.subs {
		if sub := &s.subs[i]; sub.lastAnswered < min(sub.lastSent, w.last) {
			return changed, false
		}
	}
	changed, *w = w.changed, ackTimer{}
	return changed, true
}

func (st *stream) noteAcknowledgement(rejected bool) {
	if changed, done := st.ackTimer.stop(st.session, rejected); done {
		st.server.metrics.ChangeToACK.Observe(time.Since(changed).Seconds())
	}
}
