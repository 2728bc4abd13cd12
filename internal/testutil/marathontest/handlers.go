package marathontest

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"
)

const keepaliveInterval = 10 * time.Second

// admit applies the faults and the authentication that all requests meet.
func (s *Server) admit(w http.ResponseWriter, r *http.Request) (now state, admitted bool) {
	authorization := r.Header.Get("Authorization")
	s.edit(func(now *state) { now.stats.Authorization = authorization })
	now, err := s.await(r.Context(), func(now state) bool { return now.fault != Hang || now.stopped })
	switch {
	case err != nil || now.stopped || now.fault == NoLeader:
		http.Error(w, `{"message":"Could not determine the current leader"}`, http.StatusServiceUnavailable)
	case now.authorization != "" && authorization != now.authorization:
		http.Error(w, `{"message":"Unauthorized"}`, http.StatusUnauthorized)
	default:
		return now, true
	}
	return now, false
}

func (s *Server) serveApps(w http.ResponseWriter, r *http.Request) {
	s.edit(func(now *state) { now.stats.Reads++ })
	now, admitted := s.admit(w, r)
	if !admitted {
		return
	}
	if leader := now.leader; leader != nil {
		w.Header().Set("X-Marathon-Leader", leader.URL)
		if now, _ = leader.snapshot(); now.stopped || now.fault == NoLeader || now.fault == Hang {
			http.Error(w, `{"message":"Connection to leader refused"}`, http.StatusBadGateway)
			return
		}
	}
	w.Header().Set("Content-Type", "application/json")
	if now.body != nil {
		_, _ = io.WriteString(w, *now.body)
		return
	}
	apps := []appJSON{}
	for _, app := range now.apps {
		apps = append(apps, app.render(r.URL.Query()["embed"], now.fault == BlankResults))
	}
	_ = json.NewEncoder(w).Encode(map[string][]appJSON{"apps": apps})
}

func (s *Server) serveEvents(w http.ResponseWriter, r *http.Request) {
	s.edit(func(now *state) { now.stats.Connects++ })
	switch now, admitted := s.admit(w, r); {
	case !admitted:
	case now.leader != nil:
		w.Header().Set("Location", now.leader.URL+"/v2/events?"+r.URL.RawQuery)
		w.WriteHeader(http.StatusFound)
	case now.fault == NoStream:
		http.NotFound(w, r)
	case r.Header.Get("Accept") != "text/event-stream":
		w.WriteHeader(http.StatusMethodNotAllowed)
	default:
		s.edit(func(now *state) { now.stats.Streams++ })
		defer s.edit(func(now *state) { now.stats.Streams-- })
		s.stream(w, r, now)
	}
}

// stream sends the events that come after the given state. There is no replay.
func (s *Server) stream(w http.ResponseWriter, r *http.Request, opened state) {
	send := func(text string) {
		_, _ = io.WriteString(w, text)
		_ = http.NewResponseController(w).Flush()
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send("")
	filter, sent := r.URL.Query()["event_type"], len(opened.events)
	keepalive := time.NewTicker(keepaliveInterval)
	defer keepalive.Stop()
	for {
		now, changed := s.snapshot()
		if now.stopped || now.generation != opened.generation || now.fault == NoLeader || now.fault == NoStream {
			return
		}
		for _, event := range now.events[sent:] {
			if now.fault != Hang && (filter == nil || slices.Contains(filter, event)) {
				send(fmt.Sprintf("event: %s\r\ndata: {\"eventType\":%q}\r\n\r\n", event, event))
			}
		}
		sent = len(now.events)
		select {
		case <-changed:
		case <-keepalive.C:
			// Jetty flushes the two bytes apart.
			if now.fault != Hang {
				send("\r")
				send("\n")
			}
		case <-r.Context().Done():
			return
		}
	}
}
